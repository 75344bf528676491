"""From a model to a short program, judged on examples that the search never saw."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from threadpoolctl import threadpool_limits

from toy.analysis.inputs import analysis
from toy.errors import ToyError, require_range
from toy.model.config import Config
from toy.model.state import copied
from toy.model.transformer import Transformer
from toy.program.exact import rewrite, total_cells, total_terms
from toy.program.fitting import Fitting
from toy.program.judgement import MAX_EXAMPLES, Exam
from toy.program.language import Program
from toy.program.result import Decompiled
from toy.program.search import STAGES, Search
from toy.program.trials import Sampler, SwapTrials
from toy.program.tune import rounded
from toy.program.values import TypedExample
from toy.progress import Advance, bar
from toy.result import percent
from toy.tasks.examples import MAX_SEED, Split
from toy.tasks.task import Task
from toy.training.device import cpu_settings

MAX_TERMS = 12_000
MAX_VOCAB = 512
MAX_LENGTH = 128
MOST_WRITTEN = 1_000_000  # numbers, in a whole model that is given as its own program
SHORT = 100  # terms: no longer program is called short
GOOD = 0.9  # no program that gives fewer of the model's answers is offered unasked
QUICK = 0.4  # of the usual steps and examples
EXAMPLES = 2000  # on which a program is judged
THREADS = 1  # steps this small gain little from more, and the program would depend on their number


@analysis
def decompile(
    model: Transformer,
    task: Task | None,
    *,
    match: float | None = None,
    slice: str | None = None,
    input: str | None = None,
    examples: int = EXAMPLES,
    seed: int = 0,
    quick: bool = False,
) -> Decompiled:
    """The program that a model computes on its task, or on one slice of it.

    `match` is the share of the model's answers to keep. Without it, the program is the one at the
    knee of the curve of match against length. `quick` takes a third of the time, for a longer one.
    """
    if task is None:
        raise ToyError("A program is fitted to the inputs of a task. Name it with --task.")
    if too_large := beyond_limits(model.config, task):
        raise ToyError(too_large)
    if match is not None:
        require_range("match", match, 0, 1)
    require_range("seed", seed, 0, MAX_SEED)
    require_range("examples", examples, 2, MAX_EXAMPLES)
    typed = None if input is None else TypedExample.of(model, task, input)
    decompiler = Decompiler(Sampler(model, task, slice, seed), match, examples, quick, typed)
    with bar("Finding the program", STAGES + 1) as progress:
        return decompiler.run(progress.update)


class Decompiler:
    """Draws all its examples at the start. `run` never calls the task, so any thread may do it."""

    def __init__(
        self,
        sampler: Sampler,
        match: float | None = None,
        examples: int = EXAMPLES,
        quick: bool = False,
        typed: TypedExample | None = None,
    ) -> None:
        if sampler.model.W_E.dtype != torch.float32:
            sampler = replace(sampler, model=copied(sampler.model, torch.float32))
        config, self.match, self.typed = sampler.model.config, match, typed
        self.result = Decompiled(total_terms(config), config.n_parameters, sampler.slice)
        self.untrained = untrained(sampler.trials(256, 0, Split.FITTING))
        if not self.untrained:
            with cpu_settings(THREADS):
                self.fitting = Fitting(sampler, match, QUICK if quick else 1)
                self.exam = Exam(sampler, max(2, examples // 4) if quick else examples)

    def run(self, advance: Advance) -> Decompiled:
        """`advance` is told of each stage that is done."""
        result, match = self.result, self.match
        if self.untrained:
            return result.without_program(self.untrained)
        with torch.no_grad(), cpu_settings(THREADS), threadpool_limits(THREADS, "blas"):
            search = Search(self.fitting, advance)
            for program in longer_and_longer(search):
                judged = self.exam.judge(program)
                search.curve[len(program.terms)] = judged.match
                if judged.match >= (GOOD if match is None else match):
                    break

        curve = sorted(({result.total_terms: 1.0} | search.curve).items())
        result.curve = [{"terms": terms, "match": share} for terms, share in curve]
        if match is not None and judged.match < match:
            return result.without_program(
                f"The search found no program that gives {percent(match)} of the model's answers, "
                "and the whole model is too large to write out. Lower --match."
            )
        too_long = len(program.terms) > SHORT or program.numbers > self.fitting.most_numbers
        if match is None and (judged.match < GOOD or too_long):
            return result.without_program(
                f"The search found no short program: none of at most {SHORT} terms, with fewer "
                f"numbers than the model, that gives {percent(GOOD, 0)} of its answers. "
                "--match asks for a longer or a looser one."
            )
        return result.with_program(program, judged, self.typed)


def longer_and_longer(search: Search) -> Iterator[Program]:
    """The best program, and then what to fall back on if that gives too few of the answers."""
    best, longer = search.run()
    yield best
    yield search.annotated(rounded(longer))
    if search.fitting.wanted and total_cells(search.fitting.model.config) <= MOST_WRITTEN:
        yield rewrite(search.fitting.model)


def beyond_limits(config: Config, task: Task) -> str | None:
    """Why a model is too large for a program, if it is."""
    if (terms := total_terms(config)) > MAX_TERMS:
        return (
            f"{config.n_layers} layers of {config.n_heads} heads make {terms:,} terms, and a "
            f"program starts from at most {MAX_TERMS:,}: 3 layers of 4 heads, or 2 of 13. "
            "Train a smaller model."
        )
    if (tokens := max(len(config.vocab), len(config.output_vocab))) > MAX_VOCAB:
        return f"This model has {tokens:,} tokens, and a program's tables hold at most {MAX_VOCAB}."
    if task.n_ctx > MAX_LENGTH:
        return f"This task has {task.n_ctx:,} positions, and a program has at most {MAX_LENGTH}."
    return None


def untrained(trials: SwapTrials) -> str | None:
    """A model that is sure of wrong answers has a bug, and a program can show that."""
    targets, log_probs = trials.targets[trials.scored], trials.log_probs[trials.scored]
    accuracy = float((log_probs.argmax(-1) == targets).float().mean())
    commonest = float(torch.bincount(targets).max()) / len(targets)
    even = 1 / log_probs.shape[-1]
    sureness = (float(log_probs.amax(-1).exp().mean()) - even) / (1 - even + 1e-9)
    if accuracy > commonest + 0.1 * (1 - commonest) or sureness > 0.7:
        return None
    return (
        f"This model has not learned its task, so there is no program to find. It is right "
        f"{percent(accuracy)} of the time, and always giving the commonest answer is right "
        f"{percent(commonest)} of the time."
    )
