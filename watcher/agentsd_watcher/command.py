"""Runs the git command line."""

import subprocess
from collections.abc import Mapping
from typing import Any

import git

from agentsd_watcher.errors import GitError


class Command(git.Git):
    """Git in a session of its own, so that Ctrl-C does not cut a write short and git has no terminal to prompt on."""

    def execute(self, command: Any, *args: Any, **kwargs: Any) -> Any:
        return super().execute(command, *args, start_new_session=True, **kwargs)

    def run(
        self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, allow: tuple[int, ...] = (0,)
    ) -> bytes:
        """Return git's output. An exit code outside `allow` is a `GitError`."""
        handle = self.execute(["git", *args], as_process=True, istream=subprocess.PIPE, env=env)
        output, errors = handle.proc.communicate(stdin)
        if handle.proc.returncode not in allow:
            raise GitError(errors.decode(errors="replace").strip() or f"git exited with {handle.proc.returncode}")
        return bytes(output)

    def text(self, *args: str, allow: tuple[int, ...] = (0,)) -> str:
        return self.run(*args, allow=allow).decode(errors="surrogateescape").removesuffix("\n")
