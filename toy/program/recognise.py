"""Which named shapes a table is close to.

Every shape is fitted to the table itself, by least squares. Each cell counts as much as it is used.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from toy.program.cells import Cells, Use
from toy.program.language import Program, Shape, Term
from toy.program.variables import LOGITS

# These shapes fit a part of any table, even noise, so they must leave little of it unexplained.
FLEXIBLE, LOOSE = ("lookup", "groups", "circle", "by_difference"), 0.4
FEWEST_ORDERED = 4  # tokens: a table of fewer would fit their order by chance


@dataclass(frozen=True)
class Candidate:
    terms: list[Term]  # what would replace the term: a shape, a preference for keys, or both
    bias: np.ndarray | None  # in the logits, a preference for answers is a bias
    table: np.ndarray
    error: float  # the share of the table's variance that it misses


def candidates(
    program: Program, term: Term, table: np.ndarray, use: Use, exact_rows: bool
) -> list[Candidate]:
    """Ways to write `table` in a term's place.

    Under `exact_rows`, a constant added to a row matters, since a scale divides it.
    """
    cells = Cells(table, use, *program.axes(term))
    found = []

    def offer(terms: list[Term], bias: np.ndarray | None = None) -> None:
        table = np.zeros_like(cells.values) + sum(program.table(t) for t in terms)
        table = table if bias is None else table + bias
        error = cells.error(table)
        if error < LOOSE or not any(term.shape.name in FLEXIBLE for term in terms):
            found.append(Candidate(terms, bias, table, error))

    def preferences(values: np.ndarray) -> Iterator[Term]:
        for shape in column_shapes(cells, values):
            yield scaled(term.replace(query=None, shape=shape), values, cells, False)

    effect = cells.column_effect(cells.values)
    if term.head == LOGITS:
        offer([], effect[0])
    else:
        for preference in preferences(cells.values):
            offer([preference])
    if term.query is None:
        return found

    for shape in pair_shapes(cells, cells.centred):
        offer([scaled(term.replace(shape=shape), cells.values, cells, False)])
    for shape in pair_shapes(cells, cells.interaction(cells.values)):
        pair = scaled(term.replace(shape=shape), cells.values, cells, True)
        rest = cells.values - program.table(pair)
        if term.head == LOGITS:
            offer([pair], cells.column_effect(rest)[0])
        elif cells.error(cells.values - cells.interaction(rest)) < min(
            0.3, 0.7 * cells.error(program.table(pair))
        ):
            for preference in preferences(rest):
                offer([pair, preference])
    # A few directions of a table that is nearly `same` would only hide that it is.
    nearly_same = any(c.error < 0.2 and c.terms[0].shape.name == "same" for c in found if c.terms)
    for shape in unnamed_shapes(cells, cells.values if exact_rows else cells.centred):
        if nearly_same and shape.name == "low_rank":
            continue
        offer([term.replace(shape=shape, weight=1.0)])
    return found


def scaled(term: Term, values: np.ndarray, cells: Cells, free_columns: bool) -> Term:
    """`term` with the weight that brings it closest to `values`."""
    if "values" in term.shape.arguments:
        return term.replace(weight=1.0)
    table = term.shape.table(cells.rows, cells.columns)
    table = cells.interaction(table) if free_columns else cells.centre(table)
    return term.replace(weight=cells.dot(table, values) / (cells.dot(table, table) + 1e-9))


def lengths(longest: int) -> list[int]:
    """Where to try cutting a list of values short."""
    return [n for n in (2, 3, 4, 6, 8, 12, 16, 24, 32, 64) if n < longest] + [longest]


def column_shapes(cells: Cells, values: np.ndarray) -> Iterator[Shape]:
    """Shapes that are the same in every row."""
    effect, used = cells.column_effect(values)[0], cells.used_columns
    order = used[np.argsort(-effect[used], kind="stable")]
    yield Shape("slope")
    if len(order) > 1:
        cut = int(np.argmax(between_groups(effect[order], cells.weights.sum(0)[order]))) + 1
        for these in (order[:1], order[-1:], min(order[:cut], order[cut:], key=len)):
            yield Shape("one_of", these=[cells.columns[j] for j in sorted(these)])
    if isinstance(cells.columns[0], str):
        lowest = effect[used].min()
        yield Shape("ranking", values={cells.columns[j]: effect[j] - lowest for j in order})
        return
    column = np.broadcast_to(np.arange(len(effect)), values.shape)
    for length in lengths(int(used.max())):
        means = cells.means_by(np.minimum(column, length), length + 1, values)
        yield Shape("by_position", values=(means[:-1] - means[-1]).tolist())


def between_groups(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each way to cut sorted values in two, the variance that the cut explains."""
    share = np.cumsum(weights)[:-1] / weights.sum()
    total = np.cumsum(weights * (values - np.average(values, weights=weights)))[:-1]
    return np.asarray(total**2 / (share * (1 - share) + 1e-12))


