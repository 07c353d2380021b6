"""`ReadCache`: the bytes of files whose status shows that they are unchanged, so that thousands need not be read again.

A write can leave a file's status as it was, if it falls into the same tick of the file system's clock as the write
before. So a status counts only for bytes that were read a whole tick after it was first seen. That compares no clocks,
and holds on a file server whose clock is wrong.

A mapped file, or a mount that caches attributes, can change behind its status at any time. `doubt_oldest` finds that.
"""

import os
import time
from operator import attrgetter
from typing import NamedTuple

_stamp = attrgetter("st_ino", "st_dev", "st_size", "st_mtime_ns", "st_ctime_ns")  # No program can set the last.
_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.1, 2.1  # The second is FAT's, and serves wherever times are whole seconds.


class _Reading(NamedTuple):
    stamp: object
    first_seen: float
    data: bytes
    is_reliable: bool


class ReadCache:
    """Keeps the last reading of each file, by its full path. Any thread may use it."""

    def __init__(self) -> None:
        self._readings: dict[str, _Reading] = {}  # the oldest first
        self._doubted: set[str] = set()

    def unchanged(self, file: str) -> bytes | None:
        """The file's bytes if they are known, and None if it has to be read."""
        last = self._readings.get(file)
        if last is None or not last.is_reliable or file in self._doubted:
            return None
        try:
            return last.data if _stamp(os.stat(file)) == last.stamp else None  # noqa: PTH116 - a Path is slow
        except OSError:
            return None

    def note(self, file: str, status: os.stat_result, data: bytes, begun: float) -> bytes:
        """Keeps a reading that was `begun` at that monotonic time, and took `status` before `data`.

        Returns the bytes: the same object as last time if they are equal, which makes comparing them instant.
        """
        last, stamp = self._readings.pop(file, None), _stamp(status)
        first_seen = last.first_seen if last and last.stamp == stamp else time.monotonic()
        is_fine = status.st_mtime_ns % 10**9 and status.st_ctime_ns % 10**9
        is_reliable = begun - first_seen >= (_TICK_SECONDS if is_fine else _COARSE_TICK_SECONDS)
        data = last.data if last and last.data == data else data
        self._readings[file] = _Reading(stamp, first_seen, data, is_reliable)
        self._doubted.discard(file)
        return data

    def doubt_oldest(self, count: int) -> None:
        """Has the files that were read longest ago read again. Those that nobody asks for meanwhile are forgotten."""
        for file in list(self._doubted):
            self._readings.pop(file, None)
        self._doubted = set(list(self._readings)[:count])

    def doubt_all(self) -> None:
        """Has every file read again."""
        self._doubted = set(self._readings)
