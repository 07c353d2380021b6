"""Reads and writes git objects without touching the index, the work tree or any ref."""

import contextlib
import hashlib
import math
import os
import re
import tempfile
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from agentsd_watcher.cat_file import CatFile
from agentsd_watcher.command import Command
from agentsd_watcher.commits import Commit
from agentsd_watcher.durable import sync_all

FILE, EXECUTABLE, LINK, TREE = "100644", "100755", "120000", "40000"
_TREE_ENTRY = re.compile(rb"(\d+) ([^\0]+)\0(.{20})", re.DOTALL)


class Entry(NamedTuple):
    """An entry of a tree."""

    mode: str
    id: str

    @property
    def is_file(self) -> bool:
        """True for a plain or executable file."""
        return self.mode.startswith("100")


def blob_id(data: bytes) -> str:
    """The id that git gives these bytes."""
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


class Objects:
    """A repository's object store."""

    def __init__(self, git: Command, common_dir: Path) -> None:
        self._cat_file = CatFile(git)
        self._folder = common_dir / "objects"
        self.commit = lru_cache(256)(self._read_commit)
        self.tree = lru_cache(64)(self._read_tree)
        self._just_written: deque[tuple[str, bytes]] = deque(maxlen=8)  # A commit reads its own objects back.
        self._drafts: dict[str, Path] | None = None  # by id, within `writing`

    def close(self) -> None:
        """Ends git's helper process."""
        self._cat_file.close()

    def read(self, object_id: str) -> bytes:
        """An object's content."""
        return self.read_within(object_id, math.inf) or b""

    def read_within(self, object_id: str, limit: float) -> bytes | None:
        """An object's content, or None if it has more than `limit` bytes."""
        data = dict(self._just_written).get(object_id)
        return data if data is not None and len(data) <= limit else self._cat_file.read(object_id, limit)

    def write(self, kind: str, data: bytes) -> str:
        """Stores an object durably, and returns its id. Within `writing`, it is stored when that ends."""
        whole = b"%b %d\0%b" % (kind.encode(), len(data), data)
        object_id = hashlib.sha1(whole, usedforsecurity=False).hexdigest()
        with self.writing() as drafts:
            if object_id not in drafts:
                descriptor, draft = tempfile.mkstemp(prefix="tmp_obj_", dir=self._folder)  # `git gc` knows the name.
                drafts[object_id] = Path(draft)
                with os.fdopen(descriptor, "wb") as file:
                    os.fchmod(descriptor, 0o444)
                    file.write(zlib.compress(whole, zlib.Z_BEST_SPEED))
        self._just_written.append((object_id, data))
        return object_id

    @contextlib.contextmanager
    def writing(self) -> Iterator[dict[str, Path]]:
        """Syncs the objects that a block writes together, at its end. Until then git does not have them."""
        if self._drafts is not None:
            yield self._drafts
            return
        drafts = self._drafts = {}
        try:
            yield drafts
            sync_all([*drafts.values()])
            for object_id in list(drafts):  # in order, so that no object is there before those that it names
                _move_into_place(drafts[object_id], self._folder / object_id[:2] / object_id[2:])
                del drafts[object_id]
        finally:
            self._drafts = None
            for draft in drafts.values():
                draft.unlink(missing_ok=True)

    def write_tree(self, tree_id: str | None, changes: Mapping[str, Entry | None]) -> str:
        """A copy of a tree with the given paths replaced, or removed where the entry is None."""
        return self._rewrite(tree_id, changes) or self.write("tree", b"")

    def _rewrite(self, tree_id: str | None, changes: Mapping[str, Entry | None]) -> str | None:
        entries: dict[str, Entry | None] = dict(self.tree(tree_id)) if tree_id else {}
        nested: dict[str, dict[str, Entry | None]] = {}
        for path, entry in changes.items():
            name, _, rest = path.partition("/")
            if rest:
                nested.setdefault(name, {})[rest] = entry
            else:
                entries[name] = entry
        for name, inner in nested.items():
            old = entries.get(name)
            subtree = self._rewrite(old.id if old and old.mode == TREE else None, inner)
            entries[name] = Entry(TREE, subtree) if subtree else None
        # Git orders a subtree as if its name ended in a slash.
        rows = sorted(
            (os.fsencode(name) + b"/" * (entry.mode == TREE), entry) for name, entry in entries.items() if entry
        )
        data = b"".join(b"%b %b\0%b" % (e.mode.encode(), name.rstrip(b"/"), bytes.fromhex(e.id)) for name, e in rows)
        return self.write("tree", data) if data else None

    def _read_commit(self, commit_id: str) -> Commit:
        return Commit.parse(commit_id, self.read(commit_id))

    def _read_tree(self, tree_id: str) -> Mapping[str, Entry]:
        rows = _TREE_ENTRY.findall(self.read(tree_id))
        return {os.fsdecode(name): Entry(mode.decode(), raw.hex()) for mode, name, raw in rows}


def _move_into_place(draft: Path, file: Path) -> None:
    """Makes the object's folder if it is missing. Packing removes the empty ones at any moment, so it tries again."""
    for _ in range(3):
        with contextlib.suppress(FileNotFoundError):
            draft.rename(file)
            return
        file.parent.mkdir(exist_ok=True)
    draft.rename(file)
