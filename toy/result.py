"""Results, and the text, tables and charts with which they describe themselves.

All of it is plain data. `toy.show` turns it into terminal output, figures and HTML.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

lazy import matplotlib.figure

lazy from toy.show.figures import draw
lazy from toy.show.notebook import as_html
lazy from toy.show.terminal import as_text

type Numbers = Any  # a list, an array or a tensor
# Field metadata: `to_dict` leaves the field out, either always or when it is None.
HIDDEN = frozendict(json="never")
OPTIONAL = frozendict(json="if set")


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Code:
    """Lines that are shown as they are."""

    text: str


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Heatmap:
    title: str
    values: Numbers  # [row, column]
    rows: Sequence[str]
    columns: Sequence[str]
    xlabel: str = ""
    ylabel: str = ""
    signed: bool = True  # otherwise the scale runs from 0
    limit: float | None = None  # the end of the colour scale, to share one among panels
    numbers: bool = False  # write each value in its cell


@dataclass(frozen=True)
class Lines:
    title: str
    series: Mapping[str, tuple[Numbers, Numbers]]  # name: (x, y)
    xlabel: str = ""
    ylabel: str = ""
    levels: Mapping[str, float] = frozendict()  # dashed horizontal lines
    marks: Mapping[str, tuple[float, float]] = frozendict()  # labelled points
    log: Literal["", "x", "y", "xy"] = ""
    joined: bool = True  # False draws points only
    bands: Mapping[str, tuple[Numbers, Numbers]] = frozendict()  # name: (low, high)
    percent: bool = False  # the y axis runs from 0 to 100%


@dataclass(frozen=True)
class Bars:
    title: str
    labels: Sequence[str]
    series: Mapping[str, Numbers]
    xlabel: str = ""
    percent: bool = False
    intervals: Sequence[tuple[float, float]] | None = None  # of the first series


@dataclass(frozen=True)
class Dots:
    """A dot for each value. An infinite one stands at the end, as "never"."""

    title: str
    labels: Sequence[str]
    series: Mapping[str, Sequence[Numbers]]  # name: the values at each label
    xlabel: str = ""
    percent: bool = False
    # name: at each label, a middle and its interval
    estimates: Mapping[str, Sequence[tuple[float, Any]]] = frozendict()


@dataclass(frozen=True)
class Graph:
    title: str
    edges: Sequence[tuple[str, str, float]]  # source, target such as "1.0.k", weight
    roles: Mapping[str, str]


@dataclass(frozen=True)
class OverTokens(Graph):
    """A circuit whose nodes stand above the tokens of an example."""

    places: Sequence[tuple[int, int]]  # for each edge, the positions of its source and its target
    tokens: Sequence[str]
    names: Sequence[str]  # of their positions
    answer: str


type Chart = Heatmap | Lines | Bars | Dots | Graph


@dataclass(frozen=True)
class Figure:
    charts: Sequence[Chart]
    columns: int = 2
    caption: str = ""
    compact: bool = False  # many small heatmaps with one colour scale


@dataclass(frozen=True)
class Attention:
    """Attention on one input: interactive in a notebook, heatmaps in a figure."""

    tokens: Sequence[str]
    patterns: Mapping[str, Numbers]  # head: [query, key]

    def as_figure(self) -> Figure:
        charts = [
            Heatmap(head, pattern, self.tokens, self.tokens, "key", "query", signed=False, limit=1)
            for head, pattern in self.patterns.items()
        ]
        return Figure(charts, min(4, len(charts)), "Attention of each head", compact=True)


type Block = str | Heading | Code | Table | Figure | Attention


class Result:
    """Prints as tables, draws itself in a notebook, and converts to JSON.

    Subclasses are dataclasses declared with `repr=False`.
    """

    def describe(self) -> list[Block]:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = plain(self)
        return data

    def figure(self) -> matplotlib.figure.Figure:
        return draw(self.describe())

    def __repr__(self) -> str:
        return as_text(self.describe())

    def _repr_html_(self) -> str:
        return as_html(self.describe())


def plain(value: Any) -> Any:
    """`value` as strict JSON data. Numbers that are not finite become None."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        shown = [f.name for f in dataclasses.fields(value) if is_shown(f, getattr(value, f.name))]
        return {name: plain(getattr(value, name)) for name in shown}
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def is_shown(field: dataclasses.Field[Any], value: Any) -> bool:
    return field.metadata != HIDDEN and not (field.metadata == OPTIONAL and value is None)


def named(names: Iterable[str], values: Numbers) -> dict[str, Any]:
    """Each name with its entry of a tensor."""
    return dict(zip(names, values.tolist(), strict=True))


def percent(share: float | None, digits: int = 1) -> str:
    """Never rounds up to 100%: a model that makes mistakes does not look perfect."""
    if share is None or math.isnan(share):
        return "–"
    return f"{min(share, 1 - 10 ** -(digits + 2)) if share < 1 else share:.{digits}%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Sequence[str]) -> str:
    """`a, b and c`."""
    if len(names) > 1:
        return f"{', '.join(names[:-1])} and {names[-1]}"
    return "".join(names) or "none"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
