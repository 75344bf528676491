"""Habits of a head's attention that no standard role names."""

from dataclasses import dataclass

import torch

from toy.analysis.own_answers import OwnAnswers

TELLING = 0.6  # the least difference in attention between two cases
FEWEST = 20  # inputs of each case
MOST_COMPARED = 8  # pairs of positions; a head with more looks for copies anywhere


def telling_position(answers: OwnAnswers, head: str) -> tuple[int, int, float, float] | None:
    """With two answers: one of them, a position that the head looks at mostly then, and its
    attention there with that answer and with the other."""
    kinds = answers.answers.unique().tolist()
    if len(kinds) != 2 or not answers.has_variety:
        return None
    pattern = answers.at_scored(f"{head}.pattern")
    shares = torch.stack([pattern[answers.answers == kind].mean(0) for kind in kinds])
    gaps = shares - shares.flip(0)
    kind, pos = divmod(int(gaps.argmax()), gaps.shape[1])
    if gaps[kind, pos] < TELLING:
        return None
    return kinds[kind], pos, float(shares[kind, pos]), float(shares[1 - kind, pos])


@dataclass(frozen=True)
class Compared:
    pairs: list[tuple[int, int]]  # query and key
    if_equal: float  # the attention from the one to the other
    otherwise: float


def compared_positions(answers: OwnAnswers, head: str) -> Compared | None:
    """Pairs of positions that the head joins just when they hold the same token."""
    tokens, present = answers.batch.tokens, answers.batch.present[..., None]
    pattern = answers.everywhere(f"{head}.pattern")
    is_equal = tokens[:, :, None] == tokens[:, None]
    cases = torch.stack([is_equal & present, ~is_equal & present])
    counts = cases.sum(1)
    equal, other = torch.stack([(pattern * case).sum(0) for case in cases]) / counts.clamp(min=1)
    is_compared = (equal - other >= TELLING) & (counts >= FEWEST).all(0)
    if not 0 < is_compared.sum() <= MOST_COMPARED or is_compared.sum(1).max() > 1:
        return None
    pairs = [(query, key) for query, key in is_compared.nonzero().tolist()]
    return Compared(pairs, float(equal[is_compared].mean()), float(other[is_compared].mean()))
