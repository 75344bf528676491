"""Pruning a graph edge by edge, always dropping the one that is missed least."""

import bisect
import heapq
from collections.abc import Iterable, Iterator

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from toy.analysis.data import Data
from toy.analysis.edges import attribution, gradient_chunk
from toy.analysis.statistics import Ratio
from toy.intervene.graph import EdgeGraph
from toy.intervene.rerun import Pair
from toy.intervene.subgraph import Subgraph

EXACT_BELOW = 80  # edges; a larger graph is first thinned by gradients
THINNING = 0.8  # the share of edges that each such round keeps

Mask = Bool[Tensor, " edge"]


def shrink(data: Data, graph: EdgeGraph) -> Iterator[tuple[Mask, Ratio]]:
    """Ever smaller circuits, from the whole graph to nothing, each with its loss on `data`."""
    pairs = [Pair(data.model, *batches) for batches in data.pairs()]
    kept = torch.ones(len(graph), dtype=torch.bool)
    while kept.sum() > EXACT_BELOW:
        yield kept, loss_of(Subgraph(pair, graph.named(kept)) for pair in pairs)
        kept = thinned(data, graph, kept)
    yield from one_by_one(pairs, graph, kept)


def loss_of(runs: Iterable[Subgraph]) -> Ratio:
    """1 − faithfulness, of one circuit that is run on several chunks of pairs."""
    ratio = Ratio()
    for run in runs:
        ratio.add(run.pair.by_example(run.pair.kl(run.logits())), run.pair.distance)
    return ratio


def thinned(data: Data, graph: EdgeGraph, kept: Mask) -> Mask:
    """`kept`, without the edges whose attribution is smallest."""
    scores, _ = data.mean_effects(
        lambda pair: attribution(pair, graph, kept, pair.kl, steps=2),
        gradient_chunk(data.model, data.length),
    )
    largest = torch.where(kept, scores.abs(), -1).topk(int(THINNING * kept.sum()))
    return connected_among(graph, largest.indices)


def one_by_one(pairs: list[Pair], graph: EdgeGraph, kept: Mask) -> Iterator[tuple[Mask, Ratio]]:
    """Lazy greedy search: a stale cost is measured again only when it reaches the front."""
    runs = [Subgraph(pair, graph.named(kept)) for pair in pairs]
    loss = loss_of(runs)
    yield kept, loss
    queue = [(-torch.inf, edge) for edge in kept.nonzero()[:, 0].tolist()]  # cost, edge
    fresh: set[int] = set()  # edges whose cost was measured on `kept` as it stands
    while queue:
        _, edge = heapq.heappop(queue)
        if not kept[edge]:
            continue
        smaller = without(graph, kept, edge)
        trials = [run.pruned(graph.named(smaller)) for run in runs]
        trial_loss = loss_of(trials)
        if edge in fresh:
            kept, runs, loss, fresh = smaller, trials, trial_loss, set()
            yield kept, loss
        else:
            fresh.add(edge)
            heapq.heappush(queue, (trial_loss.value - loss.value, edge))


def without(graph: EdgeGraph, kept: Mask, edge: int) -> Mask:
    """`kept`, less one edge and those that it leaves stranded."""
    return graph.connected(kept.index_fill(0, torch.tensor(edge), False))


def connected_among(graph: EdgeGraph, indices: Int[Tensor, " chosen"]) -> Mask:
    return graph.connected(torch.zeros(len(graph), dtype=torch.bool).index_fill(0, indices, True))


def random_circuit(graph: EdgeGraph, size: int, rng: torch.Generator) -> Mask:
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
