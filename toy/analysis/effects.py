"""Does a head act on the logits itself, or through later heads?"""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from toy.analysis.data import Data
from toy.intervene.rerun import Pair
from toy.model.transformer import Transformer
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
        xlabel = "fall of the margin, in logits"
        chart = Bars("Direct and total effects", list(self.total), series, xlabel)
        return [
            "How far the margin falls when a head takes its counterfactual output, on "
            f"{self.source}. The whole counterfactual lowers it by {self.gap:.2f}. The direct "
            "effect lets only the unembedding see the change. A negative effect through later "
            "heads means that they repair it.",
            Table(["head", "direct", "through later heads", "total"], rows),
            Figure([chart]),
        ]


def effects(
    model: Transformer,
    task: Task | None = None,
    *,
    input: str | None = None,
    other: str | None = None,
    examples: int = 1000,
    seed: int = 0,
) -> Effects:
    """Each head's direct effect beside its total effect."""
    data, heads = Data(model, task, examples, seed, input, other), model.config.heads
    means, gap = data.mean_effects(falls)
    direct, total = (dict(zip(heads, row, strict=True)) for row in means.tolist())
    return Effects(data.source, gap, direct, total)


def falls(pair: Pair) -> Float[Tensor, "2 head"]:
    """The summed fall of the margin when a head's change reaches only the logits, and all."""
    clean, config = pair.clean, pair.model.config
    sums = torch.zeros(2, len(config.heads), dtype=torch.float64)
    for index, head in enumerate(config.heads):
        change = pair.other.trace[head] - clean.trace[head]
        direct = clean.shifted(config.n_layers, clean.at_logits(head, change))
        total = clean.shifted(config.locate(head)[0] + 1, change)
        sums[:, index] = torch.stack([pair.fall(direct).sum(), pair.fall(total).sum()])
    return sums
