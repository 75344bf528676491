"""What is left when heads are knocked out, alone and together?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from toy.analysis.data import Data
from toy.errors import ToyError, choose
from toy.intervene.edits import BASELINES, edit
from toy.intervene.rerun import log_probabilities
from toy.model.config import Config
from toy.model.transformer import Transformer
from toy.result import Bars, Block, Figure, Result, Table, percent
from toy.tasks.task import Task

ALL_SUBSETS_UP_TO = 8  # heads, which make 256 sets
PAIRS_UP_TO = 16
ROWS_SHOWN = 24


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
        singles = {row.heads[0]: row.accuracy for row in self.rows if len(row.heads) == 1}
        small = [row for row in self.rows if len(row.heads) < 2]

        def surprise(row: Row) -> float:
            """How much more a set costs than the worst of its parts."""
            parts = [r.accuracy for r in self.rows if set(r.heads) < set(row.heads)]
            return min(parts, default=1.0) - row.accuracy

        sets = [row for row in self.rows if len(row.heads) > 1]
        kept = sorted(sets, key=surprise, reverse=True)[: max(6, ROWS_SHOWN - len(singles))]
        shown = small + [row for row in sets if row in kept]
        labels = [" ".join(row.heads) or "none" for row in shown]
        accuracies = {"": [row.accuracy for row in shown]}
        hidden = len(self.rows) - len(shown)
        return [
            f"Heads ablated to the {self.baseline} baseline, on {self.source}."
            + (
                " Of the sets, these cost most beyond their parts; the JSON has all."
                if hidden
                else ""
            ),
            Table(
                ["ablated", "accuracy", "loss"],
                [
                    [name, percent(r.accuracy), r.loss]
                    for name, r in zip(labels, shown, strict=True)
                ],
            ),
            Figure(
                [
                    Bars(
                        f"Accuracy left ({self.baseline} ablation)",
                        labels,
                        accuracies,
                        percent=True,
                    )
                ]
            ),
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
    heads: Sequence[Sequence[str] | str] | None = None,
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
    baseline, last = choose("baseline", baseline, BASELINES), config.n_layers - 1
    asked = default_sets(config) if heads is None else [heads] if isinstance(heads, str) else heads
    sets = list(dict.fromkeys([(), *(tuple(map(config.locate, config.select(s))) for s in asked)]))
    if input is None:
        data.require_task()
    if other is not None and baseline != "resample":
        raise ToyError(f"The {baseline} baseline uses no counterfactual. Leave out --other.")

    # Sets that differ only in the last layer share one run, since its heads simply add up.
    groups: dict[tuple[tuple[int, int], ...], list[int]] = defaultdict(list)
    for index, members in enumerate(sets):
        groups[tuple(member for member in members if member[0] < last)].append(index)
    late = torch.tensor([[(last, h) in s for h in range(config.n_heads)] for s in sets]).to(
        model.W_E
    )

    layers = range(config.n_layers)
    if baseline == "mean":
        fixed = [data.mean(f"{layer}.z")[None, :, None] for layer in layers]
    else:
        fixed = [model.W_E.new_zeros(1, config.n_heads, 1, 1) for _ in layers]
    totals, count = torch.zeros(len(sets), 2, dtype=torch.float64), 0
    pairs = data.pairs() if baseline == "resample" else ((batch, None) for batch in data.chunks())
    for batch, twin in pairs:
        base, z = model.run(batch.tokens, at=batch.at), fixed
        if twin is not None:
            donor = model.run(twin.tokens, at=batch.at)
            z = [donor[f"{layer}.z"] for layer in layers]
        for early, indices in groups.items():
            edits = [edit(f"{layer}.{h}", lambda _, new=z[layer][:, h]: new) for layer, h in early]  # type: ignore[misc]
            trace = model.run(batch.tokens, *edits, at=batch.at, resume=base) if early else base
            final = batch.pick(trace["final"])
            if not config.n_layers:
                totals += score(model.unembed(final), batch.answers)
                continue
            gaps = batch.pick((z[last] - trace[f"{last}.z"]).transpose(1, 2))
            changes = torch.einsum("shd,hdm->hsm", gaps, model.blocks[last].W_O).flatten(1)
            for index in indices:
                resid = torch.addmv(final.flatten(), changes.T, late[index]).view_as(final)
                totals[index] += score(model.unembed(resid), batch.answers)
        count += len(batch.answers)

    rows = [
        Row([f"{layer}.{head}" for layer, head in members], right / count, nats / count)
        for members, (right, nats) in zip(sets, totals.tolist(), strict=True)
    ]
    return Ablation(data.source, baseline, rows)


def score(logits: Tensor, answers: Tensor) -> Tensor:
    """The number of right answers, and the summed loss."""
    logs, answers = log_probabilities(logits), answers.to(logits.device)
    own = logs.gather(0, answers[None])[0]
    top = (own == logs.amax(0)).nonzero()[:, 0]
    # argmax is slow, so it only settles ties.
    tied = top[(logs == own).sum(0, dtype=torch.int16)[top] > 1]
    right = len(top) - (logits[tied].argmax(-1) != answers[tied]).sum()
    return torch.stack([right, -own.sum()]).cpu()
