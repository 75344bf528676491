// Two prompts. At the last position, some heads of the second may ask the first one's queries.

class TransplantView {
  heads = DATA.transplant.heads;
  sides = ["source", "destination"];
  tokens = {};

  constructor(lab) {
    this.lab = lab;
    for (const side of this.sides)
      listen($(side), $(`${side}-message`), (tokens) => {
        this.tokens[side] = tokens;
        this.draw();
      });
    const pick = () => {
      this.heads = HEADS.filter((head) => $(`moved-${head}`).checked);
      this.draw();
    };
    const choice = (head) => html("label", {},
      html("input", { type: "checkbox", id: `moved-${head}`, checked: this.heads.includes(head) ? "" : undefined, onchange: pick }), head);
    fill($("moved"), {}, HEADS.map(choice));
    $("transplant").onchange = () => this.draw();
    $("next-pair").onclick = () => {
      this.load((this.index + 1) % DATA.transplant.pairs.length);
      this.draw();
    };
    this.load(0);
  }

  load(index) {
    this.index = index;
    for (const side of this.sides) {
      this.tokens[side] = DATA.transplant.pairs[index][side];
      $(side).value = reader.write(this.tokens[side]);
      report($(side), $(`${side}-message`));
    }
  }

  draw() {
    const { model, edits, changes } = this.lab, { source, destination } = this.tokens;
    const donor = model.run(source, edits), before = model.run(destination, edits), moved = $("transplant").checked;
    const queries = Object.fromEntries(this.heads.map((head) => [head, donor.q[head].slice(-DATA.config.d_head)]));
    this.traces = { source: donor, destination: moved ? model.run(destination, { ...edits, queries }) : before };
    for (const side of this.sides) this.drawSide(side, this.traces[side]);

    const [own, now] = [before, this.traces.destination].map((trace) => argmax(trace.logits.at(-1)));
    const pair = DATA.transplant.pairs.find((known) => this.sides.every((side) => `${known[side]}` === `${this.tokens[side]}`));
    const word = (id) => token(outputWord(id));
    redraw($("verdict"),
      !moved ? "Each prompt uses its own queries. "
        : own === now ? ["The destination still answers ", word(own), ". "]
        : ["The destination’s answer moves from ", word(own), " to ", word(now), ". "],
      pair && ["If the queries carry what the source asks for, the transplant gives ", word(pair.expected),
        !moved ? "." : now === pair.expected ? ", as it does here." : ". Here it does not."],
      changes && ` The settings above apply: ${changes}.`);
  }

  drawSide(side, { tokens, patterns, logits }) {
    const n = tokens.length, shares = softmax(logits.at(-1)), best = argmax(shares);
    const heads = this.heads.length ? this.heads : HEADS;
    const attention = range(n).map((key) => sum(heads.map((head) => patterns[head][(n - 1) * n + key])) / heads.length);
    redraw($(`${side}-view`),
      html("p", { class: "answer" }, "Answer ", token(outputWord(best)), ` ${percent(shares[best], 0)}`),
      bars({ labels: tokens.map((id) => token(DATA.config.vocab[id])), series: [["", attention]], percent: true }));
  }
}
