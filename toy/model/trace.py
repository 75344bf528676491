"""Sites name activations, edits change them, and a trace records them.

| Site                       | Shape                     | What it is                          |
|----------------------------|---------------------------|-------------------------------------|
| `L.resid`                  | batch pos d_model         | the stream entering layer L         |
| `embed`, `final`           | batch pos d_model         | the first and the last `L.resid`    |
| `L.q_in` `L.k_in` `L.v_in` | batch head pos d_model    | what a head reads, before LayerNorm |
| `L.q` `L.k` `L.v`          | batch head pos d_head     | queries, keys, values               |
| `L.pattern`                | batch head query key      | attention                           |
| `L.z`                      | batch head pos d_head     | the values, mixed by the pattern    |
| `L.out`                    | batch head pos d_model    | what a head writes: z @ W_O         |

`L.H.q` is head H of `L.q`, without the head axis. A bare head, `L.H`, is `L.H.out`.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from toy.errors import ToyError, unknown
from toy.model.config import PAD, Config

if TYPE_CHECKING:
    from toy.model.transformer import Transformer

KINDS = ("resid", "q_in", "k_in", "v_in", "q", "k", "v", "pattern", "z", "out")
QUERY_SIDE = ("q_in", "q", "pattern", "z", "out")


class Site(NamedTuple):
    layer: int
    kind: str
    head: int | None = None

    def __str__(self) -> str:
        return (
            f"{self.layer}.{self.kind}"
            if self.head is None
            else f"{self.layer}.{self.head}.{self.kind}"
        )

    def is_late(self, config: Config) -> bool:
        """Whether no attention follows, so that each position reaches only its own logits."""
        last = config.n_layers - 1
        return self.layer > last or (self.layer == last and self.kind in QUERY_SIDE)

    @staticmethod
    def parse(name: str, config: Config) -> "Site":
        name = str(name).strip().lower()
        name = {"embed": "0.resid", "final": f"{config.n_layers}.resid"}.get(name, name)
        if match := re.fullmatch(r"(l?\d+[.h]\d+)(?:\.(\w+))?", name):
            layer, head = config.locate(match[1])
            site = Site(layer, match[2] or "out", head)
        elif match := re.fullmatch(r"(\d+)\.(\w+)", name):
            site = Site(int(match[1]), match[2])
        else:
            raise ToyError(f"Unknown site {name!r}. Sites look like 1.0.q, 1.pattern or 1.resid.")
        kinds = KINDS if site.head is None else KINDS[1:]
        if site.kind not in kinds:
            raise unknown("kind of site", site.kind, kinds)
        if site.layer >= config.n_layers + (site.kind == "resid"):
            raise ToyError(f"Unknown site {name!r}: layers run from 0 to {config.n_layers - 1}.")
        return site


@dataclass(frozen=True)
class Edit:
    """Replace the activation at `site` with `change(activation, the run so far)`.

    Since a head's output is z @ W_O, an edit of the output acts on z.
    """

    site: str
    change: Callable[[Tensor, "Trace"], Tensor]


class Trace(Mapping[str, Tensor]):
    """What a run returns: `logits`, and every activation by its site."""

    logits: Float[Tensor, "batch pos vocab"]

    def __init__(
        self,
        model: "Transformer",
        tokens: Int[Tensor, "batch pos"],
        edits: tuple[Edit, ...],
        at: Int[Tensor, "#batch query"] | None,
    ) -> None:
        self.model, self.tokens, self.at = model, tokens, at
        self._values: dict[tuple[int, str], Tensor] = {}
        self._edits: dict[tuple[int, str], list[tuple[int | None, Edit]]] = {}
        for edit in edits:
            if not isinstance(edit, Edit):
                raise ToyError("Give edits one by one. For a list: model.run(tokens, *edits).")
            layer, kind, head = Site.parse(edit.site, model.config)
            self._edits.setdefault((layer, "z" if kind == "out" else kind), []).append((head, edit))

    def tap(self, layer: int, kind: str, value: Tensor) -> Tensor:
        """The forward pass hands every activation through here: edit it, then record it."""
        for head, edit in self._edits.get((layer, kind), ()):
            if head is None:
                value = edit.change(value, self)
            else:
                heads = list(self._per_head(value).unbind(1))
                heads[head] = edit.change(heads[head], self).expand_as(heads[head])
                value = torch.stack(heads, 1)
        self._values[layer, kind] = value
        return value

    def inherit(self, earlier: "Trace") -> int:
        """Take over the layers of `earlier` that no edit touches, and say how many they are."""
        start = min((layer for layer, _ in self._edits), default=self.model.config.n_layers)
        self._values = {key: value for key, value in earlier._values.items() if key[0] < start}
        return start

    def _per_head(self, value: Tensor) -> Tensor:
        return value.expand(-1, self.model.config.n_heads, -1, -1)

    def __getitem__(self, name: str) -> Tensor:
        layer, kind, head = Site.parse(name, self.model.config)
        if kind == "resid":
            return self._values[layer, kind]
        if kind == "out":
            z, W_O = self._values[layer, "z"], self.model.blocks[layer].W_O
            if head is not None:
                return z[:, head] @ W_O[head]
            return torch.einsum("bhpd,hdm->bhpm", z, W_O)
        value = self._per_head(self._values[layer, kind])
        return value if head is None else value[:, head]

    def __iter__(self) -> Iterator[str]:
        return (f"{layer}.{kind}" for layer, kind in self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, name: object) -> bool:
        try:
            Site.parse(str(name), self.model.config)
        except ToyError:
            return False
        return True

    @property
    def lengths(self) -> Int[Tensor, " batch"]:
        """How many tokens of each row are not padding."""
        vocab = self.model.config.vocab
        return (self.tokens != (vocab.index(PAD) if PAD in vocab else -1)).sum(-1)

    def is_narrowed(self, site: Site) -> bool:
        """Whether this run computed `site` only at the positions `at`."""
        return self.at is not None and site.is_late(self.model.config)
