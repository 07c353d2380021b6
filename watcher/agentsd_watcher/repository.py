"""One directory's view of its repository. Paths start at that directory.

Every method blocks, and none may be called from two threads at once.
"""

import contextlib
import errno
import glob
import os
import posixpath
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path, PurePosixPath

from agentsd_watcher.command import Command
from agentsd_watcher.commits import Commit, Identity
from agentsd_watcher.errors import GitBusy, GitError, Moved
from agentsd_watcher.files import MAX_LINKS, Folder, Route, leads_outside, too_large
from agentsd_watcher.last_blobs import LastBlobs
from agentsd_watcher.listing import MARK, covers, is_listing, members, read_listing
from agentsd_watcher.location import Location
from agentsd_watcher.objects import EXECUTABLE, FILE, LINK, TREE, Entry, Objects, blob_id
from agentsd_watcher.refs import Refs
from agentsd_watcher.signing import signed
from agentsd_watcher.writer import Advance, Intent, Writer

Files = Mapping[str, bytes | None]
"""Contents by path. None is a file that is absent."""

SELF = Identity("agentsd", "agentsd@localhost")


class Repository:
    """Reads and writes one directory's part of a git repository."""

    def __init__(self, location: Location, folder: Folder) -> None:
        self.location, self.folder = location, folder
        self.signing_key: Path | None = None
        self.commits_as_itself = False  # The committer's name is then agentsd, whoever the user is.
        self._prefix = location.prefix
        self.git = Command(location.root)
        self.objects = Objects(self.git, location.common_dir)
        self.refs = Refs(location, self.git)
        self._writer = Writer(location, self.git, self.objects, self.refs)
        self._last_index_rows: tuple[object, str] = (None, "")
        self.blobs = LastBlobs()
        self._listing = lru_cache(64)(self._read_listing)
        self.entries = lru_cache(64)(self._read_entries)

    def close(self) -> None:
        """Ends git's helper processes."""
        self.objects.close()

    @cached_property
    def user(self) -> Identity:
        """Whom `git commit` would name as the author."""
        line = self.git.text("var", "GIT_AUTHOR_IDENT", allow=(0, 128))
        return Identity.parse(line)[0] if line else SELF

    def head(self) -> str | None:
        """The checked-out commit, or None before the first."""
        return self.refs.read("HEAD")

    def obstacle(self) -> str | None:
        """Why the branch can't be committed to now. A write that a crash cut short is finished first."""
        try:
            self._writer.recover()
        except GitBusy as busy:
            return str(busy)
        except (GitError, OSError) as error:
            return f"an earlier write could not be finished: {error}"
        return self.refs.obstacle()

    def commit(self, commit_id: str) -> Commit:
        """A commit, by its id."""
        return self.objects.commit(commit_id)

    def resolve(self, revision: str) -> str | None:
        """The id of the commit that a name or an abbreviation means, if any."""
        if "\0" in revision:
            return None
        arguments = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        found = self.git.text(*arguments, allow=(0, 1, 128))
        return found if found.isalnum() else None

    def has(self, commit_id: str) -> bool:
        """True if this is the whole id of a commit that the repository has."""
        return self.resolve(commit_id) == commit_id

    def descends(self, commit_id: str, ancestor: str) -> bool:
        """True if `ancestor` is the commit or in its history."""
        if ancestor == commit_id or ancestor in self.commit(commit_id).parents:
            return True
        return self.git.text("merge-base", commit_id, ancestor, allow=(0, 1)) == ancestor

    def log(
        self, tips: Iterable[str], paths: Iterable[str], limit: int, *, first_parent: bool = False
    ) -> Iterator[Commit]:
        """The commits that touched `paths`, newest first. History is searched only as far as it is read."""
        specs, tips = self._pathspecs(list(paths)), list(tips)
        # From one tip the default order already puts children first, and it does not read the whole history.
        order = ["--date-order"] * (len(tips) > 1) + ["--first-parent"] * first_parent
        return map(self.commit, self.git.lines("rev-list", f"--max-count={limit}", *order, *tips, "--", *specs))

    def names(self, commit_id: str | None) -> list[str]:
        """The names at the top of the directory in a commit, sorted."""
        return sorted(self.entries(commit_id, ""))

    def read(self, commit_id: str | None, path: str) -> bytes | None:
        """A file's bytes in a commit, or None if it has no such file. An `OSError` says why it can't be used."""
        if is_listing(path):
            return self._listing(commit_id, path)
        entry = self._follow(commit_id, path)
        if entry is None:
            return None
        if not entry.is_file:
            raise OSError(errno.EINVAL, "is not a regular file")
        data, limit = self.blobs.content(path, entry.id), self.folder.limit(path)
        if data is not None and len(data) <= limit:
            return data
        if (data := self.objects.read_within(entry.id, limit)) is None:
            raise too_large(limit)
        return self.blobs.note(path, entry.id, data)

    def read_as_checked_out(self, commit_id: str, path: str) -> bytes | None:
        """A file's bytes in a commit, with the work tree's line ends where git's conversion is all that differs."""
        with contextlib.suppress(OSError):
            on_disk = self.folder.read(path)
            if not is_listing(path) and not self.differing(commit_id, {path: on_disk}):
                return on_disk
        return self.read(commit_id, path)

    def differing(self, commit_id: str | None, files: Files) -> dict[str, bytes | None]:
        """Those of `files` that differ from the commit's. A file that a listing has lost is given as None."""
        found: dict[str, bytes | None] = {}
        for path, data in files.items():
            if is_listing(path):
                with contextlib.suppress(OSError):
                    if (stored := self.read(commit_id, path)) != data:
                        found |= dict.fromkeys({*members(stored)} - {*members(data)})
            elif not self._same(self._id(commit_id, path), path, data):
                found[path] = data
        return found

    def staged(self, commit_id: str | None, paths: Iterable[str]) -> bool:
        """Whether the index departs from the commit for any of `paths`, or holds a conflict there."""
        places = {place for path in paths for place in self.folder.route(path).places}
        rows = (row.split("\t", 1) for row in self._index_rows(frozenset(places)).split("\0") if row)
        index = {(path.removeprefix(self._prefix), *fields.split()[1:]) for fields, path in rows}
        return index != {(place, entry.id, "0") for place in places if (entry := self.entry(commit_id, place))}

    def _index_rows(self, places: frozenset[str]) -> str:
        """What the index has at these places. Every agent that shares an edited file asks, so the answer is kept."""
        version = None
        with contextlib.suppress(FileNotFoundError):
            index = (self.location.git_dir / "index").stat()
            version = (index.st_ino, index.st_ctime_ns, index.st_size)
        if self._last_index_rows[0] != (places, version):
            literal = (f":(literal){self._prefix}{place}" for place in places)
            self._last_index_rows = (places, version), self.git.text("ls-files", "-z", "--stage", "--", *literal)
        return self._last_index_rows[1]

    def ignored(self, paths: Iterable[str]) -> dict[str, str]:
        """Those of `paths` that git would not add, and why."""
        head = self.head()
        new = {self.folder.route(path).real: path for path in paths if not self._id(head, path)}
        for real, path in new.items():
            if any((self.folder.path / parent / ".git").exists() for parent in PurePosixPath(real).parents[:-1]):
                return {path: "lies in another git repository"}
        # Git answers no question about a path beyond a link, which is what a mounted volume's folders are.
        asked = [real for real in new if (self.folder.path / real).parent.resolve() == (self.folder.path / real).parent]
        if not asked:
            return {}
        names = os.fsencode("\0".join(f"./{self._prefix}{real}" for real in asked))
        found = os.fsdecode(self.git.run("check-ignore", "-z", "--stdin", stdin=names, allow=(0, 1)))
        return {new[name.removeprefix(f"./{self._prefix}")]: "is git-ignored" for name in found.split("\0") if name}

    def draft(self, parent: str | None, files: Files, message: str, author: Identity) -> str:
        """Write a commit that changes only `files`, and the links to them. No ref points to it yet."""
        with self.objects.writing():
            return self.write_commit(self._tree_with(parent, files), [parent] if parent else [], message, author)

    def _tree_with(self, parent: str | None, files: Files) -> str:
        entries: dict[str, Entry | None] = {}
        for path, data in files.items():
            route = self._route(path, removing=data is None)
            if data is None:
                entries[route.real] = None
                continue
            for link, text in route.links.items():
                entries[link] = Entry(LINK, self.objects.write("blob", os.fsencode(text)))
            blob = self.objects.write("blob", self._as_stored(route.real, data))
            entries[route.real] = Entry(self._mode(parent, route.real), blob)
        changes = {self._prefix + path: entry for path, entry in entries.items()}
        return self.objects.write_tree(self.commit(parent).tree if parent else None, changes)

    def write_commit(self, tree: str, parents: Sequence[str], message: str, author: Identity) -> str:
        """Writes a commit object, signed if there is a key."""
        committer = Identity(SELF.name, self.user.email) if self.commits_as_itself else self.user
        header = [f"tree {tree}", *(f"parent {parent}" for parent in parents)]
        header += [f"author {author.stamped()}", f"committer {committer.stamped()}"]
        data = "\n".join([*header, "", message]).encode(errors="surrogateescape")
        return self.objects.write("commit", signed(data, self.signing_key) if self.signing_key else data)

    def advance(self, move: Advance, refs: Mapping[str, str | None]) -> None:
        """Move the branch, and `refs` with it. Raises `GitBusy` or `Moved` with nothing changed."""

        def plan() -> Intent:
            branch = self.refs.branch()
            if not branch or self.head() != move.old or not move.unless_changed():
                raise Moved("the branch or a file changed meanwhile")
            index: dict[str, Entry | None] = {}
            files = {}
            for path in move.paths:
                route = self._route(path, removing=self._id(move.new, path) is None)
                index |= {self._prefix + place: self.entry(move.new, place) for place in route.places}
                entry = self.entry(move.new, route.real)
                if path in move.write:
                    file = self.folder.target(path) if entry else self.folder.path / route.real
                    target = str(file.relative_to(self.location.root))
                    files[target] = (self._writer.disk_id(target), entry.id if entry else None)
            return Intent(branch, move.old, move.new, refs, index, files)

        try:
            self._writer.advance(plan)
        except OSError as error:
            raise GitError(f"could not write to the repository: {error}") from error

    def _read_listing(self, commit_id: str | None, path: str) -> bytes | None:
        return read_listing(path, partial(self._children, commit_id))

    def _read_entries(self, commit_id: str | None, folder: str) -> Mapping[str, Entry]:
        """The entries of a commit's folder. It has none if a link leads there."""
        found = self.entry(commit_id, folder)
        return self.objects.tree(found.id) if found and found.mode == TREE else {}

    def _children(self, commit_id: str | None, folder: str) -> dict[str, bool]:
        found = self._follow(commit_id, folder)
        entries = self.objects.tree(found.id) if found and found.mode == TREE else {}
        targets = {
            name: self._follow(commit_id, folder + name) if it.mode == LINK else it for name, it in entries.items()
        }
        return {name: bool(target and target.mode == TREE) for name, target in targets.items()}

    def _pathspecs(self, paths: list[str]) -> list[str]:
        listings = [path for path in paths if is_listing(path)]
        plain = [path for path in paths if not is_listing(path) and not any(covers(each, path) for each in listings)]
        folders = (listing.rpartition(MARK) for listing in listings)
        globs = [f":(glob){glob.escape(self._prefix + folder)}**/*{suffix}" for folder, _, suffix in folders]
        return [*(f":(literal){self._prefix}{path}" for path in plain), *globs]

    def _same(self, stored: str | None, path: str, data: bytes | None) -> bool:
        if data is None or stored is None:
            return data is None and stored is None
        if stored == self.blobs.id(path, data):
            return True
        return stored == blob_id(data.replace(b"\r\n", b"\n")) and self._as_stored(path, data) != data

    def _as_stored(self, path: str, data: bytes) -> bytes:
        """With core.autocrlf or a text attribute, git keeps other line ends in a commit than in the work tree."""
        if b"\r\n" not in data:
            return data
        plain = data.replace(b"\r\n", b"\n")
        converted = self.git.run("hash-object", "--stdin", f"--path={self._prefix}{path}", stdin=data)
        return plain if converted.decode().strip() == blob_id(plain) else data

    def _mode(self, parent: str | None, path: str) -> str:
        if (old := self.entry(parent, path)) and old.is_file:
            return old.mode
        file = self.folder.path / path
        if file.is_file() and file.stat().st_mode & stat.S_IXUSR:
            # Some mounts show every file as executable, and there git is set to pay no heed.
            heeded = self.git.text("config", "--type=bool", "--default=true", "core.fileMode") == "true"
            return EXECUTABLE if heeded else FILE
        return FILE

    def _route(self, path: str, *, removing: bool) -> Route:
        """The route to a file. To remove a link that leads to a file is to remove the link."""
        file = self.folder.path / path
        return Route({}, path) if removing and file.is_symlink() and file.exists() else self.folder.route(path)

    def _id(self, commit_id: str | None, path: str) -> str | None:
        try:
            entry = self._follow(commit_id, path)
        except OSError:
            return None
        return entry.id if entry else None

    def entry(self, commit_id: str | None, path: str) -> Entry | None:
        """The commit's entry at this path. A link is not followed."""
        entry = Entry(TREE, self.commit(commit_id).tree) if commit_id else None
        for part in filter(None, (self._prefix + path).split("/")):
            entry = self.objects.tree(entry.id).get(part) if entry and entry.mode == TREE else None
        return entry

    def _follow(self, commit_id: str | None, path: str, links: int = 0) -> Entry | None:
        folder, _, name = path.rpartition("/")
        if (entry := self.entries(commit_id, folder).get(name)) and entry.mode != LINK:
            return entry
        entry = Entry(TREE, self.commit(commit_id).tree) if commit_id else None
        parts = [*filter(None, (self._prefix + path).split("/"))]
        for depth, part in enumerate(parts):
            entry = self.objects.tree(entry.id).get(part) if entry and entry.mode == TREE else None
            if entry and entry.mode == LINK:
                link = os.fsdecode(self.objects.read(entry.id))
                real = posixpath.normpath(posixpath.join(*parts[:depth], link, *parts[depth + 1 :]))
                real = real.removeprefix(f"{self.location.root}/")
                if links >= MAX_LINKS or real.startswith(("/", "../")) or not real.startswith(self._prefix):
                    raise leads_outside()
                return self._follow(commit_id, real.removeprefix(self._prefix), links + 1)
        return entry
