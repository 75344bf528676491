"""Timing shared by both sides of a comparison. It imports neither toy nor a peer."""

import statistics
import time
from collections.abc import Callable
from typing import Any


def timed(work: Callable[[], Any], repeats: int, warmups: int = 1) -> tuple[float, Any]:
    """The median time in seconds, and the last result."""
    seconds = []
    for _ in range(warmups + repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[warmups:]), result
