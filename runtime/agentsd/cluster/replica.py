"""Keeps this node's agents at what the cluster's history says, and lets one node at a time add to it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, get_args

from agentsd.changes.pipeline.peers import LockName, Peers
from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.cluster.connections import AdvisoryLock
from agentsd.cluster.shared_history import VERSION, SharedHistory
from agentsd.errors import Unavailable
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.store.database import FENCE
from agentsd.store.postgres import Postgres
from agentsd.store.store import Store
from agentsd.util.threads import Tasks, Worker
from agentsd_watcher import GitError

_CONNECT_SECONDS = 2


class Replica(Peers):
    """The cluster's `Peers`: advisory locks, and the adoption of what other nodes commit."""

    exist = True

    def __init__(self, postgres: Postgres, store: Store, source: Source, git: Worker, registry: Registry) -> None:
        self.history = SharedHistory(source, store.database)
        self.after_pull: list[Callable[[set[str]], Coroutine[Any, Any, None]]] = []  # Each gets the refs that moved.
        self._store = store
        self._source = source
        self._git = git
        self._registry = registry
        self._locks = {name: AdvisoryLock(postgres, name) for name in get_args(LockName)}
        self._still = asyncio.Lock()  # The clone takes nothing in between the plan of a change and its commit.
        self._unadopted: set[str] = set()  # the agents whose newest commit is in the clone, and does not serve yet
        self._connecting_until: dict[str, float] = {}
        self._tasks = Tasks()

    async def open(self, pipeline: Pipeline) -> None:
        """Brings the clone to the cluster's history. From then on, peers' changes go to `pipeline`."""
        self._pipeline = pipeline
        await self._git.run(self.history.open)

    async def close(self) -> None:
        """Gives up the locks."""
        await self._tasks.drain()
        for lock in self._locks.values():
            await lock.connection.aclose()

    async def refresh(self) -> None:
        """Returns once every change that was committed before the call serves here."""
        version = await self._store.database.run(lambda db: db.scalar(VERSION))
        if version != self.history.version or self._unadopted:
            await self._tasks.finish(self._refresh(version))

    async def servers_tried(self, handle: AgentHandle) -> None:
        """Waits briefly for the servers of a revision just adopted, so that the agent's next turn has its tools."""
        family = handle.parent or handle
        if family.revision and (left := self._connecting_until.get(family.name, 0) - time.monotonic()) > 0:
            await family.revision.resources.servers_tried(left)

    async def compact(self) -> None:
        """Folds the history's packs into one, once there are many."""
        await self._git.run(self.history.compact)

    async def drop_unreachable(self) -> None:
        await self._git.run(self.history.compact, now=True)

    @contextlib.asynccontextmanager
    async def lock(self, name: LockName) -> AsyncIterator[None]:
        async with self._locks[name].acquired():
            if name != "change":
                await asyncio.gather(self.refresh(), self._store.agent_state.load())
                yield
                return
            async with self._still:
                await self._catch_up()
                self.history.fence = FENCE.get()
                try:
                    yield
                finally:
                    self.history.fence = None

    async def confirm(self, name: LockName) -> None:
        await self._locks[name].confirm()

    async def _refresh(self, version: int | None) -> None:
        async with self._still:
            if version != self.history.version or self._unadopted:
                await self._catch_up()

    def _note_moved(self, moved: set[str]) -> None:
        serving = self._source.serving_ref("")
        names = (ref.removeprefix(serving) for ref in moved if ref.startswith(serving))
        self._unadopted |= set(filter(self._registry.wants, names))

    async def _catch_up(self) -> None:
        try:
            moved = await self._git.run(self.history.pull, self._note_moved)
            for name in sorted(self._unadopted):
                handle = self._registry.reserve(name)
                await self._pipeline.adopt(handle)
                self._connecting_until[name] = time.monotonic() + _CONNECT_SECONDS
                self._unadopted.discard(name)
        except (GitError, OSError) as error:
            raise Unavailable(f"this node's clone can't follow the cluster: {error}") from error
        for listener in self.after_pull if moved else ():
            self._tasks.start(listener(moved))
