"""`SlackWorker`: does a Slack trigger's stored work. A message goes to the deliverer, and a click decides a call."""

import contextlib
import time
from dataclasses import dataclass, replace
from typing import Any, Protocol

from agentsd.conversation.message import Message
from agentsd.conversation.message_fields import CallState
from agentsd.conversation.request import Origin, TurnRequest
from agentsd.conversation.slack_thread import SlackThread
from agentsd.conversation.user import User
from agentsd.errors import AgentsdError, NotFound, Refusal, TurnError, Undecided
from agentsd.governance.budget import BudgetSpent
from agentsd.registry.handle import AgentHandle
from agentsd.rollouts.ratings import Rater, Ratings
from agentsd.store.calls import StoredCall
from agentsd.store.inbox import LANE, Firing
from agentsd.telemetry.events import Event
from agentsd.triggers.active import ActiveTrigger
from agentsd.triggers.dispatcher import RETRY_SECONDS, DeliveryDispatcher, TriggerDelivery
from agentsd.triggers.notify import as_plain_text
from agentsd.triggers.slack.connection import SlackFailure, call_api
from agentsd.triggers.slack.outbox import SlackOutbox, serving_trigger
from agentsd.triggers.slack.work import SlackWork

_UNTIL_READY = "until the agent can run it. The journal of agentsd says why"
_NO_ANSWER = "I could not answer this message. The journal of agentsd says why."


class Decisions(Protocol):
    """Decides the tool calls that wait."""

    async def decide(self, call_id: str, state: CallState, by: str) -> object:
        """Approves or rejects a call as an operator. Raises `Refusal`."""

    async def decide_for_user(self, call: StoredCall, *, approved: bool, reason: str) -> StoredCall:
        """Records a user's answer to her confirmation. Raises `Refusal`."""


@dataclass(eq=False, repr=False)
class SlackWorker:
    """Makes one attempt at a piece of work. The dispatcher says when."""

    dispatcher: DeliveryDispatcher
    outbox: SlackOutbox
    decisions: Decisions
    ratings: Ratings

    async def attempt(self, agent: str, lane: str, firing: Firing) -> float:
        """Returns the seconds until the next attempt, or 0 if the work has ended."""
        name, inbox, work = lane.partition(LANE)[0], self.dispatcher.inbox, SlackWork(**firing.slack or {})
        handle = self.dispatcher.registry.find(agent)
        if handle is None or (serving := serving_trigger(handle, name)) is None:
            await self._drop(agent, name, firing, "trigger_dropped", "the trigger was removed")
            return 0
        active = self.outbox.triggers.find(agent, serving)
        if active is None or active.config.type != "slack":
            return RETRY_SECONDS[0]  # The triggers have yet to start.
        if work.kind == "message":
            return await self.dispatcher.deliverer.attempt(_MessageDelivery(self, active, firing, work))
        try:
            if work.kind == "post":
                await self.outbox.post(active, firing, work)
            elif work.kind == "click":
                await self._click(active, work)
            else:
                await self._rate(agent, work)
        except SlackFailure as failure:
            if failure.retry_after:
                return failure.retry_after
            if failure.may_pass and firing.attempts < len(RETRY_SECONDS):
                await inbox.set_attempts(firing, firing.attempts + 1)
                return RETRY_SECONDS[firing.attempts]
            await self._drop(agent, name, firing, "notify_failed", str(failure))
        await inbox.finish(firing)
        return 0

    async def _drop(self, agent: str, trigger: str, firing: Firing, kind: str, why: str) -> None:
        await self.dispatcher.inbox.finish(firing)
        self.dispatcher.governor.events.publish(Event(agent, kind, f"{trigger}: {why}", data={"trigger": trigger}))

    async def _rate(self, agent: str, work: SlackWork) -> None:
        store = self.outbox.store
        reply_id = await store.inbox.noted(agent, f"reply:{work.channel}:{work.ts}")
        if reply_id and (reply := await store.feedback.find_reply(reply_id)):
            rater = Rater(f"slack:{work.user}", work.user if reply.owner else None)
            with contextlib.suppress(NotFound):  # It answered someone else.
                await self.ratings.rate(reply_id, work.score, "", rater)

    async def _click(self, active: ActiveTrigger, work: SlackWork) -> None:
        thread = SlackThread.of(await self.outbox.store.inbox.noted(active.handle.name, f"call:{work.call}"))
        try:
            asked_by = thread and serving_trigger(active.handle, thread.trigger)
            if thread is None or (asked_by, thread.channel) != (active.name, work.channel):
                raise NotFound("this call can't be decided here")
            text = await self._decide(active, work)
        except (Refusal, NotFound) as error:
            text = as_plain_text(f"Nothing was decided: {error}.", "", "slack")
            await self._tell(
                active, work, "chat_postEphemeral", text=text, user=work.user, thread_ts=thread and thread.ts
            )
        else:
            await self._tell(active, work, "chat_update", text=as_plain_text(text, "", "slack"), ts=work.ts, blocks=[])

    async def _decide(self, active: ActiveTrigger, work: SlackWork) -> str:
        calls, by = self.outbox.store.calls, f"slack:{work.user}"
        call = await calls.get(work.call or "")
        obstacle = await self._obstacle(active.handle, call)  # Afterwards, the call itself may have spent the rest.
        if call.approver == "user":
            if call.user != work.user:
                raise NotFound("only the person who asked can confirm this call")
            await self.decisions.decide_for_user(call, approved=work.approved, reason="")
            # No request of hers will run the turn, so it is due at once.
            await calls.change(call.id, lambda it: replace(it, due=it.due and min(it.due, time.time())))
        elif work.user in active.config.approvers:
            await self.decisions.decide(call.id, "approved" if work.approved else "rejected", by)
        else:
            raise NotFound("you are not among the approvers")
        call = await calls.get(call.id)
        is_held_back = call.state == "approved" and not call.started and (obstacle or call.blocked)
        waits = f" It has not run: it waits {obstacle or _UNTIL_READY}." if is_held_back else ""
        return f"The call {call.id} of {call.tool} is {call.state}, after a click by {by}.{waits}"

    async def _obstacle(self, asked: AgentHandle, call: StoredCall) -> str | None:
        """For what a call would wait if it were approved now, in words that the whole channel may read."""
        governor, maker = self.dispatcher.governor, self.dispatcher.registry.find(call.agent) or asked
        try:
            for handle in (maker, asked):
                await governor.require_ready(handle, call.user)
            await governor.budget(maker, call.user).require_left("tool_calls")
        except BudgetSpent:
            return "until midnight UTC, because a budget is spent"
        except AgentsdError:
            return _UNTIL_READY
        return None

    async def _tell(self, active: ActiveTrigger, work: SlackWork, method: str, **arguments: Any) -> None:
        with contextlib.suppress(SlackFailure):  # The decision stands, and its outcome is posted anyway.
            await call_api(active.config, self.outbox.environment, method, channel=work.channel, **arguments)


