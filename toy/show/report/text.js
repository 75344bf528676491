// Typed text as tokens, and back. All that is known of the task is its vocabulary and samples.

const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const isLetter = (character) => /[\p{L}\p{N}]/u.test(character ?? "");

/** A token as it is shown: blanks and control characters are spelled out. */
const visible = (word) =>
  word.replace(/\p{C}/gu, (c) => (c === "\n" ? "\\n" : `\\u${c.codePointAt(0).toString(16).padStart(4, "0")}`))
    .replace(/^ | $|^$/g, "␣");

class Reader {
  /** `habits` holds the tokens that every example has: by position, and at the end. */
  constructor(vocab, pad, limit, habits) {
    Object.assign(this, { vocab, limit, habits });
    const typable = vocab.map((word, id) => [word, id]).filter(([, id]) => id !== pad);
    this.words = typable.map(([word]) => word);
    this.exact = new Map(typable);
    this.loose = new Map(typable.map(([word, id]) => [fold(word), id]).filter(([word]) => word).reverse());
    this.longest = this.words.reduce((most, word) => Math.max(most, word.length), 1);
    this.spaced = this.words.some((word) => [...word].length > 1);
  }

  write(tokens) {
    return tokens.map((token) => this.vocab[token]).join(this.spaced ? " " : "");
  }

  /** The longest token that starts at `start`, and its length. Words are never cut in two. */
  match(text, start) {
    for (let end = Math.min(text.length, start + this.longest); end > start; end--) {
      if (this.spaced && isLetter(text[end - 1]) && isLetter(text[end])) continue;
      const piece = text.slice(start, end), token = this.exact.get(piece) ?? this.loose.get(fold(piece));
      if (token !== undefined) return [token, end - start];
    }
    return [undefined, 1];
  }

  /** Either `{tokens, note}` or `{error}`. Case, accents, spaces and commas do not matter. */
  read(typed) {
    const text = typed.normalize("NFC"), tokens = [];
    for (let start = 0; start < text.length; ) {
      const [token, length] = this.match(text, start);
      if (token !== undefined) tokens.push(token);
      else if (!/[\s,]/.test(text[start])) return { error: this.unknown(text.slice(start)) };
      start += length;
    }
    if (!tokens.length) return { error: "The input is empty. Type at least one token." };
    if (tokens.length > this.limit)
      return { error: `The input has ${tokens.length} tokens, and the limit is ${this.limit}. Shorten it.` };
    return this.conform(tokens);
  }

  unknown(rest) {
    const [piece] = rest.match(this.spaced ? /^[\p{L}\p{N}]{1,40}|^./su : /^./su);
    const close = this.words.filter((word) => fold(word).startsWith(fold(piece).slice(0, 3)));
    const choices = close.length ? close : this.words;
    const listed = choices.slice(0, 30).map(visible).join(" ") + (choices.length > 30 ? " …" : "");
    return `Unknown token “${visible(piece)}”. ${close.length ? "Close to it" : "Choose from"}: ${listed}`;
  }

  /** Supplies the opening and closing tokens, and says if the input is unlike every example. */
  conform(tokens) {
    const { fixed, closing } = this.habits, notes = [];
    const quoted = (token) => `“${visible(this.vocab[token])}”`;
    if (fixed[0] != null && tokens[0] !== fixed[0] && tokens.length < this.limit) {
      tokens.unshift(fixed[0]);
      notes.push(`Added the opening ${quoted(fixed[0])}.`);
    }
    if (closing !== null && !tokens.includes(closing) && tokens.length < this.limit) {
      tokens.push(closing);
      notes.push(`Added the closing ${quoted(closing)}.`);
    }
    const at = tokens.findIndex((token, pos) => fixed[pos] != null && fixed[pos] !== token);
    if (at >= 0)
      notes.push(`Every sample has ${quoted(fixed[at])} at position ${at}, so this input is foreign to the model. Follow a sample’s layout.`);
    return { tokens, note: notes.join(" ") };
  }
}
