"""Which routes through the heads carry the answer?"""

import copy
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain

import torch
from torch import Tensor

from toy.analysis.data import Data
from toy.analysis.expansion import Path, choose_paths, count_paths, expand
from toy.model.linear import Frozen, fold
from toy.model.transformer import Transformer
from toy.result import HIDDEN, Bars, Block, Figure, Heatmap, Result, Table
from toy.tasks.batch import Batch
from toy.tasks.task import Task

ROWS_SHOWN = 17
PROBE_TOKENS = 256  # how many tokens choose the largest paths of a deep model


@dataclass(repr=False)
class Paths(Result):
    source: str
    total_paths: int
    effects: dict[str, float]  # largest first
    error: float  # the largest gap between the paths' sum and the logits
    tokens: list[str] | None = None
    logits: Tensor | None = None  # [pos, vocab]
    paths: dict[str, Tensor] | None = None
    by_position: Heatmap | None = field(default=None, metadata=HIDDEN)

    def describe(self) -> list[Block]:
        shown = dict(list(self.effects.items())[:ROWS_SHOWN])
        total = sum(self.effects.values())
        rows = [
            [name, effect, f"{effect / total:.0%}" if total else None]
            for name, effect in shown.items()
        ]
        bars = Bars(
            "Effect of each path", list(shown), {"": list(shown.values())}, "logit of the answer"
        )
        return [
            f"What each path adds to the answer's logit, above the mean logit, on {self.source}. "
            f"The {self.total_paths:,} paths and the biases sum to the logits within "
            f"{self.error:.0e}. Attention is frozen, so composition through queries and keys does "
            "not show here.",
            Table(["path", "effect", "share"], rows),
            Figure([bars, *([self.by_position] if self.by_position else [])]),
        ]


def paths(
    model: Transformer,
    task: Task | None = None,
    *,
    input: str | None = None,
    examples: int = 500,
    seed: int = 0,
) -> Paths:
    """The logits as a sum over paths, ranked by their effect on the right answer."""
    # Paths can be large and cancel, so one input is expanded in double precision.
    model = model if input is None else copy.deepcopy(model).cpu().double()
    data = Data(model, task, examples, seed, input)
    sums: dict[str, float] = defaultdict(float)
    chosen, count, error = None, 0, 0.0
    for batch in data.chunks():
        chosen = chosen or largest(model, batch[: max(1, PROBE_TOKENS // data.length)])
        trace = model.run(batch.tokens)
        frozen, embed, kept = Frozen.of(trace), trace["embed"], {}
        left = trace.logits
        for name, logits in chain(expand(frozen, embed, chosen), [("bias", frozen.bias(embed))]):
            effect = toward(logits[batch.scored], batch.answers)
            sums[name] += float(effect.sum())
            left = left - logits
            if input is not None:
                kept[name] = logits[0]
        count += len(batch.answers)
        error = max(error, float(left[batch.present].abs().max()))

    effects = {name: sums[name] / count for name in sorted(sums, key=lambda n: -abs(sums[n]))}
    result = Paths(data.source, count_paths(frozen), effects, error)
    if (words := data.words) is not None:
        result.tokens, result.logits, result.paths = words, trace.logits[0], kept
        names, scored = list(effects)[:ROWS_SHOWN], batch.scored[0]
        values = torch.stack([toward(kept[name][scored], batch.answers) for name in names])
        result.by_position = Heatmap(
            "At each position", values, names, data.answer_labels, "token → answer"
        )
    return result


def toward(logits: Tensor, answers: Tensor) -> Tensor:
    """The answer's logit above the mean logit: [scored, vocab] to [scored]."""
    return logits[torch.arange(len(answers)), answers] - logits.mean(-1)


def largest(model: Transformer, probe: Batch) -> list[Path]:
    trace = model.run(probe.tokens)
    frozen, W_U = Frozen.of(trace), fold(model.norm, model.W_U)
    directions = (W_U - W_U.mean(1, keepdim=True)).T[probe.targets] / frozen.scales[-1]
    directions = (directions * probe.scored[..., None].to(directions)).flatten()
    return choose_paths(frozen, trace["embed"], lambda x: (x.flatten(1) @ directions).abs())
