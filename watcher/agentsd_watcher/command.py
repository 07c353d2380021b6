"""Runs the git command line."""

import os
import subprocess
from collections.abc import Mapping
from typing import Any

import git

from agentsd_watcher.errors import GitError

# Even plumbing runs hooks: `reference-transaction` and `post-index-change`.
NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=")


class Command(git.Git):
    """Git in a session of its own, so that Ctrl-C does not cut a write short and git has no terminal to prompt on."""

    def execute(self, command: Any, *args: Any, **kwargs: Any) -> Any:
        return super().execute(command, *args, start_new_session=True, **kwargs)

    def run(
        self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, allow: tuple[int, ...] = (0,)
    ) -> bytes:
        """Return git's output. An exit code outside `allow` is a `GitError`."""
        try:
            handle = self.execute(["git", *NO_HOOKS, *args], as_process=True, istream=subprocess.PIPE, env=env)
        except git.GitCommandNotFound as error:
            raise GitError(f"could not run git: {error.status}") from error
        output, errors = handle.proc.communicate(stdin)
        if handle.proc.returncode not in allow:
            raise GitError(errors.decode(errors="replace").strip() or f"git exited with {handle.proc.returncode}")
        return bytes(output)

    def text(self, *args: str, allow: tuple[int, ...] = (0,)) -> str:
        return self.run(*args, allow=allow).decode(errors="surrogateescape").removesuffix("\n")
