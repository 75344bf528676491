"""What is left when heads are knocked out, alone and together?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import torch
from jaxtyping import Float
from torch import Tensor

from toy.analysis.breakdown import Divisible, Means, for_each_group
from toy.analysis.inputs import HeadSets, analysis, head_sets
from toy.analysis.sizing import sized
from toy.analysis.sources import Source, choose_source
from toy.analysis.subspace import means_of
from toy.errors import ToyError, choose
from toy.intervene.edits import BASELINES, ablate
from toy.intervene.rerun import Rerun
from toy.measures import (
    Metric,
    Scorer,
    choose_metric,
    effect_meaning,
    is_right,
    log_probs,
    loss,
    metric_name,
    rivals_of,
)
from toy.model.config import Config, head_names
from toy.model.transformer import Transformer
from toy.result import OPTIONAL, Bars, Block, Figure, Table, percent
from toy.tasks.batch import Batch
from toy.tasks.task import Task

ALL_SUBSETS_UP_TO = 8  # heads, which make 256 sets
PAIRS_UP_TO = 16
ROWS_SHOWN = 25
BECOMES = {
    "resample": "its output on a counterfactual, a similar input with another answer",
    "mean": "its mean output",
    "zero": "zero",
}

type Sets = Sequence[tuple[str, ...]]


@analysis
def ablation(
    model: Transformer,
    task: Task | None = None,
    *,
    heads: HeadSets | None = None,
    baseline: str = "resample",
    input: str | None = None,
    other: str | None = None,
    slice: str | None = None,
    by: str | None = None,
    metric: Metric | None = None,
    examples: int | None = None,
    seed: int = 0,
) -> Ablation:
    """Accuracy and loss with each set in `heads` ablated, and with none.

    "resample" gives a head its output on the example's counterfactual. `metric` adds an effect.
    """
    baseline = choose("baseline", baseline, BASELINES)
    metric = None if metric is None else choose_metric(metric)
    asked = default_sets(model.config) if heads is None else head_sets(model.config, heads)
    sets = list(dict.fromkeys([(), *asked]))
    examples = sized(examples, 1000, model, task, runs=len(sets))
    source = choose_source(model, task, examples, seed, input, other, slice)
    if input is None and not source.knows_answers:
        source.require_task()
    if other is not None and not needs_pairs(baseline, metric):
        raise ToyError(f"The {baseline} baseline uses no counterfactual. Leave out --other.")
    if callable(metric):  # it may return one mean, which cannot be divided afterwards
        return for_each_group(source, by, lambda part: ablate_sets(part, sets, baseline, metric))
    return ablate_sets(source, sets, baseline, metric, by)


def ablate_sets(
    source: Source, sets: Sets, baseline: str, metric: Metric | None, by: str | None = None
) -> Ablation:
    model, means = source.model, Means(source, by)
    fixed = {} if baseline == "resample" else fixed_baselines(source, baseline)
    for batch, other in examples_for(source, baseline, metric):
        run = Rerun(model, batch, everywhere=callable(metric))
        donor = run.on(other.tokens).trace if baseline == "resample" else None
        edits = {head: ablate(f"{head}.z", donor or fixed[head]) for head in model.config.heads}
        variants = ([edits[head] for head in members] for members in sets)
        means.add(batch, scores=run.each(variants, measures(run, other, metric)))

    def build(part: Source, scores: Float[Tensor, "set measure"]) -> Ablation:
        rows = [
            Ablated(list(members), *row) for members, row in zip(sets, scores.tolist(), strict=True)
        ]
        return Ablation(part.description, baseline, rows, metric and metric_name(metric))

    return means.result(build)


def measures(run: Rerun, other: Batch, metric: Metric | None) -> Callable[[Tensor], Tensor]:
    """From logits to accuracy, loss and perhaps the metric's effect, at each scored position."""
    answers = run.batch.answers
    score = Scorer(run.batch, run.logits, rivals_of(run.batch, other))
    unedited = score(metric or "accuracy", run.logits)

    def measure(logits: Tensor) -> Float[Tensor, "measure scored"]:
        predicted = log_probs(score.scored(logits))
        values = [is_right(predicted, answers), loss(predicted, answers)]
        if metric is not None:
            values.append(unedited - score(metric, logits))
        return torch.stack(values)

    return measure


