"""Does a head act on the logits itself, or through later heads?"""

from dataclasses import dataclass

import torch

from toy.analysis.data import Data
from toy.intervene.rerun import Pair
from toy.model.transformer import Transformer, take
from toy.result import Bars, Block, Figure, Result, Table
from toy.tasks.task import Task


@dataclass(repr=False)
class Effects(Result):
    source: str
    gap: float
    direct: dict[str, float]
    total: dict[str, float]

    def describe(self) -> list[Block]:
        if not self.total:
            return ["This model has no heads."]
        rows = [
            [h, self.direct[h], total - self.direct[h], total] for h, total in self.total.items()
        ]
        series = {"direct": list(self.direct.values()), "total": list(self.total.values())}
        return [
            "How far the margin falls when a head takes its counterfactual output, on "
            f"{self.source}. The whole counterfactual lowers it by {self.gap:.2f}. The direct "
            "effect lets only the unembedding see the change. A negative effect through later "
            "heads means that they repair it.",
            Table(["head", "direct", "through later heads", "total"], rows),
            Figure(
                [
                    Bars(
                        "Direct and total effects",
                        list(self.total),
                        series,
                        "fall of the margin, in logits",
                    )
                ]
            ),
        ]


def effects(
    model: Transformer,
    task: Task | None,
    *,
    input: str | None = None,
    other: str | None = None,
    examples: int = 1000,
    seed: int = 0,
) -> Effects:
    """Each head's direct effect beside its total effect."""
    data, config = Data(model, task, examples, seed, input, other), model.config
    sums, gap, count = torch.zeros(2, len(config.heads), dtype=torch.float64), 0.0, 0
    for clean, twin in data.pairs():
        pair = Pair(model, clean, twin)
        for index, head in enumerate(config.heads):
            after = config.locate(head)[0] + 1
            change = pair.other.trace[head] - pair.clean.trace[head]
            at_logits = change if after == config.n_layers else take(change, clean.at)
            sums[0, index] += float(pair.fall(pair.clean.shifted(config.n_layers, at_logits)).sum())
            sums[1, index] += float(pair.fall(pair.clean.shifted(after, change)).sum())
        gap += float(pair.fall(pair.other.logits).sum())
        count += len(clean.answers)
    direct, total = (dict(zip(config.heads, row, strict=True)) for row in (sums / count).tolist())
    return Effects(data.source, gap / count, direct, total)
