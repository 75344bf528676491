"""Makes a program shorter to read: drops terms, gives tables named shapes, and drops scales.

Each term gets a ladder of ways to write it, from nothing up to its table. Every rung has a gate
that pays for what the rung adds to the program's length, so one descent chooses for all terms at
once, and the terms that stay make up for those that go.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from toy.program.cells import Use
from toy.program.descent import Descent, falling, openness
from toy.program.fitting import (
    EACH_TERM,
    FEW_NUMBERS,
    FEW_TERMS,
    NUMBER_PRICE,
    SCALE_LENGTH,
    TERM_PRICE,
    Fitting,
    breadth,
    reading,
)
from toy.program.interpreter import Numbers, execute
from toy.program.judgement import logits_of
from toy.program.language import Place, Program, Scale, Term, count
from toy.program.merge import joined, sums_to_one
from toy.program.recognise import Candidate, candidates
from toy.program.trials import SwapTrials
from toy.program.tune import weighted
from toy.program.usage import Usage
from toy.program.variables import POS

RUNGS = 5
CLOSED = 0.12


@dataclass(frozen=True)
class Ruler:
    """Measures length in terms. The more numbers a program has, the less a few more matter."""

    per_number: float
    breadth: float

    @staticmethod
    def of(program: Program) -> Ruler:
        term = TERM_PRICE / (FEW_TERMS + len(program.terms)) + EACH_TERM
        many = breadth(program.vocab)
        number = NUMBER_PRICE / (FEW_NUMBERS + program.numbers / many)
        return Ruler(min(max(number / term, 1 / 100), 1 / 20) / many, many)

    def __call__(self, terms: Sequence[Term]) -> float:
        return sum(reading(term, self.breadth) + self.per_number * term.numbers for term in terms)

    def extra(self, numbers: int) -> float:
        """A bias, or the vectors of a scale."""
        return 0.7 * (numbers > 0) + self.per_number * numbers


def units(program: Program) -> list[list[Term]]:
    """Each term alone, but a preference for positions goes with the table between positions."""
    found: dict[Place, list[Term]] = {}
    for term in sorted(program.terms, key=lambda term: term.query is None):
        place = term.place
        if place == (term.head, None, POS) and (term.head, POS, POS) in found:
            place = (term.head, POS, POS)
        found.setdefault(place, []).append(term)
    return list(found.values())


def ladder(program: Program, unit: list[Term], use: Use) -> list[tuple[float, Candidate]]:
    """Ever longer and closer ways to write `unit`, with their lengths. The last is itself."""
    ruler, term = Ruler.of(program), unit[0]
    table = sum(map(program.table, unit[1:]), program.table(term))
    exact_rows = term.key is not None and not sums_to_one(program, term.key, term.head)
    found = []
    for candidate in candidates(program, term, table, use, exact_rows):
        new_bias = 0 if candidate.bias is None or program.bias else len(candidate.bias)
        found.append((ruler(candidate.terms) + ruler.extra(new_bias), candidate))
    rungs, error = [], 1.0
    for length, candidate in sorted(found, key=lambda x: (x[0], x[1].error)):
        if length < ruler(unit) - 0.01 and candidate.error < 0.8 * error - 1e-4:
            rungs.append((length, candidate))
            error = candidate.error
    while len(rungs) >= RUNGS:  # drop the rung that is hardly shorter than the next
        lengths = [length for length, _ in rungs] + [ruler(unit)]
        errors = [1.0] + [candidate.error for _, candidate in rungs]
        del rungs[int(np.argmin(np.diff(lengths) * -np.diff(np.sqrt(errors))))]
    return [*rungs, (ruler(unit), Candidate(unit, None, table, 0.0))]


def simplify(program: Program, fitting: Fitting, price: float, steps: int) -> Program:
    """`price` is the loss, in nats, that it is worth to save a term."""
    if not program.terms:
        return program
    ruler, grouped = Ruler.of(program), units(program)
    usage = Usage(program, fitting.sample)
    ladders = [ladder(program, unit, usage.of(unit[0].place)) for unit in grouped]
    outline = program.replace(terms=[unit[0] for unit in grouped])  # its tables are given below
    layers, start = list(program.scales), Numbers.of(program)
    additions, lengths = [], torch.zeros(len(ladders) + len(layers) + 1, RUNGS)
    for index, rungs in enumerate(ladders):
        tables = np.stack([candidate.table for _, candidate in rungs], -1)
        added = np.pad(np.diff(tables, prepend=0), ((0, 0), (0, 0), (0, RUNGS - len(rungs))))
        additions.append(torch.tensor(added).float())
        lengths[index, : len(rungs)] = torch.tensor(np.diff([0, *(n for n, _ in rungs)]))
    # A scale's rungs are: by position, then computed. The last row is the bias.
    usual = usual_scales(program, fitting.sample)
    for index, scale in enumerate(program.scales.values(), len(ladders)):
        lengths[index, 0] = SCALE_LENGTH + ruler.per_number * len(scale.by_position)
        lengths[index, 1] = ruler.extra(count(scale.vectors))
    lengths[-1, 0] = ruler.extra(len(start.bias))

    def numbers_for(gates: Tensor) -> Numbers:
        rows = gates.cumprod(1).unbind()
        tables = [added @ row for added, row in zip(additions, rows, strict=False)]
        by_position, vectors = {}, {}
        for layer, (varies, computed, *_) in zip(layers, rows[len(ladders) :], strict=False):
            plain = 1 + varies * (usual[layer] - 1)
            square = plain**2 + computed**2 * (start.by_position[layer] ** 2 - usual[layer] ** 2)
            by_position[layer] = square.clamp(min=1e-3).sqrt()
            vectors[layer] = {v: computed * m for v, m in start.vectors[layer].items()}
        return Numbers(tables, rows[-1][0] * start.bias, by_position, vectors, start.shares)

    descent = Descent([torch.ones_like(lengths)])
    highest = torch.ones_like(lengths)
    highest[: len(ladders), 0] = torch.inf  # a term's first gate is its weight
    for rate in falling(0.07, steps):
        (gates,) = descent.values()
        relative = torch.cat([gates[:, :1].clamp(max=1), gates[:, 1:]], 1).cumprod(1)
        loss = fitting.loss(logits_of(outline, numbers_for(gates)))
        descent.step(loss + price * (lengths * openness(relative)).sum(), rate)
        descent.result()[0].clamp_(torch.zeros(()), highest)

    (gates,) = descent.result()
    heights = (gates > CLOSED).cumprod(1).sum(1).tolist()
    terms, bias = [], start.bias.numpy() * float(gates[-1, 0]) * bool(heights[-1])
    for rungs, height, weight in zip(ladders, heights, gates[:, 0].tolist(), strict=False):
        if height:
            candidate = rungs[min(height, len(rungs)) - 1][1]
            terms += [weighted(term, weight) for term in candidate.terms]
            bias = bias if candidate.bias is None else bias + weight * candidate.bias
    scales = {}
    for layer, height in zip(layers, heights[len(ladders) :], strict=False):
        scale = program.scales[layer]
        if height:
            scales[layer] = (
                scale if height > 1 else Scale(usual[layer].tolist(), {}, scale.divides_pos)
            )
    shorter = program.replace(
        terms=terms, scales=scales, bias=bias.tolist() if bias.any() else None
    )
    return joined(shorter.pruned())


def usual_scales(program: Program, trials: SwapTrials) -> dict[str, Tensor]:
    """Each scale's mean at each position."""
    if not program.scales:
        return {}
    run, usual = execute(program, Numbers.of(program), trials.tokens, {}), {}
    for layer, scale in program.scales.items():
        means = run.scales[layer][..., 0].square().mean(0).sqrt()
        rest = torch.tensor(scale.by_position[len(means) :])
        usual[layer] = torch.cat([means, rest])
    return usual
