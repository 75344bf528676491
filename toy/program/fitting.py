"""The examples that a search learns from, and the one rule by which it compares programs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from toy.program.exact import total_terms
from toy.program.judgement import Agreement, Logits
from toy.program.language import UNNAMED, Term
from toy.program.trials import Sampler, SwapTrials
from toy.program.variables import POS
from toy.tasks.examples import Split

# What it is worth, in the share of answers, to have e times fewer terms, or e times fewer numbers.
TERM_PRICE, NUMBER_PRICE = 0.03, 0.017
EACH_TERM = 0.0015  # and each term costs this, so that long programs stay under pressure
FEW_TERMS, FEW_NUMBERS = 5, 150  # below these, fewer are hardly easier to read
SMALL = 2000  # numbers: a program may have this many, however few weights the model has
LONG = 40  # terms: each beyond these costs five times as much
SCALE_LENGTH = 1.5  # a scale is as much to read as this many terms
FAIR_MATCH, FAIR_SWAP = 0.972, 0.76  # falling below these, on any head for swaps, costs extra


def breadth(vocab: Sequence[str]) -> float:
    """With many tokens even a plain table has many numbers, so that this many count as one."""
    return max(1, len(vocab) / 32)


def reading(term: Term, breadth: float) -> float:
    """A list of values takes longer to read than a rule, and a bare table longer still."""
    if term.shape.name in UNNAMED:
        return 1.3 + min(max(0, term.numbers / breadth - 150) / 80, 6)
    if term.shape.name in ("lookup", "groups") and term.query == term.key == POS:
        return 1.4  # a distance says more
    return 1.2 if "values" in term.shape.arguments else 1


def below(share: float, bar: float, width: float) -> float:
    """A smooth step, from 0 well above `bar` to 1 well below it."""
    return 1 / (1 + math.exp((share - bar) / width))


class Fitting:
    def __init__(self, sampler: Sampler, wanted: float | None, effort: float) -> None:
        self.model, self.wanted, self.effort = sampler.model, wanted, effort
        probe = sampler.trials(32, 0, Split.FITTING)
        positions = probe.tokens.shape[1]
        answers = float(probe.scored.sum()) / len(probe)
        # A step takes fewer examples if they are long, and more if there are many terms to weigh.
        work = 200 * total_terms(sampler.model.config) ** 0.5 / (positions * (3 + answers**0.5))
        self.pairs_a_step = max(4, min(32, round(work)))
        pairs = round(min(4096, 96 * self.pairs_a_step) * effort)
        checks = round(min(768, 1800 / answers**0.7) * effort)
        heads = len(sampler.model.config.heads)
        each = max(16, round(checks / (1 + answers**0.5)))
        # The plain pairs come first. The checks are the last of those, and the first swapped ones.
        trials = sampler.trials(pairs + checks, pairs + each * heads, Split.FITTING)
        index = torch.arange(len(trials) // 2)
        kept_apart = (index >= pairs) & (index < pairs + checks + each * heads)
        self.pool, self.checks = trials.pairs(index[~kept_apart]), trials.pairs(index[kept_apart])
        self.sample = self.pool[: 16 * self.pairs_a_step]  # not swapped
        self.odds = torch.ones(len(self.pool) // 2)
        self.random = torch.Generator().manual_seed(sampler.seed)

    @property
    def thrift(self) -> float:
        """Multiplies every price of length. Someone who wants nearly all answers pays less."""
        return 1 if self.wanted is None else min(max(60 * (1 - self.wanted), 0.1), 3)

    @property
    def thorough(self) -> bool:
        return self.effort >= 1

    @property
    def most_numbers(self) -> int:
        """A program with more is no shorter than the model."""
        return max(self.model.config.n_parameters, SMALL)

    def steps(self, usual: int) -> int:
        return max(10, round(usual * self.effort))

    def batch(self, times: float = 1) -> SwapTrials:
        count = max(4, round(times * self.pairs_a_step))
        return self.pool.pairs(torch.multinomial(self.odds, count, True, generator=self.random))

    def loss(self, logits: Logits, trials: SwapTrials | None = None) -> Tensor:
        trials = trials or self.batch()
        return trials.divergence(logits(trials)).sum() / trials.scored.sum().clamp(min=1)

    def check(self, logits: Logits) -> Agreement:
        """Scores on examples that no step has seen, and dwells on the worst heads from now on."""
        score = Agreement.of(logits, self.checks)
        if score.swapped:
            need = torch.tensor([1.05 - share for share in score.swapped.values()]) ** 1.5
            self.odds = torch.cat([torch.ones(1), need / need.mean()])[self.pool.swapped[::2] + 1]
        return score

    def cost(self, score: Agreement, terms: float, numbers: float) -> float:
        """The knee of the curve is where this is least."""
        length = TERM_PRICE * math.log(FEW_TERMS + terms)
        length += EACH_TERM * (terms + 4 * max(0, terms - LONG))
        length += NUMBER_PRICE * math.log(FEW_NUMBERS + numbers)
        missed = 1 - score.match
        swaps = 0.3 * (1 - score.mean_swapped)
        swaps += 0.025 * below(score.worst_swapped, FAIR_SWAP, 0.015)
        if self.wanted is None:
            # Past 6%, missed answers count more than twice as much.
            answers = 2 * missed + 3 * max(0.0, missed - 0.06)
            return length + answers + 0.06 * below(score.match, FAIR_MATCH, 0.003) + swaps
        short = max(0.0, missed - 0.8 * (1 - self.wanted))  # with room for other examples' luck
        return length + 0.1 * (missed + swaps) + (0.1 + 3 * short) * (short > 0)
