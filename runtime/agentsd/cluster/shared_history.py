"""The cluster's git history, of which each clone is a cache. Every method blocks, on the git thread.

One row holds the shared refs and a version. A change stores its objects as a pack and moves that row from the
version that it was planned on, in one transaction, and only then moves the clone's refs.
"""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, update

from agentsd.cluster.connections import EVERYONE
from agentsd.errors import InvalidInput
from agentsd.history.sources.source import Source
from agentsd.store.database import Database, Fence
from agentsd.store.tables import git_head, git_packs
from agentsd_watcher import GitError, Moved
from agentsd_watcher.clone import BRANCH, Clone
from agentsd_watcher.packs import pack_between, take_in

VERSION = select(func.coalesce(func.max(git_head.c.version), 0))
_HEAD = f"refs/heads/{BRANCH}"
_MOST_PACKS = 200


class SharedHistory:
    """Keeps a clone's refs and objects the same as the database's."""

    def __init__(self, source: Source, database: Database) -> None:
        self._source, self._repo, self._database = source, source.repo, database
        self._deployment = json.dumps({"path": source.location.prefix.removesuffix("/")})
        self._refs: dict[str, str] = {}
        self.version = 0
        self.fence: Fence | None = None  # of the work on whose behalf refs move now

    @property
    def head(self) -> str | None:
        """The live branch's tip."""
        return self._refs.get(_HEAD)

    def open(self) -> None:
        """Brings the clone in step. One that has run alone gives its history to a database that has none."""
        Clone(self._repo).tidy()
        self._refs = self._local()
        self._database.transact(self.seed, "history")
        self.pull()
        self._repo.refs.sharing = self._sharing

    def seed(self, db: Connection) -> None:
        """Stores the clone's history, if the database has none."""
        if db.scalar(VERSION) == 0 and _HEAD in (refs := self._local()):
            self._store(db, refs, pack_between(self._repo, (), set(refs.values())))

    def pull(self, tell: Callable[[set[str]], object] = len) -> set[str]:
        """Takes in what others stored, and names the refs that moved. `tell` gets them before `version` shows it."""

        def read(db: Connection) -> tuple[Any, list[bytes]]:
            row = db.execute(select(git_head).where(git_head.c.version != self.version)).first()
            newer = select(git_packs.c.pack).where(git_packs.c.version > self.version).order_by(git_packs.c.version)
            return row, list(db.scalars(newer)) if row else []

        row, packs = self._database.transact(read)
        if row is None:
            return set()
        if row.deployment != self._deployment:
            raise InvalidInput(f"this cluster follows the path {json.loads(row.deployment)['path'] or '.'!r}")
        if row.version < self.version:  # The database was restored from a backup, and it has the last word.
            self.version = 0
            return self.pull(tell)
        for pack in packs:
            take_in(self._repo, pack)
        refs = json.loads(row.refs)
        moved = {name: refs.get(name) for name in refs | self._refs if refs.get(name) != self._refs.get(name)}
        if moved:
            self._repo.refs.update_here(moved, "from the cluster")
        tell(set(moved))
        self._refs, self.version = refs, row.version
        if _HEAD in moved:
            with contextlib.suppress(GitError, OSError):  # Only tools can notice, and the next move tries again.
                Clone(self._repo).check_out()
        return set(moved)

    def compact(self, *, now: bool = False) -> None:
        """Folds many packs into one, so that a new node need not read one for each change ever made.

        With `now` it folds however few there are, which leaves out what no ref leads to any more.
        """
        older = git_packs.c.version <= self.version
        count = self._database.transact(lambda db: db.execute(select(func.count()).where(older)).scalar_one())
        if count < (1 if now else _MOST_PACKS):
            return
        whole = pack_between(self._repo, (), set(self._refs.values()))

        def replace(db: Connection) -> None:
            if db.execute(delete(git_packs).where(older)).rowcount:
                db.execute(insert(git_packs).values(version=self.version, pack=whole))

        self._database.transact(replace, "packs")

    @contextlib.contextmanager
    def _sharing(self, moves: Mapping[str, str | None]) -> Iterator[None]:
        moves = {name: new for name, new in moves.items() if self._is_shared(name) and self._refs.get(name) != new}
        if not moves:
            yield
            return
        refs = {name: commit for name, commit in {**self._refs, **moves}.items() if commit}
        known = {self._refs[name] for name in (_HEAD, *moves) if name in self._refs}
        pack = pack_between(self._repo, known, set(filter(None, moves.values())))
        self._database.transact(lambda db: self._store(db, refs, pack), "history", self.fence)
        yield  # If the clone fails to follow, it stays a version behind and the next pull mends it.
        self._refs, self.version = refs, self.version + 1

    def _store(self, db: Connection, refs: dict[str, str], pack: bytes) -> None:
        row = {"version": self.version + 1, "refs": json.dumps(refs)}
        if self.version == 0 and db.scalar(VERSION) == 0:
            db.execute(insert(git_head).values(id=1, deployment=self._deployment, **row))
        elif not db.execute(update(git_head).where(git_head.c.version == self.version).values(row)).rowcount:
            raise Moved("another node changed the history meanwhile")
        db.execute(insert(git_packs).values(version=row["version"], pack=pack))
        db.execute(select(func.pg_notify(EVERYONE, '["history"]')))

    def _local(self) -> dict[str, str]:
        found = {f"refs/{name}": commit for name, commit in self._repo.refs.under("refs/").items()}
        return {name: commit for name, commit in found.items() if self._is_shared(name)}

    def _is_shared(self, ref: str) -> bool:
        """What a node has fetched, and which commit it has seen applied, are its own."""
        namespace = self._source.namespace
        return ref.startswith(("refs/heads/", namespace)) and ref != f"{namespace}applied"
