"""A circuit as a picture: the embedding at the bottom, layers above it, the logits on top."""

from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path

from toy.errors import printable
from toy.result import Graph
from toy.show.style import FAINT, INK, PALETTE

PORTS = {
    "q": ("query", -0.3, PALETTE[0]),
    "k": ("key", 0.0, PALETTE[1]),
    "v": ("value", 0.3, PALETTE[2]),
}
HALF_HEIGHT = 0.14


def rows_of(graph: Graph) -> list[list[str]]:
    layers = defaultdict(set)
    for source, target, _ in graph.edges:
        for node in {source, target.rpartition(".")[0]} - {"embed", ""}:
            layers[int(node.split(".")[0])].add(node)
    heads = [
        sorted(layers[layer], key=lambda head: int(head.split(".")[1])) for layer in sorted(layers)
    ]
    return [["embed"], *heads, ["logits"]]


def graph_size(graph: Graph) -> float:
    return 0.3 + 1.25 * len(rows_of(graph))


def draw_graph(axes: Axes, graph: Graph) -> None:
    rows = rows_of(graph)
    slots = max(4, *map(len, rows)) + 0.5
    width = 0.8 / slots
    # Alternate layers are shifted sideways, so that an edge which skips one passes beside its heads.
    place = {
        node: (0.5 + (i - (len(row) - 1) / 2 - 0.6 * (len(row) % 2) * (0 < y < len(rows) - 1) * (y % 2) * (len(row) < slots - 1)) / slots * (1.25 if len(row) < slots - 2 else 1), y)
        for y, row in enumerate(rows)
        for i, node in enumerate(row)
    }  # fmt: skip
    heaviest = max((abs(weight) for _, _, weight in graph.edges), default=1.0) or 1.0
    for source, target, weight in sorted(graph.edges, key=lambda edge: abs(edge[2])):
        node, _, port = target.rpartition(".")
        _, offset, colour = PORTS.get(port, ("", 0.0, "#555555"))
        (x0, y0), (x1, y1) = place[source], place[node or target]
        x0, x1 = (
            x0 + 0.3 * width * max(-1, min(1, 3 * (x1 - x0))) + 0.3 * offset * width,
            x1 + offset * width,
        )
        y0, y1 = y0 + HALF_HEIGHT, y1 - HALF_HEIGHT
        curve = Path(
            [(x0, y0), (x0, y0 + 0.35), (x1, min(y0 + 0.35, y1)), (x1, y1)],
            [Path.MOVETO, *[Path.CURVE4] * 3],
        )
        share = (abs(weight) / heaviest) ** 0.5
        axes.add_patch(
            PathPatch(
                curve, fill=False, color=colour, lw=0.7 + 2.8 * share, alpha=0.45 + 0.5 * share
            )
        )
    targets = {target for _, target, _ in graph.edges}
    for node, (x, y) in place.items():
        corner, style = (x - width / 2, y - HALF_HEIGHT), "round,pad=0,rounding_size=0.008"
        axes.add_patch(
            FancyBboxPatch(
                corner,
                width,
                2 * HALF_HEIGHT,
                style,
                fc="#f4f4f1",
                ec=FAINT,
                mutation_aspect=6,
                zorder=3,
            )
        )
        role = printable(graph.roles.get(node, ""))
        axes.text(x, y + 0.06 * bool(role), node, ha="center", va="center", weight="bold", zorder=4)
        axes.text(
            x, y - 0.05, role, ha="center", va="center", size=8.5 if slots < 7 else 7, zorder=4
        )
        for port, (_, offset, colour) in PORTS.items():
            if f"{node}.{port}" in targets:
                disc = {"boxstyle": "circle,pad=0.15", "fc": "white", "ec": colour}
                axes.text(
                    x + offset * width,
                    y - HALF_HEIGHT - 0.04,
                    port,
                    ha="center",
                    va="center",
                    size=7,
                    color=INK,
                    bbox=disc,
                    zorder=5,
                )
    axes.legend(
        handles=[
            Line2D([], [], color=colour, lw=2, label=name) for name, _, colour in PORTS.values()
        ],
        loc="upper right",
    )
    axes.set(xlim=(0, 1), ylim=(-0.25, len(rows) - 0.75))
    axes.axis("off")
