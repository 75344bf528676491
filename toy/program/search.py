"""The search for a short program: prune the gated model, merge heads, and simplify the rest."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from toy.program.fitting import FAIR_MATCH, FEW_TERMS, SCALE_LENGTH, Fitting, breadth, reading
from toy.program.interpreter import Numbers
from toy.program.judgement import Agreement, attention_overlap, logits_of
from toy.program.language import Program
from toy.program.merge import merged, pooled, rebalanced, teams
from toy.program.prune import PRICES, gated_model, prune
from toy.program.simplify import simplify
from toy.program.tabulate import tabulate
from toy.program.tune import rounded, tune
from toy.program.usage import Usage
from toy.program.variables import LOGITS, POS, depth, route
from toy.progress import Advance

PASSES, TRIMS = 5, 3
MANY = 30  # terms: beyond this, each is weighed on fewer examples
TOO_LONG = 80  # terms: beyond this, a quick search merges no heads and takes half the examples
STAGES = len(PRICES) + PASSES + 2
HOPELESS = 0.4  # nats: a change that adds more loss than this is not worth tuning
ROUGH, ROUGH_PRICE = 0.45, 0.015  # a line that shares less of its heads' attention costs more
MOST_TRIED = 230  # terms, added up over the passes: a long program gets fewer passes
MOST_CELLS = 6_000_000  # in all the tables that are simplified


@dataclass(frozen=True)
class Found:
    program: Program
    cost: float
    score: Agreement


class Search:
    def __init__(self, fitting: Fitting, advance: Advance) -> None:
        self.fitting, self.advance = fitting, advance
        self.merging = True
        self.few = fitting.sample[: 4 * fitting.pairs_a_step]
        self.curve: dict[int, float] = {}  # the best match that was seen at each number of terms

    @torch.enable_grad()
    def run(self) -> tuple[Program, Program]:
        """The best program, and the longer one that it was made from."""
        longer = self.pruned()
        best = self.judged(longer)
        if self.fitting.thorough or len(longer.terms) <= TOO_LONG:
            best = self.with_heads_merged(best)
        else:
            self.fitting.pairs_a_step = max(4, self.fitting.pairs_a_step // 2)
        self.advance(1)
        self.merging = False
        best = self.trimmed(self.simplified(self.judged(best.program, best.score)))
        is_settled = len(best.program.terms) > MANY and best.score.match >= FAIR_MATCH
        quick_steps = 18 if is_settled else 35
        steps, rate, times = (150, 0.03, 2) if self.fitting.thorough else (quick_steps, 0.04, 1)
        program = tune(best.program, self.fitting, steps, rate, times)
        self.advance(1)
        return self.annotated(rounded(program)), longer

    def note(self, terms: int, score: Agreement) -> None:
        self.curve[terms] = max(score.match, self.curve.get(terms, 0))

    def rough_lines(self, program: Program, even: float = ROUGH) -> list[str]:
        """Those far from their heads' attention. `even` is the bar for a line without terms."""
        overlap = attention_overlap(program, self.fitting.model, self.few)
        return [
            line
            for line in program.lines
            if max(map(overlap.__getitem__, program.heads_of(line)))
            < (ROUGH if program.terms_of(line) else even)
        ]

    def judged(self, program: Program, score: Agreement | None = None) -> Found:
        score = score or self.fitting.check(logits_of(program))
        self.note(len(program.terms), score)
        if self.merging:  # its tables have no shapes yet, so their size says nothing
            cost = self.fitting.cost(score, len(program.terms), 0)
        else:
            length = sum(reading(term, breadth(program.vocab)) for term in program.terms)
            length += SCALE_LENGTH * len(program.scales)
            cost = self.fitting.cost(score, length, program.numbers / breadth(program.vocab))
        cost += ROUGH_PRICE * len(self.rough_lines(program))
        return Found(program, cost, score)

    def better(self, best: Found, program: Program, steps: int = 30) -> Found:
        """`program` after some tuning, if it then costs less."""
        found = self.judged(tune(program, self.fitting, self.fitting.steps(steps)))
        return found if found.cost < best.cost else best

    def pruned(self) -> Program:
        """A round of pruning that errs on the long side, since later steps only take away."""
        fitting, rounds = self.fitting, list[tuple[float, list[torch.Tensor]]]()
        gated, config = gated_model(fitting), fitting.model.config
        most = min(150, MOST_CELLS // max(len(config.vocab), config.n_ctx) ** 2)
        for gates in prune(gated, fitting):
            self.advance(1)
            score = fitting.check(partial(gated.logits, gates))
            terms = sum(int(layer.count_nonzero()) for layer in gates)
            self.note(terms, score)
            cost = fitting.cost(score, terms, 0) + 0.5 * (1 - score.match) + max(0, terms - most)
            cost += 0.1 * (1 - score.worst_swapped)
            rounds.append((cost, [layer.clone() for layer in gates]))
            if cost > min(cost for cost, _ in rounds) + 0.01:
                break
        self.advance(len(PRICES) - len(rounds))
        return tabulate(gated, min(rounds, key=lambda found: found[0])[1])

    def with_heads_merged(self, best: Found) -> Found:
        fitting, trials = self.fitting, self.fitting.batch(2)
        for team in list(teams(best.program, self.few)):
            before = best.program
            lines = sorted({before.line_of(head) for head in team} & set(before.lines), key=depth)
            if len(lines) < 2 or any(line in before.shares for line in lines):
                continue
            program = rebalanced(merged(before, lines), before, self.few)
            old, new = (float(fitting.loss(logits_of(p), trials)) for p in (before, program))
            if new < old + HOPELESS:
                # Heads that attend differently are one only if they also make one thing.
                whole = len(team) > 2
                best = self.better(
                    best, pooled(program, program.line_of(lines[0])) if whole else program
                )
        return self.with_heads_pooled(best)

    def with_heads_pooled(self, best: Found) -> Found:
        for line in list(best.program.merged):
            if line not in best.program.shares:
                best = self.better(best, pooled(best.program, line))
        return best

    def simplified(self, best: Found) -> Found:
        """Raises the price of length while that pays, and lowers it when it does not."""
        fitting, thorough = self.fitting, self.fitting.thorough
        # A quick search starts higher, but less so on a long program, which gets only one pass.
        quick_price = 0.007 if len(best.program.terms) <= MANY else 0.005
        price, terms_tried = fitting.thrift * (0.004 if thorough else quick_price), 0.0
        for done in range(PASSES):
            self.advance(1)
            before = best.program
            terms_tried += len(before.terms) * breadth(before.vocab) ** 0.5
            enough = terms_tried > MOST_TRIED * fitting.effort**2 or done >= PASSES * fitting.effort
            if done and enough and before.numbers <= fitting.most_numbers:
                continue
            shorter = simplify(before, fitting, price, fitting.steps(70))
            if (len(shorter.terms), shorter.numbers) == (len(before.terms), before.numbers):
                price *= 2.5
            else:
                best = self.better(best, shorter, 50)
                price *= 0.65 if best.program is before else 1.7
        for line in self.rough_lines(best.program):
            best = self.better(best, without_output(best.program, line))
        return self.with_heads_pooled(best) if thorough else best

    def trimmed(self, best: Found) -> Found:
        """Drops the least needed terms, a few at a time, while that pays."""
        count = max(1, len(best.program.terms) // 12)
        for _ in range(TRIMS if self.fitting.thorough else 0):
            before = best.program
            if len(before.terms) <= FEW_TERMS:
                break
            kept = np.sort(np.argsort(self.need(before))[count:]).tolist()
            best = self.better(best, before.replace(terms=[before.terms[i] for i in kept]).pruned())
            if best.program is before:
                if count == 1:
                    break
                count //= 2
        return best

    def need(self, program: Program) -> list[float]:
        """For each term, the loss without it."""
        numbers, need = Numbers.of(program), []
        pairs = self.fitting.pairs_a_step // (1 if self.fitting.thorough else 2)
        few = self.few if len(program.terms) <= MANY else self.few[: 2 * pairs]
        for index, table in enumerate(list(numbers.tables)):
            numbers.tables[index] = torch.zeros_like(table)
            need.append(float(self.fitting.loss(logits_of(program, numbers), few)))
            numbers.tables[index] = table
        return need

    def annotated(self, program: Program) -> Program:
        """With each line's terms in order of need, and with what its words depend on."""
        need = self.need(program)
        if self.fitting.thorough or len(need) <= MANY:
            self.note_shorter(program, need)
        order = sorted(range(len(need)), key=lambda i: (depth(program.terms[i].head), -need[i]))
        use, asked = Usage(program, self.fitting.sample), {}
        for line in program.lines:
            weight = use.matters[line].mean(0)
            asked[line] = (weight > 0.35 * weight.max()).nonzero()[:, 0].tolist()
        scored = self.fitting.pool.at.expand(len(self.fitting.pool), -1)[self.fitting.pool.scored]
        asked[LOGITS] = scored.unique().tolist()
        terms = [program.terms[i] for i in order]
        places = [term.place for term in terms] + [(line, POS, POS) for line in program.lines]
        usage = {place: use.of(place) for place in places}
        rough = self.rough_lines(program, even=0.8)
        return program.replace(terms=terms, asked=asked, usage=usage, rough=rough)

    def note_shorter(self, program: Program, need: list[float]) -> None:
        """The short end of the curve: what is left with only the most needed terms, untuned."""
        ranked = [program.terms[i] for i in sorted(range(len(need)), key=lambda i: -need[i])]
        for share in (0.8, 0.6, 0.4, 0.2):
            shorter = program.replace(terms=ranked[: round(share * len(ranked))]).pruned()
            if len(shorter.terms) < min(self.curve):
                self.note(
                    len(shorter.terms), Agreement.of(logits_of(shorter), self.fitting.checks[:256])
                )


def without_output(program: Program, line: str) -> Program:
    heads = set(program.heads_of(line))
    kept = [t for t in program.terms if not any(heads & set(route(v)) for v in t.variables)]
    return program.replace(terms=kept).pruned()
