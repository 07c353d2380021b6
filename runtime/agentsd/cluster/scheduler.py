"""Triggers in a cluster: DBOS keeps the time, and each trigger's deliveries are a line of the queue."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from agentsd.cluster.hand_over import UnbuiltAgents
from agentsd.cluster.job_queue import Job, Jobs
from agentsd.cluster.members import Members
from agentsd.config.schema.triggers import TriggerConfig
from agentsd.errors import Unavailable
from agentsd.registry.handle import AgentHandle
from agentsd.store.inbox import Inbox
from agentsd.triggers import cron
from agentsd.triggers.dispatcher import DeliveryDispatcher
from agentsd.triggers.scheduler import ScheduledTriggers
from agentsd.util.threads import Tasks


@dataclass(eq=False, repr=False)
class ClusterScheduler:
    """The cluster's `Scheduler`. DBOS says only at which seconds to look; what is due is decided as on one daemon."""

    _jobs: Jobs
    _inbox: Inbox
    _dispatcher: DeliveryDispatcher
    _members: Members
    _node: str
    _refresh: Callable[[], Awaitable[None]]
    _unbuilt: UnbuiltAgents

    def __post_init__(self) -> None:
        self._unscheduled = False
        self._tasks = Tasks()

    def start(self, triggers: ScheduledTriggers) -> None:
        self._triggers = triggers
        self._jobs.handlers |= {"round": self._round, "tick": self._tick}

    def deliver_soon(self, agent: str, trigger: str) -> None:
        self._soon(self._jobs.offer(f"trigger {agent}/{trigger}", {"kind": "round", "of": [agent, trigger]}))

    async def firings(self, config: TriggerConfig, since: float) -> AsyncIterator[datetime]:
        if not self._unscheduled:
            self._unscheduled = True
            self._soon(self._schedule())
        if missed := cron.latest(config, since, time.time()):
            yield missed  # Later ones come as ticks, on any node.

    def is_leader(self) -> bool:
        return self._members.leader == self._node

    async def drain(self) -> None:
        await self._tasks.drain()

    async def mend(self) -> None:
        """Does what was left undone by a node that died between two steps, or by an outage."""
        await self._schedule()
        for agent, trigger in await self._inbox.waiting():
            if self._triggers.is_active(agent, trigger) or await self._unbuilt.able_peer(agent):
                self.deliver_soon(agent, trigger)

    async def _schedule(self) -> None:
        try:
            await self._refresh()
        finally:
            self._unscheduled = False
        elsewhere = [config for handle in self._unbuilt.handles() for config in _cron_triggers(handle)]
        configs = [*self._triggers.configs(), *elsewhere]
        schedules = {config.schedule: config for config in configs if config.type == "cron"}
        await self._jobs.tick_at({0}.union(*map(cron.seconds_of, schedules.values())))

    def _soon(self, work: Coroutine[Any, Any, None]) -> None:
        async def attempt() -> None:
            with contextlib.suppress(Unavailable):  # `mend` makes up for it.
                await work

        self._tasks.start(attempt())

    async def _round(self, job: Job) -> Job:
        await self._refresh()
        await self._unbuilt.hand_over(job["of"][0])
        await self._dispatcher.deliver_all(*job["of"])
        return {}

    async def _tick(self, job: Job) -> Job:
        await self._refresh()
        if agent := job.get("for"):
            await self._unbuilt.hand_over(agent)
        else:
            for handle in filter(_cron_triggers, self._unbuilt.handles()):  # A slot that two nodes fire is stored once.
                await self._jobs.offer(f"tick {handle.name}", {"kind": "tick", "at": job["at"], "for": handle.name})
        await self._triggers.tick(job["at"])
        return {}


def _cron_triggers(root: AgentHandle) -> list[TriggerConfig]:
    """The cron triggers in the newest commit of an agent and its children, whether or not it serves here."""
    baselines = filter(None, (handle.baseline for handle in (root, *root.state.children.values())))
    return [config for each in baselines for config in each.spec.config.triggers.values() if config.type == "cron"]
