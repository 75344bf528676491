// A circuit as a graph, with the embedding at the bottom, and the evidence for each part of it.

const PORTS = { q: "query", k: "key", v: "value" };
const nodeOf = (target) => target.replace(/\.[qkv]$/, "");
const portOf = (target) => Object.keys(PORTS).indexOf(target.split(".")[2]);
const edgeName = ([source, target]) => `${source} → ${target}`;

/** Where each node stands. The embedding and the logits span the whole width. */
function arrange(edges, width) {
  const heads = [...new Set(edges.flatMap(([source, target]) => [source, nodeOf(target)]))]
    .filter((node) => node.includes(".")).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const layers = [...new Set(heads.map((head) => parseInt(head)))];
  const rows = [["embed"], ...layers.map((layer) => heads.filter((head) => parseInt(head) === layer)), ["logits"]];
  const size = Math.min(124, (0.8 * width) / largest(rows.map((own) => own.length))), nodes = new Map();
  const height = 130 * (rows.length - 1) - 20;
  rows.forEach((own, level) => own.forEach((name, i) => {
    const end = level === 0 || level === rows.length - 1, gap = (width - own.length * size) / (own.length + 1);
    nodes.set(name, {
      name, level, end, gap, x: end ? width / 2 : (i + 1) * (gap + size) - size / 2,
      y: level === 0 ? height - 15 : end ? 15 : height - 130 * level + 25,
      width: end ? width - 4 : size, height: end ? 26 : 46,
    });
  }));
  return { nodes, rows: rows.map((own) => own.map((name) => nodes.get(name))), height };
}

const portX = (node, port) => node.x + (port - 1) * 0.3 * node.width;

/** The points that an edge passes. It crosses a layer through the nearest gap between heads. */
function route([source, target], { nodes, rows }, lanes) {
  const from = nodes.get(source), to = nodes.get(nodeOf(target)), points = [];
  const aim = to.end ? from.x : portX(to, portOf(target));
  for (const between of rows.slice(from.level + 1, to.level)) {
    const { gap, width, height, y, level } = between[0];
    const slot = clamp(Math.round((aim - gap / 2) / (gap + width)), 0, between.length), key = `${level} ${slot}`;
    const lane = (lanes[key] = (lanes[key] ?? -1) + 1);
    const x = gap / 2 + slot * (gap + width) + ((lane % 7) - 2.5) * Math.min(7, gap / 9);
    points.push([x, y + height / 2], [x, y - height / 2]);
  }
  const start = from.end ? (points[0]?.[0] ?? aim) : from.x, stop = to.end ? (points.at(-1)?.[0] ?? aim) : aim;
  // A path that is exactly vertical has no width, and tools that go by its box cannot find it.
  return [[start + 0.1, from.y - from.height / 2], ...points, [stop, to.y + to.height / 2]];
}

function smooth(points) {
  const bend = ([x, y], i) => `C${points[i][0]},${(points[i][1] + y) / 2} ${x},${(points[i][1] + y) / 2} ${x},${y}`;
  return `M${points[0]}${points.slice(1).map(bend).join("")}`;
}

/** With `choose`, nodes and edges are buttons, and the `chosen` one stands out. */
function circuitGraph({ title, edges, roles }, width, { chosen, choose, off = [] } = {}) {
  const layout = arrange(edges, width), lanes = {}, heaviest = largest(edges.map((edge) => Math.abs(edge[2]))) || 1;
  const button = (name, kind) => choose && {
    id: `${kind}-${name.replace(" → ", "-")}`, role: "button", tabindex: 0, "aria-label": `${kind} ${name}`,
    "aria-pressed": name === chosen, onclick: () => choose(name),
    onkeydown: (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), choose(name)),
  };
  const across = ([, target]) => (target === "logits" ? 0 : portX(layout.nodes.get(nodeOf(target)), portOf(target)));
  const edge = (own) => {
    const d = smooth(route(own, layout, lanes)), port = portOf(own[1]), ends = [own[0], nodeOf(own[1])];
    const faded = chosen ? ![...ends, edgeName(own)].includes(chosen) : ends.some((node) => off.includes(node));
    return svg("g", { class: faded ? "edge faded" : "edge", ...button(edgeName(own), "edge") },
      svg("title", {}, `${edgeName(own)}: ${fixed(own[2])}`),
      svg("path", { d, class: "reach" }),
      svg("path", { d, stroke: seriesColour(port < 0 ? 6 : port), "stroke-width": 1 + 4 * Math.sqrt(Math.abs(own[2]) / heaviest) }));
  };
  const box = (node) => {
    const { name, x, y } = node, role = off.includes(name) ? "off" : roles[name];
    const fits = role && textWidth(role) < node.width - 6;
    const port = (letter, i) => edges.some(([, target]) => target === `${name}.${letter}`) && [
      svg("circle", { cx: portX(node, i), cy: y + 24, r: 6.5, fill: "white", stroke: seriesColour(i), "stroke-width": 1.5 }),
      label(portX(node, i), y + 23, letter, "middle", { class: "dark port" }),
    ];
    return svg("g", { class: off.includes(name) ? "node off" : "node", ...button(name, "node") },
      svg("title", {}, role ?? name),
      svg("rect", { x: x - node.width / 2, y: y - node.height / 2, width: node.width, height: node.height, rx: 6 }),
      label(x, y - (fits ? 10 : 0), name, "middle", { class: "dark bold" }), fits && label(x, y + 6, role),
      Object.keys(PORTS).map(port));
  };
  return [
    svg("svg", { width, height: layout.height, role: choose ? "group" : "img", "aria-label": title },
      [...edges].sort((a, b) => across(a) - across(b)).map(edge), [...layout.nodes.values()].map(box)),
    legend([...Object.values(PORTS), "to the logits"], (i) => seriesColour(i < 3 ? i : 6)),
  ];
}

