"""Who keeps the time for cron triggers, and where deliveries are worked off."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Protocol

from agentsd.config.schema.triggers import TriggerConfig
from agentsd.triggers import cron
from agentsd.triggers.dispatcher import DeliveryDispatcher
from agentsd.util.threads import Tasks


class ScheduledTriggers(Protocol):
    """The triggers, as a scheduler that keeps the time for several nodes needs them."""

    def configs(self) -> list[TriggerConfig]:
        """The configuration of each active trigger."""

    def is_active(self, agent: str, trigger: str) -> bool:
        """True if the agent has that trigger now."""

    async def tick(self, at: float) -> None:
        """Fires the cron triggers that are due at this second."""


class Scheduler(Protocol):
    """Runs the triggers' work: in this process, or once for a whole cluster."""

    def start(self, triggers: ScheduledTriggers) -> None:
        """Begins to serve these triggers."""

    def deliver_soon(self, agent: str, trigger: str) -> None:
        """Has a trigger's inbox worked off."""

    def firings(self, config: TriggerConfig, since: float) -> AsyncIterator[datetime]:
        """The times after `since` at which this process is to fire a cron trigger, each as it comes."""

    def is_leader(self) -> bool:
        """True if this process reports what every node sees, such as a changed file."""

    async def drain(self) -> None:
        """Waits for the work that it has begun."""


class LocalScheduler:
    """The scheduler of a daemon on its own: a task for each trigger that has deliveries."""

    def __init__(self, dispatcher: DeliveryDispatcher) -> None:
        self._dispatcher = dispatcher
        self._woken: set[tuple[str, str]] = set()
        self._running: set[tuple[str, str]] = set()
        self._tasks = Tasks()

    def start(self, triggers: ScheduledTriggers) -> None:
        pass  # Each cron trigger keeps its own time.

    def deliver_soon(self, agent: str, trigger: str) -> None:
        self._woken.add((agent, trigger))
        if (agent, trigger) not in self._running:
            self._running.add((agent, trigger))
            self._tasks.start(self._deliver((agent, trigger)))

    def firings(self, config: TriggerConfig, since: float) -> AsyncIterator[datetime]:
        return cron.firings(config, since)

    def is_leader(self) -> bool:
        return True

    async def drain(self) -> None:
        await self._tasks.drain()

    async def _deliver(self, key: tuple[str, str]) -> None:
        try:
            while key in self._woken:
                self._woken.discard(key)
                await self._dispatcher.deliver_all(*key)
        finally:
            self._running.discard(key)
