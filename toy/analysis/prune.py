"""Pruning a graph edge by edge, always dropping the one that is missed least."""

import bisect
import heapq
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from toy.analysis.edges import attribution
from toy.analysis.interchange import Interchange
from toy.analysis.placed.gates import importance
from toy.analysis.sources import Source
from toy.analysis.statistics import Ratio
from toy.analysis.wiring import AlignedGraph, Wiring, alone
from toy.intervene.graph import Mask
from toy.measures import Metric

EXACT_BELOW = 80  # edges; a larger graph is first thinned by gradients
THINNING = 0.8  # the share of edges that each such round keeps
RETRIED = 16  # of the edges that were dropped last, which an exchange may bring back


class Stage(NamedTuple):
    """A circuit, and 1 − its faithfulness: the effect of cutting all other edges, over all."""

    kept: Mask
    lost: Ratio

    @property
    def size(self) -> int:
        return int(self.kept.sum())

    def clears(self, threshold: float) -> bool:
        """The whole interval must clear it, or held-out pairs would often fall short."""
        worst = self.lost.interval[1]
        if math.isnan(worst):  # too few pairs for an interval, as where each is very long
            worst = self.lost.value
        return 1 - worst >= threshold - 1e-6


class Pruner:
    """Tries many circuits on the same few pairs."""

    def __init__(self, source: Source, graph: Wiring, metric: Metric) -> None:
        self.source, self.graph, self.metric = source, graph, metric
        self.pairs = [Interchange(source.model, *batches, metric) for batches in source.pairs()]

    def stage(self, kept: Mask) -> Stage:
        lost = Ratio()
        for pair in self.pairs:
            effect = pair.effect(pair.base.edited(*alone(self.graph, kept, pair)))
            lost.add(pair.batch.by_example(effect), pair.batch.by_example(pair.gap))
        return Stage(kept, lost)

    def shrink(self) -> Iterator[Stage]:
        """Ever smaller circuits, from the whole graph to nothing."""
        source, graph = self.source, self.graph
        kept = torch.ones(len(graph), dtype=torch.bool)
        # Attribution is too rough for the many small edges that positions make.
        ranking = importance(source, graph) if isinstance(graph, AlignedGraph) else None
        while kept.sum() > EXACT_BELOW:
            yield self.stage(kept)
            scores = attribution(source, kept, "kl", steps=2) if ranking is None else ranking
            kept = thinned(graph, kept, scores)
        yield from self.one_by_one(self.stage(kept))

    def one_by_one(self, stage: Stage) -> Iterator[Stage]:
        """Lazy greedy search: a stale cost is measured again only when it reaches the front."""
        yield stage
        queue = [(-torch.inf, edge) for edge in indices_of(stage.kept)]  # cost, edge
        trials: dict[int, Stage] = {}  # without each edge, of `stage` as it stands
        while queue:
            _, edge = heapq.heappop(queue)
            if not stage.kept[edge]:
                continue
            if edge in trials:
                stage, trials = trials[edge], {}
                yield stage
            else:
                trials[edge] = self.stage(without(self.graph, stage.kept, edge))
                heapq.heappush(queue, (trials[edge].lost.value - stage.lost.value, edge))

    def exchange(self, stages: Sequence[Stage], threshold: float) -> Stage:
        """The last of `stages`, after trading two edges for one while it clears the threshold.

        Greedy pruning never looks back, but an edge may be worth more once others have gone.
        """
        stage = stages[-1]
        larger = next(each for each in stages if each.size <= stage.size + RETRIED)
        while 2 < stage.size <= EXACT_BELOW:
            fewer = next(each for each in self.one_by_one(stage) if each.size <= stage.size - 2)
            returning = indices_of(larger.kept & ~fewer.kept)
            trials = [self.stage(with_edge(self.graph, fewer.kept, edge)) for edge in returning]
            clear = [each for each in trials if each.size < stage.size and each.clears(threshold)]
            if not clear:
                break
            stage = min(clear, key=lambda each: each.lost.value)
        return stage


def thinned(graph: Wiring, kept: Mask, scores: Float[Tensor, " edge"]) -> Mask:
    """`kept`, without the edges whose scores are smallest."""
    largest = torch.where(kept, scores.abs(), -1).topk(int(THINNING * kept.sum()))
    return connected_among(graph, largest.indices)


def without(graph: Wiring, kept: Mask, edge: int) -> Mask:
    """`kept`, less one edge and those that it leaves stranded."""
    return graph.connected(kept.index_fill(0, torch.tensor(edge), False))


def with_edge(graph: Wiring, kept: Mask, edge: int) -> Mask:
    return graph.connected(kept.index_fill(0, torch.tensor(edge), True))


def indices_of(mask: Mask) -> list[int]:
    return mask.nonzero()[:, 0].tolist()


def connected_among(graph: Wiring, indices: Int[Tensor, " chosen"]) -> Mask:
    return graph.connected(torch.zeros(len(graph), dtype=torch.bool).index_fill(0, indices, True))


def random_circuit(graph: Wiring, size: int, rng: torch.Generator) -> Mask:
    """Random edges that connect the embedding to the logits, so that the comparison is fair."""
    order = torch.randperm(len(graph), generator=rng)
    # The fewest edges, in this order, of which `size` are connected.
    count = bisect.bisect_left(
        range(len(graph)), size, key=lambda n: int(connected_among(graph, order[:n]).sum())
    )
    # The last of them may connect many at once, so the surplus is taken off again.
    kept = connected_among(graph, order[:count])
    for edge in order[kept[order]].tolist():
        smaller = without(graph, kept, edge)
        kept = smaller if smaller.sum() >= size else kept
    return kept & (kept.cumsum(0) > kept.sum() - size)
