"""Suspension of an agent, by an operator or for its health."""

from datetime import UTC, datetime, timedelta
from typing import NotRequired

from agentsd.errors import Unavailable
from agentsd.registry.handle import AgentHandle
from agentsd.store.agent_state import AgentState
from agentsd.telemetry.events import Event, Events
from agentsd.util.shapes import Time, TypedDict
from agentsd.util.text import one_line, well_formed


class Suspension(TypedDict):
    """Why an agent's turns are refused."""

    reason: str
    by: str
    since: Time
    until: Time | None
    """Null if it lasts until the agent is resumed."""
    outage: NotRequired[bool]
    """True if an outage of the model caused it."""


def _holds(suspension: Suspension) -> bool:
    return not suspension["until"] or datetime.now(UTC) < datetime.fromisoformat(suspension["until"])


class Suspensions:
    """Which agents are suspended, by whom and until when."""

    def __init__(self, agent_state: AgentState, events: Events) -> None:
        self._agent_state = agent_state
        self._events = events

    def suspension(self, handle: AgentHandle) -> Suspension | None:
        """An agent's own suspension, or its parent's."""
        found: Suspension | None = self._agent_state.get(handle.name, "suspended")
        if found and _holds(found):
            return found.copy()
        return self.suspension(handle.parent) if handle.parent else None

    def require_active(self, handle: AgentHandle) -> None:
        """Raises `Unavailable` for a suspended agent."""
        if suspension := self.suspension(handle):
            raise Unavailable(f"{handle.name} is suspended: {suspension['reason']}")

    async def end_if_lapsed(self, handle: AgentHandle) -> None:
        """Ends a suspension whose time is up."""
        found = self._agent_state.get(handle.name, "suspended")
        if found and not _holds(found):
            await self.resume(handle)
            self._events.publish(Event(handle.name, "resumed", "resume_after has passed", data={"by": "health"}))

    async def suspend(
        self, handle: AgentHandle, reason: str, by: str, seconds: float | None = None, *, outage: bool = False
    ) -> None:
        """Refuses the agent's turns from now on, or for `seconds`."""
        reason, by = (one_line(well_formed(self._events.scrub(text))) for text in (reason, by))
        reason, now = reason or "no reason was given", datetime.now(UTC)
        since = now.isoformat(timespec="seconds")
        until = (now + timedelta(seconds=seconds)).isoformat(timespec="milliseconds") if seconds else None
        record = {"reason": reason, "by": by, "since": since, "until": until}
        await self._agent_state.put(handle.name, "suspended", record | ({"outage": True} if outage else {}))
        self._events.publish(Event(handle.name, "suspended", reason, data={"by": by}))

    async def resume(self, handle: AgentHandle) -> None:
        """Ends an agent's suspension."""
        await self._agent_state.put(handle.name, "suspended", None)

    def waiting_for_provider(self) -> list[str]:
        """The agents that are suspended for an outage."""
        return [agent for agent, found in self._agent_state.of_all("suspended").items() if found.get("outage")]

    async def end_outage(self, agent: str) -> None:
        """Ends a suspension for an outage, unless a person has put another in its place."""
        was = await self._agent_state.update(agent, "suspended", lambda it: None if it and it.get("outage") else it)
        if was and was.get("outage"):
            self._events.publish(Event(agent, "resumed", "its model answers again", data={"by": "health"}))
