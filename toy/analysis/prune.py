"""Pruning a graph edge by edge, always dropping the one that is missed least."""

import bisect
import heapq
from collections.abc import Iterator, Sequence
from functools import lru_cache

import torch
from jaxtyping import Bool
from torch import Tensor

from toy.analysis.edges import attribution
from toy.analysis.statistics import Ratio
from toy.intervene.graph import EdgeGraph
from toy.intervene.rerun import Pair
from toy.model.trace import Trace

EXACT_BELOW = 80  # edges; a larger graph is first thinned by gradients
THINNING = 0.8  # the share of edges that each such round keeps

Mask = Bool[Tensor, " edge"]


class Judge:
    """Measures how much of the model's behaviour a set of edges loses, on fixed pairs."""

    def __init__(self, graph: EdgeGraph, pairs: Sequence[Pair]) -> None:
        self.graph, self.pairs = graph, pairs
        self.worst = [pair.by_example(pair.kl(pair.other.logits)) for pair in pairs]
        # Most edges end in the last layer or the logits, so most trials share their early layers.
        self.early = torch.arange(len(graph)) < sum(graph.sizes[:-2])
        self.early_runs = lru_cache(maxsize=2)(self.run_early)

    def run_early(self, cut: tuple[bool, ...]) -> list[Trace]:
        return [self.run(pair, torch.tensor(cut), pair.clean.trace) for pair in self.pairs]

    def run(self, pair: Pair, cut: Mask, start: Trace) -> Trace:
        edits = self.graph.reroute(cut, pair.other.trace)
        return pair.model.run(start.tokens, *edits, at=start.at, resume=start)

    def loss(self, kept: Mask) -> Ratio:
        """1 − faithfulness."""
        ratio, starts = Ratio(), self.early_runs(tuple((~kept & self.early).tolist()))
        for pair, start, worst in zip(self.pairs, starts, self.worst, strict=True):
            logits = pair.batch.pick(self.run(pair, ~kept & ~self.early, start).logits)
            ratio.add(pair.by_example(pair.kl(logits)), worst)
        return ratio


def shrink(judge: Judge) -> Iterator[tuple[Mask, Ratio]]:
    """Ever smaller circuits, from the whole graph to nothing, each with its loss."""
    graph = judge.graph
    kept = torch.ones(len(graph), dtype=torch.bool)
    while kept.sum() > EXACT_BELOW:
        yield kept, judge.loss(kept)
        parts = [attribution(pair, graph, kept, pair.kl, steps=2) for pair in judge.pairs]
        largest = (
            torch.where(kept, torch.stack(parts).sum(0).abs(), -1)
            .topk(int(THINNING * kept.sum()))
            .indices
        )
        kept = graph.connected(torch.zeros_like(kept).index_fill(0, largest, True))

    def without(edge: int) -> Mask:
        return graph.connected(kept.index_fill(0, torch.tensor(edge), False))

    # Lazy greedy search: a stale cost is measured again only when it reaches the front.
    loss = judge.loss(kept)
    yield kept, loss
    queue = [(-torch.inf, edge) for edge in kept.nonzero()[:, 0].tolist()]
    fresh: dict[int, Ratio] = {}
    while queue:
        _, edge = heapq.heappop(queue)
        if not kept[edge]:
            continue
        if edge in fresh:
            kept, loss, fresh = without(edge), fresh[edge], {}
            yield kept, loss
        else:
            fresh[edge] = judge.loss(without(edge))
            heapq.heappush(queue, (fresh[edge].value - loss.value, edge))


def random_circuit(graph: EdgeGraph, size: int, rng: torch.Generator) -> Mask:
    """Random edges that connect the embedding to the logits, so that the comparison is fair."""
    order = torch.randperm(len(graph), generator=rng)

    def first(count: int) -> Mask:
        return graph.connected(
            torch.zeros(len(graph), dtype=torch.bool).index_fill(0, order[:count], True)
        )

    kept = first(
        bisect.bisect_left(range(len(graph)), size, key=lambda count: int(first(count).sum()))
    )
    for edge in order[kept[order]]:
        smaller = graph.connected(kept.index_fill(0, edge, False))
        kept = smaller if smaller.sum() >= size else kept
    return kept & (kept.cumsum(0) > kept.sum() - size)
