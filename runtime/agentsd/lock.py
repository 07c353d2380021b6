"""One daemon per directory, and how a command finds it."""

import fcntl
import json
import os
import time
from dataclasses import asdict, dataclass

from agentsd.errors import Unavailable
from agentsd_watcher import Location

_LOCK, _CARD = "daemon.lock", "daemon.json"


@dataclass(frozen=True)
class Holder:
    pid: int
    url: str | None = None  # None while it starts, or if it is a program that serves no HTTP
    state_dir: str | None = None


class DirectoryLock:
    """It lies in git's directory, whatever the state directory is. The kernel frees it when its holder dies."""

    def __init__(self, location: Location) -> None:
        self._location, self._folder = location, location.private_dir

    def acquire(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        self._file = (self._folder / _LOCK).open("a")
        for _ in range(10):  # A command that looks for the holder takes the lock for a moment.
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.02)
            else:
                return self.announce(Holder(os.getpid()))
        self._file.close()
        holder = self.holder()
        who = f" (pid {holder.pid}{f', {holder.url}' if holder.url else ''})" if holder else ""
        raise Unavailable(f"another agentsd{who} is already running on {self._location.directory}")

    def announce(self, holder: Holder) -> None:
        draft = self._folder / f"{_CARD}.new"
        draft.write_text(json.dumps(asdict(holder)))
        draft.replace(self._folder / _CARD)

    def release(self) -> None:
        (self._folder / _CARD).unlink(missing_ok=True)
        self._file.close()

    def holder(self) -> Holder | None:
        try:
            with (self._folder / _LOCK).open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return Holder(**json.loads((self._folder / _CARD).read_text()))
        except FileNotFoundError:
            pass
        return None
