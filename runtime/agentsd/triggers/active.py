"""`ActiveTrigger`: a trigger that runs, and its status."""

import asyncio
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NotRequired

from agentsd.config.schema.triggers import TriggerConfig
from agentsd.registry.handle import AgentHandle
from agentsd.triggers import cron
from agentsd.util.shapes import Time, TypedDict


class TriggerStatus(TypedDict):
    """The state of a trigger."""

    type: Literal["cron", "webhook", "file_watch", "event", "slack"]
    error: str | None
    next: NotRequired[Time | None]
    """When a cron trigger is next due."""


@dataclass(eq=False)
class ActiveTrigger:
    """A trigger of a serving revision, with the task that is its source."""

    handle: AgentHandle
    name: str
    config: TriggerConfig
    task: asyncio.Task[None] | None = None
    error: str | None = None
    _next_slot: datetime | None = None

    def next_time(self) -> str | None:
        """When a cron trigger is next due. It is worked out once for each slot."""
        now = time.time()
        if self._next_slot is None or self._next_slot.timestamp() <= now:
            self._next_slot = next(cron.slots(self.config, now), None)
        return self._next_slot.isoformat() if self._next_slot else None

    @property
    def identity(self) -> object:
        """What its task depends on. A new message or notify URL does not restart it."""
        config = self.config
        return config.type, config.schedule, config.timezone, config.path, config.patterns
