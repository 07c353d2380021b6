"""Fetches from and pushes to a remote, with a time limit, and never with a prompt or by force."""

import asyncio
import contextlib
import os
import re
import signal
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from agentsd_watcher.command import NO_HOOKS
from agentsd_watcher.errors import GitError, Moved
from agentsd_watcher.refs import TRACKING

_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "LC_ALL": "C",
}
_HELPER = """!f() { test "$1" != get || printf 'username=%s\\npassword=%s\\n' "$REMOTE_USER" "$REMOTE_PASSWORD"; }; f"""
_FILES = ThreadPoolExecutor(1, "agentsd-remote")  # Not the loop's default pool, which other code may have filled.
_GRACE_SECONDS = 1
_MOST_ERROR_BYTES = 64 * 1024
_OVERTAKEN = ("(fetch first)", "(non-fast-forward)", "failed to update ref", "cannot lock ref", "incorrect old value")


@dataclass(frozen=True)
class Address:
    """A remote's URL, with its credentials apart so that they reach no file, argument list or message."""

    url: str
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    @classmethod
    def parse(cls, given: str) -> Self:
        """Splits a URL from its credentials, or makes a local path absolute. Raises `GitError` for an invalid URL."""
        if ":" not in given.partition("/")[0]:
            return cls(os.path.abspath(os.path.expanduser(given)))  # noqa: PTH100, PTH111 - links must stay as they are
        try:
            parts = urlsplit(given)
            _ = parts.port  # A slash inside a password makes the rest of it look like a port.
            if parts.scheme.startswith("http") and (re.search(r"[?#]", given) or re.search(r"[^/]@", parts.path)):
                raise ValueError  # Part of a token would be taken for the host or the path, which are shown.
        except ValueError:
            raise GitError("the URL is not valid; percent-encode any '/', '?', '#' or '@' within its parts") from None
        if not parts.scheme.startswith("http") or "@" not in parts.netloc:
            return cls(given.replace(f":{parts.password}@", "@", 1) if parts.password else given)
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        return cls(bare, unquote(parts.username or ""), unquote(parts.password or ""))

    @property
    def secret(self) -> str:
        """The credential to keep out of messages: the password, or else the user's name, which may be a token."""
        return self.password or self.user

    def plain_directory(self) -> Path | None:
        """The local folder that the address names, or None if it is a repository or no folder. Blocks."""
        path = Path(self.url)
        is_repository = (path / ".git").exists() or ((path / "HEAD").is_file() and (path / "objects").is_dir())
        return path if path.is_absolute() and path.is_dir() and not is_repository else None


class Remote:
    """Runs `git fetch` and `git push` against one address, each within `seconds`."""

    def __init__(self, address: Address, root: Path, seconds: float) -> None:
        self.address, self._root, self._seconds = address, root, seconds

    async def fetch(self, branches: Iterable[str]) -> None:
        """Fetches branches into `TRACKING`. Each is asked for as a pattern, so that a missing one is no error."""
        specs = [f"+refs/heads/{branch}*:{TRACKING}{branch}*" for branch in dict.fromkeys(branches)]
        options = ("--quiet", "--prune", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        await self._run("fetch", *options, "--", self.address.url, *specs)

    async def push(self, branches: Mapping[str, str | None]) -> None:
        """Pushes a commit to each branch; None deletes one. Raises `Moved` if someone else has pushed first."""
        specs = [f"{commit or ''}:refs/heads/{branch}" for branch, commit in branches.items()]
        options = ("--quiet", "--no-follow-tags", "--no-signed", "--no-recurse-submodules")
        try:
            await self._run("push", *options, "--", self.address.url, *specs)
        except GitError as error:
            if any(sign in str(error) for sign in _OVERTAKEN):
                raise Moved(str(error)) from None
            raise

    async def _run(self, verb: str, *arguments: str) -> None:
        address = self.address
        config = ["-c", "advice.pushUpdateRejected=false", "-c", "core.fsync=objects,reference"]
        environment = os.environ | _NO_PROMPTS
        if address.secret:
            # With a password, other helpers are switched off, or they would store it.
            site = "credential.{0.scheme}://{0.netloc}".format(urlsplit(address.url))
            config += [*(["-c", "credential.helper="] if address.password else []), "-c", f"{site}.helper={_HELPER}"]
            config += [f"--config-env={site}.username=REMOTE_USER"] if address.user else []
            environment |= {"REMOTE_USER": address.user, "REMOTE_PASSWORD": address.password}
        # Not a pipe, which a process that outlives git, such as a shared SSH connection, would hold open.
        with await asyncio.wrap_future(_FILES.submit(tempfile.TemporaryFile, dir=self._root / ".git")) as errors:
            process = await asyncio.create_subprocess_exec(
                *("git", *NO_HOOKS, *config, verb, *arguments),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=errors,
                cwd=self._root,
                env=environment,
                start_new_session=True,
            )
            try:
                async with asyncio.timeout(self._seconds):
                    await process.wait()
            except TimeoutError:
                raise GitError(f"git {verb} did not finish within {self._seconds:g} seconds") from None
            finally:
                if process.returncode is None:
                    await _end(process)
            if process.returncode:
                said = await asyncio.wrap_future(_FILES.submit(os.pread, errors.fileno(), _MOST_ERROR_BYTES, 0))
                raise GitError(f"git {verb} failed: {self._cause(said)}")

    def _cause(self, errors: bytes) -> str:
        """Git's error on one line, without the secret or the time taken, so that the same failure reads the same."""
        said, secret = errors.decode(errors="replace"), self.address.secret
        return re.sub(r" after \d+ ms", "", " ".join((said.replace(secret, "[secret]") if secret else said).split()))


async def _end(process: asyncio.subprocess.Process) -> None:
    """Ends git and all that it started. SIGTERM comes first, because git then removes its lock files."""
    try:
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            os.killpg(process.pid, signal.SIGTERM)
            await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    await process.wait()
