"""Progress of long work. Work that is soon over shows nothing."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

from tqdm import tqdm

QUIET_SECONDS = 2.0
LAYOUT = "{desc}: {percentage:3.0f}% |{bar:20}| {elapsed}, about {remaining} left{postfix}"

type Advance = Callable[[int], object]  # moves a bar on by some steps


class Bar(tqdm):
    _lock = threading.RLock()  # tqdm's own lock starts a process


def bar(label: str, total: float) -> tqdm[NoReturn]:
    """A bar to use in a `with`, and to move on with `update(amount)`.

    It is plain text, so a terminal, a notebook and a log file can all show it.
    """
    is_notebook = type(sys.stdout).__module__ == "ipykernel.iostream"
    return Bar(
        file=sys.stdout if is_notebook else sys.stderr,  # Jupyter shows standard error in red
        desc=label,
        total=total,
        bar_format=LAYOUT,
        ascii=" #",
        delay=QUIET_SECONDS,
        mininterval=0.2 if sys.stderr.isatty() else 1.0,
        leave=False,
        position=0,  # a bar within a bar takes its line
    )


def track[T](items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """`items`, with a bar that moves on after each."""
    with bar(label, total) as progress:
        for item in items:
            yield item
            progress.update()
