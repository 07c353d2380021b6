"""Decides the tool calls that wait for a person, and sees each outcome into its conversation."""

import asyncio
import contextlib
import contextvars
import logging
import math
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from agentsd.agent.revision import Revision
from agentsd.changes.change import Outcome
from agentsd.config.variables import Environment
from agentsd.conversation.turn import Reply
from agentsd.errors import AgentsdError, InvalidInput, NotFound, Overloaded, Reason, Refusal, Stopped, Unavailable
from agentsd.governance.governor import Governor
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.store.calls import State, StoredCall
from agentsd.store.store import Store
from agentsd.telemetry.events import Event
from agentsd.tools.tool import Tool
from agentsd.triggers.notify import Notifier, as_plain_text
from agentsd.turns.dispatcher import TurnDispatcher
from agentsd.turns.waiting_calls import call_event, has_changed, outcome_turn
from agentsd.util.text import one_line, well_formed
from agentsd.util.threads import Tasks

log = logging.getLogger(__name__)
_LOOK_SECONDS = 2
_RETRY_SECONDS = (2, 5, 30, 120, 600, 3600)
_ANSWER_SECONDS = 20  # how long a decision waits for what follows from it
_DECIDED_SHOWN = 200


@dataclass(eq=False, repr=False)
class CallApprovals:
    """Approves, rejects and expires calls. The outcome is a turn of its own, which is tried until it is answered."""

    _store: Store
    _registry: Registry
    _turns: TurnDispatcher
    _governor: Governor
    _environment: Environment
    _live: bool

    def __post_init__(self) -> None:
        self._calls = self._store.calls
        self._events = self._governor.events
        self._unsettled: list[StoredCall] = []
        self._changed = asyncio.Event()
        self._delivering: dict[str, asyncio.Task[None]] = {}
        self._notifier = Notifier()
        self._tasks = Tasks()

    def waiting(self, agent: str) -> list[str]:
        """The ids of an agent's calls that wait, as of the last look."""
        return [call.id for call in self._unsettled if (call.agent, call.state) == (agent, "pending")]

    async def report(self, *, decided: bool = False) -> list[dict[str, Any]]:
        """The calls that wait, oldest first, and if asked the latest `decided` ones before them."""
        waiting = [call for call in await self._calls.unsettled() if call.state == "pending"]
        earlier = await self._calls.latest(_DECIDED_SHOWN) if decided else []
        settled = [call.as_dict() | {"waits": False} for call in earlier]
        # A call that has lapsed can't be approved, but its conversation waits until it is rejected or expires.
        return settled + [
            call.as_dict() | {"waits": True, "state": self._lapsed(call) or "pending"} for call in waiting
        ]

    async def decide(
        self, call_id: str, state: State, by: str, reason: str = "", *, agents: Collection[str] | None = None
    ) -> Outcome:
        """Approves or rejects a call, once. With `agents`, any other's is not found. Raises `Refusal`."""
        call = await self._calls.get(call_id)
        if agents is not None and call.agent not in agents and call.agent.partition(".")[0] not in agents:
            raise NotFound(f"there is no call {call_id!r}")
        by, reason = (one_line(well_formed(self._events.scrub(text))) for text in (by, reason))
        lapsed = self._lapsed(call) if state == "approved" else None
        call = await self._settle(call, lapsed or state, None if lapsed else by, reason)
        if lapsed:
            why = "its tool has changed since" if lapsed == "stale" else "it was not decided in time"
            raise Refusal(Reason.STALE, f"the call {call.id} is {lapsed}: {why}")
        note: str | None = "its conversation is told, and an approved call runs, at the next start"
        if self._live:
            await asyncio.wait([self._deliver_soon(call)], timeout=_ANSWER_SECONDS)
            note = _note_on(await self._calls.get(call.id))
        return Outcome(True, f"{state} the call {call.id} of {call.tool}", None, (note,) if note else ())

    def on_event(self, event: Event) -> None:
        """Looks again when a call begins to wait, or calls may have been deleted or moved."""
        if event.kind in ("call_pending", "deleted", "erased", "rename"):
            self._changed.set()

    async def keep_looking(self) -> None:
        """For ever: expires calls, and delivers the outcomes that a crash or a failure has left."""
        while True:
            self._changed.clear()
            with contextlib.suppress(Unavailable):
                await self._look()
            with contextlib.suppress(TimeoutError):
                soonest = min((call.due or 0 for call in self._unsettled), default=math.inf) - time.time()
                is_quiet = not (self._unsettled or self._store.database.shared)
                async with asyncio.timeout(None if is_quiet else min(_LOOK_SECONDS, max(soonest, 0.1))):
                    await self._changed.wait()

    async def close(self) -> None:
        """Waits for the deliveries that are under way."""
        await self._tasks.drain()
        await self._notifier.close()

    async def _look(self) -> None:
        self._unsettled = await self._calls.unsettled()
        for call in self._unsettled:
            if (call.due or 0) > time.time() or not self._registry.wants(call.agent.partition(".")[0]):
                continue
            with contextlib.suppress(Refusal, NotFound):  # Someone has decided or deleted it meanwhile.
                self._deliver_soon(await self._settle(call, "expired") if call.state == "pending" else call)

    def _lapsed(self, call: StoredCall) -> State | None:
        """Why a waiting call can no longer be approved, if that is known."""
        if call.expires <= time.time():
            return "expired"
        handle = self._registry.find(call.agent)
        if handle is None or not handle.revisions:
            return None
        with contextlib.suppress(Unavailable):  # It is looked at again before it runs.
            return "stale" if all(has_changed(call, each) for each in handle.revisions) else None
        return None

    async def _settle(self, call: StoredCall, state: State, by: str | None = None, reason: str = "") -> StoredCall:
        now = time.time()

        def decided(stored: StoredCall) -> StoredCall:
            if stored.state != "pending":
                whom = f", by {stored.by}" if stored.by else ""
                raise Refusal(Reason.CONFLICT, f"the call {stored.id} was {stored.state} already{whom}")
            return replace(stored, state=state, by=by, reason=reason, due=now, decided=now)

        call = decided(await self._calls.change(call.id, decided))
        self._unsettled = [call if each.id == call.id else each for each in self._unsettled]
        self._events.publish(call_event(call, f"is {state}" + (f", by {by}" if by else "")))
        self._changed.set()
        return call

    def _deliver_soon(self, call: StoredCall) -> asyncio.Task[None]:
        if call.id not in self._delivering:
            task = self._delivering[call.id] = contextvars.Context().run(self._tasks.start, self._deliver(call.id))
            task.add_done_callback(lambda _: self._delivering.pop(call.id))
        return self._delivering[call.id]

    async def _deliver(self, call_id: str) -> None:
        """One try. Its claim on the call lapses by itself, so that another node or the next start tries again."""
        now = time.time()

        def claim(call: StoredCall) -> StoredCall:
            is_due = call.due is not None and call.due <= now
            return (
                replace(call, due=now + _RETRY_SECONDS[min(call.attempts, len(_RETRY_SECONDS) - 1)]) if is_due else call
            )

        with contextlib.suppress(NotFound, Unavailable):  # It was deleted, or the database is away.
            call = await self._calls.change(call_id, claim)
            if claim(call) != call:
                await self._tell(call)
        self._changed.set()

    async def _tell(self, call: StoredCall) -> None:
        agent, conversation = await self._store.conversations.asked_in(call.agent, call.conversation)
        try:
            handle = await self._require_ready(call, agent)
            turn = outcome_turn(call, handle, conversation)
        except AgentsdError as error:  # It waits, and leaves no refused turn in the journal each time that it looks.
            return await self._note_blocked(call, str(error))
        try:
            reply = await self._turns.run(handle, turn)
        except (Overloaded, Unavailable) as error:  # That is no attempt.
            return await self._note_blocked(call, str(error))
        except AgentsdError as error:
            is_over = isinstance(error, InvalidInput | NotFound | Stopped) or call.attempts + 1 >= len(_RETRY_SECONDS)
            await self._calls.change(
                call.id, lambda it: replace(it, attempts=it.attempts + 1, due=None if is_over else it.due)
            )
            return await self._note_blocked(call, str(error))
        if (call := await self._calls.get(call.id)).due is not None:
            await self._notify(call, agent, conversation, reply)
            await self._calls.change(call.id, lambda it: replace(it, due=None))
        return None

    async def _require_ready(self, call: StoredCall, asked: str) -> AgentHandle:
        """The agent that was `asked`. Raises if it, or the delegate that made the call, would refuse the turn now."""
        for name in dict.fromkeys([call.agent, asked]):
            handle = self._registry.get(name)
            await self._governor.require_ready(handle, call.user)
        if call.state == "approved" and not call.started:
            maker = self._registry.get(call.agent)
            has_changed(call, maker.serving())  # It raises while the tool's server is down.
            await self._governor.budget(maker, call.user).require_left("tool_calls")
        return handle

    async def _note_blocked(self, call: StoredCall, why: str) -> None:
        """Records why an approved call has not run, and tells the journal once for each new reason."""

        def block(stored: StoredCall) -> StoredCall:
            return replace(stored, blocked=why) if stored.state == "approved" and not stored.started else stored

        why = one_line(self._events.scrub(why))
        if block(was := await self._calls.change(call.id, block)) != was:
            self._events.publish(call_event(call, f"is approved, and has not run yet: {why}", "call_blocked"))

    async def _notify(self, call: StoredCall, agent: str, conversation: str, reply: Reply) -> None:
        revisions = self._registry.get(call.agent).revisions
        tools = (each.resources.tools.get(call.tool) or Tool.described(call.tool, "", {}) for each in revisions)
        rule = next(filter(None, map(Revision.rule_for, revisions, tools)), None)
        if url := self._environment.expand(rule.notify or "") if rule else "":
            about = {"agent": agent, "conversation": conversation, "user": call.user, "call": call.id}
            about |= {"state": call.state, "outcome": call.outcome, "commit": reply.commit}
            body = {"text": as_plain_text(reply.text, url, None), **about}
            if problem := await self._notifier.post(url, body, {"Idempotency-Key": f"call:{call.id}"}):
                self._events.publish(
                    Event(call.agent, "notify_failed", f"the call {call.id}: {problem}", data={"call": call.id})
                )


def _note_on(call: StoredCall) -> str | None:
    """What whoever has just approved a call must know, unless it has simply run."""
    if call.state == "stale":
        return "it has not run, and will not: its tool has changed since"
    if call.state != "approved" or call.outcome == "ok":
        return None
    if call.outcome:
        return "the tool failed" if call.outcome == "error" else "it was cut short, and its outcome is unknown"
    return "it is still running" if call.started else f"it has not run yet: {call.blocked or 'it waits for its turn'}"
