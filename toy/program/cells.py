"""Least squares on a table whose cells count as much as they are used."""

from dataclasses import dataclass

import numpy as np

from toy.program.shapes import Labels

RARE = 0.003  # of the most used row or column: anything used less is left out of a shape
SELDOM = 0.08  # the same, for a table that is cut down to its core


@dataclass(frozen=True)
class Use:
    """How much each cell of a table is used."""

    attended: np.ndarray  # [row, column], by the attention that the pair gets
    seen: np.ndarray  # the same, if attention were even


class Cells:
    """A table, and what matters in it. Adding a constant to a row changes no softmax."""

    def __init__(self, values: np.ndarray, use: Use, rows: Labels, columns: Labels) -> None:
        self.values, self.rows, self.columns = values, rows, columns
        weights = use.attended + 0.3 * use.seen
        self.weights = weights / max(weights.sum(), 1e-30) + 1e-12
        by_row, by_column = self.weights.sum(1), self.weights.sum(0)
        self.within_row = self.weights / by_row[:, None]
        self.used_rows, self.used_columns = (
            np.flatnonzero(total > RARE * total.max()) for total in (by_row, by_column)
        )
        self.possible = use.seen > 1e-3 * use.seen.max(1, keepdims=True)
        self.core_rows, self.core_columns = (
            np.flatnonzero(total > SELDOM * total.max())
            for total in (use.attended.sum(1), use.attended.sum(0))
        )
        # The normal equations of `column_effect`. The ridge settles the constant that they leave.
        shared = self.weights.T @ self.within_row
        self.solver = np.linalg.inv(np.diag(by_column * (1 + 1e-3) + 1e-7) - shared)
        self.centred = self.centre(values)
        self.variance = self.dot(self.centred, self.centred) + 1e-12

    def dot(self, a: np.ndarray, b: np.ndarray) -> float:
        return float(np.vdot(self.weights * a, b))

    def centre(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(values - np.vecdot(self.within_row, values)[:, None])

    def column_effect(self, values: np.ndarray) -> np.ndarray:
        """The row that comes closest to every row of `values`, up to a constant each."""
        return np.asarray((self.weights * self.centre(values)).sum(0, keepdims=True) @ self.solver)

    def interaction(self, values: np.ndarray) -> np.ndarray:
        return self.centre(values - self.column_effect(values))

    def error(self, table: np.ndarray) -> float:
        missed = self.centre(self.values - table)
        return self.dot(missed, missed) / self.variance

    def means_by(self, group: np.ndarray, size: int, values: np.ndarray) -> np.ndarray:
        """The value for each group of cells that comes closest to `values`."""
        wanted = np.bincount(group.ravel(), (self.weights * self.centre(values)).ravel(), size)
        places = group + size * np.arange(len(group))[:, None]
        weights = np.bincount(places.ravel(), self.weights.ravel(), size * len(group))
        weights = weights.reshape(-1, size)  # [row, group]
        found, by_row, by_group = np.zeros(size), weights.sum(1), weights.sum(0)
        for _ in range(8):
            row_means = weights @ found / by_row
            missed = wanted - by_group * found + row_means @ weights
            found = found + missed / (by_group + 1e-9)
        return found
