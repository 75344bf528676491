"""How much does each single edge matter?"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from toy.analysis.breakdown import Divisible, for_each_group
from toy.analysis.inputs import analysis
from toy.analysis.interchange import Interchange, over_pairs
from toy.analysis.sizing import sized
from toy.analysis.sources import Source, choose_source
from toy.analysis.statistics import pearson, spearman
from toy.errors import ToyError, choose
from toy.intervene.cuts import FadeEdges, cut_edges
from toy.intervene.graph import Edge, EdgeGraph, Mask, edge_name
from toy.measures import Metric, choose_metric, effect_meaning, explanation, metric_name
from toy.model.transformer import Transformer
from toy.result import Bars, Block, Figure, Lines, Table
from toy.tasks.task import Task

EXACT_UP_TO = 400  # edges
CHECKED = 48  # edges whose attribution is compared with the exact effect
STEPS = 4  # of integrated gradients
MAX_NUMBERS = 2**22  # held at once for a chunk of examples
ROWS_SHOWN = 20
INVISIBLE = (
    "An edge that carries only position is the same in both runs of a pair, so it has no effect "
    "here and joins no circuit, although the model may need it."
)


@analysis
def edges(
    model: Transformer,
    task: Task | None = None,
    *,
    method: str | None = None,
    input: str | None = None,
    other: str | None = None,
    slice: str | None = None,
    by: str | None = None,
    metric: Metric = "logit_diff",
    examples: int | None = None,
    seed: int = 0,
) -> Edges:
    """The effect of every edge: "exact", or by "attribution", which large graphs use by default."""
    graph, metric = EdgeGraph.of(model.config), choose_metric(metric)
    usual = "exact" if len(graph) <= EXACT_UP_TO or metric == "accuracy" else "attribution"
    method = choose("method", method or usual, ("exact", "attribution"))
    runs = len(graph) / 2 if method == "exact" else CHECKED + STEPS * (12 + model.config.n_layers)
    examples = sized(examples, 512, model, task, runs)
    source = choose_source(model, task, examples, seed, input, other, slice)
    if method == "exact":
        return exact_effects(source, graph.edges, metric, by)
    return for_each_group(source, by, lambda part: estimated_effects(part, graph, metric))


def exact_effects(
    source: Source, chosen: Sequence[Edge], metric: Metric = "logit_diff", by: str | None = None
) -> Edges:
    """The effect of cutting each of the `chosen` edges alone."""

    def measure(pair: Interchange) -> dict[str, Tensor]:
        def effect_and_kl(logits: Tensor) -> Float[Tensor, "2 scored"]:
            return torch.stack([pair.effect(logits), -pair.score("kl", logits)])

        variants = (cut_edges([edge], pair.donor) for edge in chosen)
        return {"effects": pair.base.each(variants, effect_and_kl)}

    def build(part: Source, gap: Tensor, effects: Float[Tensor, "edge 2"]) -> Edges:
        rows = zip(chosen, effects.tolist(), strict=True)
        found = [EdgeEffect(*edge.names, effect, max(kl, 0.0)) for edge, (effect, kl) in rows]
        name = metric_name(metric)
        return Edges(part.description, "exact", name, float(gap), largest_first(found))

    fitting_in_memory = max(1, MAX_NUMBERS // (source.length * max(1, len(chosen))))
    size = min(source.model.config.chunk_size(source.length), fitting_in_memory)
    return over_pairs(source, metric, by, measure, build, size)


def estimated_effects(source: Source, graph: EdgeGraph, metric: Metric) -> Edges:
    """By attribution. The largest estimates, and as many others, are checked against the exact."""
    estimates = attribution(source, torch.ones(len(graph), dtype=torch.bool), metric, STEPS)
    order, half = estimates.abs().argsort(descending=True, stable=True).tolist(), CHECKED // 2
    largest, rest = order[:half], order[half:]
    checked = largest + rest[:: max(1, len(rest) // half)]
    result = exact_effects(source, [graph.edges[index] for index in checked], metric)
    exact = torch.tensor([result.effect(graph.edges[index]) for index in checked])
    estimated = estimates[checked]
    result.agreement = AttributionCheck(
        pearson(exact, estimated), spearman(exact, estimated), exact.tolist(), estimated.tolist()
    )
    result.method = "attribution"
    named = [(graph.edges[index].names, float(estimates[index])) for index in order]
    result.edges = [EdgeEffect(writer, reader, effect) for (writer, reader), effect in named]
    return result


def attribution(source: Source, kept: Mask, metric: Metric, steps: int) -> Float[Tensor, " edge"]:
    """Integrated gradients of the mean effect, as the `kept` edges fade out together."""
    config, total, count = source.model.config, torch.zeros(len(kept)), 0
    # The backward pass holds, for each layer, every source's output and each head's own inputs.
    held = config.n_layers * (len(config.heads) // 2 + 10 * config.n_heads) + 1
    size = max(1, MAX_NUMBERS // (held * source.length * max(config.d_model, source.length // 4)))
    for clean, other in source.pairs(min(size, config.chunk_size(source.length))):
        pair = Interchange(source.model, clean, other, metric)
        for step in range(steps):
            total += gradient(pair, torch.where(kept, (step + 0.5) / steps, 1.0))
        count += len(clean.answers)
        del pair  # before the next one's runs take as much memory again
    return total * kept / (steps * count)


@torch.enable_grad()
def gradient(pair: Interchange, cut: Float[Tensor, " edge"]) -> Float[Tensor, " edge"]:
    effect = pair.effect(pair.base.edited(FadeEdges(pair.donor, cut.requires_grad_()))).sum()
    if not effect.requires_grad:
        raise ToyError("Attribution needs a metric that has a gradient. Use --method exact.")
    return torch.autograd.grad(effect, cut)[0]


@dataclass(frozen=True)
class EdgeEffect:
    source: str
    target: str
    effect: float  # by the metric, when this edge alone is cut
    kl: float | None = None  # KL(model ‖ model with the edge cut), where it is known exactly

    @property
    def label(self) -> str:
        return f"{self.source} → {self.target}"


def largest_first(effects: Sequence[EdgeEffect]) -> list[EdgeEffect]:
    return sorted(effects, key=lambda edge: -abs(edge.effect))


@dataclass(frozen=True)
class AttributionCheck:
    pearson: float
    spearman: float
    exact: list[float]
    estimated: list[float]


@dataclass(repr=False)
class Edges(Divisible):
    source: str
    method: str
    metric: str
    gap: float
    edges: list[EdgeEffect]  # largest first
    agreement: AttributionCheck | None = None
    note: str = INVISIBLE

    def effect(self, edge: object) -> float:
        """Of an edge such as "0.1->1.0.k"."""
        effects = {f"{row.source}->{row.target}": row.effect for row in self.edges}
        return effects[choose("edge", edge_name(edge), effects)]

    def headline(self) -> tuple[str, dict[str, float]]:
        title = f"The {effect_meaning(self.metric)} when an edge is cut"
        return title, {edge.label: edge.effect for edge in self.edges}

    def describe(self) -> list[Block]:
        top, meaning = self.edges[:ROWS_SHOWN], effect_meaning(self.metric)
        labels, bars = [edge.label for edge in top], {"": [edge.effect for edge in top]}
        charts: list[Bars | Lines] = [Bars("The largest edges", labels, bars, meaning)]
        method = "These effects are exact."
        if check := self.agreement:
            method = (
                "These are estimates by integrated gradients. Against the exact effects of "
                f"{len(check.exact)} edges, Pearson's r is {check.pearson:.3f} and Spearman's "
                f"{check.spearman:.3f}."
            )
            points = {"": (check.exact, check.estimated)}
            charts.append(Lines("Agreement", points, "exact", "estimated", joined=False))
        return [
            "An edge such as 0.1 → 1.0.k carries what head 0.1 writes to the keys of head 1.0. "
            f"Each of the {len(self.edges):,} edges in turn carries its value from a "
            "counterfactual, a similar input with another answer. The table shows the "
            f"{meaning}, on {self.source}.{explanation(self.metric)} All edges together give "
            f"{self.gap:.2f}. {method}",
            Table(["edge", "effect", "KL"], [[edge.label, edge.effect, edge.kl] for edge in top]),
            self.note,
            Figure(charts),
            *self.breakdown(),
        ]
