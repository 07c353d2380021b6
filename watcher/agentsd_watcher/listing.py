"""A folder's listing, read as if it were a file, so that whatever compares files also notices a new or a lost one.

The path `tools/**.py` holds the paths of all `.py` files under `tools`, a line each, and `skills/**` those of all.
"""

import errno
from collections.abc import Callable, Iterator, Mapping

MARK = "**"
MAX_ENTRIES = 100_000
_MAX_DEPTH = 16

Children = Callable[[str], Mapping[str, bool]]
"""The names in a folder, each with whether it is a folder."""


def is_listing(path: str) -> bool:
    """True if the path names a listing, and no file."""
    return MARK in path and path.rpartition("/")[2].startswith(MARK)


def covers(listing: str, path: str) -> bool:
    """True if a file at `path` would be in the listing."""
    folder, _, suffix = listing.rpartition(MARK)
    below = path.removeprefix(folder).split("/")
    return path.startswith(folder) and path.endswith(suffix) and not any(map(is_clutter, below))


def members(data: bytes | None) -> list[str]:
    """The paths in a listing."""
    return data.decode().split("\n") if data else []


def read_listing(listing: str, children: Children) -> bytes | None:
    """The listing's content, or None if it is empty. Raises `OSError` past the limit."""
    folder, _, suffix = listing.rpartition(MARK)
    found, count = [], 0
    for parent, entries in _walk(folder, children, _MAX_DEPTH):
        count += len(entries)
        if count > MAX_ENTRIES:
            raise OSError(errno.EFBIG, f"holds more than the limit of {MAX_ENTRIES:,} entries")
        found += [parent + name for name, is_folder in entries.items() if not is_folder and name.endswith(suffix)]
    return "\n".join(sorted(found)).encode() or None


def is_clutter(name: str) -> bool:
    """True for hidden files, editors' leavings and Python's caches."""
    return name.startswith((".", "#", MARK)) or name.endswith("~") or name == "__pycache__" or not name.isprintable()


def _walk(folder: str, children: Children, depth: int) -> Iterator[tuple[str, Mapping[str, bool]]]:
    """The folder and each that lies under it, with their entries."""
    entries = {name: is_folder for name, is_folder in children(folder).items() if not is_clutter(name)}
    yield folder, entries
    for name, is_folder in entries.items():
        if is_folder and depth:
            yield from _walk(f"{folder}{name}/", children, depth - 1)
