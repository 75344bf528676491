"""Does a predicate still work in another language, format or question?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import torch

from toy.analysis.filtering.locate import asked
from toy.analysis.filtering.outcomes import Outcomes, Share, with_controls
from toy.analysis.filtering.trials import Trials, filter_task, transplant, variant
from toy.errors import ToyError, choose
from toy.model.transformer import Transformer
from toy.result import Block, Figure, Heatmap, Result, Table
from toy.tasks.filter import Filter
from toy.tasks.task import Task

CELL_TRIALS = 128  # at most, in each cell of a matrix


@dataclass(repr=False)
class Portability(Result):
    across: str
    names: list[str]
    matrix: list[list[Share]]  # [source][destination]
    crossing: Outcomes | None  # all pairs that differ, beside the controls

    def chart(self) -> Heatmap:
        values = [[share.value for share in row] for row in self.matrix]
        return Heatmap(
            f"Causality across {self.across}",
            values,
            self.names,
            self.names,
            "destination",
            "source",
            signed=False,
            limit=1,
            numbers=True,
        )

    def table(self) -> Table:
        rows = [
            [name, *(share.value for share in row)]
            for name, row in zip(self.names, self.matrix, strict=True)
        ]
        return Table(["source ↓ destination →", *self.names], rows)

    def describe(self) -> list[Block]:
        if self.crossing is None:
            return [self.table(), Figure([self.chart()])]
        return [self.table(), self.crossing.table(), Figure([self.chart(), self.crossing.chart()])]


def variants(task: Filter, own: Filter, across: str) -> dict[str, Filter]:
    if across == "questions":
        return {question: variant(task, question, own.orders[0]) for question in task.questions}
    found = {}
    for name in getattr(task, across):
        try:
            found[name] = replace(own, **{across: (name,)})  # type: ignore[arg-type]
        except ToyError:  # every combination with it was held out
            continue
    return found


def portability(
    model: Transformer,
    task: Task | None,
    heads: Sequence[str],
    *,
    across: str = "languages",
    order: str | None = None,
    examples: int = 256,
    seed: int = 0,
) -> Portability:
    """Causality from each language (of list and question), format or question into each."""
    across = choose("kind of portability", across, ("languages", "formats", "questions"))
    own = asked(task, order)
    kinds = variants(filter_task(task), own, across)
    count = examples if across == "languages" else min(examples, CELL_TRIALS)
    matrix: dict[str, list[Share]] = defaultdict(list)
    crossings: dict[str, list[float]] = defaultdict(list)  # condition: its share in each cell
    for index, (a, b) in enumerate(product(kinds, repeat=2)):
        trials = Trials.draw(model, kinds[b], count, (seed + index) % 2**32, source_task=kinds[a])
        if a == b or across == "questions":
            matrix[a].append(Share.of(*trials.outcome(transplant(heads, trials.donor))))
            continue
        shares = with_controls(trials, heads, transplant)
        matrix[a].append(shares["filter heads"])
        for name, share in shares.items():
            crossings[name].append(share.value)
    # Each cell's share stands for `count` trials, which sets the width of the pooled interval.
    pooled = {name: torch.tensor(cells).repeat(count) for name, cells in crossings.items()}
    crossing = Outcomes.of(f"Between different {across}", pooled) if pooled else None
    return Portability(across, list(kinds), list(matrix.values()), crossing)