def pair_shapes(cells: Cells, values: np.ndarray) -> Iterator[Shape]:
    rows, columns = cells.rows, cells.columns
    if isinstance(rows[0], int) and isinstance(columns[0], int):
        yield from position_shapes(cells, values)
    elif isinstance(rows[0], str) and isinstance(columns[0], str):
        yield from token_shapes(cells, values)

    yield from pointing_shapes(cells, values, cells.used_rows)
    if len(cells.core_rows) < len(cells.used_rows):
        yield from pointing_shapes(cells, values, cells.core_rows)


def pointing_shapes(cells: Cells, values: np.ndarray, some_rows: np.ndarray) -> Iterator[Shape]:
    """Each row's favourite columns, among those that it can meet."""
    rows, columns = cells.rows, cells.columns
    can_meet = cells.possible & np.isin(np.arange(len(columns)), cells.used_columns)
    met = np.where(can_meet, values, values.min() - 1)
    lead = met.max(1) - (values * can_meet).sum(1) / np.maximum(can_meet.sum(1), 1)
    usual = np.average(np.maximum(lead, 0), weights=cells.weights.sum(1))
    clear = [i for i in some_rows.tolist() if lead[i] > 0.3 * usual]
    if not clear:
        return
    pairs = {rows[i]: columns[met[i].argmax()] for i in clear}
    ((commonest, times),) = Counter(pairs.values()).most_common(1)
    if times > max(5, len(pairs) / 2):  # that is a preference for a column, and no lookup
        pairs = {row: column for row, column in pairs.items() if column != commonest}
    if pairs:
        yield Shape("lookup", pairs=pairs)

    liked = met > (met.max(1) - 0.55 * lead)[:, None]
    both = liked.astype(float) @ liked.T
    either = both.diagonal()[:, None] + both.diagonal() - both
    alike = 2 * both > either
    teams: list[list[int]] = []
    for i in sorted(clear, key=lambda i: -lead[i]):
        for team in teams:
            if alike[i, team[0]]:
                team.append(i)
                break
        else:
            teams.append([i])
    members = []
    for team in sorted(teams, key=min):
        common = np.flatnonzero(liked[team].mean(0) >= 0.5)
        members.append(([rows[i] for i in sorted(team)], [columns[j] for j in common]))
    # Where every row has a group of its own, and those overlap, it is no more than a rough table.
    listed = sum(len(some_columns) for _, some_columns in members)
    if listed <= 1.5 * len({column for _, some_columns in members for column in some_columns}):
        yield Shape("groups", members=members)


