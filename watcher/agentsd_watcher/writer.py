"""Moves the branch, the files and the index together, so that a crash at any point can be finished later.

The order is: take git's index lock, note the intent, prepare files and index beside their places, move the refs,
rename what was prepared into place, forget the intent, release the lock. Whatever can fail for want of space or
permission comes before the refs move. After a crash the intent is carried out again from the top.

Steps that need not wait for each other overlap: git locks the refs, another git writes the index, and this process
writes the files.
"""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from agentsd_watcher import durable
from agentsd_watcher.command import Command
from agentsd_watcher.errors import GitBusy, GitError, Moved
from agentsd_watcher.location import Location
from agentsd_watcher.objects import Entry, Objects, blob_id
from agentsd_watcher.refs import NOTHING, Refs


@dataclass(frozen=True)
class Advance:
    """A move of the checked-out branch."""

    old: str | None
    new: str
    paths: frozenset[str]  # whose index entries follow the branch
    write: frozenset[str] = frozenset()  # which of those are also written to the work tree
    unless_changed: Callable[[], bool] = field(default=lambda: True)  # asked under the lock; False abandons the move


@dataclass(frozen=True)
class Intent:
    """A planned write, saved to disk before it begins so that it can be finished after a crash."""

    branch: str
    old: str | None
    new: str
    refs: Mapping[str, str | None]
    index: Mapping[str, Entry | None]  # by path from the repository's root
    files: Mapping[str, tuple[str | None, str | None]]  # blob ids before and after, by the same kind of path