class CircuitView {
  chosen = null;

  constructor(lab) {
    this.lab = lab;
  }

  choose = (name) => {
    this.chosen = name === this.chosen ? null : name;
    this.draw();
    if (document.activeElement === document.body) $("evidence").focus({ preventScroll: true });
  };

  draw() {
    const { chosen, choose } = this, graph = DATA.circuit, width = widthOf($("graph"));
    redraw($("graph"), circuitGraph(graph, width, { chosen, choose, off: this.lab.settings.off }));
    const edge = graph.edges.find((own) => edgeName(own) === chosen);
    redraw($("evidence"), edge ? this.aboutEdge(edge) : chosen ? this.aboutNode(chosen) : [
      html("h3", {}, "Choose a head or an edge"),
      html("p", {}, "Its role and the evidence for it appear here. A thicker edge has a larger effect."),
      this.edgeList(graph.edges),
    ]);
  }

  edgeList(edges) {
    const shown = edges.slice(0, 6);
    const link = (edge) => html("button", { class: "link", onclick: () => this.choose(edgeName(edge)) }, edgeName(edge));
    return [
      html("h4", {}, shown.length < edges.length ? `Effect of the ${shown.length} strongest of ${edges.length} edges` : "Effect of each edge"),
      bars({ labels: shown.map(link), series: [["", shown.map((edge) => edge[2])]] }),
    ];
  }

  aboutNode(name) {
    const edges = this.edgeList(DATA.circuit.edges.filter(([source, target]) => [source, nodeOf(target)].includes(name)));
    if (name === "embed") return [html("h3", {}, "The embedding"), html("p", {}, "Each token and its position, before any head has acted."), edges];
    if (name === "logits") return [html("h3", {}, "The logits"), html("p", {}, "The model’s scores for each possible answer."), edges];
    const { role, places, copying } = DATA.heads[name], off = this.lab.settings.off.includes(name);
    return [
      html("h3", {}, `Head ${name}: ${role}`),
      html("h4", {}, "Share of its attention, by kind of position"),
      bars({ labels: places.map(([place]) => place), series: [["", places.map(([, share]) => share)]], percent: true }),
      copying !== null && html("p", {}, `Copying score ${fixed(copying)}, where 1 boosts the token that it sees and −1 suppresses it.`),
      edges,
      html("button", { id: "evidence-switch", onclick: () => this.lab.turn([name], off) }, `Switch it ${off ? "on" : "off"}`),
    ];
  }

  aboutEdge(edge) {
    const [source, target, effect] = edge, { edges, divergences } = DATA.circuit, index = edges.indexOf(edge);
    const named = (head) => `head ${head} (${DATA.heads[head].role})`;
    const reader = target === "logits" ? "The logits read" : `The ${Object.values(PORTS)[portOf(target)]} of ${named(nodeOf(target))} reads`;
    const fact = (name, value) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
    return [
      html("h3", {}, `Edge ${edgeName(edge)}`),
      html("p", {}, `${reader} ${source === "embed" ? "the token’s embedding" : `what ${named(source)} writes`}.`),
      html("dl", { class: "facts" }, fact("Effect", fixed(effect)), fact("KL", fixed(divergences[index], 3)), fact("Place", `${index + 1} of ${edges.length}`)),
      html("p", {}, "When this edge alone carries another input’s value, the right answer’s margin falls by the effect, in logits. KL says how far the predictions then move."),
    ];
  }
}