def needs_pairs(baseline: str, metric: Metric | None) -> bool:
    return baseline == "resample" or metric == "logit_diff"


def examples_for(
    source: Source, baseline: str, metric: Metric | None
) -> Iterator[tuple[Batch, Batch]]:
    """Each chunk with its counterfactual or, where none is needed, with itself."""
    if needs_pairs(baseline, metric):
        return source.pairs()
    return ((batch, batch) for batch in source.chunks())


def fixed_baselines(source: Source, baseline: str) -> dict[str, Tensor | str]:
    """What each ablated head's z becomes."""
    config = source.model.config
    if baseline == "zero":
        return dict.fromkeys(config.heads, "zero")
    by_layer = means_of(source, [f"{layer}.z" for layer in range(config.n_layers)]).values()
    return dict(zip(config.heads, (*layer for layer in by_layer), strict=True))


def default_sets(config: Config) -> list[tuple[str, ...]]:
    """Every subset where that is cheap; otherwise single heads, pairs in a layer, and layers."""
    heads = config.heads
    if len(heads) <= ALL_SUBSETS_UP_TO:
        sizes = range(1, len(heads) + 1)
        return [*combinations(heads, size) for size in sizes]
    layers = [tuple(config.heads_of(layer)) for layer in range(config.n_layers)]
    sets: list[tuple[str, ...]] = [(head,) for head in heads]
    if len(heads) <= PAIRS_UP_TO:
        sets += [*combinations(layer, 2) for layer in layers]
    return sets + layers


@dataclass(frozen=True)
class Ablated:
    heads: list[str]
    accuracy: float
    loss: float
    effect: float | None = field(default=None, metadata=OPTIONAL)  # by the metric, if one is given

    @property
    def label(self) -> str:
        return " ".join(self.heads) or "none"


@dataclass(repr=False)
class Ablation(Divisible):
    source: str
    baseline: str
    rows: list[Ablated]
    metric: str | None = field(default=None, metadata=OPTIONAL)

    def without(self, heads: Sequence[str] | str) -> Ablated:
        rows = {",".join(sorted(row.heads)): row for row in self.rows}
        return rows[choose("set of heads", ",".join(sorted(head_names(heads))), rows)]

    def headline(self) -> tuple[str, dict[str, float]]:
        singles = [row for row in self.rows if len(row.heads) < 2]
        rows = singles if len(singles) > 1 and len(self.rows) > ROWS_SHOWN // 2 else self.rows
        if self.metric:
            title = f"The {effect_meaning(self.metric)} when these heads are ablated"
            return title, {row.label: row.effect or 0.0 for row in rows if row.heads}
        return "Accuracy when these heads are ablated", {row.label: row.accuracy for row in rows}

    def telling_rows(self) -> list[Ablated]:
        """The single heads, and the sets that cost most beyond the worst of their parts."""

        def surprise(row: Ablated) -> float:
            parts = [part.accuracy for part in self.rows if set(part.heads) < set(row.heads)]
            return min(parts, default=1.0) - row.accuracy

        singles = [row for row in self.rows if len(row.heads) < 2]  # with the empty set
        sets = [row for row in self.rows if len(row.heads) > 1]
        kept = sorted(sets, key=surprise, reverse=True)[: max(6, ROWS_SHOWN - len(singles))]
        return singles + [row for row in sets if row in kept]

    def describe(self) -> list[Block]:
        shown, columns = self.telling_rows(), ["ablated", "accuracy", "loss"]
        if self.metric:
            columns.append(effect_meaning(self.metric))
        rows = [[r.label, percent(r.accuracy), r.loss, r.effect][: len(columns)] for r in shown]
        text = (
            f"Heads ablated to the {self.baseline} baseline, on {self.source}: what each one "
            f"writes is replaced by {BECOMES[self.baseline]}."
        )
        if len(shown) < len(self.rows):
            text += " Of the sets, these cost most beyond their parts; the JSON has all."
        title, labels = f"Accuracy left ({self.baseline} ablation)", [row.label for row in shown]
        chart = Bars(title, labels, {"": [row.accuracy for row in shown]}, percent=True)
        return [text, Table(columns, rows), Figure([chart]), *self.breakdown()]
