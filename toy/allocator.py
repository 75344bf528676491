"""Keeping freed memory for the next activation.

glibc returns each large block to the system when it is freed, and faulting it back in takes a
quarter of an analysis. Other systems ignore the remedies here.
"""

import ctypes
import platform
from functools import cache

BLOCK = 30_000_000  # bytes; glibc adapts up to 32 MiB
LONG = 1024  # tokens; one head's attention is then 4 MiB
M_MMAP_THRESHOLD = -3  # in malloc.h

# For a child process. Dask sets the trim threshold in its workers, and that ends all adapting.
ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(BLOCK), "MALLOC_TRIM_THRESHOLD_": str(2 * BLOCK)}


@cache
def keep_freed_memory() -> None:
    """Once a block this large has been freed, glibc reuses the memory of smaller ones."""
    bytes(BLOCK)


@cache
def return_long_patterns() -> None:
    """For inputs beyond LONG. Kept, their freed patterns leave holes that double the memory."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 4 * LONG**2)
