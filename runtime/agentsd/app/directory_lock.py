"""One process per directory and per state, and how a command finds it."""

import contextlib
import fcntl
import json
import os
import time
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import IO

from agentsd.errors import Unavailable
from agentsd_watcher import Location

_LOCK, _CARD = "daemon.lock", "daemon.json"
_COMMAND_SECONDS = 30  # how long a daemon waits for a command to end


class Locked(Unavailable):
    """Another process has the directory."""


class Role(StrEnum):
    """What kind of process holds a directory."""

    DAEMON = "daemon"
    COMMAND = "command"
    PROGRAM = "Python program"


@dataclass(frozen=True)
class Holder:
    """The process that holds a directory."""

    pid: int
    role: str
    url: str | None = None  # None unless it takes requests now
    state_dir: str | None = None


class DirectoryLock:
    """Keeps a directory to one process. It lies in git's directory, and the kernel frees it when its holder dies."""

    def __init__(self, location: Location) -> None:
        self._location, self._folder = location, location.private_dir

    def acquire(self, role: Role = Role.PROGRAM) -> None:
        """Takes the directory, or raises `Locked`. A daemon waits for a command to end."""
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        self._file, self._card = (self._folder / _LOCK).open("a"), Holder(os.getpid(), role)
        begun = time.monotonic()
        while not _take(self._file):
            holder = self.holder()
            # A command that only looks for the holder takes the lock for a moment too.
            patient = role is Role.DAEMON and holder and holder.role == Role.COMMAND
            if time.monotonic() - begun > (_COMMAND_SECONDS if patient else 0.2):
                self._file.close()
                who = f" (a {holder.role}, pid {holder.pid})" if holder else ""
                raise Locked(f"another agentsd{who} is already running on {self._location.directory}")
            time.sleep(0.02)
        try:
            self._directory = _hold_directory(self._location.directory)
        except Locked:
            self._file.close()
            raise
        self.announce(None, None)

    def announce(self, url: str | None, state_dir: Path | None) -> None:
        """Tells commands where the holder takes requests."""
        draft = self._folder / f"{_CARD}.new"
        draft.write_text(json.dumps(asdict(replace(self._card, url=url, state_dir=str(state_dir or "")))))
        draft.replace(self._folder / _CARD)

    def release(self) -> None:
        """Gives the directory up."""
        os.close(self._directory)
        (self._folder / _CARD).unlink(missing_ok=True)
        self._file.close()

    def holder(self) -> Holder | None:
        """Who has the directory, if anyone."""
        try:
            with (self._folder / _LOCK).open() as file:
                return None if _take(file, fcntl.LOCK_SH) else Holder(**json.loads((self._folder / _CARD).read_text()))
        except FileNotFoundError:
            return None


def make_state_dir(state_dir: Path) -> None:
    """Makes the state directory, unless it is there."""
    if not state_dir.exists() or not any(state_dir.iterdir()):
        state_dir.mkdir(0o700, parents=True, exist_ok=True)
        (state_dir / ".gitignore").write_text("*\n")  # It may lie in a work tree, and it holds the token.


def claim_state(state_dir: Path) -> IO[str]:
    """Makes the state directory, and holds it until the returned file is closed."""
    make_state_dir(state_dir)
    file = (state_dir / "state.lock").open("a")
    if not _take(file):
        file.close()
        raise Unavailable(f"another agentsd uses the state in {state_dir}; each directory needs its own")
    return file


def _hold_directory(directory: Path) -> int:
    """Locks the directory itself too, since the lock file goes with `.git` if someone deletes that."""
    descriptor = os.open(directory, os.O_RDONLY)
    with contextlib.suppress(OSError):  # A network file system may lock no directory.
        if not _take(descriptor):
            os.close(descriptor)
            raise Locked(f"another agentsd still runs on {directory}, though its repository was deleted; stop it first")
    return descriptor


def _take(file: IO[str] | int, how: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
