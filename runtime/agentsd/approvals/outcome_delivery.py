"""The `Delivery` of a decided tool call: the turn that runs it, if it is approved, and tells its conversation."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from agentsd.agent.revision import Revision
from agentsd.conversation.request import TurnRequest
from agentsd.errors import AgentsdError, InvalidInput, NotFound, Stopped, Superseded, Unavailable
from agentsd.governance.governor import Governor
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.store.calls import StoredCall
from agentsd.store.store import Store
from agentsd.telemetry.events import Event
from agentsd.tools.tool import Tool
from agentsd.triggers.deliverer import Notice
from agentsd.turns.waiting_calls import call_event, has_changed, outcome_request
from agentsd.util.text import one_line

_RETRY_SECONDS = (2, 5, 30, 120, 600, 3600)


@dataclass(eq=False, repr=False)
class OutcomeDelivery:
    """One attempt to tell a conversation what became of its call."""

    _call: StoredCall
    _agent: str  # with which the user spoke; another than the call's if a delegate made that
    _conversation: str
    _store: Store
    _registry: Registry
    _governor: Governor

    @classmethod
    async def claim(cls, call_id: str, store: Store, registry: Registry, governor: Governor) -> Self:
        """Takes a call that is due, or raises `Superseded`.

        The claim lapses when the next retry is due, so another node, or the next start, needs no word to try again.
        """
        now = time.time()

        def claimed(call: StoredCall) -> StoredCall:
            if call.due is None or call.due > now:
                raise Superseded("another attempt has this call")
            return replace(call, due=now + _RETRY_SECONDS[min(call.attempts, len(_RETRY_SECONDS) - 1)])

        call = await store.calls.change(call_id, claimed)
        agent, conversation = await store.conversations.asked_in(call.agent, call.conversation)
        return cls(call, agent, conversation, store, registry, governor)

    @property
    def pauses_left(self) -> Sequence[float]:
        return _RETRY_SECONDS[self._call.attempts :]

    async def begin(self) -> tuple[AgentHandle, TurnRequest]:
        """Looks first whether the turn would be refused, since each refused turn is an entry in the journal."""
        call, registry = self._call, self._registry
        try:
            maker, asked = registry.get(call.agent), registry.get(self._agent)
            for handle in dict.fromkeys([maker, asked]):
                await self._governor.require_ready(handle, call.user)
            if call.state == "approved" and not call.started:
                if call.left_out:
                    raise Unavailable("a backup has left out its user's secret, so it waits for her next message")
                has_changed(call, maker.serving())  # It raises while the tool's server is down.
                await self._governor.budget(maker, call.user).require_left("tool_calls")
            return asked, outcome_request(call, asked, self._conversation)
        except AgentsdError as error:  # Even a removed agent may come back.
            raise Unavailable(str(error)) from error

    def is_worth_retrying(self, error: AgentsdError) -> bool:
        return not isinstance(error, InvalidInput | NotFound | Stopped)

    async def postpone(self, error: AgentsdError, seconds: float, *, was_attempt: bool) -> float:
        await self._note_failure(error, lambda call: replace(call, attempts=call.attempts + was_attempt))
        return seconds

    async def give_up(self, error: AgentsdError) -> None:
        await self._note_failure(error, lambda call: replace(call, due=None))

    async def notice(self) -> Notice | None:
        call = await self._store.calls.get(self._call.id)
        revisions = self._registry.get(call.agent).revisions
        tools = (each.resources.tools.get(call.tool) or Tool.described(call.tool, "", {}) for each in revisions)
        rule = next(filter(None, map(Revision.rule_for, revisions, tools)), None)
        if call.due is None or not (rule and rule.notify):  # Without `due`, another attempt has finished it.
            return None
        about = {"agent": self._agent, "conversation": self._conversation, "user": call.user, "call": call.id}
        about |= {"state": call.state, "outcome": call.outcome}
        failure = Event(call.agent, "notify_failed", f"the call {call.id}", data={"call": call.id})
        return Notice(rule.notify, None, about, {"Idempotency-Key": f"call:{call.id}"}, failure)

    async def finish(self) -> None:
        await self._store.calls.change(self._call.id, lambda call: replace(call, due=None))

    async def _note_failure(self, error: AgentsdError, change: Callable[[StoredCall], StoredCall]) -> None:
        """Records why an approved call has not run, with `change`, and tells the journal once of each new reason."""
        events = self._governor.events
        why = one_line(events.scrub(str(error)))

        def blocked(call: StoredCall) -> StoredCall:
            return change(replace(call, blocked=why) if call.state == "approved" and not call.started else call)

        call = await self._store.calls.change(self._call.id, blocked)
        if call.blocked == why != self._call.blocked:
            events.publish(call_event(call, f"is approved, and has not run yet: {why}", "call_blocked"))
