"""What is left when heads are knocked out, alone and together?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
from jaxtyping import Float
from torch import Tensor

from toy.analysis.data import Data, HeadSets, head_sets
from toy.errors import ToyError, choose
from toy.intervene.edits import BASELINES, ablate
from toy.intervene.rerun import log_probabilities
from toy.model.config import Config
from toy.model.linear import logits_of_sums
from toy.model.transformer import Transformer
from toy.result import Bars, Block, Figure, Result, Table, percent
from toy.tasks.batch import Batch
from toy.tasks.task import Task

ALL_SUBSETS_UP_TO = 8  # heads, which make 256 sets
PAIRS_UP_TO = 16
SETS_AT_ONCE = 16
ROWS_SHOWN = 25

Baselines = list[Float[Tensor, "#batch head #pos d_head"]]  # one for each layer


@dataclass(frozen=True)
class Row:
    heads: list[str]
    accuracy: float
    loss: float


@dataclass(repr=False)
class Ablation(Result):
    source: str
    baseline: str
    rows: list[Row]

    def without(self, heads: Sequence[str] | str) -> Row:
        rows = {",".join(sorted(row.heads)): row for row in self.rows}
        names = heads.replace(",", " ").split() if isinstance(heads, str) else heads
        return rows[choose("set of heads", ",".join(sorted(names)), rows)]

    def describe(self) -> list[Block]:
        small = [row for row in self.rows if len(row.heads) < 2]  # with the empty set

        def surprise(row: Row) -> float:
            """How much more a set costs than the worst of its parts."""
            parts = [r.accuracy for r in self.rows if set(r.heads) < set(row.heads)]
            return min(parts, default=1.0) - row.accuracy

        sets = [row for row in self.rows if len(row.heads) > 1]
        kept = sorted(sets, key=surprise, reverse=True)[: max(6, ROWS_SHOWN - len(small))]
        shown = small + [row for row in sets if row in kept]
        labels = [" ".join(row.heads) or "none" for row in shown]
        rows = [[name, percent(r.accuracy), r.loss] for name, r in zip(labels, shown, strict=True)]
        title = f"Accuracy left ({self.baseline} ablation)"
        text = f"Heads ablated to the {self.baseline} baseline, on {self.source}."
        if len(shown) < len(self.rows):
            text += " Of the sets, these cost most beyond their parts; the JSON has all."
        return [
            text,
            Table(["ablated", "accuracy", "loss"], rows),
            Figure([Bars(title, labels, {"": [row.accuracy for row in shown]}, percent=True)]),
        ]


def default_sets(config: Config) -> list[tuple[str, ...]]:
    """Every subset where that is cheap; otherwise single heads, pairs in a layer, and layers."""
    heads = config.heads
    if len(heads) <= ALL_SUBSETS_UP_TO:
        return [s for size in range(1, len(heads) + 1) for s in combinations(heads, size)]
    layers = [tuple(heads[i : i + config.n_heads]) for i in range(0, len(heads), config.n_heads)]
    pairs = [pair for layer in layers for pair in combinations(layer, 2)]
    return [*((head,) for head in heads), *(pairs if len(heads) <= PAIRS_UP_TO else []), *layers]


def ablation(
    model: Transformer,
    task: Task | None = None,
    *,
    heads: HeadSets | None = None,
    baseline: str = "resample",
    input: str | None = None,
    other: str | None = None,
    examples: int = 1000,
    seed: int = 0,
) -> Ablation:
    """Accuracy and loss with each set in `heads` ablated, and with none.

    "resample" gives a head its output on the example's counterfactual.
    """
    data, config = Data(model, task, examples, seed, input, other), model.config
    baseline = choose("baseline", baseline, BASELINES)
    asked = default_sets(config) if heads is None else head_sets(config, heads)
    sets = list(dict.fromkeys([(), *asked]))
    if input is None:
        data.require_task()
    if other is not None and baseline != "resample":
        raise ToyError(f"The {baseline} baseline uses no counterfactual. Leave out --other.")

    totals, count = torch.zeros(len(sets), 2, dtype=torch.float64), 0
    for batch, z in with_baselines(data, baseline):
        for index, logits in ablated_logits(model, batch, z, sets):
            totals[index] += score(logits, batch.answers)
        count += len(batch.answers)
    rows = [
        Row(list(members), accuracy, loss)
        for members, (accuracy, loss) in zip(sets, (totals / count).tolist(), strict=True)
    ]
    return Ablation(data.source, baseline, rows)


def with_baselines(data: Data, baseline: str) -> Iterator[tuple[Batch, Baselines]]:
    """Each chunk of examples, and what an ablated head's z becomes on it."""
    model, config = data.model, data.model.config
    sites = [f"{layer}.z" for layer in range(config.n_layers)]
    if baseline == "resample":
        for batch, other in data.pairs():
            donor = model.run(other.tokens, at=batch.at)
            yield batch, [donor[site] for site in sites]
        return
    zero = model.W_E.new_zeros(config.n_heads, config.d_head)
    fixed = [(data.mean(site) if baseline == "mean" else zero)[None, :, None] for site in sites]
    for batch in data.chunks():
        yield batch, fixed


def ablated_logits(
    model: Transformer, batch: Batch, z: Baselines, sets: Sequence[tuple[str, ...]]
) -> Iterator[tuple[int, Float[Tensor, "scored vocab"]]]:
    """The index of each set, and the logits when its heads are ablated."""
    config, base = model.config, model.run(batch.tokens, at=batch.at)
    if not config.n_layers:
        yield 0, batch.pick(base.logits)
        return
    # Sets that differ only in the last layer share one run, since its heads simply add up.
    last, late = config.n_layers - 1, config.heads[-config.n_heads :]
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, members in enumerate(sets):
        groups[tuple(head for head in members if head not in late)].append(index)
    for early, indices in groups.items():
        edits = [ablate(f"{layer}.{h}", z[layer][:, h]) for layer, h in map(config.locate, early)]
        trace = model.run(batch.tokens, *edits, at=batch.at, resume=base) if early else base
        gaps = batch.pick((trace[f"{last}.z"] - z[last]).transpose(1, 2)).transpose(0, 1)
        added = gaps @ model.blocks[last].W_O  # by each head that is kept
        parts = torch.cat([batch.pick(trace["final"]) - added.sum(0, keepdim=True), added])
        for start in range(0, len(indices), SETS_AT_ONCE):
            some = indices[start : start + SETS_AT_ONCE]
            kept = [[True, *(head not in sets[index] for head in late)] for index in some]
            yield from zip(some, logits_of_sums(model, parts, parts.new_tensor(kept)), strict=True)


def score(logits: Tensor, answers: Tensor) -> Tensor:
    """The number of right answers, and the summed loss."""
    logs, answers = log_probabilities(logits), answers.to(logits.device)
    own = logs.gather(0, answers[None])[0]
    top = (own == logs.amax(0)).nonzero()[:, 0]
    # argmax is slow, so it only settles ties.
    tied = top[(logs == own).sum(0, dtype=torch.int16)[top] > 1]
    right = len(top) - (logits[tied].argmax(-1) != answers[tied]).sum()
    return torch.stack([right, -own.sum()]).cpu()
