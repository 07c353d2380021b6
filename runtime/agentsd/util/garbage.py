"""Tunes garbage collection: rarer during a start, and sooner after large buffers."""

import contextlib
import gc
from collections.abc import Iterator

THRESHOLD = 50_000  # A start would otherwise spend a fifth or more on what was just imported.
_BYTES_BETWEEN_COLLECTIONS = 96 * 2**20
_allocated = 0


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
