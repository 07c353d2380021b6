"""Takes a consistent reading of a plain directory, such as a mounted ConfigMap. Every function blocks."""

import errno
import os
import time
from collections.abc import Iterator
from itertools import islice

from agentsd_watcher.files import FileReading, Folder

MAX_FILES = 10_000
_MAX_DEPTH = 16
_ATTEMPTS = 20


def settled_reading(directory: Folder, inner: str, seconds: float) -> FileReading:
    """A reading of every file under the folder `inner`, once all have held still for `seconds`. Raises `OSError`."""
    for _ in range(_ATTEMPTS):
        # Found anew each time: in a mounted volume, `inner` is a link into a generation that comes and goes.
        folder = Folder(directory.target(inner), directory.max_bytes, directory.larger)
        try:
            paths, reading = _all_paths(folder), FileReading(folder.read)
            for path in paths:
                reading.look(path)
            time.sleep(seconds)
            if _all_paths(folder) == paths and reading.is_current() and directory.target(inner) == folder.path:
                return reading
        except FileNotFoundError:
            if not directory.target(inner).is_dir():
                raise
    raise OSError(errno.EBUSY, f"the files in {directory.path / inner} keep changing")


def _all_paths(folder: Folder) -> list[str]:
    found = list(islice(_paths(folder, ""), MAX_FILES + 1))
    if len(found) > MAX_FILES:
        raise OSError(errno.EFBIG, f"{folder.path} holds more than the limit of {MAX_FILES:,} entries")
    return [path for path in found if not path.endswith("/")]


def _paths(folder: Folder, above: str) -> Iterator[str]:
    """Yields a folder's paths, except hidden ones: a mount's own folders, `.env` files and editors' leavings."""
    for entry in sorted(os.scandir(folder.path / above), key=lambda entry: entry.name):
        if entry.name.startswith((".", "#")) or entry.name.endswith("~") or entry.name == "__pycache__":
            continue
        path, real = above + entry.name, os.path.realpath(entry.path)
        if not entry.is_dir():
            yield path
        elif real.startswith(f"{folder.path}/") and path.count("/") < _MAX_DEPTH:
            yield f"{path}/"
            yield from _paths(folder, f"{path}/")
