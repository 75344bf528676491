"""Work that goes on beside other work, on a core of its own."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import torch

from toy.progress import Advance
from toy.training.device import cpu_settings


@contextmanager
def in_background[T](work: Callable[[Advance], T], advance: Advance) -> Iterator[Future[T]]:
    """Starts `work(advance)`. Leaving the block early, as by Ctrl-C, ends it at its next step."""
    abandoned = Event()

    def advance_or_end(steps: int) -> None:
        if abandoned.is_set():
            raise CancelledError
        advance(steps)

    other_cores = max(1, torch.get_num_threads() - 1)
    with cpu_settings(other_cores), ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(work, advance_or_end)
        finally:
            abandoned.set()
