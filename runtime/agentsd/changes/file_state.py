"""What the reloader knows of an agent's files on disk. It alone writes this; planners and the status read it."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace

from agentsd.errors import ConfigError
from agentsd_watcher import FileReading


@dataclass(frozen=True)
class Rejected:
    """The files can't serve."""

    error: ConfigError
    line: str | None = None  # the text at that place, unless it may hold a secret
    retry_seconds: float = 0  # It doubles each time that the same files are rejected.
    retry_at: float | None = None  # when they are tried again, if the reason may pass
    is_installing: bool = False  # Nothing is known to be wrong: a start has left them to their installation.


@dataclass(frozen=True)
class Unfinished:
    """There is work to do, even if the files do not change."""

    blocked_reason: str | None = None  # why it can't be done now


@dataclass(frozen=True)
class Uncommitted:
    """A snapshot serves, until the branch has the same files."""

    head: str | None  # the branch when that was last checked


@dataclass
class FileState:
    """How an agent's files stand. Unless rejected, unfinished or uncommitted, they serve and the branch has them.

    `reading` and `error` change only under the agent's lock.
    """

    reading: FileReading | None = None  # the files as last dealt with
    rejected: Rejected | None = None
    unfinished: Unfinished | None = None
    uncommitted: Uncommitted | None = None

    @property
    def error(self) -> ConfigError | None:
        """Why the files were rejected."""
        return self.rejected.error if self.rejected else None

    @property
    def blocked_reason(self) -> str | None:
        """Why the work that is left can't be done now."""
        return self.unfinished.blocked_reason if self.unfinished else None

    def look_again(self) -> None:
        """Has the files dealt with once more, even if they have not changed."""
        self.unfinished = self.unfinished or Unfinished()

    def look_again_if_due(self, head: str | None) -> None:
        """Has them dealt with if the branch has moved under their snapshot, or the time for a retry has come."""
        if self.uncommitted and self.uncommitted.head != head:
            self.uncommitted = Uncommitted(head)
            self.look_again()
        if self.rejected and self.rejected.retry_at and self.rejected.retry_at <= time.monotonic():
            self.rejected = replace(self.rejected, retry_at=None)
            self.look_again()


FileStates = defaultdict[str, FileState]
