// The live model: an input, a chosen position, and the settings that edit the model.

const HEADS = Object.keys(DATA.heads);
const SLICE_MS = 8; // the longest that scoring the samples holds the page up
const PATHS_SHOWN = 7;
const reader = new Reader(DATA.config.vocab, DATA.pad, DATA.limit, DATA.habits);
const outputWord = (id) => DATA.config.output_vocab[id];

/** Calls `accept` with the tokens whenever `field` holds a good input, and explains a bad one. */
function listen(field, message, accept) {
  field.addEventListener("input", () => {
    const { tokens, note, error } = reader.read(field.value);
    report(field, message, error, note);
    if (tokens) accept(tokens);
  });
}

function report(field, message, error, note = "") {
  field.setAttribute("aria-invalid", Boolean(error));
  message.className = error ? "message error" : "message";
  message.textContent = error ?? note;
}

class Lab {
  settings = Lab.untouched();
  views = []; // other parts of the page, which follow the settings
  models = [];
  scores = new Map(); // by settings: per sample, how many answers were right
  subspaces = Object.fromEntries(HEADS.map((head) => [head, decodeAll(DATA.heads[head].subspace)]));

  static untouched() {
    return { stage: DATA.stages.length - 1, off: [], ranks: {} };
  }

  get finished() {
    return this.settings.stage === DATA.stages.length - 1;
  }

  get model() {
    const { stage } = this.settings;
    return (this.models[stage] ??= new Transformer(DATA.config, DATA.stages[stage].weights));
  }

  /** The directions were found in the finished model, so ranks apply only to that. */
  get ranks() {
    const reduced = Object.entries(this.settings.ranks).filter(([, rank]) => rank < DATA.config.d_head);
    return this.finished ? reduced : [];
  }

  get edits() {
    const projections = this.ranks.map(([head, rank]) => [head, projection(this.subspaces[head], rank)]);
    return { off: this.settings.off, projections: Object.fromEntries(projections) };
  }

  /** The settings in words. Empty for the model as it was saved. */
  get changes() {
    const { stage, off } = this.settings;
    return [
      !this.finished && `step ${DATA.stages[stage].step.toLocaleString("en")}`,
      off.length && `${off.join(", ")} off`,
      ...this.ranks.map(([head, rank]) => `${head} at rank ${rank}`),
    ].filter(Boolean).join(" · ");
  }

  /** The right answer at each position, or -1. Known only for embedded samples. */
  get answers() {
    const sample = [DATA.opening, ...DATA.samples].find(({ tokens }) => `${tokens}` === `${this.tokens}`);
    return sample?.answers ?? this.tokens.map(() => -1);
  }

  start() {
    listen($("input"), $("message"), (tokens) => this.show(tokens));
    $("samples").onchange = (event) => this.load(DATA.samples[event.target.value].tokens);
    $("extend").onclick = () => this.load([...this.tokens, this.next]);
    $("reset").onclick = () => this.change(Lab.untouched());
    $("strip").onkeydown = (event) => this.step(event);
    $("training").hidden = DATA.stages.length < 2;
    $("stage").max = DATA.stages.length - 1;
    $("stage").oninput = (event) => this.change({ stage: Number(event.target.value) });
    fill($("samples"), {}, DATA.samples.map((sample, i) => html("option", { value: i }, `${i + 1}. ${reader.write(sample.tokens)}`)));
    fill($("heads"), {}, range(DATA.config.n_layers).map((layer) => this.layerControls(layer)));
    this.load(DATA.opening.tokens);
    this.change({});
  }

  layerControls(layer) {
    const { d_head } = DATA.config, heads = HEADS.filter((head) => parseInt(head) === layer);
    const setRank = (head, rank) => this.change({ ranks: { ...this.settings.ranks, [head]: rank } });
    const card = (head) =>
      html("div", { class: "head", id: `head-${head}` },
        html("canvas", { id: `pattern-${head}`, role: "img", "aria-label": `attention pattern of head ${head}` }),
        html("label", {},
          html("input", { type: "checkbox", role: "switch", id: `on-${head}`, onchange: (event) => this.turn([head], event.target.checked) }),
          html("b", {}, head), html("span", { class: "role", title: DATA.heads[head].role }, DATA.heads[head].role)),
        html("div", { class: "rank" },
          html("input", {
            type: "range", id: `rank-${head}`, min: 0, max: d_head, "aria-label": `rank of head ${head}`,
            oninput: (event) => setRank(head, Number(event.target.value)),
          }),
          html("span", { id: `rank-text-${head}` })));
    const toggle = () => this.turn(heads, heads.every((head) => this.settings.off.includes(head)));
    return html("div", { class: "layer" },
      html("h4", {}, `Layer ${layer}`, html("button", { class: "link", id: `layer-${layer}`, onclick: toggle }, "all on/off")),
      html("div", { class: "cards" }, heads.map(card)));
  }

  load(tokens) {
    $("input").value = reader.write(tokens);
    report($("input"), $("message"));
    this.show(tokens);
  }

