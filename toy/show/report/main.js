// Starts the page. In the browser's console, `lab.trace` is the current run.

const lab = new Lab();
const transplantView = DATA.transplant && new TransplantView(lab);
lab.views = [DATA.circuit && new CircuitView(lab), transplantView].filter(Boolean);
lab.start();

function drawFigures() {
  for (const element of document.querySelectorAll("[data-figure]")) drawFigure(element, DATA.figures[element.dataset.figure]);
}
drawFigures();

new ResizeObserver(() => {
  if (widthOf($("strip")) === $("strip").clientWidth) return;
  requestAnimationFrame(() => {
    widths.clear();
    for (const view of [lab, ...lab.views]) view.draw();
    drawFigures();
  });
}).observe($("strip"));
