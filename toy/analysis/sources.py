"""Where an analysis gets its examples: from a task, from typed text, or at random."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from toy.analysis.sizing import RANDOM_LENGTH
from toy.analysis.typed import counterfactual, read_input, spell, true_answers
from toy.errors import ToyError, choose, require_whole
from toy.model.transformer import Transformer
from toy.progress import bar
from toy.result import counted
from toy.tasks.batch import Batch
from toy.tasks.examples import MAX_EXAMPLES, MAX_SEED, NO_TARGET, Examples, Ints, Split, blocks
from toy.tasks.task import Task

LANGUAGE_VOCAB = 1000  # a model without a task and with this many tokens is a language model
NO_ANSWER = " (no right answer is known, so the model's own prediction stands in for it)"


@dataclass(frozen=True)
class Group:
    """Some of the scored positions, such as a slice."""

    name: str
    phrase: str  # for a sentence: "at position 9"
    members: Callable[[Batch], Bool[Tensor, "#batch pos"]]

    @staticmethod
    def of_slice(name: str) -> Group:
        def members(batch: Batch) -> Bool[Tensor, "batch pos"]:
            return batch.slices.get(name, torch.zeros_like(batch.scored))

        return Group(name, f"in the slice “{name}”", members)


class NothingScored(ToyError):
    """No example has a scored position among those that count."""


@dataclass(frozen=True)
class Source:
    """Feeds an analysis in chunks, so that memory does not grow with `examples`."""

    model: Transformer
    task: Task | None
    examples: int
    seed: int = 0
    split: Split = Split.EVALUATION
    groups: tuple[Group, ...] = ()  # only scored positions that are in all of these count

    def __post_init__(self) -> None:
        require_whole("examples", self.examples, 1, MAX_EXAMPLES)
        require_whole("seed", self.seed, 0, MAX_SEED)

    # What each kind of source defines.

    @property
    def length(self) -> int:
        raise NotImplementedError

    @property
    def inputs(self) -> str:
        """What it holds, for a sentence."""
        raise NotImplementedError

    @property
    def knows_answers(self) -> bool:
        return True

    @property
    def words(self) -> list[str] | None:
        """The tokens, if there is only one input."""
        return None

    def draw(self, size: int) -> Iterable[Batch]:
        raise NotImplementedError

    def draw_pairs(self, size: int) -> Iterable[tuple[Batch, Batch]]:
        raise missing_task()

    # What analyses use.

    def require_task(self) -> Task:
        if self.task is None:
            raise missing_task()
        return self.task

    @property
    def subject(self) -> str:
        """What the numbers were measured on."""
        return ", ".join([self.inputs, *(group.phrase for group in self.groups)])

    @property
    def description(self) -> str:
        """The same, for numbers that depend on the right answers."""
        return self.subject if self.knows_answers else self.subject + NO_ANSWER

    def only(self, group: Group) -> Self:
        return replace(self, groups=(*self.groups, group))

    def fitting(self, examples: int) -> Source:
        """Other examples than these, on which to choose what these then judge."""
        drawn = choose_source(self.model, self.task, examples, self.seed)
        return replace(drawn, split=Split.FITTING, groups=self.groups)

    def chunks(self, size: int | None = None) -> Iterator[Batch]:
        batches = self.draw(size or self.model.config.chunk_size(self.length))
        return (batch for (batch,) in self.counted((batch,) for batch in batches))

    def pairs(self, size: int | None = None) -> Iterator[tuple[Batch, Batch]]:
        """Clean examples and their counterfactuals."""
        pairs = self.draw_pairs(size or self.model.config.chunk_size(self.length))
        return ((clean, other) for clean, other in self.counted(pairs))

    def counted(self, chunks: Iterable[tuple[Batch, ...]]) -> Iterator[list[Batch]]:
        """The chunks, scored only in `groups`, and without the rows that then have no answer."""
        found = False
        with bar("Examples", self.examples) as progress:
            for clean, *partners in chunks:
                drawn = len(clean)
                for group in self.groups:
                    clean = clean.only(group.members(clean))
                batches, has_answer = [clean, *partners], clean.scored.any(1)
                if has_answer.any():
                    found = True
                    yield [batch[has_answer] for batch in batches] if self.groups else batches
                progress.update(drawn)
        if not found:
            raise NothingScored(f"No position is scored on {self.subject}. Raise --examples.")


class TaskExamples(Source):
    @property
    def length(self) -> int:
        return self.require_task().n_ctx

    @property
    def inputs(self) -> str:
        return counted(self.examples, "example")

    def draw(self, size: int) -> Iterable[Batch]:
        return self.require_task().sample_chunks(self.examples, size, self.seed, self.split)

    def draw_pairs(self, size: int) -> Iterable[tuple[Batch, Batch]]:
        return self.require_task().pair_chunks(self.examples, size, self.seed, self.split)


class RepeatedRandom(Source):
    """The usual probe for a model without a task. The model's predictions are the targets."""

    @property
    def length(self) -> int:
        return min(self.model.config.n_ctx, RANDOM_LENGTH)

    @property
    def inputs(self) -> str:
        return f"{self.examples:,} repeated random sequences"

    @property
    def knows_answers(self) -> bool:
        return False

    def draw(self, size: int) -> Iterable[Batch]:
        for (tokens,) in self.sequences(size, 1):
            predicted = self.model(tokens[:, :-1]).max(-1).indices
            yield Batch.of(Examples(tokens[:, :-1], predicted.numpy()))

    @property
    def period(self) -> int:
        return (self.length + 1) // 2

    def sequences(self, size: int, copies: int) -> Iterator[Ints]:
        """Arrays [copy, example, position], with one position more than the model reads."""
        for count, rng in blocks(self.examples, self.seed, self.split):
            motifs = rng.integers(len(self.model.config.vocab), size=(copies, count, self.period))
            # With equal periods a pair would share its attention, hiding how that is computed.
            periods = (self.period, max(1, 3 * self.period // 4))
            phases = (np.arange(self.length + 1) % period for period in periods)
            copied = [motif[:, phase] for motif, phase in zip(motifs, phases, strict=False)]
            repeated = np.stack(copied)
            yield from (repeated[:, start : start + size] for start in range(0, count, size))


class RepeatedText(RepeatedRandom):
    """The same probe for a language model, whose right answer is known: the next token."""

    @property
    def knows_answers(self) -> bool:
        return True

    def draw(self, size: int) -> Iterable[Batch]:
        return (self.batch(text) for (text,) in self.sequences(size, 1))

    def draw_pairs(self, size: int) -> Iterable[tuple[Batch, Batch]]:
        return ((self.batch(clean), self.batch(other)) for clean, other in self.sequences(size, 2))

    def batch(self, text: Ints) -> Batch:
        is_repeat = np.arange(self.length) >= self.period
        return Batch.of(Examples(text[:, :-1], np.where(is_repeat, text[:, 1:], NO_TARGET)))


@dataclass(frozen=True)
class TypedInput(Source):
    text: str = field(kw_only=True)
    other_text: str | None = field(default=None, kw_only=True)  # its counterfactual

    @cached_property
    def batch(self) -> Batch:
        return read_input(self.model, self.task, self.text)

    @cached_property
    def other(self) -> Batch:
        return counterfactual(self.model, self.task, self.batch, self.other_text, self.seed)

    @property
    def length(self) -> int:
        return self.batch.tokens.shape[1]

    @property
    def words(self) -> list[str]:
        return spell(self.model, self.batch)

    @property
    def inputs(self) -> str:
        return f"the input {self.text if self.model.tokenizer else ' '.join(self.words)}"

    @property
    def true_answers(self) -> list[str | None]:
        return true_answers(self.task, self.batch.tokens[0].tolist())

    @property
    def knows_answers(self) -> bool:
        return any(self.true_answers)

    @property
    def answer_labels(self) -> list[str]:
        """`token → answer`, for each scored position."""
        config, batch = self.model.config, self.batch
        pairs = zip(batch.tokens[batch.scored].tolist(), batch.answers.tolist(), strict=True)
        return [f"{config.vocab[token]} → {config.output_vocab[answer]}" for token, answer in pairs]

    def draw(self, size: int) -> Iterable[Batch]:
        return [self.batch]

    def draw_pairs(self, size: int) -> Iterable[tuple[Batch, Batch]]:
        return [(self.batch, self.other)]


def choose_source(
    model: Transformer,
    task: Task | None,
    examples: int,
    seed: int = 0,
    input: str | None = None,
    other: str | None = None,
    slice: str | None = None,
) -> Source:
    """The source that an analysis's keywords ask for."""
    config, kind = model.config, TaskExamples if task else RepeatedRandom
    if not task and len(config.vocab) >= LANGUAGE_VOCAB and config.vocab == config.output_vocab:
        kind = RepeatedText
    source = kind(model, task, examples, seed)
    if input is not None:
        if slice is not None:
            raise ToyError("A slice is a part of the task's examples. Give --slice or --input.")
        return TypedInput(model, task, 1, seed, text=input, other_text=other)
    if other is not None:
        raise ToyError("--other is the counterfactual of an input. Add --input.")
    if slice is None:
        return source
    return source.only(Group.of_slice(choose("slice", slice, slice_names(source.require_task()))))


def slice_names(task: Task) -> list[str]:
    names = list(task.sample(256).slices)
    if not names:
        raise ToyError(f"The task {task.name!r} has no slices. Try --by position or --by answer.")
    return names


def missing_task() -> ToyError:
    return ToyError("This analysis needs the model's task. Name it with --task.")
