"""Name the first letter that has occurred exactly once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from toy.errors import require_range
from toy.model.config import MAX_CONTEXT
from toy.tasks.examples import NO_TARGET, Examples, Flags, Ints
from toy.tasks.presets import PUBLISHED, SOAP
from toy.tasks.syntax import MANY, Field, Syntax
from toy.tasks.task import Counterfactual, Task

REPEAT_CHANCE, REPEATS_FROM = 0.28, 5  # at each letter of such an example, from this one on


@dataclass(frozen=True)
class FirstUnique(Task):
    """At each letter, name the first letter that occurs once so far, or ? if none does."""

    letters: int = 10
    length: int = 19
    repeats: float = 0.5  # in training only: the share of examples that often repeat their answer

    name = "first-unique"
    goals: ClassVar[Mapping[str, float]] = {"overall": 0.998}
    # Where the first layer learns as fast as the second, some seeds stall near 90%.
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "default": SOAP | dict(
            heads=3, d_model=48, d_head=16, warmup=44, cooldown=0.765, refresh=10,
            reach=0.3, patience=300, max_steps=4400, restarts=3,
            lr=0.017, first_layer_rate=0.42, weight_decay=0.025, embed_lr=0.013,
            position_std=0.11, init_scale=0.35,
        ),
        "shipped": SOAP | dict(
            steps=2500, warmup=250, cooldown=0.6, refresh=5, first_layer_rate=1, weight_decay=0.05,
            embed_lr=0.01, position_std=0.3, init_scale=1, repeats=0,
        ),
        "published": PUBLISHED | dict(d_model=42, d_head=14, steps=9800, repeats=0),
    }  # fmt: skip

    def __post_init__(self) -> None:
        require_range("letters", self.letters, 2, 26)
        require_range("length", self.length, 2, MAX_CONTEXT - 1)
        require_range("repeats", self.repeats, 0, 1)

    @property
    def vocab(self) -> Sequence[str]:
        return (*ascii_lowercase[: self.letters], "?")

    @property
    def n_ctx(self) -> int:
        return self.length + 1

    def generate(self, n: int, rng: Generator) -> Examples:
        return self.label(rng.integers(self.letters, size=(n, self.length)))

    def generate_training(self, n: int, rng: Generator) -> Examples:
        """Most mistakes are where the answer is a late letter, or none. Repeats make it so."""
        # A subclass may draw its letters in another way.
        if not self.repeats or type(self) is not FirstUnique:
            return self.generate(n, rng)
        letters = rng.integers(self.letters, size=(n, self.length))
        repeating = rng.random((n, 1)) < self.repeats
        repeating = repeating & (rng.random(letters.shape) < REPEAT_CHANCE)
        # The position of each letter that has occurred once; `unseen` or `repeated` otherwise.
        rows, unseen, repeated = np.arange(n), self.length, self.length + 1
        once_at = np.full((n, self.letters), unseen)
        for position, letter in enumerate(letters.T):
            if position >= REPEATS_FROM:
                answer = once_at.argmin(1)
                chosen = repeating[:, position] & (once_at[rows, answer] < unseen)
                letter[chosen] = answer[chosen]
            once_at[rows, letter] = np.where(once_at[rows, letter] == unseen, position, repeated)
        return self.label(letters)

    def label(self, letters: Ints) -> Examples:
        n, length = letters.shape
        counts = (letters[..., None] == np.arange(self.letters)).cumsum(1, dtype=np.int16)
        first_seen = (counts == 0).sum(1, dtype=np.int16, keepdims=True)
        where = np.where(counts == 1, first_seen, np.int16(length)).min(-1)
        none = np.full((n, 1), self.letters)
        answers = np.take_along_axis(np.hstack([letters, none]), where, axis=1)

        where = np.hstack([where[:, :1], where])
        position = np.arange(-1, length)
        slices = {
            "first letter": where == 0,
            "current letter": (where == position) & (where > 0),
            "a letter between": (where > 0) & (where < position),
            "none unique": where == length,
        }
        targets = np.hstack([np.full((n, 1), NO_TARGET), answers])
        return Examples(np.hstack([none, letters]), targets, slices=slices)

    def counterfactuals(self) -> Mapping[str, Counterfactual]:
        return {"repeat": self.repeat_the_answer}

    def repeat_the_answer(self, n: int, rng: Generator) -> tuple[Examples, Examples]:
        """A letter between the answer and the current one becomes a copy of the answer."""
        letters = rng.integers(self.letters, size=(n, self.length))
        rows, end = np.arange(n), rng.integers(1, self.length, size=n)
        base = self.label(letters)
        answer = base.targets[rows, end + 1]
        first = (letters == answer[:, None]).argmax(1)
        usable = (answer < self.letters) & (first + 1 < end)
        copy = rng.integers(np.minimum(first + 1, end - 1), end)
        # The letter that it overwrites stays a repeated one, so that only one thing changes.
        so_far = np.arange(self.length) <= end[:, None]
        usable &= ((letters == letters[rows, copy, None]) & so_far).sum(1) >= 3
        letters[rows[usable], copy[usable]] = answer[usable]
        donor = self.label(letters)
        base.scored = donor.scored = np.arange(self.n_ctx) == end[:, None] + 1
        return base, donor

    def position_names(self, examples: Examples) -> Mapping[str, Flags]:
        position = np.arange(examples.tokens.shape[1])
        is_answer = examples.tokens[:, None] == examples.targets[:, :, None]
        # Where the answer is "?", every letter counts as one that was passed over.
        answer_at = np.where(examples.targets < self.letters, is_answer.argmax(-1), len(position))
        return {
            "the opening ?": position == 0,
            "letters before the answer": (position > 0) & (position < answer_at[:, :, None]),
            "the answer": position == answer_at[:, :, None],
            "letters after the answer": position > answer_at[:, :, None],
        }

    def solve(self, words: Sequence[str]) -> list[str | None]:
        answers: list[str | None] = [None]
        for end in range(2, len(words) + 1):
            seen = list(words[1:end])
            answers.append(next((letter for letter in seen if seen.count(letter) == 1), "?"))
        return answers

    @property
    def syntax(self) -> Syntax:
        return Syntax(
            [Field("start", ["?"], 0, supplied=True), Field("letter", self.vocab[:-1], 1, MANY)],
            mistake="The input needs letters, with ? only at the start, as in ?abcab.",
            examples=["abcab", "badcabbage", "aabb"],
        )
