// The input as columns: token, prediction, probability, and each head's attention to it.
// Columns wrap like the staves of a score, so nothing scrolls sideways.

function drawStrip(element, { trace, position, answers, select }) {
  const { vocab, output_vocab } = DATA.config, { tokens } = trace, marked = answers.some((answer) => answer >= 0);
  const wide = widthOf(element) > 700, margin = wide ? 128 : 50, room = widthOf(element) - margin;

  // Widths do not depend on the predictions, or the controls below would move while in use.
  const needs = (text) => clamp(Math.ceil(textWidth(visible(text), 13, "mono")) + 8, 25, 110);
  const roomiest = needs(output_vocab.reduce((a, b) => (b.length > a.length ? b : a)));
  const sizes = tokens.map((id, pos) =>
    Math.max(needs(vocab[id]), answers[pos] >= 0 || pos === tokens.length - 1 ? roomiest : Math.min(roomiest, 46)));
  const staves = [[]];
  for (const pos of tokens.keys()) {
    if (staves.at(-1).length && sum([...staves.at(-1), pos].map((own) => sizes[own])) > room) staves.push([]);
    staves.at(-1).push(pos);
  }
  const stretch = Math.min(2, room / largest(staves.map((stave) => sum(stave.map((pos) => sizes[pos])))));

  const cell = (kind, ...children) => html("span", { class: kind }, children);
  const isOff = (head) => trace.edits.off.includes(head);
  const attention = (head, pos) => {
    const share = trace.patterns[head][position * tokens.length + pos];
    return html("span", {
      class: `cell${share > 0.62 ? " light" : ""}${isOff(head) ? " off" : ""}`, "data-head": head,
      style: pos <= position ? `background:rgb(${shade(share)})` : undefined,
      title: `head ${head}: ${percent(share)}`,
    }, share >= 0.05 && brief(share));
  };
  const column = (pos) => {
    const shares = softmax(trace.logits[pos]), best = argmax(shares), guess = visible(outputWord(best));
    const word = visible(vocab[tokens[pos]]), verdict = answers[pos] < 0 ? "" : answers[pos] === best ? "right" : "wrong";
    const summary = `position ${pos}: ${word}, predicts ${guess} at ${percent(shares[best])} ${verdict}`;
    return html("button", {
      id: `position-${pos}`, class: `column ${verdict || (marked ? "unscored" : "")}`, style: `width:${sizes[pos] * stretch}px`,
      tabindex: pos === position ? 0 : -1, "aria-pressed": pos === position, "aria-label": summary, title: summary,
      onclick: () => select(pos),
    },
    cell("token", word), cell("guess", guess), cell("probability", brief(shares[best])),
    marked && cell("mark", { right: "✓", wrong: "✗" }[verdict]),
    HEADS.length > 0 && cell("divider"), HEADS.map((head) => attention(head, pos)));
  };
  const names = () =>
    html("div", { class: "names", style: `width:${margin}px`, "aria-hidden": true },
      cell("token", "token"), cell("guess", "predicts"), cell("probability", wide ? "with probability" : "prob."),
      marked && cell("mark", "right?"), HEADS.length > 0 && cell("divider", wide ? "attention of head" : "head"),
      HEADS.map((head) => cell("cell", html("b", {}, head), isOff(head) ? " off" : wide && ` ${DATA.heads[head].role}`)));
  redraw(element, staves.map((stave) => html("div", { class: "stave" }, names(), stave.map(column))));
}