def position_shapes(cells: Cells, values: np.ndarray) -> Iterator[Shape]:
    size = len(cells.rows)
    distance = np.subtract.outer(cells.rows, cells.columns)
    total = np.add.outer(cells.rows, cells.columns)

    def standing_out(group: np.ndarray) -> np.ndarray:
        """The groups of cells that alone explain most, best first."""
        lift = np.bincount(group.ravel(), (cells.weights * values).ravel())
        return np.argsort(-lift / np.sqrt(np.bincount(group.ravel(), cells.weights.ravel()) + 1e-4))

    steps = standing_out(np.where(distance < 0, size, distance)).tolist()
    yield Shape("back", steps=steps[0])
    for several in (2, 3):
        yield Shape("back", steps=sorted(steps[:several]))
    yield Shape("mirror", total=int(standing_out(total)[0]))
    for length in lengths(size - 1):
        group = np.where(distance < 0, length, np.minimum(distance, length))
        means = cells.means_by(group, length + 1, values)
        yield Shape("by_distance", values=(means[:-1] - means[-1]).tolist())


def token_shapes(cells: Cells, values: np.ndarray) -> Iterator[Shape]:
    rows, columns = cells.rows, cells.columns
    equal = {
        rows[i]: values[i, columns.index(rows[i])] for i in cells.used_rows if rows[i] in columns
    }
    if equal:
        yield Shape("same")
        usual = np.median(list(equal.values()))
        if odd := [token for token, value in equal.items() if value * usual < 0.3 * usual**2]:
            yield Shape("same", but=odd)
    if rows == columns and min(len(cells.used_rows), len(cells.used_columns)) >= FEWEST_ORDERED:
        yield Shape("greater")
        yield Shape("greater", or_equal=True)
        difference = -np.subtract.outer(np.arange(len(rows)), np.arange(len(rows)))
        for reach in (2, 4, 8):
            group = difference.clip(-reach, reach) + reach
            means = cells.means_by(group, 2 * reach + 1, values)
            yield Shape("by_difference", values=(means - means.min()).tolist())

    hours = 0
    while str(hours) in rows and str(hours) in columns:
        hours += 1
    if hours >= 4:
        clock = {str(hour): hour for hour in range(hours)}
        a, b = (np.array([clock.get(label, -1) for label in axis]) for axis in (rows, columns))
        for sign in (1, -1):
            group = np.where((a[:, None] < 0) | (b < 0), hours, (b + sign * a[:, None]) % hours)
            means = cells.means_by(group, hours + 1, values)
            yield Shape("circle", sign=sign, values=(means[:-1] - means[-1]).tolist())


def unnamed_shapes(cells: Cells, values: np.ndarray) -> Iterator[Shape]:
    """The table's own numbers: its strongest directions, or all that are used."""
    yield from part_shapes(cells, values, cells.used_rows, cells.used_columns)
    rows, columns = cells.core_rows, cells.core_columns
    if 0 < len(rows) * len(columns) < 0.7 * len(cells.used_rows) * len(cells.used_columns):
        rest = np.delete(cells.weights, columns, 1)
        if rest.size:  # the columns that are left out keep their mean
            level = (rest * np.delete(values, columns, 1)).sum(1) / rest.sum(1)
            values = values - level[:, None]
        yield from part_shapes(cells, values, rows, columns)


def part_shapes(
    cells: Cells, values: np.ndarray, some_rows: np.ndarray, some_columns: np.ndarray
) -> Iterator[Shape]:
    rows, columns = [cells.rows[i] for i in some_rows], [cells.columns[j] for j in some_columns]
    part = np.ix_(some_rows, some_columns)
    values, weights = values[part], cells.weights[part]
    row_weight, column_weight = np.sqrt(weights.sum(1))[:, None], np.sqrt(weights.sum(0))[:, None]
    U, S, Vh = np.linalg.svd(row_weight * values * column_weight.T, full_matrices=False)
    for rank in (1, 2, 3, 4, 6, 8, 12, 16, 24):
        if rank * (len(rows) + len(columns)) < 0.8 * values.size:
            left, right = U[:, :rank] * S[:rank] / row_weight, Vh[:rank].T / column_weight
            yield Shape(
                "low_rank",
                left=dict(zip(rows, left.tolist(), strict=True)),
                right=dict(zip(columns, right.tolist(), strict=True)),
            )
    yield Shape("table", top=columns, cells=dict(zip(rows, values.tolist(), strict=True)))
