"""Results as HTML, for notebooks. Everything is embedded, and users' text is escaped."""

import base64
from collections.abc import Sequence
from html import escape

from toy.result import Block, Heading, Table
from toy.show.figures import figures_of, render
from toy.show.terminal import cell, is_numeric


def as_html(blocks: Sequence[Block]) -> str:
    return "\n".join(map(block_html, blocks))


def block_html(block: Block) -> str:
    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"
    if isinstance(block, Heading):
        return f"<h3>{escape(block.text)}</h3>"
    if isinstance(block, Table):
        return table_html(block)
    (figure,) = figures_of([block])
    alt = escape(figure.caption or "; ".join(chart.title for chart in figure.charts))
    picture = base64.b64encode(render([figure])).decode()
    return (
        f'<img alt="{alt}" style="max-width:min(100%,860px)" src="data:image/png;base64,{picture}">'
    )


def table_html(table: Table) -> str:
    sides = ["right" if i and is_numeric(table, i) else "left" for i in range(len(table.columns))]

    def row(tag: str, values: Sequence[object]) -> str:
        cells = zip(sides, map(cell, values), strict=True)
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:{s}">{escape(v)}</{tag}>' for s, v in cells)
            + "</tr>"
        )

    body = "".join(row("td", values) for values in table.rows)
    return f"<table><thead>{row('th', table.columns)}</thead><tbody>{body}</tbody></table>"
