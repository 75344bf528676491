"""Copy a repeating motif: the task on which induction heads appear."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from toy.errors import require_range
from toy.model.config import MAX_CONTEXT
from toy.tasks.examples import Examples, Flags, Floats, Ints
from toy.tasks.presets import PUBLISHED
from toy.tasks.syntax import Syntax, any_tokens
from toy.tasks.task import Counterfactual, Task

PLAIN: dict[str, Any] = dict(doubles=0, soft_targets=False, label_smoothing=0)


@dataclass(frozen=True)
class Motif(Task):
    """Predict the next letter of a repeating motif."""

    letters: int = 26
    length: int = 32
    min_period: int = 4
    max_period: int = 12
    period: int | None = None  # fixes the motif's length, which opens a shortcut
    distinct: bool = False  # no letter twice within a motif
    # In training only, and not with `distinct` or in a subclass:
    doubles: float = 1.0  # the share of motifs in which one letter is made to occur twice
    soft_targets: bool = True  # each target is the odds of the next letter, not one draw from them

    name = "motif"
    goals: ClassVar[Mapping[str, float]] = {"overall": 0.995}
    # Where the first layer learns faster, some seeds stall at 97% with a blurred first head.
    # Without the smoothing, the model's program follows head swaps 72% of the time, not 82%.
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "default": dict(
            heads=2, d_model=48, d_head=24, batch=32, warmup=15, cooldown=0.78,
            reach=0.08, patience=250, max_steps=2800, restarts=3, label_smoothing=0.2,
            lr=0.08, first_layer_rate=0.48, weight_decay=0.12,
            embed_lr=0.042, embed_weight_decay=0.1, beta1=0.5, beta2=0.98,
            embed_std=0.11, position_std=0.38, init_scale=0.45, output_scale=0.6,
        ),
        "shipped": PLAIN | dict(
            batch=64, steps=2500, warmup=20, cooldown=0.9,
            lr=0.03, first_layer_rate=1, weight_decay=0.02,
            embed_lr=0.03, embed_weight_decay=0, beta1=0.8, beta2=0.95,
            embed_std=0.3, position_std=0.3, init_scale=1, output_scale=0,
        ),
        "published": PUBLISHED | PLAIN | dict(
            d_model=64, d_head=32, batch=64, steps=4000, lr=3e-3, embed_lr=3e-3
        ),
    }  # fmt: skip

    def __post_init__(self) -> None:
        require_range("letters", self.letters, 2, 26)
        require_range("length", self.length, 3, MAX_CONTEXT)
        require_range("doubles", self.doubles, 0, 1)
        longest = min(self.length - 1, self.letters) if self.distinct else self.length - 1
        if self.period is None:
            require_range("max_period", self.max_period, 1, longest)
            require_range("min_period", self.min_period, 1, self.max_period)
        else:
            require_range("period", self.period, 1, longest)

    @property
    def vocab(self) -> Sequence[str]:
        return tuple(ascii_lowercase[: self.letters])

    @property
    def n_ctx(self) -> int:
        return self.length

    @property
    def syntax(self) -> Syntax:
        motifs = ["abcde"] if self.distinct else ["circuit", "abcde", "hello"]
        examples = [motif * 3 for motif in motifs if len(motif) in self.periods]
        return Syntax([any_tokens(self.vocab)], examples=examples)

    @property
    def periods(self) -> Ints:
        if self.period is not None:
            return np.array([self.period])
        return np.arange(self.min_period, self.max_period + 1)

    def draw_motifs(self, n: int, rng: Generator) -> Ints:
        if self.distinct:
            return rng.random((n, self.letters)).argsort(1)[:, : self.periods[-1]]
        return rng.integers(self.letters, size=(n, self.periods[-1]))

    def repeat(self, motifs: Ints, period: Ints) -> Examples:
        phase = np.arange(self.length + 1) % period[:, None]
        text = np.take_along_axis(motifs, phase, axis=1)
        tokens, position = text[:, :-1], np.arange(self.length)

        # How often each letter occurs in its row's motif.
        rows, used = np.nonzero(np.arange(motifs.shape[1]) < period[:, None])
        counts = np.bincount(rows * 26 + motifs[rows, used], minlength=26 * len(motifs))
        repeated = np.take_along_axis(counts.reshape(-1, 26), tokens, axis=1) > 1
        first_repeat = position < 2 * period[:, None]
        slices = {
            "letter once in motif": ~repeated,
            "letter twice or more in motif": repeated,
            "first repeat": first_repeat,
            "later repeats": ~first_repeat,
        }
        return Examples(tokens, text[:, 1:], position >= period[:, None], slices)

    def generate(self, n: int, rng: Generator) -> Examples:
        return self.repeat(self.draw_motifs(n, rng), rng.choice(self.periods, n))

    def generate_training(self, n: int, rng: Generator) -> Examples:
        # A subclass may draw its motifs in another way, for which these odds would be wrong.
        if self.distinct or type(self) is not Motif:
            return self.generate(n, rng)
        motifs, period = self.draw_motifs(n, rng), rng.choice(self.periods, n)
        # Most mistakes are at a letter that occurs twice, where one letter of context is too few.
        # A very short motif with such a letter would mostly be that letter.
        rows = np.flatnonzero((rng.random(n) < self.doubles) & (period >= 4))
        original = rng.integers(period[rows])
        copy = (original + rng.integers(1, period[rows])) % period[rows]
        motifs[rows, copy] = motifs[rows, original]
        examples = self.repeat(motifs, period)
        if not self.soft_targets:
            return examples
        return replace(examples, soft_targets=self.odds(examples.tokens, period))

    def odds(self, tokens: Ints, period: Ints) -> Floats:
        """[example, position, letter]: the chance of each next letter, given the letters so far.

        Until the motif repeats, the letter that was drawn is noise, which slows training.
        """
        rows, position = np.arange(len(tokens))[:, None], np.arange(self.length)
        odds = np.zeros((*tokens.shape, self.letters), np.float32)
        undrawn = np.zeros(tokens.shape, np.float32)  # the odds that the motif is still going on
        for guess in self.periods:
            fits = np.ones(tokens.shape, bool)
            fits[:, guess:] = np.logical_and.accumulate(tokens[:, guess:] == tokens[:, :-guess], 1)
            # Each letter that a guess explains as a copy makes it `letters` times as likely.
            # They are counted from the true period's, so that the powers stay small.
            copies = np.minimum(period[:, None], position + 1) - np.minimum(guess, position + 1)
            weight = self.letters ** np.where(fits, copies, -np.inf)
            undrawn[:, : guess - 1] += weight[:, : guess - 1]
            copied = tokens[:, : self.length - guess + 1]
            odds[rows, position[guess - 1 :], copied] += weight[:, guess - 1 :]
        odds += undrawn[..., None] / self.letters
        return odds / odds.sum(-1, keepdims=True)

    def generate_pairs(self, n: int, rng: Generator) -> tuple[Examples, Examples]:
        # With equal periods a pair would share its attention, hiding how that is computed.
        count = len(self.periods)
        first = rng.integers(count, size=n)
        other = (first + rng.integers(1, max(count, 2), size=n)) % count
        clean = self.repeat(self.draw_motifs(n, rng), self.periods[first])
        motifs = self.draw_motifs(n, rng)
        while True:
            twin = self.repeat(motifs, self.periods[other])
            same = ~clean.differs_from(twin)
            if not same.any():
                return clean, twin
            motifs[same] = self.draw_motifs(int(same.sum()), rng)

    def counterfactuals(self) -> Mapping[str, Counterfactual]:
        return {"letter": self.other_letter}

    def other_letter(self, n: int, rng: Generator) -> tuple[Examples, Examples]:
        """One letter of the motif changes, in every repeat."""
        motifs, period = self.draw_motifs(n, rng), rng.choice(self.periods, n)
        changed = motifs.copy()
        letter, slot = rng.integers(self.letters, size=n), rng.integers(period)
        allowed = ~(self.distinct & (motifs == letter[:, None]).any(1))
        changed[allowed, slot[allowed]] = letter[allowed]
        return self.repeat(motifs, period), self.repeat(changed, period)

    def evidence(self, examples: Examples) -> Ints:
        """One period back: a nearer copy of the answer is a coincidence."""
        period = np.logical_not(np.asarray(examples.scored)).sum(1, keepdims=True)
        return np.asarray(np.arange(self.length) + 1 - period)

    def position_names(self, examples: Examples) -> Mapping[str, Flags]:
        """Each name but the last covers every earlier repeat of the motif."""
        tokens, position = examples.tokens, np.arange(examples.tokens.shape[1])
        repeats = np.stack([(tokens[:, p:] == tokens[:, :-p]).all(1) for p in self.periods])
        period = self.periods[repeats.argmax(0), None, None]
        back = position[:, None] - position
        return {
            "copies of the previous letter": back % period == 1,
            "copies of the current letter": back % period == 0,
            "copies of the answer": back % period == period - 1,
            "previous position": back[None] == 1,
        }

    def solve(self, words: Sequence[str]) -> list[str | None]:
        words = list(words)
        period = next(p for p in range(1, len(words) + 1) if words[p:] == words[:-p])
        return [words[(i + 1) % period] if i >= period else None for i in range(len(words))]
