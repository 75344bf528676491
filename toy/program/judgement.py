"""How well a program describes a model: its answers, its attention, and its heads' outputs."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from toy.analysis.inputs import analysis, require_task_object
from toy.errors import ToyError, require_range, unknown
from toy.model.transformer import Transformer
from toy.program.interpreter import Numbers, execute
from toy.program.language import Program
from toy.program.trials import NO_SWAP, Sampler, SwapTrials
from toy.program.usage import relevance
from toy.result import Block, Result, Table, percent
from toy.tasks.examples import Split
from toy.tasks.task import Task

type Logits = Callable[[SwapTrials], Tensor]

MAX_EXAMPLES = 100_000


@dataclass(frozen=True)
class Agreement:
    """The share of the model's answers that a program gives."""

    match: float
    swapped: dict[str, float]  # by head

    @staticmethod
    def of(logits: Logits, trials: SwapTrials) -> Agreement:
        rows = 2 * max(8, 1000 // trials.tokens.shape[1])
        with torch.no_grad():
            agreed = torch.cat([chunk.agreement(logits(chunk)) for chunk in trials.chunks(rows)])
        right, asked = (
            torch.bincount(trials.swapped - NO_SWAP, counts.double(), len(trials.heads) + 1)
            for counts in (agreed, trials.scored.sum(1))
        )
        match, *swapped = (right / asked).nan_to_num(1.0).tolist()
        return Agreement(match, dict(zip(trials.heads, swapped, strict=True)))

    @property
    def mean_swapped(self) -> float:
        return sum(self.swapped.values()) / len(self.swapped) if self.swapped else self.match

    @property
    def worst_swapped(self) -> float:
        return min(self.swapped.values(), default=self.match)


def logits_of(program: Program, numbers: Numbers | None = None) -> Logits:
    found = numbers or Numbers.of(program)

    def logits(trials: SwapTrials) -> Tensor:
        return execute(program, found, trials.tokens, trials.swaps, trials.queries).logits

    return logits


@dataclass(repr=False)
class Judgement(Result):
    match: float  # the share of scored positions where the program gives the model's answer
    swapped_match: dict[str, float]  # the same, with a head's output swapped in both
    attention_match: dict[str, float]  # the share of a head's attention that its line also gives
    examples: int

    def describe(self) -> list[Block]:
        rows = [
            [head, percent(self.attention_match.get(head), 0), percent(share, 0)]
            for head, share in self.swapped_match.items()
        ]
        summary = (
            f"On {self.examples:,} new examples, the program gives {percent(self.match)} of the "
            "model's answers."
        )
        if not rows:
            return [summary]
        return [
            f"{summary} To test that it gets them in the same way, each head's output is swapped "
            "for what it is on another input, in the model and in the program alike.",
            Table(["head", "same attention", "same answer after a swap"], rows),
        ]


def judge(
    program: Program,
    model: Transformer,
    task: Task,
    *,
    slice: str | None = None,
    examples: int = 2000,
    seed: int = 0,
) -> Judgement:
    """Compares any program with a model, on examples that no search has seen."""
    return _judge(model, task, program, slice, examples, seed)


@analysis
def _judge(
    model: Transformer, task: Task, program: Program, slice: str | None, examples: int, seed: int
) -> Judgement:
    require_task_object(task)
    config = model.config
    if (tuple(program.vocab), tuple(program.output_vocab)) != (config.vocab, config.output_vocab):
        raise ToyError("The program has other tokens than the model. Make it with Program.of.")
    for head in {head for line in program.lines for head in program.heads_of(line)}:
        if head not in config.heads:
            raise unknown("head", head, config.heads)
    return Exam(Sampler(model, task, slice, seed), examples).judge(program)


class Exam:
    """Examples that no search has seen, with the model's answers to them."""

    def __init__(self, sampler: Sampler, examples: int) -> None:
        require_range("examples", examples, 2, MAX_EXAMPLES)
        self.model, self.examples = sampler.model, examples // 2 * 2
        many_answers = sampler.task.sample(16).scored.sum() > 160  # then fewer pairs say as much
        swapped = max(1, examples // (8 if many_answers else 4)) * len(self.model.config.heads)
        self.trials = sampler.trials(examples // 2, swapped, Split.EVALUATION, both=False)

    def judge(self, program: Program) -> Judgement:
        score = Agreement.of(logits_of(program), self.trials)
        rows = min(self.examples, 128, self.model.config.chunk_size(self.trials.tokens.shape[1]))
        overlap = attention_overlap(program, self.model, self.trials[:rows])
        return Judgement(score.match, score.swapped, overlap, self.examples)


def attention_overlap(program: Program, model: Transformer, trials: SwapTrials) -> dict[str, float]:
    """Each query counts as much as the program's answers depend on it."""
    run, matters = relevance(program, trials)
    trace, overlap = model.run(trials.tokens), {}
    for head, pattern in run.attention.items():
        shared = torch.minimum(pattern, trace[f"{head}.pattern"]).sum(-1)
        weights = matters[program.line_of(head)] + 1e-6 * trials.present
        overlap[head] = min(1.0, float((shared * weights).sum() / weights.sum()))
    return overlap
