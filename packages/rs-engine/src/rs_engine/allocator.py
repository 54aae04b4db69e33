"""Memory settings that save time. Page faults alone slow a CPU by a fifth or more.

They change the whole process, so commands apply them and library calls do not.
"""

import atexit
import ctypes
import gc
import os
import platform
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for two options of `mallopt`
_FULL_COLLECTION_EVERY = 1000  # partial ones. Python's default is 10.


def reduce_page_faults() -> None:
    """Keep freed memory for reuse, and ask for huge pages. Call it before torch is imported."""
    _keep_freed_memory(block_bytes=2**25, total_bytes=2**30)
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def collect_less_garbage() -> None:
    """Make full collections rare. Those over torch's modules take a second, and free nothing."""
    gc.set_threshold(*gc.get_threshold()[:2], _FULL_COLLECTION_EVERY)
    atexit.register(gc.freeze)


def keep_large_blocks() -> None:
    """Keep freed blocks of up to 128 MiB for reuse, in a process that only predicts.

    In training this fragments the heap, which wastes gigabytes with windows of 1,024 px.
    """
    _keep_freed_memory(block_bytes=2**27, total_bytes=2**31 - 1)


def _keep_freed_memory(block_bytes: int, total_bytes: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, total_bytes)
        libc.mallopt(_MMAP_THRESHOLD, block_bytes)
