"""Writes that are on disk when they return."""

import contextlib
import os
import threading
from collections.abc import Sequence
from pathlib import Path

_SIDE_BY_SIDE = 8


def sync(path: Path) -> None:
    """Flushes a file or a directory to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_all(paths: Sequence[Path]) -> None:
    """Flushes several files side by side, which a file system does in about the time of one."""
    waiting, errors = iter(paths), list[OSError]()

    def work() -> None:
        try:
            for path in waiting:
                sync(path)
        except OSError as error:
            errors.append(error)

    helpers = []
    with contextlib.suppress(RuntimeError):  # With no thread to be had, this one does it all.
        for _ in paths[1:_SIDE_BY_SIDE]:
            (helper := threading.Thread(target=work, name="sync")).start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]


def write(path: Path, data: bytes) -> None:
    """Writes a file in place, and flushes it to disk."""
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
