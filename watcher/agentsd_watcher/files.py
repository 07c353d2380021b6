"""Reads a directory's files: never outside it, never past a size, and with a record of what was seen."""

import errno
import os
import posixpath
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from agentsd_watcher import durable
from agentsd_watcher.listing import is_listing, members, read_listing
from agentsd_watcher.read_cache import ReadCache

Read = Callable[[str], bytes | None]

MAX_LINKS = 8
_FEW_FILES = 200
_REREAD_PER_SWEEP = 500
_DETOURS = frozenset({"", ".", ".."})


class Route(NamedTuple):
    """How a path gets to its file."""

    links: Mapping[str, str]  # where each link on the way lies, and its text
    real: str

    @property
    def places(self) -> list[str]:
        """Every path on the way."""
        return [*self.links, self.real]


def too_large(limit: int) -> OSError:
    """The error for a file past the size limit."""
    return OSError(errno.EFBIG, f"is larger than the limit of {limit:,} bytes")


def leads_outside() -> OSError:
    """The error for a link out of the directory."""
    return OSError(errno.EACCES, "is a link that leads outside the directory")


class Folder:
    """A directory on disk.

    The files of a listing can be thousands, so one of those is read again only if its status has changed, and in its
    turn by `sweep`. Any other file is read each time.
    """

    def __init__(self, path: Path, max_bytes: int, larger: Mapping[str, int] | None = None) -> None:
        """`larger` has other limits than `max_bytes`, by how a file's path ends."""
        self.path = path.resolve()
        self.max_bytes, self.larger = max_bytes, larger or {}
        self.cache = ReadCache()
        self._prefix = f"{self.path}/"
        self._listed: set[str] = set()

    def limit(self, path: str) -> int:
        """The most bytes that a file may have."""
        return next((limit for end, limit in self.larger.items() if path.endswith(end)), self.max_bytes)

    def names(self) -> list[str]:
        """The names at its top, sorted."""
        return sorted(entry.name for entry in os.scandir(self.path))

    def target(self, path: str) -> Path:
        """Where `path` really is, with links followed."""
        return Path(self._real(path))

    def replace(self, path: str, data: bytes) -> None:
        """Writes a file in one step, so that a reader sees the old one or the new."""
        target = self.target(path)
        draft = target.with_name(f".{target.name}.new")
        durable.write(draft, data)
        shutil.copymode(target, draft)
        draft.replace(target)

    def route(self, path: str) -> Route:
        """The links that a commit of `path` needs. Where they can't be committed, it is a plain file."""
        links: dict[str, str] = {}
        real = path
        for _ in range(MAX_LINKS + 1):
            parts = real.split("/")
            # A mounted volume keeps its generations in folders named `..SOMETHING`, which come and go.
            if real.startswith("/") or any(part.startswith("..") for part in parts):
                break
            on_the_way = enumerate(accumulate(parts, "{}/{}".format), 1)
            depth = next((n for n, each in on_the_way if os.path.islink(self._prefix + each)), None)  # noqa: PTH114
            if depth is None:
                return Route(links, real)
            link = "/".join(parts[:depth])
            links[link] = os.readlink(self.path / link)  # noqa: PTH115 - a Path would tidy the text
            real = posixpath.normpath(posixpath.join(*parts[: depth - 1], links[link], *parts[depth:]))
            real = real.removeprefix(f"{self.path}/")
        return Route({}, path)

    def read(self, path: str) -> bytes | None:
        """The file's bytes, or None if there is none. An `OSError` says why it can't be used."""
        if path in self._listed and (data := self.cache.unchanged(self._prefix + path)) is not None:
            return data
        if not is_listing(path):
            return self._read(path, self._real(path))
        listing = read_listing(path, self._children)
        self._listed.update(members(listing))
        return listing

    def sweep(self) -> Read:
        """A `read` for one pass over many files. One listing of a folder tells which are absent or links."""
        self.cache.doubt_oldest(_REREAD_PER_SWEEP)

        @cache
        def listing(folder: str) -> dict[str, os.DirEntry[str]]:
            try:
                return {entry.name: entry for entry in os.scandir(self.target(folder))}
            except (FileNotFoundError, NotADirectoryError):
                return {}

        @cache
        def read(path: str) -> bytes | None:
            if path in self._listed or is_listing(path):
                return self.read(path)
            folder, _, name = path.rpartition("/")
            entry = listing(folder).get(name)
            if entry is None:
                return None
            return self.read(path) if entry.is_symlink() else self._read(path, entry.path)

        return read

    def _real(self, path: str) -> str:
        """Where `path` really is. It runs for each file of each comparison, so only a detour is resolved."""
        real, parts = f"{self.path}/{path}", path.split("/")
        on_the_way = accumulate(parts, "{}/{}".format, initial=str(self.path))
        if not _DETOURS.isdisjoint(parts) or any(map(os.path.islink, on_the_way)):
            resolved = Path(os.path.realpath(self.path / path))
            if not resolved.is_relative_to(self.path):
                raise leads_outside()
            real, parts = str(resolved), [*resolved.relative_to(self.path).parts]
        if any(part in (".git", ".env") or part.startswith(".env.") for part in parts):
            raise OSError(errno.EACCES, "leads into .git or to a .env file")
        return real

    def _children(self, folder: str) -> dict[str, bool]:
        try:
            return {entry.name: entry.is_dir() for entry in os.scandir(self.target(folder))}
        except (FileNotFoundError, NotADirectoryError):
            return {}

    def _read(self, path: str, real: str) -> bytes | None:
        begun = time.monotonic()
        try:
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            descriptor = os.open(real, os.O_RDONLY | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            self._listed.discard(path)
            return None
        try:
            info = os.fstat(descriptor)
            if not stat.S_ISREG(info.st_mode):
                raise OSError(errno.EINVAL, "is not a regular file")
            if info.st_size > self.max_bytes and info.st_size > (limit := self.limit(path)):
                raise too_large(limit)
            data = os.read(descriptor, info.st_size)
        finally:
            os.close(descriptor)
        return self.cache.note(self._prefix + path, info, data, begun) if path in self._listed else data


class FileReading:
    """Reads files and remembers the answers, so that one can ask later whether the files have changed."""

    def __init__(self, read: Read, reader: Callable[[], Read] | None = None) -> None:
        """Where `read` is bound to one moment, `reader` gives one for the present."""
        self._read = read
        self._reader = reader or (lambda: read)
        self._last_read = time.monotonic()
        # The bytes, None for a missing file, or the reason that it could not be read.
        self.seen: dict[str, bytes | str | None] = {}

    def look(self, path: str) -> bytes | str | None:
        """A file's bytes, None if it is absent, or why it can't be read."""
        if path not in self.seen:
            self.seen[path] = _found(self._read, path)
            self._last_read = time.monotonic()
        return self.seen[path]

    def read(self, path: str) -> bytes | None:
        """A file's bytes, or None if it is absent; the same answer each time. Raises `OSError`."""
        found = self.look(path)
        if isinstance(found, str):
            raise OSError(errno.EIO, found)
        return found

    def age(self) -> float:
        """Seconds since the last of the files was read."""
        return time.monotonic() - self._last_read

    def is_current(self) -> bool:
        """True if every file is still as it was seen."""
        return self._are_as_seen(self.seen)

    def seems_current(self, before: Mapping[str, object]) -> bool:
        """A quick guess at `is_current`. Where files are many, it checks only those that differ from `before`."""
        if len(self.seen) <= _FEW_FILES:
            return self.is_current()
        return self._are_as_seen([path for path, found in self.seen.items() if before.get(path) != found])

    def renewed(self) -> "FileReading":
        """The same files, as they are now."""
        read = self._reader()
        later = FileReading(read, self._reader)
        later.seen = {path: _found(read, path) for path in self.seen}
        later._last_read = time.monotonic()
        return later

    def is_current_in(self, sweep: Read) -> bool:
        """True if every file is still as it was seen. Reading by a shared `sweep` is quicker where none changed."""
        try:
            if self.seen == {path: sweep(path) for path in self.seen}:
                return True
        except OSError:
            pass
        return self.is_current()

    def after(self, written: Mapping[str, bytes | None]) -> "FileReading":
        """What this reading would have been had these files been written first."""
        later = FileReading(self._reader(), self._reader)
        later.seen = {**self.seen, **written}
        return later

    def _are_as_seen(self, paths: Iterable[str]) -> bool:
        read = self._reader()
        return all(_found(read, path) == self.seen[path] for path in paths)


def _found(read: Read, path: str) -> bytes | str | None:
    try:
        return read(path)
    except OSError as error:
        return error.strerror or str(error)
