"""How much does each single edge matter?"""

from collections.abc import Callable, Sequence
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
ROWS_SHOWN = 20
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
        top = self.edges[:ROWS_SHOWN]
        names = [f"{edge.source} → {edge.target}" for edge in top]
        rows = [[name, edge.effect, edge.kl] for name, edge in zip(names, top, strict=True)]
        bars, xlabel = {"": [edge.effect for edge in top]}, "fall of the margin, in logits"
        charts: list[Bars | Lines] = [Bars("The largest edges", names, bars, xlabel)]
        method = "These effects are exact."
        if own := self.agreement:
            method = (
                "These are estimates by integrated gradients. Against the exact effects of "
                f"{len(own.exact)} edges, Pearson's r is {own.pearson:.3f} and Spearman's "
                f"{own.spearman:.3f}."
            )
            points = {"": (own.exact, own.estimated)}
            charts.append(Lines("Agreement", points, "exact", "estimated", joined=False))
        return [
            f"How far the margin falls when one of the {len(self.edges):,} edges carries the "
            f"counterfactual's value, on {self.source}. All together lower it by {self.gap:.2f}. "
            f"{method}",
            Table(["edge", "effect", "KL"], rows),
            self.note,
            Figure(charts),
        ]


def edges(
    model: Transformer,
    task: Task | None = None,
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
    method = choose("method", method, ("exact", "attribution"))
    if method == "exact":
        effects, gap = exact_effects(data, graph, range(len(graph)))
        return Edges(data.source, method, gap, largest_first(effects), None)

    every = torch.ones(len(graph), dtype=torch.bool)
    estimates, gap = data.mean_effects(
        lambda pair: attribution(pair, graph, every, pair.fall), gradient_chunk(model, data.length)
    )
    effects = [
        EdgeEffect(edge.source, edge.target, estimate)
        for edge, estimate in zip(graph.edges, estimates.tolist(), strict=True)
    ]
    return Edges(data.source, method, gap, largest_first(effects), check(data, graph, estimates))


def exact_effects(
    data: Data, graph: EdgeGraph, indices: Sequence[int]
) -> tuple[list[EdgeEffect], float]:
    """The effects of the edges at `indices`, in that order, and the gap."""
    means, gap = data.mean_effects(lambda pair: pair.edge_totals(graph, indices))
    falls, kls = means[0].tolist(), means[1].clamp(min=0).tolist()
    return [EdgeEffect(*graph.edges[i], falls[i], kls[i]) for i in indices], gap


def largest_first(effects: Sequence[EdgeEffect]) -> list[EdgeEffect]:
    return sorted(effects, key=lambda edge: -abs(edge.effect))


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


def check(data: Data, graph: EdgeGraph, estimates: Float[Tensor, " edge"]) -> Agreement:
    """Compares the largest estimates, and as many spread over the rest, with exact effects."""
    order, half = estimates.abs().argsort(descending=True, stable=True).tolist(), CHECKED // 2
    largest, rest = order[:half], order[half:]
    chosen = largest + rest[:: max(1, len(rest) // half)]
    effects, _ = exact_effects(data, graph, chosen)
    exact, estimated = torch.tensor([edge.effect for edge in effects]), estimates[chosen]
    return Agreement(
        pearson(exact, estimated), spearman(exact, estimated), exact.tolist(), estimated.tolist()
    )
