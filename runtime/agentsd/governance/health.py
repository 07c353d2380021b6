"""Suspension: by an operator, or after turns have failed or looped."""

import time
from collections import Counter
from datetime import UTC, datetime
from typing import Any

from agentsd.changes.slot import Slot
from agentsd.errors import AgentsdError, TurnError, Unavailable
from agentsd.events import Event, Events
from agentsd.store.standing import Standing
from agentsd.text import one_line


class Looping(TurnError):
    """The model kept making the same tool call."""


class Health:
    def __init__(self, standing: Standing, events: Events) -> None:
        self._standing, self._events = standing, events
        self._failures: Counter[str] = Counter()

    def suspension(self, slot: Slot) -> dict[str, Any] | None:
        """Its own, or its parent's."""
        found = self._standing.get(slot.name, "suspended")
        if found and (found["until"] is None or time.time() < found["until"]):
            return dict(found)
        return self.suspension(slot.parent) if slot.parent else None

    def require_active(self, slot: Slot) -> None:
        if suspension := self.suspension(slot):
            raise Unavailable(f"{slot.name} is suspended: {suspension['reason']}")

    async def suspend(self, slot: Slot, reason: str, by: str, seconds: float | None = None) -> None:
        reason, by = one_line(reason) or "no reason was given", one_line(by)
        since, until = datetime.now(UTC).isoformat(timespec="seconds"), seconds and time.time() + seconds
        await self._standing.put(slot.name, "suspended", {"reason": reason, "by": by, "since": since, "until": until})
        self._failures.pop(slot.name, None)
        self._events.publish(Event(slot.name, "suspended", reason, data={"by": by}))

    async def resume(self, slot: Slot) -> None:
        await self._standing.put(slot.name, "suspended", None)

    async def after_turn(self, slot: Slot, error: AgentsdError | None) -> None:
        rules = slot.accepted.spec.base.health if slot.accepted else None
        if rules is None or error is None:
            self._failures.pop(slot.name, None)
            return
        if not isinstance(error, TurnError) or self.suspension(slot):
            return
        self._failures[slot.name] += 1
        count = self._failures[slot.name]
        if isinstance(error, Looping):
            await self.suspend(slot, str(error), "health", rules.resume_after)
        elif count >= rules.max_consecutive_failures:
            await self.suspend(slot, f"{count} turns in a row failed; the last: {error}", "health", rules.resume_after)
