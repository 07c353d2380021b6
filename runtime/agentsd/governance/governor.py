"""`Governor`: budget, mission and suspension together."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from agentsd.changes.change import Outcome
from agentsd.conversation.message import Message
from agentsd.errors import AgentsdError, Reason, Refusal
from agentsd.governance.budget import Budget
from agentsd.governance.mission import Missions
from agentsd.governance.suspensions import Suspensions
from agentsd.models.base import Prompt
from agentsd.registry.handle import AgentHandle
from agentsd.store.store import Store
from agentsd.telemetry.events import Event, Events
from agentsd.util.text import one_line
from agentsd.util.threads import Tasks

_PROBE = Prompt("", (), [Message("user", "Say OK.")], ())
_PROBE_SECONDS = 5
_PROBE_TIMEOUT = 60


@dataclass(eq=False, repr=False)
class Governor:
    """The budgets, missions and suspensions of all agents."""

    _store: Store
    events: Events
    scrub: Callable[[str], str]

    def __post_init__(self) -> None:
        self.suspensions = Suspensions(self._store.agent_state, self.events)
        self.missions = Missions(self._store, self.events)
        self.judging = Tasks()
        self.turns_running = 0  # real ones, to which evals give way

    @contextlib.asynccontextmanager
    async def counting_turn(self) -> AsyncIterator[None]:
        """Counts the block among the `turns_running`."""
        self.turns_running += 1
        try:
            yield
        finally:
            self.turns_running -= 1

    def budget(self, handle: AgentHandle, user: str | None = None) -> Budget:
        """The budget that an agent spends."""
        return Budget(self._store.spending, handle, user)

    async def require_ready(self, handle: AgentHandle, user: str | None = None) -> None:
        """Raises if a turn would be refused now: the agent does not serve, is suspended, or has no budget left."""
        handle.serving()
        self.suspensions.require_active(handle)
        await self.budget(handle, user).require_left("runs", "tokens", "cost")

    async def end_outages(self, find: Callable[[str], AgentHandle | None]) -> None:
        """Until it is cancelled, probes the model of each agent that an outage has suspended, and resumes the agent."""
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            handles = filter(None, map(find, self.suspensions.waiting_for_provider()))
            await asyncio.gather(*map(self._probe, handles))

    async def _probe(self, handle: AgentHandle) -> None:
        with contextlib.suppress(AgentsdError, TimeoutError):  # It is still down, or the budget is spent.
            async with asyncio.timeout(_PROBE_TIMEOUT):
                await self.budget(handle).ask((handle.stable_revision or handle.serving()).resources.model, _PROBE)
            await self.suspensions.end_outage(handle.name)

    async def suspend(self, handle: AgentHandle, reason: str, by: str) -> Outcome:
        """Suspends an agent at a person's request."""
        await self.suspensions.suspend(handle, reason, by)
        return Outcome(True, "suspended", handle.commit)

    async def resume(self, handle: AgentHandle, by: str) -> Outcome:
        """Ends a suspension, and reopens a mission that was judged to be met."""
        if handle.parent and self.suspensions.suspension(handle.parent):
            raise Refusal(Reason.CONFLICT, f"{handle.name} is suspended with its parent; resume {handle.parent.name}")
        met = not handle.parent and self.missions.is_met(handle)
        if not (met or self.suspensions.suspension(handle)):
            return Outcome(False, f"{handle.name} is not suspended", handle.commit)
        await self.suspensions.resume(handle)
        if met:
            await self.missions.reopen(handle)
        message = "resumed, with its mission open again" if met else "resumed"
        self.events.publish(Event(handle.name, "resumed", message, data={"by": one_line(by)}))
        return Outcome(True, message, handle.commit)
