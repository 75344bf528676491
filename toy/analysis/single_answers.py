"""Pairs that are scored on one answer each, so that every position has one name."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from numpy.random import Generator

from toy.analysis.alignment import Alignment
from toy.analysis.sources import NothingScored, Source
from toy.errors import ToyError, choose
from toy.result import counted
from toy.tasks.batch import Batch
from toy.tasks.examples import MAX_SEED, NO_TARGET, Examples, Split, generator
from toy.tasks.promises import mistake
from toy.tasks.task import Task

DRAWN_AT_ONCE = 512
PROBES = 256  # pairs, which show how a pair differs
RAREST = 200  # one pair in this many must be usable


@dataclass(frozen=True)
class SingleAnswers(Source):
    """`examples` pairs in all, however few of those drawn lie in the slice."""

    change: str | None = None  # a kind of counterfactual; by default the task's ordinary pairs
    must_differ: bool = True  # whether the scored answer is one that the partner changes

    @staticmethod
    def like(source: Source, change: str | None, must_differ: bool = True) -> SingleAnswers:
        task = source.require_task()
        if change is not None:
            if not task.counterfactuals():
                raise ToyError(
                    f"The task {task.name!r} names no kind of counterfactual. Leave out --change, "
                    "or give the task a method `counterfactuals`."
                )
            change = choose("change", change, task.counterfactuals())
        return SingleAnswers(
            source.model, task, source.examples, source.seed, source.split, source.groups,
            change, must_differ,
        )  # fmt: skip

    @property
    def length(self) -> int:
        return self.require_task().n_ctx

    @property
    def inputs(self) -> str:
        return counted(self.examples, "pair")

    def fitting(self, examples: int, turn: int = 0) -> SingleAnswers:
        """Each `turn` gives other pairs again."""
        seed = (self.seed + turn) % (MAX_SEED + 1)
        return replace(self, examples=examples, seed=seed, split=Split.FITTING)

    @cached_property
    def alignment(self) -> Alignment:
        probes = next(self.fitting(PROBES).pairs())
        return Alignment.of(self.require_task()).for_pairs(*probes)

    def chunks(self, size: int | None = None) -> Iterator[Batch]:
        return (clean for clean, _ in self.pairs(size))

    def pairs(self, size: int | None = None) -> Iterator[tuple[Batch, Batch]]:
        size = size or self.model.config.chunk_size(self.length)
        waiting: list[tuple[Batch, Batch]] = []
        for pair in self.blocks():
            waiting.append(pair)
            clean, other = (joined(batches) for batches in zip(*waiting, strict=True))
            whole = len(clean) - len(clean) % size
            yield from zip(clean[:whole].chunks(size), other[:whole].chunks(size), strict=True)
            waiting = [(clean[whole:], other[whole:])]
        yield from (pair for pair in waiting if len(pair[0]))

    def blocks(self) -> Iterator[tuple[Batch, Batch]]:
        found = drawn = 0
        while found < self.examples:
            if drawn > RAREST * (found + 10):
                raise NothingScored(
                    f"Only {found} of {drawn:,} pairs change an answer"
                    + "".join(f" {group.phrase}" for group in self.groups)
                    + ", which is too few to measure. Choose another --change or --slice."
                )
            rng = generator(self.split, self.seed, drawn // DRAWN_AT_ONCE)
            clean, other = self.usable(rng)
            yield clean[: self.examples - found], other[: self.examples - found]
            found, drawn = found + len(clean), drawn + DRAWN_AT_ONCE

    def usable(self, rng: Generator) -> tuple[Batch, Batch]:
        clean, other = drawn_pairs(self.require_task(), self.change, rng)
        eligible = clean.scored & (clean.lengths == other.lengths)[:, None]
        if self.must_differ:
            eligible &= (other.targets != clean.targets) & (other.targets != NO_TARGET)
            eligible &= other.scored  # so that the partner's answer follows from its input
        for group in self.groups:
            eligible &= group.members(clean)
        lots = torch.as_tensor(1 + rng.random(eligible.shape)) * eligible
        chosen = eligible & (lots == lots.amax(1, keepdim=True))
        return clean.only(chosen)[chosen.any(1)], other[chosen.any(1)]


def drawn_pairs(task: Task, change: str | None, rng: Generator) -> tuple[Batch, Batch]:
    draw = task.generate_pairs if change is None else task.counterfactuals()[change]
    pair = draw(DRAWN_AT_ONCE, rng)
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2
    if not is_pair or not all(isinstance(examples, Examples) for examples in pair):
        raise mistake(task, f"the counterfactual {change!r} must return two toy.Examples.")
    clean, other = map(task.batch, pair)
    if len(clean) != len(other):
        raise mistake(task, f"the counterfactual {change!r} must give each example one partner.")
    return clean, other


def joined(batches: tuple[Batch, ...]) -> Batch:
    def column(name: str) -> torch.Tensor:
        return torch.cat([getattr(batch, name) for batch in batches])

    slices = {
        name: torch.cat([b.slices.get(name, torch.zeros_like(b.scored)) for b in batches])
        for name in dict.fromkeys([*batch.slices for batch in batches])
    }
    return Batch(column("tokens"), column("targets"), column("scored"), column("lengths"), slices)
