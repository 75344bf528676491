"""A model's shape, and the limits on it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from toy.errors import ToyError, require_range, unknown

MAX_PARAMETERS = 100_000_000
MAX_CONTEXT = 2048
PAD = "<pad>"


def dotted(text: object) -> str:
    """Text that names heads, in lower case and with each "L1H0" written as "1.0"."""
    return re.sub(r"l?(\d+)[.h](\d+)", r"\1.\2", str(text).strip().lower())


def head_names(heads: str | Iterable[str]) -> list[str]:
    """Heads that are given as a list, or as text such as "1.0, 1.1"."""
    if not isinstance(heads, Iterable):  # as a number, head 1.10 would be head 1.1
        raise ToyError(f'Write a head as text, such as "1.0", and not as {heads!r}.')
    given = re.findall(r"[^\s,+]+", heads) if isinstance(heads, str) else heads
    return [dotted(head) for head in given]


@dataclass(frozen=True)
class AttentionMask:
    """A limit beyond causality: tokens in `queries` may not attend to tokens in `keys`."""

    queries: tuple[str, ...]
    keys: tuple[str, ...]


@dataclass(frozen=True)
class Config:
    vocab: tuple[str, ...]
    output_vocab: tuple[str, ...]
    n_ctx: int
    n_layers: int = 2
    n_heads: int = 2
    d_model: int = 64
    d_head: int = 32
    layer_norm: bool = True
    gains: bool = False
    biases: bool = False
    attention_mask: AttentionMask | None = None
    # "shortformer" adds the positions to what queries and keys read, and never to the stream.
    positions: Literal["standard", "shortformer"] = "standard"

    def __post_init__(self) -> None:
        require_range("layers", self.n_layers, 0, 32)
        require_range("heads", self.n_heads, 1, 64)
        require_range("d_model", self.d_model, 1, 4096)
        require_range("d_head", self.d_head, 1, 1024)
        require_range("The context length", self.n_ctx, 1, MAX_CONTEXT)
        if self.positions not in ("standard", "shortformer"):
            raise unknown("kind of positions", self.positions, ("standard", "shortformer"))
        if self.n_parameters > MAX_PARAMETERS:
            raise ToyError(
                f"This model is too large: {self.n_parameters:,} weights, and the limit is "
                f"{MAX_PARAMETERS:,}. Lower layers, heads, d_model or d_head."
            )
        if mask := self.attention_mask:
            for token in set(mask.queries + mask.keys) - set(self.vocab):
                raise unknown("token in the attention mask", token, self.vocab)
            if set(mask.queries) & set(mask.keys):
                raise ToyError("The attention mask bars a token from itself. List it only once.")

    @property
    def n_parameters(self) -> int:
        tables = len(self.vocab) + self.n_ctx + len(self.output_vocab)
        return self.d_model * (tables + 4 * self.n_layers * self.n_heads * self.d_head)

    @property
    def heads(self) -> list[str]:
        """Every head's name, "LAYER.HEAD", in order."""
        return [f"{layer}.{head}" for layer in range(self.n_layers) for head in range(self.n_heads)]

    @property
    def pad(self) -> int:
        """The id of padding, or -1 if there is none."""
        return self.vocab.index(PAD) if PAD in self.vocab else -1

    def ids(self, words: Iterable[str]) -> list[int]:
        return [self.vocab.index(word) for word in words]

    def heads_of(self, layer: int) -> list[str]:
        """The names of one layer's heads. Layer -1 is the last."""
        return [f"{layer % self.n_layers}.{head}" for head in range(self.n_heads)]

    def flops(self, length: int) -> int:
        """About how much arithmetic one example takes."""
        per_head = 4 * self.d_model * self.d_head + 2 * length * max(32, self.d_head)
        unembedding = self.d_model * len(self.output_vocab)
        return 2 * length * (self.n_layers * self.n_heads * per_head + unembedding)

    def chunk_size(self, length: int) -> int:
        """How many examples to run at once, so that activations stay in the processor's cache."""
        widest = max(self.d_model, len(self.output_vocab), self.n_heads * max(self.d_head, length))
        return max(1, 2**19 // (length * widest * max(1, self.n_layers // 2)))

    def locate(self, head: str) -> tuple[int, int]:
        """The layer and index of a head written "1.0" or "L1H0"."""
        match = re.fullmatch(r"(\d+)\.(\d+)", dotted(head))
        if not match or int(match[1]) >= self.n_layers or int(match[2]) >= self.n_heads:
            raise unknown("head", head, self.heads)
        return int(match[1]), int(match[2])

    def select(self, heads: str | Iterable[str]) -> list[str]:
        """The proper names of `heads`, each once and in order."""
        places = {self.locate(head) for head in head_names(heads)}
        return [f"{layer}.{head}" for layer, head in sorted(places)]
