"""A clone that belongs to the daemon, where whole trees are composed and checked out. Every method blocks."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from agentsd_watcher.command import Command
from agentsd_watcher.commits import Identity
from agentsd_watcher.errors import GitError
from agentsd_watcher.location import create
from agentsd_watcher.objects import EXECUTABLE, FILE, TREE, Entry
from agentsd_watcher.repository import Repository

BRANCH = "live"


def create_clone(directory: Path) -> None:
    """Creates the daemon's empty repository. Symlinks are checked out as plain files, so that none leads out of it."""
    git_dir = create(directory, BRANCH).git_dir
    for key in ("core.symlinks", "core.autocrlf", "gc.autoDetach"):
        Command(directory).run("config", key, "false")
    (git_dir / "info" / "attributes").write_text("* -text -filter -ident -working-tree-encoding\n")


class Clone:
    """Reads commits, builds trees and checks them out in the daemon's own clone."""

    def __init__(self, repo: Repository) -> None:
        self._repo, self._git, self._objects = repo, repo.git, repo.objects
        self._prefix = repo.location.prefix

    def has_directory(self, commit_id: str) -> bool:
        """True if the commit contains the watched directory."""
        found = self._repo.entry(commit_id, "")
        return bool(found and found.mode == TREE)

    def files_in(self, commit_id: str | None, folder: str) -> dict[str, str]:
        """The blob ids of a folder's plain files, by name."""
        return {name: entry.id for name, entry in self._repo.entries(commit_id, folder).items() if entry.is_file}

    def blob(self, blob_id: str) -> bytes | None:
        """A blob's content, or None if it is past the size limit."""
        return self._objects.read_within(blob_id, self._repo.folder.max_bytes)

    def store(self, data: bytes) -> str:
        """Writes a blob, and returns its id."""
        return self._objects.write("blob", data)

    def tree_with(self, commit_id: str, folder: str, blobs: Mapping[str, str]) -> str:
        """Writes the commit's tree with `folder` holding just these files, and returns its id."""
        inner = self._objects.write_tree(None, {name: Entry(FILE, blob) for name, blob in blobs.items()})
        changes = {self._prefix + folder: Entry(TREE, inner) if blobs else None}
        return self._objects.write_tree(self._repo.commit(commit_id).tree, changes)

    def tree_of(self, files: Mapping[str, tuple[bytes, bool]], earlier: str | None) -> str:
        """Writes a tree from each file's content and whether it is executable, and returns its id.

        A file is not stored again if the commit `earlier` has it so.
        """
        entries = {}
        with self._objects.writing():
            for path, (data, runs) in files.items():
                blob, old = self._repo.blobs.id(path, data), self._repo.entry(earlier, path)
                if old is None or old.id != blob:
                    self.store(data)
                entries[self._prefix + path] = Entry(EXECUTABLE if runs else FILE, blob)
            return self._objects.write_tree(None, entries)

    def merge_base(self, commit_id: str, others: Sequence[str]) -> str | None:
        """The best common ancestor of a commit and any of `others`, or None."""
        return self._git.text("merge-base", commit_id, *others, allow=(0, 1)) or None if others else None

    def commits(self, tip: str, *, without: Sequence[str] = (), by: Identity | None = None, limit: int) -> list[str]:
        """Commit ids from `tip`, children first: the first-parent line, or all that were committed `by` someone."""
        choice = ["--topo-order", f"--committer=^{by.name} <"] if by else ["--first-parent"]
        return self._git.text("rev-list", f"--max-count={limit}", *choice, tip, "--not", *without, "--").split()

    def count(self, tip: str, without: Sequence[str]) -> int:
        """How many commits are reachable from `tip`, and from none of `without`."""
        return int(self._git.text("rev-list", "--count", tip, "--not", *without, "--"))

    def configured_key(self) -> Path | None:
        """The SSH key that git itself would sign with."""
        is_ssh = self._git.text("config", "--default=", "gpg.format") == "ssh"
        key = self._git.text("config", "--type=path", "--default=", "user.signingkey")
        return Path(key) if is_ssh and key and Path(key).is_file() else None

    def check_out(self) -> None:
        """Make index and work tree match HEAD, whatever was done to them."""
        self._git.run("-c", "core.fsync=index", "read-tree", "-u", "--reset", "--no-recurse-submodules", "HEAD")
        self._repo.folder.path.mkdir(parents=True, exist_ok=True)

    def tidy(self) -> None:
        """Cleans up at the start: removes lock files, which only a crash can have left, and checks out `BRANCH`."""
        git_dir = self._repo.location.git_dir
        self._repo.obstacle()
        for lock in (*git_dir.glob("*.lock"), *(git_dir / "refs").rglob("*.lock")):
            lock.unlink(missing_ok=True)
        self._git.run("symbolic-ref", "HEAD", f"refs/heads/{BRANCH}")
        if self._repo.head():
            with contextlib.suppress(GitError):  # The next sync reports it.
                self.check_out()
