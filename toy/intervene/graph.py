"""The model as a graph of edges, each of which can carry the counterfactual's value instead."""

import re
import weakref
from collections.abc import Iterable
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from toy.errors import ToyError, unknown
from toy.model.config import Config
from toy.model.trace import Edit, Trace
from toy.model.transformer import take

MAX_EDGES = 30_000


class Edge(NamedTuple):
    source: str  # "embed" or a head
    target: str  # a head's input, such as "1.0.k", or "logits"

    def __str__(self) -> str:
        return f"{self.source}->{self.target}"

    @property
    def reader(self) -> str:
        return self.target if self.target == "logits" else self.target[:-2]


def split_target(target: str) -> tuple[int, int, str]:
    """`1.0.k` as layer, head and kind."""
    layer, head, kind = target.split(".")
    return int(layer), int(head), kind


class EdgeGraph:
    """A mask has one entry per edge, ordered by layer, then q, k, v, then head, then source."""

    def __init__(self, config: Config) -> None:
        self.config, self.sources = config, ["embed", *config.heads]
        # How many sources each layer can read, and how many edges enter it. The logits come last.
        self.widths = [1 + layer * config.n_heads for layer in range(config.n_layers + 1)]
        self.sizes = [3 * config.n_heads * width for width in self.widths[:-1]] + self.widths[-1:]
        if sum(self.sizes) > MAX_EDGES:
            raise ToyError(
                f"This model has {sum(self.sizes):,} edges, and the limit is {MAX_EDGES:,}. "
                "Use `effects` or `patch`, which work head by head."
            )
        self.edges = [
            Edge(source, f"{layer}.{head}.{kind}")
            for layer in range(config.n_layers)
            for kind in "qkv"
            for head in range(config.n_heads)
            for source in self.sources[: self.widths[layer]]
        ] + [Edge(source, "logits") for source in self.sources]

    def __len__(self) -> int:
        return len(self.edges)

    def mask(self, edges: Iterable[Edge | tuple[str, str] | str]) -> Bool[Tensor, " edge"]:
        """Edges may be written "0.1->1.0.k", in a list or with commas between them."""
        index = {str(edge): i for i, edge in enumerate(self.edges)}
        mask = torch.zeros(len(self), dtype=torch.bool)
        for edge in edges.split(",") if isinstance(edges, str) else edges:
            ends = re.split(r"-?>|→", edge) if isinstance(edge, str) else edge
            name = "->".join(end.strip().lower() for end in ends)
            if name not in index:
                raise unknown("edge", name, index)
            mask[index[name]] = True
        return mask

    def named(self, mask: Bool[Tensor, " edge"]) -> list[Edge]:
        """The reverse of `mask`."""
        return [self.edges[i] for i in mask.nonzero()[:, 0].tolist()]

    def connected(self, kept: Bool[Tensor, " edge"]) -> Bool[Tensor, " edge"]:
        """`kept`, without edges that no route from the embedding to the logits uses.

        Dropping those changes no result.
        """
        chosen = [(i, self.edges[i]) for i in kept.nonzero()[:, 0].tolist()]
        fed, heard = {"embed"}, {"logits"}
        for _, edge in chosen:
            if edge.source in fed:
                fed.add(edge.reader)
        for _, edge in reversed(chosen):
            if edge.reader in heard:
                heard.add(edge.source)
        result = torch.zeros_like(kept)
        result[[i for i, edge in chosen if edge.source in fed and edge.reader in heard]] = True
        return result

    def reroute(self, cut: Float[Tensor, " edge"], donor: Trace) -> list[Edit]:
        """Edits that give each edge the share `cut` of the donor's value in place of the live one.

        `cut` may carry a gradient. The donor must have run with the same `at`.
        """
        *layers, into_logits = cut.to(donor.logits).split(self.sizes)
        gaps = Gaps(donor)

        def into_heads(layer: int, kind: str, weights: Float[Tensor, "head source"]) -> Edit:
            def change(stream: Tensor, live: Trace) -> Tensor:
                before = gaps.before(live, layer)
                if kind == "q" and layer == len(layers) - 1:
                    before = take(before, live.at)
                return stream + mix(weights, before)

            return Edit(f"{layer}.{kind}_in", change)

        def final(stream: Tensor, live: Trace) -> Tensor:
            if not layers:
                return stream + into_logits * (donor["final"] - stream)
            last = len(layers) - 1
            early, late = into_logits.split([self.widths[last], self.config.n_heads])
            before, z = take(gaps.before(live, last), live.at), f"{last}.z"
            stream = stream + mix(early[None], before)[:, 0]
            return stream + live.model.blocks[last].write(
                late[:, None, None] * (donor[z] - live[z])
            )

        return [
            into_heads(layer, kind, weights)
            for layer, part in enumerate(layers)
            for kind, weights in zip("qkv", part.view(3, self.config.n_heads, -1), strict=True)
            if weights.requires_grad or weights.any()
        ] + [Edit("final", final)]


def mix(
    weights: Float[Tensor, "reader source"], gaps: Float[Tensor, "batch source pos d_model"]
) -> Float[Tensor, "batch reader pos d_model"]:
    # `@` would copy `gaps` into another layout whenever the weights carry a gradient.
    mixed = torch.bmm(weights.expand(len(gaps), -1, -1), gaps.flatten(2))
    return mixed.unflatten(2, gaps.shape[2:])


class Gaps:
    """Each source's output in the donor, less its output in the live run."""

    def __init__(self, donor: Trace) -> None:
        self.donor = donor
        # Every later reader needs them, so they are kept for as long as their run exists.
        self.known: dict[int, list[Tensor]] = {}

    def before(self, live: Trace, layer: int) -> Float[Tensor, "batch source pos d_model"]:
        if id(live) not in self.known:
            self.known[id(live)] = [(self.donor["embed"] - live["embed"])[:, None]]
            weakref.finalize(live, self.known.pop, id(live))
        stacks = self.known[id(live)]
        for done in range(len(stacks) - 1, layer):
            z, W_O = f"{done}.z", live.model.blocks[done].W_O
            written = torch.einsum("bhpd,hdm->bhpm", self.donor[z] - live[z], W_O)
            stacks.append(torch.cat([stacks[-1], written], 1))
        return stacks[layer]


def keep_only(edges: Iterable[Edge | tuple[str, str] | str], donor: Trace) -> list[Edit]:
    """Edits under which every edge but `edges` carries its value in the run `donor`."""
    graph = EdgeGraph(donor.model.config)
    return graph.reroute((~graph.mask(edges)).float(), donor)


def cut_edges(edges: Iterable[Edge | tuple[str, str] | str], donor: Trace) -> list[Edit]:
    """Edits under which `edges` carry their values in the run `donor`."""
    graph = EdgeGraph(donor.model.config)
    return graph.reroute(graph.mask(edges).float(), donor)
