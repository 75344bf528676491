"""The activations of one forward pass, and the edits that change them on the way."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from toy.allocator import LONG, return_long_patterns
from toy.errors import ToyError
from toy.model.config import Config
from toy.model.layout import Layout
from toy.model.operations import ALL, take
from toy.model.sites import Site
from toy.model.tokens import as_tokens
lazy from toy.model.transformer import Transformer

LARGEST_PATTERN_KEPT = 2**21  # numbers

# From an activation and the run so far, to what takes its place. It leaves both as they are.
type Change = Callable[[Tensor, Activations], Tensor]


class Edit(ABC):
    """A value that says how to change a run. Nothing is stored on the model."""

    @abstractmethod
    def changes(self, config: Config) -> Iterable[tuple[Site, Change]]:
        """The sites that it changes, and how. This is asked afresh for each run."""


def one_by_one(edits: Iterable[object]) -> Iterator[Edit]:
    """Edits may come in lists, as `cut_edges` returns them."""
    for edit in edits:
        if isinstance(edit, Edit):
            yield edit
        elif isinstance(edit, list | tuple | Generator):
            yield from one_by_one(edit)
        else:
            raise ToyError(
                f"A {type(edit).__name__} is no edit. Make one with toy.edit or toy.patch."
            )


class Activations:
    """Made for speed: it hands out its own tensors, and lives no longer than one analysis.

    With `at`, the last layer is computed only at those positions. Users get a `Trace` instead.
    """

    def __init__(
        self,
        model: Transformer,
        tokens: Int[Tensor, "batch pos"],
        edits: Iterable[Edit] = (),
        at: Int[Tensor, "#batch query"] | None = None,
    ) -> None:
        self.model, self.config, self.at = model, model.config, at
        self._tokens = as_tokens(tokens, self.config).to(model.W_E.device)
        if self._tokens.shape[1] > LONG:
            return_long_patterns()
        self._values: dict[Site, Tensor] = {}
        self._changes: dict[Site, list[tuple[int | None, Change]]] = defaultdict(list)
        for edit in one_by_one(edits):
            for site, change in edit.changes(self.config):
                self._changes[site.of_all_heads].append((site.head, change))

    # What the forward pass calls.

    def layout(self, layer: int) -> Layout:
        return self._last_layout if layer == self.config.n_layers - 1 else self._layout

    def tap(self, layer: int) -> Tap:
        return Tap(self, layer)

    def wants(self, site: Site) -> bool:
        """Whether the forward pass must form a value that it could do without."""
        return site in self._changes

    def record(self, site: Site, value: Tensor) -> Tensor:
        """Apply the edits of `site` to `value`, and keep the result."""
        for of_all, changes in groupby(self._changes.get(site, ()), lambda each: each[0] is None):
            if site.kind != "resid":
                value = self._for_each_head(value)
            if of_all:
                for _, change in changes:
                    value = change(value, self)
            else:
                heads: dict[int | None, Tensor] = dict(enumerate(value.unbind(1)))
                for head, change in changes:
                    heads[head] = change(heads[head], self)
                value = torch.stack(list(heads.values()), 1)
        if self._is_worth_keeping(site, value):
            self._values[site] = value
        return value

    def finish(self, resid: Float[Tensor, "batch pos d_model"]) -> Tensor:
        if not self.config.n_layers and resid.shape[1] == self._tokens.shape[1]:
            resid = take(resid, self.at)  # there was no last layer to narrow it
        return self.record(Site(self.config.n_layers, "resid"), resid)

    # What edits and analyses read.

    def __getitem__(self, name: str | Site) -> Tensor:
        return self.shared(Site.parse(name, self.config))

    def shared(self, site: Site) -> Tensor:
        """The run's own tensor, which the caller must not change."""
        if site.kind == "resid":
            return self._values[site]
        if site.of_all_heads not in self._values:
            return self._derived(site)
        value = self._for_each_head(self._values[site.of_all_heads])
        return value if site.head is None else value[:, site.head]

    @property
    def tokens(self) -> Int[Tensor, "batch pos"]:
        return self._tokens

    @property
    def present(self) -> Bool[Tensor, "batch pos"]:
        """True except at padding."""
        return self._tokens != self.config.pad

    @property
    def lengths(self) -> Int[Tensor, " batch"]:
        """Where each row ends: one past its last token that is not padding."""
        ends = torch.arange(1, self._tokens.shape[1] + 1, device=self._tokens.device)
        return (self.present * ends).amax(1)

    def is_narrowed(self, site: Site) -> bool:
        """Whether this run computes `site` only at the positions `at`."""
        return self.at is not None and site.is_late(self.config)

    def positions(self, site: Site) -> Int[Tensor, "#batch pos"]:
        """The positions at which this run computes `site`."""
        if self.at is not None and self.is_narrowed(site):
            return self.at.to(self._tokens.device)
        return torch.arange(self._tokens.shape[1], device=self._tokens.device)[None]

    # Reusing another run.

    @property
    def first_edited_layer(self) -> int:
        return min((site.layer for site in self._changes), default=self.config.n_layers)

    def is_unedited_run_of(self, model: Transformer) -> bool:
        return self.model is model and not self._changes

    def inherit(self, earlier: Activations, layers: int) -> None:
        """Take over the first `layers` layers of a run that is known to share them."""
        self._values = {site: x for site, x in earlier._values.items() if site.layer < layers}
        self._layout = earlier._layout

    @cached_property
    def _layout(self) -> Layout:
        return Layout.of(self.model, self._tokens)

    @cached_property
    def _last_layout(self) -> Layout:
        return self._layout.narrowed(self.at)

    def _is_worth_keeping(self, site: Site, value: Tensor) -> bool:
        """Scores and patterns grow with the square of the length, and can be formed again."""
        if site in self._changes or site.kind not in ("scores", "pattern"):
            return True
        return site.kind == "pattern" and value.numel() <= LARGEST_PATTERN_KEPT

    def _derived(self, site: Site) -> Tensor:
        """A value that the run did not keep, from those that it did."""
        heads = ALL if site.head is None else slice(site.head, site.head + 1)
        block = self.model.blocks[site.layer]

        def known(kind: str) -> Tensor:
            value = self.shared(site._replace(kind=kind))
            return value if site.head is None else value[:, None]

        if site.kind == "out":
            value = torch.einsum("bhpd,hdm->bhpm", known("z"), self._W_O(site.layer)[heads])
        elif site.kind == "pattern":
            value = block.pattern(known("scores"), self.layout(site.layer))
        elif site.kind == "scores":
            value = block.scores(known("q"), known("k"))
        else:
            raise KeyError(f"The run has not reached {site}.")
        return value if site.head is None else value[:, 0]

    def _for_each_head(self, value: Tensor) -> Tensor:
        return value.expand(-1, self.config.n_heads, -1, -1)

    def _W_O(self, layer: int) -> Float[Tensor, "head d_head d_model"]:
        return self.model.blocks[layer].W_O


@dataclass(frozen=True)
class Tap:
    """One layer's line to the run."""

    run: Activations
    layer: int

    def __call__(self, kind: str, value: Tensor) -> Tensor:
        return self.run.record(Site(self.layer, kind), value)

    def wants(self, kind: str) -> bool:
        return self.run.wants(Site(self.layer, kind))
