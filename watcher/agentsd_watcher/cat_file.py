"""`CatFile`: asks one lasting `git cat-file` for objects, since a process for each would be slow."""

import subprocess
import weakref
from collections.abc import Callable

from agentsd_watcher.command import Command, kill
from agentsd_watcher.errors import GitError


class CatFile:
    """Starts git at the first question, and again once it has ended."""

    def __init__(self, git: Command) -> None:
        self._git = git
        self._process: subprocess.Popen[bytes] | None = None
        self._kill: Callable[[], object] = lambda: None

    def read(self, object_id: str, limit: float) -> bytes | None:
        """An object's content, or None if it has more than `limit` bytes."""
        if not object_id.isalnum():
            raise GitError(f"could not read object {object_id!r}: that is no id")
        if self._process and self._process.poll() is not None:
            self.close()  # It was killed while it waited.
        try:
            return self._ask(self._process or self._start(), object_id, limit)
        except (ValueError, BrokenPipeError) as error:
            self.close()
            raise GitError(f"could not read object {object_id}: {error}") from error

    def close(self) -> None:
        """Ends the process."""
        self._kill()
        self._process = None

    def _start(self) -> subprocess.Popen[bytes]:
        self._process = self._git.start("cat-file", "--batch", stderr=subprocess.DEVNULL)
        self._kill = weakref.finalize(self, kill, self._process)
        return self._process

    def _ask(self, process: subprocess.Popen[bytes], object_id: str, limit: float) -> bytes | None:
        assert process.stdin and process.stdout
        process.stdin.write(f"{object_id}\n".encode())
        process.stdin.flush()
        header = process.stdout.readline().decode().split()  # its id, kind and size
        if len(header) != 3:
            raise ValueError(f"it is {header[-1]}" if header else "git has ended")
        size = int(header[2])
        if size > limit:
            self.close()  # The content is on its way, and could be gigabytes.
            return None
        data = process.stdout.read(size)
        if process.stdout.read(1) != b"\n":
            raise ValueError("git has ended")
        return data
