// The transformer of toy/model/transformer.py, and its paths. Matrices are flat, row after row.

const EPSILON = 1e-5;
const MAX_PATHS = 64;

function decode(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Float64Array(new Float32Array(bytes.buffer));
}

const decodeAll = (tensors) =>
  Object.fromEntries(Object.entries(tensors).map(([name, text]) => [name, decode(text)]));

const row = (matrix, index, width) => matrix.subarray(index * width, (index + 1) * width);
const argmax = (values) => values.reduce((best, value, i) => (value > values[best] ? i : best), 0);
const sum = (values) => values.reduce((total, value) => total + value, 0);

function dot(a, b) {
  let total = 0;
  for (let i = 0; i < a.length; i++) total += a[i] * b[i];
  return total;
}

/** [n, inner] times [inner, m]. Four rows of B at a time is about twice as fast as one. */
function matmul(A, B, inner) {
  const n = A.length / inner, m = B.length / inner, C = new Float64Array(n * m);
  for (let i = 0; i < n; i++) {
    const from = i * inner, to = i * m;
    let k = 0;
    for (; k + 3 < inner; k += 4) {
      const a = A[from + k], b = A[from + k + 1], c = A[from + k + 2], d = A[from + k + 3];
      if (a === 0 && b === 0 && c === 0 && d === 0) continue;
      for (let j = 0, at = k * m; j < m; j++, at++)
        C[to + j] += a * B[at] + b * B[at + m] + c * B[at + 2 * m] + d * B[at + 3 * m];
    }
    for (; k < inner; k++) for (let j = 0; j < m; j++) C[to + j] += A[from + k] * B[k * m + j];
  }
  return C;
}

function transpose(A, width) {
  const height = A.length / width, T = new Float64Array(A.length);
  for (let i = 0; i < height; i++) for (let j = 0; j < width; j++) T[j * height + i] = A[i * width + j];
  return T;
}

/** Adds `other`, a matrix of the same shape or one row for all, to `A` in place. */
function add(A, other, factor = 1) {
  for (let start = 0; other && start < A.length; start += other.length)
    for (let j = 0; j < other.length; j++) A[start + j] += factor * other[j];
  return A;
}

function softmax(scores) {
  let top = -Infinity, total = 0;
  for (let i = 0; i < scores.length; i++) top = Math.max(top, scores[i]);
  const shares = new Float64Array(scores.length);
  for (let i = 0; i < scores.length; i++) total += shares[i] = Math.exp(scores[i] - top);
  for (let i = 0; i < scores.length; i++) shares[i] /= total;
  return shares;
}

/** Keeps the first `rank` principal directions of a head's z, as `toy.project` does. */
function projection({ mean, directions }, rank) {
  const width = mean.length;
  const kept = transpose(directions, width).subarray(0, rank * width);
  const matrix = rank ? matmul(transpose(kept, width), kept, rank) : new Float64Array(width ** 2);
  return { matrix, mean };
}

class Transformer {
  constructor(config, tensors) {
    this.config = config;
    this.weights = decodeAll(tensors);
    const marked = (words) => config.vocab.map((word) => (words ?? []).includes(word));
    this.barredQuery = marked(config.attention_mask?.queries);
    this.barredKey = marked(config.attention_mask?.keys);
  }

  /** One head's part of a layer's tensor, or undefined if the model has no such bias. */
  own(layer, head, name) {
    const all = this.weights[`blocks.${layer}.${name}`];
    return all && row(all, head, all.length / this.config.n_heads);
  }

  /** LayerNorm, and what it divided each position by. */
  norm(resid, name) {
    const { d_model, layer_norm } = this.config;
    const x = resid.slice(), scales = new Float64Array(resid.length / d_model).fill(1);
    if (!layer_norm) return { x, scales };
    const gain = this.weights[`${name}.w`];
    for (let pos = 0; pos < scales.length; pos++) {
      const own = row(x, pos, d_model), mean = sum(own) / d_model;
      for (let j = 0; j < d_model; j++) own[j] -= mean;
      scales[pos] = Math.sqrt(dot(own, own) / d_model + EPSILON);
      for (let j = 0; j < d_model; j++) own[j] *= (gain ? gain[j] : 1) / scales[pos];
    }
    return { x: add(x, this.weights[`${name}.b`]), scales };
  }

  attend(q, k, tokens) {
    const n = tokens.length, { d_head } = this.config;
    const pattern = matmul(q, transpose(k, d_head), d_head);
    for (let query = 0; query < n; query++) {
      const scores = row(pattern, query, n), limited = this.barredQuery[tokens[query]];
      for (let key = 0; key < n; key++) {
        const barred = key > query || (limited && this.barredKey[tokens[key]]);
        scores[key] = barred ? -Infinity : scores[key] / Math.sqrt(d_head);
      }
      scores.set(softmax(scores));
    }
    return pattern;
  }

