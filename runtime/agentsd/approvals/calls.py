"""Decides the tool calls that wait for a person, and sees each outcome into its conversation."""

import asyncio
import contextlib
import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from agentsd.approvals.outcome_delivery import OutcomeDelivery
from agentsd.changes.change import Outcome
from agentsd.conversation.message_fields import CallState
from agentsd.conversation.reply import Reply
from agentsd.errors import NotFound, Reason, Refusal, Unavailable
from agentsd.governance.governor import Governor
from agentsd.registry.registry import Registry
from agentsd.store.calls import THE_USER, StoredCall, StoredCallDict
from agentsd.store.store import Store
from agentsd.telemetry.events import Event
from agentsd.triggers.deliverer import Deliverer
from agentsd.turns.waiting_calls import call_event, has_changed
from agentsd.util.text import one_line, well_formed
from agentsd.util.threads import Tasks

_LOOK_SECONDS = 2
_ANSWER_SECONDS = 20  # how long a decision waits for what follows from it
_DECIDED_SHOWN = 200
_OWN_TURN_SECONDS = 30  # for which a confirmation's outcome is left to the request that has answered it


class ListedCall(StoredCallDict):
    """A tool call that waits for a person, or did."""

    waits: bool
    """True while its conversation waits, even if it can no longer be approved."""


