"""The folders of installed packages in the state directory, which several processes may share. Every method blocks.

Whoever uses a folder has a shared `flock` on it, and whoever fills or removes one has the exclusive lock. A folder
comes and goes by a rename, so a crash leaves only a draft, whose lock is then free.
"""

import contextlib
import ctypes
import fcntl
import os
import shutil
import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

KEPT_FOR_EACH_AGENT = 10
KEPT_DAYS = 30


@dataclass(eq=False)
class LockedFolder:
    """A folder with this process's lock on it."""

    path: Path
    descriptor: int

    @classmethod
    def take(cls, path: Path, kind: int) -> "LockedFolder | None":
        """Locks a folder, without waiting. None if it is absent, or another's lock is in the way."""
        with contextlib.suppress(FileNotFoundError, BlockingIOError), contextlib.ExitStack() as on_failure:
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            on_failure.callback(os.close, descriptor)
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), path.stat()):  # Otherwise it was removed just before the lock.
                on_failure.pop_all()
                return cls(path, descriptor)
        return None

    def close(self) -> None:
        """Gives up the lock."""
        os.close(self.descriptor)


@dataclass(frozen=True)
class PackageFolders:
    """Under `root`: each set of packages in `installed/`, unfinished work in `drafts/`, and marks in `served/`."""

    root: Path

    @property
    def cache(self) -> Path:
        """uv's cache. It lies beside the folders, since a hard link can't leave its file system."""
        return self.root / "cache"

    def use(self, name: str) -> LockedFolder | None:
        """An installed folder, which stays until it is closed."""
        if folder := LockedFolder.take(self.root / "installed" / name, fcntl.LOCK_SH):
            _touch(folder.path)
        return folder

    def draft(self, name: str) -> LockedFolder | None:
        """An empty folder to install in. None while another installation of that name has it."""
        path = self.root / "drafts" / name
        path.mkdir(parents=True, exist_ok=True)
        folder = LockedFolder.take(path, fcntl.LOCK_EX)
        if folder and any(path.iterdir()):
            self.discard(folder)
            return self.draft(name)
        return folder

    def publish(self, filled: Path, draft: LockedFolder) -> None:
        """Makes a folder inside a draft the installed one. One that is there already stays if it is in use."""
        installed = self.root / "installed" / draft.path.name
        installed.parent.mkdir(exist_ok=True)
        getattr(ctypes.CDLL(None), "syncfs", lambda _: os.sync())(draft.descriptor)  # uv syncs no file.
        if old := LockedFolder.take(installed, fcntl.LOCK_EX):
            self.discard(old)
        if not installed.exists():
            filled.rename(installed)

    def discard(self, folder: LockedFolder) -> None:
        """Removes a folder whose exclusive lock this process has, and closes it."""
        with contextlib.closing(folder):
            (self.root / "drafts").mkdir(exist_ok=True)
            shutil.rmtree(folder.path.rename(self.root / "drafts" / uuid.uuid4().hex), ignore_errors=True)

    def note_served(self, agent: str, names: Collection[str], *, formerly: str | None = None) -> None:
        """Marks these folders as the latest that have served an agent, which may have had another name."""
        marks = self.root / "served" / agent
        if formerly and (old := marks.with_name(formerly)).exists():
            shutil.copytree(old, marks, dirs_exist_ok=True)
        for name in names:
            marks.mkdir(parents=True, exist_ok=True)
            (marks / name).touch()
            _touch(marks / name)

    def remove_unneeded(self, agents: Collection[str]) -> list[str]:
        """Removes the folders that are not in use, long unused, and not among the last to serve one of `agents`."""
        kept, removed, unused_since = set(), [], time.time() - KEPT_DAYS * 86400
        for marks in self.root.glob("served/*"):
            latest = sorted(marks.iterdir(), key=lambda mark: mark.stat().st_mtime_ns, reverse=True)
            for mark in latest[KEPT_FOR_EACH_AGENT:]:
                mark.unlink(missing_ok=True)
            kept |= {mark.name for mark in latest[:KEPT_FOR_EACH_AGENT] if marks.name in agents}
        for path in self.root.glob("installed/*"):
            if path.name in kept:
                _touch(path)  # Its days begin when it drops out, as when its agent is removed.
            elif path.stat().st_mtime < unused_since and (folder := LockedFolder.take(path, fcntl.LOCK_EX)):
                self.discard(folder)
                removed.append(path.name)
        for path in list(self.root.glob("drafts/*")):
            if folder := LockedFolder.take(path, fcntl.LOCK_EX):
                self.discard(folder)
        return removed


def _touch(path: Path) -> None:
    with contextlib.suppress(OSError):  # A disk that is full or read-only must not keep an agent from serving.
        os.utime(path, (time.time(),) * 2)