class _MessageDelivery(TriggerDelivery):
    """The `Delivery` of a person's message. It is retried as a webhook's is, but has a chat token's rights."""

    def __init__(self, worker: SlackWorker, active: ActiveTrigger, firing: Firing, work: SlackWork) -> None:
        super().__init__(worker.dispatcher, active.handle.name, active.name, firing)
        self._triggers, self._active, self._work = worker.outbox.triggers, active, work

    async def begin(self) -> tuple[AgentHandle, TurnRequest]:
        handle, firing, user = self._active.handle, self._firing, User.of(self._work.user)
        if firing.attempts > len(RETRY_SECONDS):
            raise TurnError("its turn was cut short")
        try:
            await self._governor.require_ready(handle, user)
        except Undecided:
            raise
        except AgentsdError as error:  # A person waits, and is better told now than answered tomorrow.
            raise TurnError(str(error)) from error
        if not await self._inbox.set_attempts(firing, firing.attempts + 1):
            raise TurnError("its user was erased")
        self._is_counted = True
        thread, key = SlackThread(self._trigger, self._work.channel, self._work.ts), firing.request_key
        said = [Message("user", firing.text)]
        return handle, TurnRequest(
            said, thread.conversation, origin=Origin.CHAT, user=user, key=key, asked=firing.created
        )

    async def give_up(self, error: AgentsdError) -> None:
        if await self._inbox.finish(self._firing):  # Otherwise an erasure has dropped it.
            data = {"trigger": self._trigger, "user": self._work.user}
            self._governor.events.publish(Event(self._agent, "trigger_dropped", f"{self._trigger}: {error}", data=data))
            thread = SlackThread(self._trigger, self._work.channel, self._work.ts)
            post = SlackWork("post", thread.channel, thread.ts, source=thread.conversation)  # It may have left a call.
            await self._triggers.accept_slack(self._active, (post, self._firing.request_key, _NO_ANSWER))
