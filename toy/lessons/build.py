"""Generates the notebooks from notebooks/source/: `python -m toy.lessons.build`.

A source is Markdown, whose Python blocks become cells. Three marks tell the versions apart:

    # solution            in a function: the rest of its body, which students write
    Hint: or Answer:      a paragraph that is folded away
    ## Worked solution    from here on, only the solution notebook has the cells
"""

import re
from pathlib import Path

import jupytext  # type: ignore[import-untyped]
import nbformat

from toy.files import write_atomically
from toy.lessons.notebooks import NOTEBOOKS

SOURCES = NOTEBOOKS / "source"
SOLUTION = re.compile(r"^    # solution\n((?:\n*    .*\n)+)", re.MULTILINE)
FOLDED = re.compile(r"^(Hint|Answer): (.+?)(?=\n\n|\n?\Z)", re.MULTILINE | re.DOTALL)
LABELS = {"Hint": "Hint", "Answer": "Compare with your prediction"}
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def fold(match: re.Match[str]) -> str:
    return f"<details><summary>{LABELS[match[1]]}</summary>\n\n{match[2]}\n\n</details>"


def notebook(source: str, solved: bool) -> str:
    text = source if solved else source.partition("\n## Worked solution")[0]
    text = SOLUTION.sub(r"\1" if solved else "    raise NotImplementedError\n", text)
    cells = jupytext.reads(
        FOLDED.sub(fold, text), {"extension": ".md", "split_at_heading": True}
    ).cells
    for index, cell in enumerate(cells):
        cell.id, cell.metadata = f"cell-{index}", {}  # ids are random otherwise
    document = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": KERNEL})
    return f"{nbformat.writes(document)}\n"


def generated() -> dict[Path, str]:
    """Every notebook's path, and what it should hold."""
    return {
        folder / f"{source.stem}.ipynb": notebook(source.read_text(encoding="utf-8"), solved)
        for source in sorted(SOURCES.glob("*.md"))
        for folder, solved in ((NOTEBOOKS, False), (NOTEBOOKS / "solutions", True))
    }


if __name__ == "__main__":
    for path, content in generated().items():
        write_atomically(path, content)
