"""One directory's view of its repository. Paths start at that directory.

Every method blocks, and none may be called from two threads at once.
"""

import errno
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import git

from agentsd_watcher.command import Command
from agentsd_watcher.commits import Commit, Identity
from agentsd_watcher.errors import GitBusy, GitError, Moved
from agentsd_watcher.files import Folder, leads_outside, too_large
from agentsd_watcher.location import Location
from agentsd_watcher.objects import FILE, LINK, TREE, Entry, Objects, blob_id
from agentsd_watcher.refs import Refs
from agentsd_watcher.writer import Advance, Intent, Writer

Files = Mapping[str, bytes | None]
"""Contents by path. None is a file that is absent."""

SELF = Identity("agentsd", "agentsd@localhost")
_MAX_LINKS = 8


class _Repo(git.Repo):
    GitCommandWrapperType = Command


class Repository:
    def __init__(self, location: Location, folder: Folder) -> None:
        self.location, self.folder = location, folder
        self._prefix = location.prefix
        self._git = Command(location.root)
        self._repo = _Repo(location.root, expand_vars=False)
        self._objects = Objects(self._git, location.common_dir)
        self.refs = Refs(location, self._repo, self._git)
        self._writer = Writer(location, self._git, self._objects, self.refs)

    def close(self) -> None:
        self._git.clear_cache()
        self._repo.git.clear_cache()

    @cached_property
    def user(self) -> Identity:
        """Whom `git commit` would name as the author."""
        line = self._git.text("var", "GIT_AUTHOR_IDENT", allow=(0, 128))
        return Identity.parse(line)[0] if line else SELF

    def head(self) -> str | None:
        return self.refs.read("HEAD")

    def obstacle(self) -> str | None:
        """Why the branch can't be committed to now. A write that a crash cut short is finished first."""
        try:
            self._writer.recover()
        except GitBusy as busy:
            return str(busy)
        return self.refs.obstacle()

    def commit(self, commit_id: str) -> Commit:
        return self._objects.commit(commit_id)

    def resolve(self, revision: str) -> str | None:
        if "\0" in revision:
            return None
        arguments = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        found = self._git.text(*arguments, allow=(0, 1, 128))
        return found if found.isalnum() else None

    def descends(self, commit_id: str, ancestor: str) -> bool:
        if ancestor == commit_id or ancestor in self.commit(commit_id).parents:
            return True
        return self._git.text("merge-base", commit_id, ancestor, allow=(0, 1)) == ancestor

    def log(self, tips: Iterable[str], paths: Iterable[str], limit: int) -> Iterator[Commit]:
        """The commits that touched `paths`, newest first."""
        specs = [f":(literal){self._prefix}{path}" for path in paths]
        tips = list(tips)
        # From one tip the default order already puts children first, and it does not read the whole history.
        order = ["--date-order"] if len(tips) > 1 else []
        found = self._git.text("rev-list", f"--max-count={limit}", *order, *tips, "--", *specs)
        return map(self.commit, found.split())

    def read(self, commit_id: str | None, path: str) -> bytes | None:
        """As `Folder.read`, from a commit."""
        _, entry = self._follow(commit_id, path)
        if entry is None:
            return None
        if not entry.is_file:
            raise OSError(errno.EINVAL, "is not a regular file")
        if self._objects.size(entry.id) > self.folder.max_bytes:
            raise too_large(self.folder.max_bytes)
        return self._objects.read(entry.id)

    def differing(self, commit_id: str | None, files: Files) -> dict[str, bytes | None]:
        """Those of `files` that the commit does not have just so."""
        return {path: data for path, data in files.items() if not self._same(self._id(commit_id, path), path, data)}

    def staged(self, files: Files) -> bool:
        """Whether the index has all of `files` just so."""
        listing = self._git.text("ls-files", "-z", "--stage", "--", *(f":(literal){self._prefix}{p}" for p in files))
        rows = (row.split("\t", 1) for row in listing.split("\0") if row)
        ids = {path: fields.split()[1] for fields, path in rows}
        return all(self._same(ids.get(self._prefix + path), path, data) for path, data in files.items())

    def ignored(self, paths: Iterable[str]) -> list[str]:
        head = self.head()
        real = {str(self.folder.target(path)): path for path in paths if not self._id(head, path)}
        # A mounted volume keeps its generations in hidden folders, and the visible names are what counts.
        asked = {file: path for file, path in real.items() if "/.." not in file}
        if not asked:
            return []
        found = self._git.run("check-ignore", "-z", "--stdin", stdin=os.fsencode("\0".join(asked)), allow=(0, 1))
        return [asked[file] for file in os.fsdecode(found).split("\0") if file]

    def draft(self, parent: str | None, files: Files, message: str, author: Identity) -> str:
        """Write a commit that changes only `files`. No ref points to it yet."""
        changes: dict[str, Entry | None] = {}
        for path, data in files.items():
            real, old = self._place(parent, path, removing=data is None)
            mode = old.mode if old and old.is_file else FILE
            changes[self._prefix + real] = None if data is None else Entry(mode, self._objects.write("blob", data))
        tree = self._objects.write_tree(self.commit(parent).tree if parent else None, changes)
        header = [f"tree {tree}", *([f"parent {parent}"] if parent else [])]
        header += [f"author {author.stamped()}", f"committer {self.user.stamped()}"]
        return self._objects.write("commit", "\n".join([*header, "", message]).encode(errors="surrogateescape"))

    def advance(self, move: Advance, refs: Mapping[str, str | None]) -> None:
        """Move the branch, and `refs` with it. Raises `GitBusy` or `Moved` with nothing changed."""

        def plan() -> Intent:
            branch = self.refs.branch()
            if not branch or self.head() != move.old or not move.unless_changed():
                raise Moved("the branch or a file changed meanwhile")
            index, files = {}, {}
            for path in move.paths:
                real, entry = self._place(move.new, path, removing=False)
                index[self._prefix + real] = entry
                if path in move.write:
                    file = self.folder.target(path) if entry else self.folder.path / path
                    target = str(file.relative_to(self.location.root))
                    files[target] = (self._writer.disk_id(target), entry.id if entry else None)
            return Intent(branch, move.old, move.new, refs, index, files)

        try:
            self._writer.advance(plan)
        except OSError as error:
            raise GitError(f"could not write to the repository: {error}") from error

    def _same(self, stored: str | None, path: str, data: bytes | None) -> bool:
        if data is None or stored is None:
            return data is None and stored is None
        if stored == blob_id(data):
            return True
        # With core.autocrlf or an eol attribute, git itself gives the work tree other line ends than the commit.
        if b"\r\n" not in data or stored != blob_id(data.replace(b"\r\n", b"\n")):
            return False
        converted = self._git.run("hash-object", "--stdin", f"--path={self._prefix}{path}", stdin=data)
        return converted.decode().strip() == stored

    def _id(self, commit_id: str | None, path: str) -> str | None:
        _, entry = self._place(commit_id, path, removing=False)
        return entry.id if entry else None

    def _place(self, commit_id: str | None, path: str, *, removing: bool) -> tuple[str, Entry | None]:
        """Where a write to `path` goes: through a committed link, unless that is being removed or leads nowhere."""
        try:
            return (path, None) if removing else self._follow(commit_id, path)
        except OSError:
            return path, None

    def _follow(self, commit_id: str | None, path: str, links: int = 0) -> tuple[str, Entry | None]:
        entry = Entry(TREE, self.commit(commit_id).tree) if commit_id else None
        parts = (self._prefix + path).split("/")
        for depth, part in enumerate(parts):
            entry = self._objects.tree(entry.id).get(part) if entry and entry.mode == TREE else None
            if entry and entry.mode == LINK:
                link = os.fsdecode(self._objects.read(entry.id))
                real = posixpath.normpath(posixpath.join(*parts[:depth], link, *parts[depth + 1 :]))
                if links >= _MAX_LINKS or real.startswith(("/", "../")) or not real.startswith(self._prefix):
                    raise leads_outside()
                return self._follow(commit_id, real.removeprefix(self._prefix), links + 1)
        return path, entry
