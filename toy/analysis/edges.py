"""How much does each single edge matter?"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from toy.analysis.data import Data
from toy.analysis.statistics import pearson, spearman
from toy.errors import choose
from toy.intervene.graph import EdgeGraph
from toy.intervene.rerun import Pair
from toy.model.transformer import Transformer
from toy.result import Bars, Block, Figure, Lines, Result, Table
from toy.tasks.task import Task

EXACT_UP_TO = 400  # edges
CHECKED = 48  # edges whose attribution is compared with the exact effect
SHOWN = 20
INVISIBLE = (
    "An edge that carries only position is the same in both runs of a pair, so it has no effect "
    "here and joins no circuit, although the model may need it."
)


@dataclass(frozen=True)
class EdgeEffect:
    source: str
    target: str
    effect: float  # the fall of the margin, in logits, when this edge alone is cut
    kl: float | None = None  # KL(model ‖ model with the edge cut), where it is known exactly


@dataclass(frozen=True)
class Agreement:
    pearson: float
    spearman: float
    exact: list[float]
    estimated: list[float]


@dataclass(repr=False)
class Edges(Result):
    source: str
    method: str
    gap: float
    edges: list[EdgeEffect]  # largest first
    agreement: Agreement | None
    note: str = INVISIBLE

    def describe(self) -> list[Block]:
        top = self.edges[:SHOWN]
        names = [f"{edge.source} → {edge.target}" for edge in top]
        charts: list[Bars | Lines] = [
            Bars(
                "The largest edges",
                names,
                {"": [e.effect for e in top]},
                "fall of the margin, in logits",
            )
        ]
        method = "These effects are exact."
        if own := self.agreement:
            method = (
                "These are estimates by integrated gradients. Against the exact effects of "
                f"{len(own.exact)} edges, Pearson's r is {own.pearson:.3f} and Spearman's "
                f"{own.spearman:.3f}."
            )
            charts.append(
                Lines(
                    "Agreement",
                    {"": (own.exact, own.estimated)},
                    "exact",
                    "estimated",
                    joined=False,
                )
            )
        return [
            f"How far the margin falls when one of the {len(self.edges):,} edges carries the "
            f"counterfactual's value, on {self.source}. All together lower it by {self.gap:.2f}. "
            f"{method}",
            Table(
                ["edge", "effect", "KL"],
                [[n, e.effect, e.kl] for n, e in zip(names, top, strict=True)],
            ),
            self.note,
            Figure(charts),
        ]


def edges(
    model: Transformer,
    task: Task | None,
    *,
    method: str | None = None,
    input: str | None = None,
    other: str | None = None,
    examples: int = 512,
    seed: int = 0,
) -> Edges:
    """The effect of every edge: "exact", or by "attribution", which large graphs use by default."""
    data, graph = Data(model, task, examples, seed, input, other), EdgeGraph(model.config)
    method = method or ("exact" if len(graph) <= EXACT_UP_TO else "attribution")
    exact = choose("method", method, ("exact", "attribution")) == "exact"
    falls, kls = torch.zeros(2, len(graph), dtype=torch.float64)
    size = model.chunk_size(data.length) if exact else gradient_chunk(model, data.length)
    gap, count = 0.0, 0
    for clean, twin in data.pairs(size):
        pair = Pair(model, clean, twin)
        if exact:
            own_falls, own_kls = pair.edge_totals(graph)
            falls, kls = falls + own_falls, kls + own_kls
        else:
            falls += attribution(pair, graph, torch.ones(len(graph), dtype=torch.bool), pair.fall)
        gap += float(pair.fall(pair.other.logits).sum())
        count += len(clean.answers)

    falls, kls = falls / count, (kls / count).clamp(min=0)
    order = falls.abs().argsort(descending=True, stable=True)
    effects = [
        EdgeEffect(
            graph.edges[i].source,
            graph.edges[i].target,
            float(falls[i]),
            float(kls[i]) if exact else None,
        )
        for i in order.tolist()
    ]
    agreement = None if exact else check(data, graph, falls, order)
    return Edges(data.source, "exact" if exact else "attribution", gap / count, effects, agreement)


def gradient_chunk(model: Transformer, length: int) -> int:
    """Each head has inputs of its own when edges are rerouted, so fewer examples fit."""
    return max(1, 2 * model.chunk_size(length) // max(2, model.config.n_heads))


@torch.enable_grad()
def attribution(
    pair: Pair,
    graph: EdgeGraph,
    kept: Bool[Tensor, " edge"],
    measure: Callable[[Tensor], Tensor],
    steps: int = 4,
) -> Float[Tensor, " edge"]:
    """Integrated gradients of the summed `measure`, as the `kept` edges fade out together."""
    total = torch.zeros(len(graph))
    for step in range(steps):
        cut = torch.where(kept, (step + 0.5) / steps, 1.0).requires_grad_()
        total += torch.autograd.grad(measure(pair.rerouted(graph, cut)).sum(), cut)[0]
    return total * kept / steps


def check(data: Data, graph: EdgeGraph, estimates: Tensor, order: Tensor) -> Agreement:
    """Compares the largest estimates, and as many spread over the rest, with exact effects."""
    rest = order[CHECKED // 2 :]
    chosen = torch.cat([order[: CHECKED // 2], rest[:: max(1, len(rest) // (CHECKED // 2))]])
    exact, count = torch.zeros(len(chosen)), 0
    for clean, twin in data.pairs():
        exact += Pair(data.model, clean, twin).edge_totals(graph, chosen.tolist())[0, chosen]
        count += len(clean.answers)
    exact, estimated = exact / count, estimates[chosen]
    return Agreement(
        pearson(exact, estimated), spearman(exact, estimated), exact.tolist(), estimated.tolist()
    )
