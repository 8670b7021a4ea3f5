"""Tunes the C allocator and OpenMP. That affects the whole process, so only the CLI does it, never the library."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, and the next step pays to fault it in again."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch then faults in 2 MB at a time, not 4 kB
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**28)
        mallopt(M_TRIM_THRESHOLD, 2**30)


def spin_briefly() -> None:
    """OpenMP's idle threads spin for milliseconds. On a busy machine that keeps the one they wait for off its core."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
