"""What the reloader knows of an agent's files on disk. It alone writes this; planners and the status read it."""

from collections import defaultdict
from dataclasses import dataclass

from agentsd.errors import ConfigError
from agentsd_watcher import FileReading


@dataclass
class FileState:
    """How an agent's files stand. `reading` and `error` change only under the agent's lock."""

    reading: FileReading | None = None  # the files as last dealt with
    error: ConfigError | None = None  # why they were rejected
    error_line: str | None = None  # the text at that place, unless it may hold a secret
    dirty: bool = False  # there is work to do although the files have not changed
    blocked_reason: str | None = None  # why that work can't be done now
    head: str | None = None  # the branch when the files were last dealt with
    provisional: bool = False  # a snapshot commit serves until the branch has the same files
    retry_at: float | None = None  # when files that were rejected for a passing reason are tried again
    retry_seconds: float = 0


FileStates = defaultdict[str, FileState]
