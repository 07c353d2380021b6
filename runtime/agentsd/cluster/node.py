"""`Node`: makes the cluster's versions of the interfaces, and does the chores that keep this process in step."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from agentsd.approvals.service import Approvals
from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.cluster.connections import EVERYONE, Notifications
from agentsd.cluster.dispatcher import ClusterDispatcher
from agentsd.cluster.hand_over import UnbuiltAgents
from agentsd.cluster.job_queue import Jobs
from agentsd.cluster.members import CLIENT, Members, new_id
from agentsd.cluster.replica import Replica
from agentsd.cluster.scheduler import ClusterScheduler
from agentsd.errors import InvalidInput, Unavailable
from agentsd.gitops.syncer import Syncer
from agentsd.history.sources.source import PROPOSALS, Source
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.settings import Settings
from agentsd.store.store import Store
from agentsd.telemetry.events import Event, Events
from agentsd.telemetry.node_report import NodeDict, NodeSettings, Serving
from agentsd.triggers.dispatcher import DeliveryDispatcher
from agentsd.turns.runner import TurnRunner
from agentsd.util.threads import Tasks, Worker, in_thread

log = logging.getLogger(__name__)
NOBODY = "(cluster)"
_BEAT_SECONDS, _CHORE_SECONDS = 0.5, 5


class Node:
    """This process as a member of the cluster. Unless it is `live` it only shares the history and the store."""

    def __init__(
        self, settings: Settings, events: Events, source: Source, git: Worker, registry: Registry, *, live: bool
    ) -> None:
        self.id = new_id()
        self.store = Store(source.state_dir, settings, CLIENT + self.id if live else "agentsd")
        postgres = self.store.database.postgres
        assert postgres
        self.peers = Replica(postgres, self.store, source, git, registry)
        self._postgres = postgres
        self._settings = settings
        self._events = events
        self._registry = registry
        self._live = live
        self._members = Members(postgres, self.id, settings.node_timeout)
        self._unbuilt = UnbuiltAgents(registry, self._members)
        self._notifications = Notifications(postgres, self.id)
        self._jobs = Jobs(postgres, self.store.database, self._notifications, self.id)
        self._follows: NodeSettings = {"branch": settings.branch, "push_branch": settings.push_branch}
        if settings.env:
            self._follows["env"] = settings.env
        self._presence = Tasks()
        self._chores = Tasks()
        self._behind: str | None = None
        self._stopping = False

    async def join(self, pipeline: Pipeline) -> None:
        """Joins the cluster and takes in its history, before any agent is loaded."""
        await self._members.load()
        for other in self._members.known:
            if other.silent_for < self._settings.node_timeout and other.serving["follows"] != self._follows:
                theirs = " ".join(
                    f"--{key.replace('_', '-')} {value}" for key, value in other.serving["follows"].items()
                )
                raise InvalidInput(f"the node {other.id} runs with {theirs}, and all nodes must agree")
        if self._live:
            await self._heartbeat()
            self._presence.start(_every(_BEAT_SECONDS, self._heartbeat))
            self._presence.start(_every(2 * _BEAT_SECONDS, self._evict))
        await self.peers.open(pipeline)
        await in_thread(self._settings.cluster_marker.touch)

    def dispatcher(self, runner: TurnRunner) -> ClusterDispatcher:
        """Sends turns through the cluster's queue. `runner` answers those that fall to this node."""

        async def current(agent: str) -> AgentHandle | None:
            await asyncio.gather(self.peers.refresh(), self.store.refresh(agent))
            if handle := self._registry.find(agent):
                await self.peers.servers_tried(handle)
            return self._registry.find(agent)

        watch = self.store.conversations.watch
        watch.tell_peers = partial(self._notifications.send, EVERYONE, "changed")
        self._notifications.listeners["changed"] = watch.wake
        room = self._settings.max_queued_turns
        return ClusterDispatcher(
            self._jobs, self._notifications, self.store.database, runner, room, current, self._unbuilt
        )

    def scheduler(self, dispatcher: DeliveryDispatcher) -> ClusterScheduler:
        """Sends the triggers' work through the cluster's queue."""
        self._scheduler = ClusterScheduler(
            self._jobs, self.store.inbox, dispatcher, self._members, self.id, self._keep_up, self._unbuilt
        )
        return self._scheduler

    async def start(self, approvals: Approvals, syncer: Syncer) -> None:
        """Begins to take work, once the agents serve and their triggers run."""

        async def after_pull(moved: set[str]) -> None:
            with contextlib.suppress(Unavailable):
                if any(PROPOSALS in ref for ref in moved):
                    await self.store.agent_state.load()
                    await approvals.review()
                await syncer.follow_peers()

        self.peers.after_pull.append(after_pull)
        self._notifications.listeners["history"] = self._on_history
        self._presence.start(self._notifications.keep_listening())
        self._presence.start(self._notifications.keep_sending())
        await self._jobs.start()
        await self._heartbeat()
        self._chores.start(_every(2 * _BEAT_SECONDS, self._keep_up))
        self._chores.start(_every(_BEAT_SECONDS, self._jobs.recover))
        self._chores.start(_every(_CHORE_SECONDS, self._tidy))

    async def stop_work(self, seconds: float) -> None:
        """Takes no more work. What it has begun gets `seconds` to end."""
        self._stopping = True
        await self._jobs.stop(seconds)
        self.peers.after_pull.clear()
        self._notifications.listeners.pop("history", None)
        await self._chores.cancel()

    async def leave(self) -> None:
        """Leaves the cluster."""
        with self._members.deadline():
            await self._presence.cancel()
            await self.peers.close()
            await self._members.leave()
        await in_thread(self._jobs.engine.close)
        self._postgres.release_closed()

    def require_ready(self) -> None:
        """Raises `Unavailable` while the database is away, or this node can't keep up with it."""
        self._members.require_database()
        if self._behind:
            raise Unavailable(self._behind)

    async def take_in_changes(self) -> None:
        """Adopts what other nodes have committed."""
        await self.peers.refresh()

    async def refresh(self) -> None:
        """Learns all that other nodes have done, so that a report from this one is as good as any."""
        await asyncio.gather(self.peers.refresh(), self.store.refresh(), self._members.load())

    def nodes(self) -> list[NodeDict]:
        """A report of each node."""
        reports = [each.as_dict() for each in self._members.known]
        return [{**each, **self._serving(), "this": True} if each["node"] == self.id else each for each in reports]

    def commits_of(self, handle: AgentHandle) -> dict[str, str | None]:
        """The commit of an agent that each node serves."""
        family = handle.parent or handle
        known = {each.id: each.serving["agents"].get(family.name) for each in self._members.known}
        return known | {self.id: family.serving_commit}

    def _serving(self) -> Serving:
        return {
            "commit": self.peers.history.head,
            "agents": {handle.name: handle.serving_commit for handle in self._registry.roots()},
            "unbuilt": [handle.name for handle in self._unbuilt.handles()],
            "follows": self._follows,
            "stopping": self._stopping,
        }

    async def _heartbeat(self) -> None:
        await self._members.heartbeat(self._serving())

    async def _evict(self) -> None:
        for node in await self._members.evict_the_silent():
            message = f"{node} has been silent for {self._settings.node_timeout:g} seconds; its work is taken over"
            self._events.publish(Event(NOBODY, "node_lost", message, data={"lost": node}))

    def _on_history(self) -> None:
        self._chores.start(_quietly(self.peers.refresh))

    async def _keep_up(self) -> None:
        try:
            await asyncio.gather(self.peers.refresh(), self.store.agent_state.load())
        except Unavailable as error:
            self._behind = str(error)
            raise
        self._behind = None

    async def _tidy(self) -> None:
        await self.refresh()
        if self._scheduler.is_leader():
            await self._scheduler.mend()
            await self._jobs.ask(self._jobs.engine.sweep)
            await self.peers.compact()


async def _quietly(chore: Callable[[], Awaitable[object]]) -> None:
    """An outage shows in `/readyz` and the sync's status, and the chore is due again soon."""
    try:
        await chore()
    except Unavailable:
        pass
    except Exception:  # A chore that had ended for good would go unnoticed.
        log.exception("a chore of the cluster failed")


async def _every(seconds: float, chore: Callable[[], Awaitable[object]]) -> None:
    while True:
        await _quietly(chore)
        await asyncio.sleep(seconds)
