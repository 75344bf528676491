"""What a table mostly does, for the words about it. Cells count as much as they are used."""

from functools import cached_property
from typing import Any

import numpy as np

from toy.program.cells import RARE, Cells, Use
from toy.program.language import UNNAMED, Program, Term
from toy.program.shapes import Labels

ALIKE = 0.6  # the correlation from which a table is said to follow a pattern
ROWS_ALIKE = 0.15  # a table whose rows differ by less of its variance is a preference


class Gist:
    def __init__(self, program: Program, term: Term) -> None:
        self.program, self.term = program, term
        self.rows, self.columns = program.axes(term)

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.program.table(self.term), self.use, self.rows, self.columns)

    @cached_property
    def use(self) -> Use:
        if self.term.place in self.program.usage:
            return self.program.usage[self.term.place]
        # In a program written by hand, every row that holds something counts alike.
        filled = np.outer(self.program.table(self.term).any(1), np.ones(len(self.columns)))
        return Use(filled, filled)

    @cached_property
    def chosen(self) -> np.ndarray:
        """The columns that ever get attention or, in the logits, are ever the answer."""
        totals = self.use.attended.sum(0)
        return np.flatnonzero(totals >= RARE * totals.max())

    @cached_property
    def pattern(self) -> tuple[str, float]:
        """The term's shape and its sign or, where that says more, a pattern that it is close to.

        The patterns are "preference", "mostly same" and those of `number_pattern`.
        """
        name = self.term.shape.name
        named = ("table", 1.0) if name in UNNAMED else (name, float(np.sign(self.term.weight)))
        if self.term.query is None:
            return "preference", 1.0
        if name not in (*UNNAMED, "circle", "groups", "lookup", "by_difference"):
            return named
        cells = self.cells
        differences = cells.interaction(cells.values)
        if name != "circle" and cells.dot(differences, differences) < ROWS_ALIKE * cells.variance:
            return "preference", 1.0
        if sign := self.sameness():
            return "mostly same", sign
        if name in (*UNNAMED, "by_difference") and (found := self.number_pattern()):
            return found
        return named

    def sameness(self) -> float:
        """1 if it mostly favours equal labels, and -1 if it avoids them. '3' is equal to 3."""
        cells = self.cells
        equal = np.equal.outer(*(np.array(axis, str) for axis in (self.rows, self.columns)))
        if equal[cells.used_rows].sum() <= 3:
            return 0
        if equal[np.arange(len(equal)), self.favourites] @ cells.weights.sum(1) > ALIKE:
            return 1
        alike = likeness(cells, 1.0 * equal)
        return float(np.sign(alike)) * (abs(alike) > ALIKE)

    def number_pattern(self) -> tuple[str, float] | None:
        """The pattern that the cells between two numbers follow best, and its sign."""
        down, across = numbers_of(self.rows), numbers_of(self.columns)
        if down is None or across is None:
            return None
        ahead = across - down[:, None]
        patterns = {"tilt": np.nan_to_num(np.outer(down, across))}
        if type(self.rows[0]) is type(self.columns[0]):
            patterns["above"] = 1.0 * (ahead > 0)
            patterns["just above"] = 1.0 * np.isin(ahead, (1, 2)) - np.isin(ahead, (0, -1))
            patterns["just below"] = 1.0 * np.isin(ahead, (-1, -2)) - np.isin(ahead, (0, 1))
        between_numbers = np.isfinite(ahead)
        use = Use(self.use.attended * between_numbers, self.use.seen * between_numbers)
        cells = Cells(self.cells.values, use, self.rows, self.columns)
        found = {kind: likeness(cells, pattern) for kind, pattern in patterns.items()}
        kind = max(found, key=lambda kind: abs(found[kind]))
        return (kind, float(np.sign(found[kind]))) if abs(found[kind]) > ALIKE else None

    @cached_property
    def favourites(self) -> np.ndarray:
        """Each row's highest column, among those that it meets."""
        met = np.where(self.cells.possible, self.cells.values, -np.inf)
        return self.chosen[met[:, self.chosen].argmax(1)]

    @property
    def preference(self) -> dict[Any, float]:
        """What each column that is used gains, whatever the row."""
        cells = self.cells
        gains = cells.column_effect(cells.values)[0]
        return {self.columns[j]: float(gains[j]) for j in cells.used_columns}

    def examples(self, most: int = 2) -> list[tuple[Any, Any]]:
        """Rows that are often used and have a clear favourite, each with another favourite."""
        cells, rows = self.cells, np.arange(len(self.rows))
        lead = cells.centred[rows, self.favourites]
        telling = lead * np.sqrt(cells.weights.sum(1))
        found: dict[int, int] = {}
        for row in np.argsort(-telling, kind="stable").tolist():
            if telling[row] > 0.3 * telling.max() > 0:
                found.setdefault(int(self.favourites[row]), row)
        pairs = sorted((row, column) for column, row in list(found.items())[:most])
        return [(self.rows[row], self.columns[column]) for row, column in pairs]

    def leaning(self) -> tuple[Any, Labels]:
        """Of two chosen columns, the one that fewer rows favour, and those rows."""
        used, (one, other) = self.cells.used_rows, self.chosen
        lean = self.cells.values[used, one] - self.cells.values[used, other]
        for_one = lean > (lean.max() + lean.min()) / 2
        column, rows = (other, ~for_one) if 2 * for_one.sum() > len(used) else (one, for_one)
        return self.columns[column], [self.rows[i] for i in used[rows]]


def likeness(cells: Cells, pattern: np.ndarray) -> float:
    """Their correlation, apart from what a whole row or a whole column gains."""
    a, b = cells.interaction(cells.values), cells.interaction(pattern)
    return cells.dot(a, b) / (float(np.sqrt(cells.dot(a, a) * cells.dot(b, b))) + 1e-12)


def numbers_of(labels: Labels) -> np.ndarray | None:
    """Each label as a number, or NaN, if most of them are numbers."""
    found = np.array([int(label) if str(label).isdecimal() else np.nan for label in labels])
    return found if np.isfinite(found).sum() >= max(3, 0.7 * len(labels)) else None


def trend(values: dict[Any, float]) -> int:
    """1 if `values` rise with their labels, -1 if they fall, and 0 if they do neither clearly."""
    if (numbers := numbers_of(list(values))) is None:
        return 0
    known = np.isfinite(numbers)
    found = np.array(list(values.values()))[known]
    if np.ptp(found) < 1e-9:
        return 0
    correlation = np.corrcoef(found, numbers[known])[0, 1]
    return int(np.sign(correlation)) if abs(correlation) > 0.85 else 0