  show(tokens) {
    this.tokens = tokens;
    const scored = this.answers.findLastIndex((answer) => answer >= 0);
    this.position = scored >= 0 ? scored : tokens.length - 1;
    $("samples").value = DATA.samples.findIndex((sample) => `${sample.tokens}` === `${tokens}`);
    $("samples").selectedIndex = Math.max(0, $("samples").selectedIndex);
    this.run();
  }

  turn(heads, on) {
    this.change({ off: HEADS.filter((head) => (heads.includes(head) ? !on : this.settings.off.includes(head))) });
  }

  change(settings) {
    Object.assign(this.settings, settings);
    this.drawControls();
    this.run();
    this.views.forEach((view) => view.draw());
    this.score();
  }

  run() {
    this.trace = this.model.run(this.tokens, this.edits);
    this.next = DATA.config.vocab.indexOf(outputWord(argmax(this.trace.logits.at(-1))));
    $("extend").disabled = this.tokens.length >= DATA.limit || this.next < 0 || this.next === DATA.pad;
    for (const head of HEADS) paint($(`pattern-${head}`), this.trace.patterns[head], this.tokens.length);
    this.draw();
  }

  select(position) {
    this.position = clamp(position, 0, this.tokens.length - 1);
    this.draw();
    $(`position-${this.position}`).focus();
  }

  step(event) {
    const to = { ArrowLeft: this.position - 1, ArrowRight: this.position + 1, Home: 0, End: Infinity }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.select(to);
  }

  drawControls() {
    const { stage, off, ranks } = this.settings, { d_head } = DATA.config;
    for (const head of HEADS) {
      const rank = (this.finished ? ranks[head] : undefined) ?? d_head, on = !off.includes(head);
      $(`on-${head}`).checked = on;
      $(`head-${head}`).classList.toggle("off", !on);
      Object.assign($(`rank-${head}`), { value: rank, disabled: !on || !this.finished });
      $(`rank-text-${head}`).textContent = `rank ${rank}`;
    }
    $("stage").value = stage;
    $("step").textContent = $("stage").ariaValueText = `step ${DATA.stages[stage].step.toLocaleString("en")}`;
    $("changes").textContent = this.changes;
    $("reset").disabled = !this.changes;
    $("status").classList.toggle("changed", Boolean(this.changes));
  }

  /** Scores the samples a few at a time, so that the page answers while it works. */
  async score() {
    const asked = sum(DATA.samples.map(({ answers }) => answers.filter((answer) => answer >= 0).length));
    if (!asked) return redraw($("accuracy"), "Without a task, no answer is right or wrong.");
    const { model, edits, changes } = this, job = (this.job = {});
    if (!this.scores.has(changes)) this.scores.set(changes, []);
    const hits = this.scores.get(changes);
    $("accuracy").ariaBusy = true;
    while (hits.length < DATA.samples.length) {
      await new Promise((resume) => setTimeout(resume));
      if (this.job !== job) return;
      for (const until = performance.now() + SLICE_MS; hits.length < DATA.samples.length && performance.now() < until; ) {
        const { tokens, answers } = DATA.samples[hits.length], { logits } = model.run(tokens, edits);
        hits.push(answers.filter((answer, pos) => answer >= 0 && answer === argmax(logits[pos])).length);
      }
    }
    redraw($("accuracy"), html("b", {}, percent(sum(hits) / asked)),
      html("span", {}, `accuracy: ${sum(hits)} of ${asked} answers in ${hits.length} samples`));
    $("accuracy").ariaBusy = false;
  }

  draw() {
    const { trace, position, answers } = this;
    drawStrip($("strip"), { trace, position, answers, select: (pos) => this.select(pos) });

    const shares = softmax(trace.logits[position]), ranked = range(shares.length).sort((a, b) => shares[b] - shares[a]);
    const right = answers[position], answer = right >= 0 ? right : ranked[0];
    const shown = ranked.filter((id, place) => place < PATHS_SHOWN || id === right);
    const word = (id) => [id === right && html("span", { class: "tag" }, "right answer"), token(outputWord(id))];
    redraw($("predictions"),
      html("h3", {}, "Predictions at ", token(DATA.config.vocab[this.tokens[position]]), `, position ${position}`),
      bars({ labels: shown.map(word), series: [["", shown.map((id) => shares[id])]], percent: true }));

    this.paths = this.model.paths(trace, position, answer);
    const size = ([name, effect]) => (name === "rest" ? -1 : Math.abs(effect));
    const paths = [...this.paths].sort((a, b) => size(b) - size(a));
    const others = paths.length > PATHS_SHOWN ? paths.splice(PATHS_SHOWN - 1) : [];
    if (others.length) paths.push(["all others", sum(others.map(([, effect]) => effect))]);
    redraw($("paths"),
      html("h3", {}, "Paths to ", token(outputWord(answer)), `: ${fixed(sum([...this.paths.values()]))} above the mean logit`),
      bars({ labels: paths.map(([name]) => name), series: [["", paths.map(([, effect]) => effect)]] }));
  }
}
