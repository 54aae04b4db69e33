"""Sparing tensors that come and go the page faults that otherwise slow a CPU step by a fifth."""

import ctypes
import os
import platform
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for two options of `mallopt`


def reduce_page_faults() -> None:
    """Keep freed memory for reuse, and ask for huge pages. Call it before torch is imported.

    This changes the whole process, so commands call it and library functions do not.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, 2**30)
        # Keeping larger blocks too fragments the heap, by gigabytes at 1,024 px.
        libc.mallopt(_MMAP_THRESHOLD, 2**25)
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
