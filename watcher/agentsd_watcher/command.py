"""Runs the git command line."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path

from agentsd_watcher.errors import GitError, GitKilled

# Even plumbing runs hooks: `reference-transaction` and `post-index-change`.
NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=")
_IN_ENGLISH = {"LANGUAGE": "C", "LC_ALL": "C"}  # Some errors are told apart by their words.


class Command:
    """Runs git in one directory, without hooks."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def run(
        self,
        *args: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        allow: Container[int] | None = (0,),
        meanwhile: Callable[[], object] | None = None,
        then: bytes = b"",
    ) -> bytes:
        """Runs git, and returns its output. An exit code outside `allow` is a `GitError`; None allows any.

        `meanwhile` is called while git works on `stdin`, which must draw little output. Git gets `then` as the rest of
        its input only if that call returns. In any case git has ended when this does.
        """
        process = self.start(*args, env=env)
        if meanwhile is None:
            return _finish(process, stdin + then, allow)
        try:
            _send(process, stdin, is_all=not then)
            meanwhile()
        except BaseException:
            process.communicate()
            raise
        return _finish(process, then, allow)

    def text(self, *args: str, allow: tuple[int, ...] = (0,)) -> str:
        """Runs git, and returns its output as text, without the last newline."""
        return self.run(*args, allow=allow).decode(errors="surrogateescape").removesuffix("\n")

    def lines(self, *args: str) -> Iterator[str]:
        """Runs git, and yields its output line by line. Git is killed if the reader stops early."""
        process = self.start(*args, env={"GIT_FLUSH": "1"})
        assert process.stdout
        try:
            yield from (line.decode().removesuffix("\n") for line in process.stdout)
        except BaseException:
            kill(process)
            raise
        _finish(process, b"", (0,))

    def start(
        self, *args: str, env: Mapping[str, str] | None = None, stderr: int = subprocess.PIPE
    ) -> subprocess.Popen[bytes]:
        """Starts git in a session of its own: Ctrl-C can't cut a write short, and there is no terminal to prompt on."""
        try:
            return subprocess.Popen(
                ["git", *NO_HOOKS, *args],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                cwd=self._directory,
                env={**os.environ, **_IN_ENGLISH, **(env or {})},
                start_new_session=True,
            )
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise GitError(f"could not run git: {error}") from error


def kill(process: subprocess.Popen[bytes]) -> None:
    """Ends a git that only reads, and closes its pipes."""
    with contextlib.suppress(BrokenPipeError), process:
        process.kill()


def _send(process: subprocess.Popen[bytes], data: bytes, *, is_all: bool) -> None:
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):  # Its exit code will say why.
        process.stdin.write(data)
        process.stdin.flush()
    if is_all:
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()
        process.stdin = None


def _finish(process: subprocess.Popen[bytes], stdin: bytes, allow: Container[int] | None) -> bytes:
    output, errors = process.communicate(stdin)
    if allow is not None and process.returncode not in allow:
        if process.returncode < 0:
            raise GitKilled(f"git was ended by signal {-process.returncode}")
        raise GitError(errors.decode(errors="replace").strip() or f"git exited with {process.returncode}")
    return output