class Writer:
    """Applies an `Intent` to the branch, the work tree and the index, under git's index lock."""

    def __init__(self, location: Location, git: Command, objects: Objects, refs: Refs) -> None:
        self._root, self._git, self._objects, self._refs = location.root, git, objects, refs
        self._index = location.git_dir / "index"
        self._index_lock = location.git_dir / "index.lock"
        self._folder = location.git_dir / "agentsd"
        self._marker = self._folder / "writer"
        self._intent = self._folder / "intent.json"
        self._next_index = self._folder / "next-index"

    def disk_id(self, path: str) -> str | None:
        """The blob id of a file as it is in the work tree, or None if there is no such file."""
        file = self._root / path
        return blob_id(file.read_bytes()) if file.is_file() else None

    def advance(self, plan: Callable[[], Intent]) -> None:
        """Calls `plan` under the lock, and carries out the intent that it returns."""
        with self._writer_lock():
            self._recover()
            self._lock_index()
            intent = None
            try:
                intent = plan()
                durable.write(self._intent, json.dumps(asdict(intent)).encode())
                self._carry_out(intent)
                intent = None
            finally:
                # Once the branch has moved there is no way back, so the intent stays until the files have followed.
                if not (intent and self._refs.read(intent.branch) == intent.new):
                    self._intent.unlink(missing_ok=True)
                self._index_lock.unlink(missing_ok=True)

    def recover(self) -> None:
        """Finish what a crashed writer left, or wait for a live one."""
        if self._intent.exists() or self._lock_is_ours():
            with self._writer_lock():
                self._recover()

    @contextlib.contextmanager
    def _writer_lock(self) -> Iterator[None]:
        """Holds the lock that allows one writer per repository. The kernel frees it when its holder dies."""
        self._folder.mkdir(exist_ok=True)
        with self._marker.open("a") as marker:
            fcntl.flock(marker, fcntl.LOCK_EX)
            yield

    def _lock_index(self) -> None:
        # A link to our marker is made in one step and tells, after a crash, that the lock is ours to remove.
        try:
            os.link(self._marker, self._index_lock)
        except FileExistsError:
            raise GitBusy(f"the lock file {self._index_lock} exists") from None

    def _lock_is_ours(self) -> bool:
        try:
            return self._index_lock.samefile(self._marker)
        except FileNotFoundError:
            return False

    def _recover(self) -> None:
        # Without our lock in place, a lock on a ref may well be someone else's.
        crashed = self._lock_is_ours()
        if not crashed:
            if not self._intent.exists():
                return
            self._lock_index()
        try:
            if intent := self._unfinished():
                if crashed:
                    self._refs.break_locks(["HEAD", intent.branch, *intent.refs])
                self._carry_out(intent)
            self._intent.unlink(missing_ok=True)
        finally:
            self._index_lock.unlink(missing_ok=True)

    def _unfinished(self) -> Intent | None:
        try:
            intent = Intent(**json.loads(self._intent.read_bytes()))
        except (FileNotFoundError, ValueError):
            return None  # The crash came before the intent was whole, so nothing was begun.
        here = self._refs.branch() == intent.branch and self._refs.read(intent.branch) in (intent.old, intent.new)
        if not here:
            self._tidy(intent)
        return intent if here else None

    def _carry_out(self, intent: Intent) -> None:
        # A file that is no longer as the intent found it is either done, or was edited since by a person.
        due = {self._root / path: new for path, (old, new) in intent.files.items() if self.disk_id(path) == old != new}

        def prepare_files() -> None:
            for file, blob in due.items():
                if blob:
                    self._prepare_file(file, blob)

        def sync_folders() -> None:
            for folder in {file.parent for file in due}:
                durable.sync(folder)

        try:
            self._move_refs(intent, first=lambda: self._prepare_index(intent, meanwhile=prepare_files))
            for file, blob in due.items():
                if blob:
                    _beside(file).replace(file)
                else:
                    file.unlink()
            self._refresh_index(intent, meanwhile=sync_folders)
            durable.sync(self._next_index)
            self._next_index.replace(self._index)
        finally:
            self._tidy(intent)

    def _tidy(self, intent: Intent) -> None:
        for leftover in (self._next_index, *(_beside(self._root / path) for path in intent.files)):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                leftover.unlink()

    def _prepare_file(self, file: Path, blob: str) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        durable.write(_beside(file), self._objects.read(blob))
        if file.exists():
            shutil.copymode(file, _beside(file))

    def _prepare_index(self, intent: Intent, meanwhile: Callable[[], None]) -> None:
        self._next_index.unlink(missing_ok=True)
        self._next_index.with_suffix(".lock").unlink(missing_ok=True)
        if self._index.exists():
            os.link(self._index, self._next_index)  # Git never writes an index in place, so a link is a copy.
        rows = "".join("{} {}\t{}\0".format(*(entry or ("0", NOTHING)), path) for path, entry in intent.index.items())
        self._git.run(
            *("update-index", "--force-write-index", "-z", "--index-info"),
            stdin=os.fsencode(rows),
            env={"GIT_INDEX_FILE": str(self._next_index)},
            meanwhile=meanwhile,
        )

    def _refresh_index(self, intent: Intent, meanwhile: Callable[[], None]) -> None:
        """Note the files' sizes and times. Without them `git reset --keep` takes the files for edited."""
        paths = "".join(f":(literal){path}\0" for path, entry in intent.index.items() if entry)
        if not paths:
            return meanwhile()
        self._git.run(
            *("add", "--refresh", "--pathspec-from-file=-", "--pathspec-file-nul"),
            stdin=os.fsencode(paths),
            env={"GIT_INDEX_FILE": str(self._next_index)},
            allow=None,  # If it fails, the next `git status` does the same.
            meanwhile=meanwhile,
        )
        return None

    def _move_refs(self, intent: Intent, first: Callable[[], None]) -> None:
        expected = intent.new if self._refs.read(intent.branch) == intent.new else intent.old
        reason = self._objects.commit(intent.new).subject
        try:
            self._refs.update({intent.branch: intent.new, **intent.refs}, reason, {intent.branch: expected}, first)
        except GitError:
            if self._refs.read(intent.branch) != expected:
                raise Moved("the branch moved") from None
            raise


def _beside(file: Path) -> Path:
    return file.with_name(f".{file.name}.agentsd")