  /**
   * The edits are by head: `off` lists heads whose output is zero, `projections` compress z, and
   * `queries` replace the query at the last position.
   */
  run(tokens, edits = {}) {
    const { off = [], projections = {}, queries = {} } = edits;
    const { n_layers, n_heads, d_model, d_head } = this.config, n = tokens.length, w = this.weights;
    const trace = { tokens, edits, resids: [], scales: [], q: {}, patterns: {} };
    const resid = w.W_pos.slice(0, n * d_model);
    tokens.forEach((token, pos) => add(row(resid, pos, d_model), row(w.W_E, token, d_model)));
    const read = (name) => {
      const { x, scales } = this.norm(resid, name);
      trace.resids.push(resid.slice());
      trace.scales.push(scales);
      return x;
    };

    for (let layer = 0; layer < n_layers; layer++) {
      const x = read(`blocks.${layer}.norm`);
      for (let head = 0; head < n_heads; head++) {
        const name = `${layer}.${head}`, own = (tensor) => this.own(layer, head, tensor);
        const [q, k, v] = [..."QKV"].map((c) => add(matmul(x, own(`W_${c}`), d_model), own(`b_${c}`)));
        if (queries[name]) row(q, n - 1, d_head).set(queries[name]);
        trace.q[name] = q;
        trace.patterns[name] = this.attend(q, k, tokens);
        if (off.includes(name)) continue;
        let z = matmul(trace.patterns[name], v, n);
        const kept = projections[name];
        if (kept) z = add(matmul(add(z, kept.mean, -1), kept.matrix, d_head), kept.mean);
        add(resid, matmul(z, own("W_O"), d_head));
      }
      add(resid, w[`blocks.${layer}.b_O`]);
    }
    const logits = add(matmul(read("norm"), w.W_U, d_model), w.b_U);
    trace.logits = tokens.map((_, pos) => row(logits, pos, logits.length / n));
    return trace;
  }

  /** A direction that reads LayerNorm's output, as one that reads its input. Changes `reader`. */
  backThroughNorm(reader, name, scales) {
    const { d_model, layer_norm } = this.config, gain = this.weights[`${name}.w`];
    for (let pos = 0; layer_norm && pos < scales.length; pos++) {
      const own = row(reader, pos, d_model);
      for (let j = 0; j < d_model; j++) own[j] *= (gain ? gain[j] : 1) / scales[pos];
      const mean = sum(own) / d_model;
      for (let j = 0; j < d_model; j++) own[j] -= mean;
    }
    return reader;
  }

  /** The same step back through a head, with its attention frozen. */
  backThroughHead(layer, head, trace) {
    const { d_model, d_head } = this.config, n = trace.tokens.length, name = `${layer}.${head}`;
    const kept = trace.edits.projections?.[name], pattern = transpose(trace.patterns[name], n);
    const W_O = transpose(this.own(layer, head, "W_O"), d_model);
    const W_V = transpose(this.own(layer, head, "W_V"), d_head);
    const writes = kept ? matmul(W_O, kept.matrix, d_head) : W_O;
    return (reader) => {
      const values = matmul(pattern, matmul(reader, writes, d_model), n);
      return this.backThroughNorm(matmul(values, W_V, d_head), `blocks.${layer}.norm`, trace.scales[layer]);
    };
  }

  /** What each path adds to the logit of `answer` at `position`, above the mean logit. */
  paths(trace, position, answer) {
    const { n_layers, n_heads, d_model } = this.config, logits = trace.logits[position];
    const aboveMean = (values) => values[answer] - sum(values) / values.length;
    let whole = new Float64Array(trace.resids[0].length);
    for (let j = 0; j < d_model; j++)
      whole[position * d_model + j] = aboveMean(row(this.weights.W_U, j, logits.length));
    this.backThroughNorm(whole, "norm", trace.scales[n_layers]);

    // Walk down from the logit. In a deep model, follow only the routes that carry the most.
    let routes = [{ heads: [], reader: whole, effect: dot(whole, trace.resids[n_layers]) }];
    let dropped = false;
    for (let layer = n_layers - 1; layer >= 0; layer--) {
      const longer = [...routes], below = whole.slice();
      for (let head = 0; head < n_heads; head++) {
        const name = `${layer}.${head}`;
        if (trace.edits.off?.includes(name)) continue;
        const back = this.backThroughHead(layer, head, trace);
        for (const { heads, reader } of routes) longer.push({ heads: [name, ...heads], reader: back(reader) });
        add(below, back(whole));
      }
      for (const route of longer) route.effect = dot(route.reader, trace.resids[layer]);
      routes = longer.sort((a, b) => Math.abs(b.effect) - Math.abs(a.effect)).slice(0, MAX_PATHS);
      dropped ||= longer.length > MAX_PATHS;
      whole = below;
    }
    const effects = new Map(routes.map(({ heads, effect }) => [heads.join(">") || "direct", effect]));
    const linear = dot(whole, trace.resids[0]);
    if (dropped) effects.set("rest", linear - sum([...effects.values()]));
    return effects.set("bias", aboveMean(logits) - linear);
  }
}
