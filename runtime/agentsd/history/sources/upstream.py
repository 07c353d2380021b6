"""Where a following daemon gets its files: base files from the upstream commit, and overlays from the live branch.

The clone's work tree is never read, so nothing done to it can go live. Any thread may call. Every method blocks.
"""

import errno
import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Self

from agentsd.config import layout
from agentsd.config.agent_files import Read
from agentsd_watcher import Folder, GitError, Location, Repository
from agentsd_watcher.objects import blob_id


@dataclass(frozen=True)
class Pin:
    """An agent's base files come from `commit`, for as long as upstream has the files that were turned away."""

    commit: str
    instead_of: dict[str, str | None]  # blob ids by path

    @classmethod
    def parse(cls, data: bytes | None) -> Self | None:
        """Reads a pin file. Returns None if the data is not a valid pin."""
        try:
            found = json.loads(data or b"")
            pin = cls(found["commit"], dict(found["instead_of"]))
        except (ValueError, KeyError, TypeError, RecursionError):
            return None
        return pin if isinstance(pin.commit, str) and len(pin.commit) == 40 and pin.instead_of else None

    @classmethod
    def against(cls, commit: str, paths: Iterable[str], upstream: Read) -> Self:
        """A pin to `commit`, in place of these files of upstream's."""
        return cls(commit, {path: _id(upstream, path) for path in sorted(paths)})

    def applies(self, upstream: Read) -> bool:
        """True while upstream still has the files that were turned away."""
        return all(_id(upstream, path) == blob for path, blob in self.instead_of.items())

    def render(self) -> bytes:
        """The file's bytes."""
        content = {"version": 1, "commit": self.commit, "instead_of": self.instead_of}
        return json.dumps(content, indent=2).encode() + b"\n"


def _id(read: Read, path: str) -> str | None:
    try:
        return None if (data := read(path)) is None else blob_id(data)
    except OSError:
        return "unreadable"


class Upstream:
    """Reads files from the followed commit and the live branch, on any thread."""

    def __init__(self, location: Location, folder: Folder, ref: str) -> None:
        self.ref = ref
        self._repo, self._lock = Repository(location, folder), threading.Lock()
        self._cached = lru_cache(8192)(self._read)

    def close(self) -> None:
        """Ends git's helper processes."""
        self._repo.close()

    @property
    def commit(self) -> str | None:
        """The followed commit whose base files count."""
        return self._repo.refs.read(self.ref)

    def state(self) -> tuple[str | None, str | None]:
        """The two commits that every file comes from."""
        return self.commit, self._repo.head()

    def names(self) -> list[str]:
        """The files at the top of the directory."""
        with self._lock:
            return self._repo.names(self.commit)

    def at(self, commit: str | None) -> Read:
        """Reads the files of a commit."""
        return partial(self._cached, commit)

    def recorded_pin(self, name: str, live: str | None = None) -> Pin | None:
        """An agent's pin on the live branch, whether or not it applies."""
        try:
            return Pin.parse(self._cached(live or self._repo.head(), layout.pin_path(name)))
        except OSError:
            return None

    def pin(self, name: str) -> Pin | None:
        """An agent's pin, if it applies."""
        pin = self.recorded_pin(name)
        return pin if pin and pin.applies(self.at(self.commit)) else None

    def reader(self, name: str, base: str | None = None) -> Read:
        """Reads the files that should serve, as of its first read. With `base`, base files come from that commit.

        The file of a lapsed pin reads as absent.
        """
        overlay_path, pin_path = layout.overlay_path(name), layout.pin_path(name)
        moment = cache(lambda: (*self.state(), self.pin(name)))

        def read(path: str) -> bytes | None:
            upstream, live, pin = moment()
            if path == overlay_path:
                return self._cached(live, path)
            if path == pin_path:
                return self._cached(live, path) if pin else None
            return self._cached(base or (pin.commit if pin else upstream), path)

        return read

    def _read(self, commit: str | None, path: str) -> bytes | None:
        with self._lock:
            try:
                return self._repo.read(commit, path)
            except GitError as error:
                raise OSError(errno.EIO, str(error)) from error
