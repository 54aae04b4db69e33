"""Sparing tensors that come and go the page faults that otherwise slow a CPU by a fifth or more.

These change the whole process, so commands call them and library functions do not.
"""

import ctypes
import os
import platform
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for two options of `mallopt`


def reduce_page_faults() -> None:
    """Keep freed memory for reuse, and ask for huge pages. Call it before torch is imported."""
    _keep(blocks=2**25, total=2**30)
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def keep_large_blocks() -> None:
    """For prediction only: in training this fragments the heap, by gigabytes at 1,024 px."""
    _keep(blocks=2**27, total=2**31 - 1)


def _keep(blocks: int, total: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, total)
        libc.mallopt(_MMAP_THRESHOLD, blocks)