@dataclass(eq=False, repr=False)
class CallApprovals:
    """Approves, rejects and expires calls. The outcome is a turn of its own, which is tried until it is answered."""

    _store: Store
    _registry: Registry
    _deliverer: Deliverer
    _governor: Governor
    _live: bool

    def __post_init__(self) -> None:
        self._calls = self._store.calls
        self._events = self._governor.events
        self._unsettled: list[StoredCall] = []
        self._changed = asyncio.Event()
        self._delivering: dict[str, asyncio.Task[None]] = {}
        self._tasks = Tasks()

    def waiting(self, agent: str) -> list[str]:
        """The ids of an agent's calls that wait, as of the last look."""
        return [call.id for call in self._unsettled if call.agent == agent and _waits_for_operator(call)]

    async def report(self, *, decided: bool = False) -> list[ListedCall]:
        """The calls that wait for an operator, oldest first, and if asked the latest `decided` ones before them."""
        waiting = [call for call in await self._calls.unsettled() if _waits_for_operator(call)]
        earlier = await self._calls.latest(_DECIDED_SHOWN) if decided else []
        settled: list[ListedCall] = [{**call.as_dict(), "waits": False} for call in earlier]
        # A call that has lapsed can't be approved, but its conversation waits until it is rejected or expires.
        return settled + [
            {**call.as_dict(), "waits": True, "state": self._lapsed(call) or "pending"} for call in waiting
        ]

    async def decide(
        self, call_id: str, state: CallState, by: str, reason: str = "", *, agents: Collection[str] | None = None
    ) -> Outcome:
        """Approves or rejects a call, once. Raises `Refusal`, or `NotFound` if its agent is not among `agents`."""
        call = await self._calls.get(call_id)
        if agents is not None and call.agent not in agents and call.agent.partition(".")[0] not in agents:
            raise NotFound(f"there is no call {call_id!r}")
        if call.approver == "user" and state == "approved":
            raise Refusal(Reason.NOT_ALLOWED, f"only its user can confirm the call {call.id}")
        by, reason = (one_line(well_formed(self._events.scrub(text))) for text in (by, reason))
        lapsed = self._lapsed(call) if state == "approved" else None
        call = await self._settle(call, lapsed or state, None if lapsed else by, reason)
        if lapsed:
            raise lapse_refusal(call)
        note: str | None = "its conversation is told, and an approved call runs, at the next start"
        if self._live:
            await asyncio.wait([self._deliver_soon(call)], timeout=_ANSWER_SECONDS)
            note = _note_on(await self._calls.get(call.id))
        return Outcome(True, f"{state} the call {call.id} of {call.tool}", None, (note,) if note else ())

    async def decide_for_user(self, call: StoredCall, *, approved: bool, reason: str) -> StoredCall:
        """Records the user's answer, unless the call has lapsed. The caller is to run the turn that tells of it."""
        if lapsed := self._lapsed(call) if approved else None:
            return await self._settle(call, lapsed)
        reason = one_line(well_formed(self._events.scrub(reason)), 1000)
        return await self._settle(call, "approved" if approved else "rejected", THE_USER, reason, _OWN_TURN_SECONDS)

    def told(self, call: StoredCall, agent: str, conversation: str, reply: Reply) -> None:
        """Ends a call's delivery, since someone else has run its turn."""

        async def finish() -> None:
            delivery = OutcomeDelivery(call, agent, conversation, self._store, self._registry, self._governor)
            with contextlib.suppress(NotFound, Unavailable):
                await self._deliverer.finish(delivery, reply)

        self._tasks.start(finish())

    def on_event(self, event: Event) -> None:
        """Looks again when a call begins to wait, or calls may have been deleted or moved."""
        if event.kind in ("call_pending", "confirmation_asked", "deleted", "erased", "rename"):
            self._changed.set()

    async def keep_looking(self) -> None:
        """For ever: expires calls, and delivers the outcomes that a crash or a failure has left."""
        while True:
            self._changed.clear()
            with contextlib.suppress(Unavailable):
                await self._look()
            pause = self._store.database.poll_interval(_LOOK_SECONDS)
            if self._unsettled:
                soonest = min(call.due or 0 for call in self._unsettled) - time.time()
                pause = min(_LOOK_SECONDS, max(soonest, 0.1))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._changed.wait()

    async def drain(self) -> None:
        """Waits for the deliveries that are under way."""
        await self._tasks.drain()

    async def _look(self) -> None:
        self._unsettled = await self._calls.unsettled()
        for call in self._unsettled:
            if (call.due or 0) > time.time() or not self._registry.wants(call.agent.partition(".")[0]):
                continue
            with contextlib.suppress(Refusal, NotFound):  # Someone has decided or deleted it meanwhile.
                self._deliver_soon(await self._settle(call, "expired") if call.state == "pending" else call)

    def _lapsed(self, call: StoredCall) -> CallState | None:
        """Why a waiting call can no longer be approved, if that is known."""
        if call.expires <= time.time():
            return "expired"
        handle = self._registry.find(call.agent)
        if handle is None or not handle.revisions:
            return None
        with contextlib.suppress(Unavailable):  # It is looked at again before it runs.
            return "stale" if all(has_changed(call, each) for each in handle.revisions) else None
        return None

    async def _settle(
        self, call: StoredCall, state: CallState, by: str | None = None, reason: str = "", delay: float = 0
    ) -> StoredCall:
        now = time.time()

        def decided(stored: StoredCall) -> StoredCall:
            if stored.state != "pending":
                whom = f", by {stored.by}" if stored.by else ""
                raise Refusal(Reason.CONFLICT, f"the call {stored.id} was {stored.state} already{whom}")
            return replace(stored, state=state, by=by, reason=reason, due=now + delay, decided=now)

        call = await self._calls.change(call.id, decided)
        self._unsettled = [call if each.id == call.id else each for each in self._unsettled]
        self._events.publish(call_event(call, f"is {state}" + (f", by {by}" if by else "")))
        self._changed.set()
        return call

    def _deliver_soon(self, call: StoredCall) -> asyncio.Task[None]:
        if call.id not in self._delivering:
            task = self._delivering[call.id] = self._tasks.start(self._deliver(call.id))
            task.add_done_callback(lambda _: self._delivering.pop(call.id))
        return self._delivering[call.id]

    async def _deliver(self, call_id: str) -> None:
        # The call may have been deleted or claimed elsewhere, or the database may be away.
        with contextlib.suppress(NotFound, Unavailable):
            delivery = await OutcomeDelivery.claim(call_id, self._store, self._registry, self._governor)
            await self._deliverer.attempt(delivery)
        self._changed.set()


def lapse_refusal(call: StoredCall) -> Refusal:
    """The error for a decision on a call that is stale or has expired."""
    why = "its tool has changed since" if call.state == "stale" else "it was not decided in time"
    return Refusal(Reason.STALE, f"the call {call.id} is {call.state}: {why}")


def _waits_for_operator(call: StoredCall) -> bool:
    return (call.state, call.approver) == ("pending", "operator")


def _note_on(call: StoredCall) -> str | None:
    """What whoever has just approved a call must know, unless it has simply run."""
    if call.state == "stale":
        return "it has not run, and will not: its tool has changed since"
    if call.state != "approved" or call.outcome == "ok":
        return None
    if call.outcome:
        return "the tool failed" if call.outcome == "error" else "it was cut short, and its outcome is unknown"
    return "it is still running" if call.started else f"it has not run yet: {call.blocked or 'it waits for its turn'}"
