"""Tuning the C allocator for large tensors that come and go."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the system and faulting it in again.

    This changes the whole process, so commands call it and library functions do not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)
