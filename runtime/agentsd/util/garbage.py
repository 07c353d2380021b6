"""Tunes how memory is freed: garbage is collected seldom during a start, and large buffers go soon."""

import contextlib
import gc
import sys
from collections.abc import Iterator

THRESHOLD = 50_000  # A start would otherwise spend a fifth or more on what was just imported.
_BYTES_BETWEEN_COLLECTIONS = 96 * 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_allocated = 0


def return_large_buffers() -> None:
    """Has glibc give each freed buffer of a mebibyte or more back to the system.

    By default it learns to keep those of up to 32 MiB, apart for each thread, and so grows with every thread's peak.
    """
    import ctypes

    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 2**20)
        mallopt(_M_TRIM_THRESHOLD, 8 * 2**20)


def note_allocation(size: int) -> None:
    """Counts a large buffer, and collects garbage after many. Python's collector counts objects, and not bytes.

    LangGraph, providers' packages and exceptions leave a turn's data in reference cycles, which nothing else frees.
    """
    global _allocated
    _allocated += size
    if _allocated > _BYTES_BETWEEN_COLLECTIONS:
        _allocated = 0
        gc.collect()


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Spares a block of large imports the garbage collector, which would go over all that they make three times."""
    if not gc.isenabled():
        yield
        return
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        # What a program has frozen must stay so. Counting that takes some 50 ms, so only after a real import.
        if len(sys.modules) > modules and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # All is now in the oldest generation, without having been looked at.
        gc.enable()


@contextlib.contextmanager
def collected_seldom() -> Iterator[None]:
    """Raises the garbage collector's threshold for a block, then restores the embedding program's own setting."""
    usual = gc.get_threshold()[0]
    if eager := 0 < usual < THRESHOLD:
        gc.set_threshold(THRESHOLD)
    try:
        yield
    finally:
        if eager and gc.get_threshold()[0] == THRESHOLD:
            gc.set_threshold(usual)
