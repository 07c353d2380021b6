"""Reads and moves refs, and tells whether git is in the middle of something."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from agentsd_watcher.command import Command
from agentsd_watcher.errors import GitBusy, GitError, GitKilled
from agentsd_watcher.location import Location

NOTHING = "0" * 40
TRACKING = "refs/remotes/origin/"
DETACHED = "HEAD is detached"
_BAD_NAME = re.compile(r"^/|(^|/)\.|//|\.lock$|[\x00-\x20]")
_COMMIT_ID = re.compile(r"[0-9a-f]{40}")
_MAX_SYMBOLIC = 5  # as in git
_OPERATIONS = {
    "MERGE_HEAD": "a merge",
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "BISECT_LOG": "a bisect",
}


class Refs:
    """The refs of a repository."""

    def __init__(self, location: Location, command: Command) -> None:
        self._location, self._git = location, command
        # Where a clone is only a cache, this is entered around each update, and stores it elsewhere first.
        self.sharing: Callable[[Mapping[str, str | None]], contextlib.AbstractContextManager[object]] | None = None

    def read(self, name: str) -> str | None:
        """The commit that a ref points to, if it exists."""
        for _ in range(_MAX_SYMBOLIC):
            value = self._value(name)
            if not value.startswith("ref: "):
                return value if _COMMIT_ID.fullmatch(value) else None
            name = value.removeprefix("ref: ")
        return None

    def under(self, prefix: str, newest: int | None = None) -> dict[str, str]:
        """The refs under a prefix, or only the `newest`, by the rest of their names."""
        choice = ["--sort=-committerdate", f"--count={newest}"] if newest else []
        rows = self._git.text("for-each-ref", "--format=%(refname) %(objectname)", *choice, prefix).splitlines()
        return dict(row.removeprefix(prefix).split(" ") for row in rows)

    def branch(self) -> str | None:
        """The checked-out branch's full name, or None on a detached HEAD."""
        head = (self._location.git_dir / "HEAD").read_text(errors="surrogateescape").strip()
        return head.removeprefix("ref: ") if head.startswith("ref: ") else None

    def taken_lock(self) -> Path | None:
        """A lock file of git's that would stop a commit, if there is one."""
        locks = (self._lock_file(name) for name in ("index", "HEAD", self.branch() or "HEAD"))
        return next((lock for lock in locks if lock.exists()), None)

    def operation(self) -> str | None:
        """What someone is in the middle of, so that the files may be in any state."""
        for marker, operation in _OPERATIONS.items():
            if (self._location.git_dir / marker).exists():
                return f"{operation} is in progress"
        return f"the lock file {lock} exists" if (lock := self.taken_lock()) else None

    def obstacle(self) -> str | None:
        """Why the branch can't be committed to now, if it can't."""
        return self.operation() or (None if self.branch() else DETACHED)

    def update(
        self,
        refs: Mapping[str, str | None],
        reason: str,
        expect: Mapping[str, str | None] | None = None,
        first: Callable[[], object] | None = None,
    ) -> None:
        """Set refs, or delete those given as None, all or none of them. None moves until `first` has returned."""
        if self.sharing is None:
            return self.update_here(refs, reason, expect, first)
        if first:
            first()
        with self.sharing(refs):
            return self.update_here(refs, reason, expect)

    def update_here(
        self,
        refs: Mapping[str, str | None],
        reason: str,
        expect: Mapping[str, str | None] | None = None,
        first: Callable[[], object] | None = None,
    ) -> None:
        """Moves refs in this clone alone, without `sharing`. Git locks and syncs the refs while `first` runs."""
        olds = {name: old or NOTHING for name, old in (expect or {}).items()}
        lines = "".join(f"update {name}\0{new or NOTHING}\0{olds.get(name, '')}\0" for name, new in refs.items())
        try:
            self._git.run(
                *("-c", "core.fsync=reference", "update-ref", "-m", f"agentsd: {reason}", "-z", "--stdin"),
                stdin=f"start\0{lines}prepare\0".encode(errors="surrogateescape"),
                meanwhile=first,
                then=b"commit\0",
            )
        except GitKilled:
            self.break_locks([*refs, "HEAD"] if self.branch() in refs else refs)
            raise
        except GitError as error:
            if ".lock': File exists" in str(error):
                raise GitBusy(str(error).partition("\n")[0]) from None
            if "couldn't write '" in str(error):  # Git leaves out why.
                free = shutil.disk_usage(self._location.common_dir).free
                raise GitError(f"{error} (its disk has {free:,} bytes of space left)") from None
            raise

    def break_locks(self, names: Iterable[str]) -> None:
        """Remove the locks that a killed `update` of these refs left."""
        self._break([*map(self._lock_file, names)])

    def break_locks_under(self, prefix: str) -> None:
        """Removes every lock in a namespace that only the caller writes to."""
        self._break([*(self._location.common_dir / prefix).rglob("*.lock")])

    def _break(self, locks: list[Path]) -> None:
        # A ref's lock holds its next value, so an empty one was to delete it. For that git also locks the packed refs.
        common = self._location.common_dir
        deleting = any(_is_empty(lock) for lock in locks if lock.is_relative_to(common / "refs"))
        packed = [common / "packed-refs.new", common / "packed-refs.lock"] if deleting else []
        for lock in (*packed, *locks):
            lock.unlink(missing_ok=True)

    def _lock_file(self, name: str) -> Path:
        return self._file(f"{name}.lock")

    def _file(self, name: str) -> Path:
        return (self._location.common_dir if "/" in name else self._location.git_dir) / name

    def _value(self, name: str) -> str:
        """What git has stored for a ref, or nothing. Its own file counts before the packed refs."""
        if _BAD_NAME.search(name):
            return ""
        with contextlib.suppress(OSError):
            return os.fsdecode(self._file(name).read_bytes()).strip()
        with contextlib.suppress(FileNotFoundError):
            packed = (self._location.common_dir / "packed-refs").read_bytes()
            before, found, _ = packed.partition(b" %b\n" % os.fsencode(name))
            return before[-len(NOTHING) :].decode() if found else ""
        return ""


def _is_empty(file: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return not file.stat().st_size
    return False
