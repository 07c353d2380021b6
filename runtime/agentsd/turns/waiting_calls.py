"""A turn's side of the tool calls that wait for a person: it stores one, and later runs it and tells its outcome."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from agentsd.agent.revision import Revision
from agentsd.config.schema.checks import listed
from agentsd.conversation.events import ToolEnded
from agentsd.conversation.image import Image
from agentsd.conversation.message import Message, ToolCall
from agentsd.conversation.message_fields import ToolOutcome
from agentsd.conversation.request import A_CONVERSATION, Origin, TurnRequest
from agentsd.conversation.turn import Turn
from agentsd.conversation.user import User
from agentsd.conversation.waiting import waiting_in
from agentsd.errors import InvalidInput, NotFound, Superseded, TurnError, Unavailable
from agentsd.meta_tools.catalogue import described
from agentsd.models.window import OUTCOME_UNKNOWN
from agentsd.registry.handle import AgentHandle
from agentsd.store.calls import THE_USER, Calls, StoredCall
from agentsd.store.conversations.log import Conversations
from agentsd.telemetry.events import Event, Events
from agentsd.tools.rules import fingerprint
from agentsd.tools.tool import Tool, ToolError, error_text
from agentsd.turns.context import TurnContext
from agentsd.turns.serving import ServingAgent
from agentsd.turns.tool_call import converted, outcome_after, result_message, start_tool
from agentsd.turns.tool_rules import RuledCall, first_that_gives
from agentsd.util.text import as_data

TellDelegate = Callable[[StoredCall], Awaitable[str]]
"""Runs the turn that tells a delegate of its decided call, and returns its reply."""

_WROTE_AGAIN = "she wrote a new message in place of an answer"
_NOT_RUN = {
    "approved": "was stopped before it began",
    "rejected": "was rejected by a person",
    "expired": "was not decided in time",
    "stale": "can't be made any more, because the tool has changed since",
}


@dataclass(frozen=True)
class WaitingCalls:
    """Stores and runs the calls that need approval."""

    calls: Calls
    events: Events
    room: int

    async def add(self, agent: ServingAgent, ruled: RuledCall) -> StoredCall:
        """Stores a call with its exact arguments. If the same one waits already, it returns that."""
        turn, tool = agent.caller.turn, ruled.tool
        if turn is None or turn.conversation is None:
            why = f"it needs approval, and so {A_CONVERSATION}"
            raise ToolError(f"{tool.name} was not called: {why}")
        expires, config = time.time() + ruled.rule.expires_after, agent.revision.config
        shown = {"id", *listed(config.users.show if config.users else [])} - config.secret_attributes
        new = StoredCall(
            agent=agent.name,
            conversation=turn.conversation,
            tool=tool.name,
            arguments=ruled.arguments,
            unconverted=ruled.unconverted,
            fingerprint=fingerprint(tool, ruled.rule),
            commit=agent.revision.commit,
            origin=turn.origin,
            depth=turn.request.depth,
            turn=turn.id,
            user=turn.owner,
            asker=turn.user.as_dict() if turn.user else None,
            expires=expires,
            due=expires,
            approver="operator" if turn.request.is_from_runtime else ruled.rule.approver,
            tool_call_id=ruled.tool_call_id,
            is_public=ruled.rule.show,
            hidden=[name for name, source in ruled.rule.bind.items() if source.removeprefix("user.") not in shown],
            secret_attributes=sorted(config.secret_attributes),
        )
        call = await self.calls.add(new, self.room)
        if call is new and call.approver == "user":
            self.events.publish(call_event(call, "waits for the user", "confirmation_asked"))
        elif call is new:
            self.events.publish(call_event(call, "waits for approval"))
        return call

    async def renew(self, handle: AgentHandle, turn: Turn, conversations: Conversations) -> None:
        """Gives a user's calls the values that her new message brings. Another agent's may mean other things."""
        user, configs = turn.user, [each.config for each in handle.revisions]
        if not (user and user.attributes) or turn.request.call or turn.request.depth:
            return
        if not any(config.delegates or config.secret_attributes for config in configs):
            return
        for call in await self.calls.unsettled_of(user.id):
            if call.secret_attributes and turn.origin in (call.origin, Origin.OPERATOR):
                with contextlib.suppress(NotFound):  # It has been deleted meanwhile.
                    if (await conversations.asked_in(call.agent, call.conversation))[0] == handle.name:
                        await self.calls.renew(call, user)

    async def decline(self, call_id: str, *, if_pending: bool) -> Message | None:
        """The result of a confirmation that its user has passed over. None while its outcome is yet to be told."""
        now = time.time()

        def declined(call: StoredCall) -> StoredCall:
            if not (if_pending and call.state == "pending"):
                return call
            return replace(call, state="rejected", by=THE_USER, reason=_WROTE_AGAIN, decided=now, due=None)

        try:
            call = await self.calls.change(call_id, declined)
        except NotFound:  # The delegate's conversation has been deleted.
            return Message("tool", "The call has not run.")
        if call.decided == now:
            self.events.publish(call_event(call, f"is rejected, by {THE_USER}"))
        return replace(_result(call, ()), request_key=_key_of(call)) if call.due is None else None

    async def decline_all(self, agent: str, turn: Turn) -> None:
        """Declines all that waits for a user in a shared conversation, however much others have said since."""
        for call in await self.calls.pending_in(agent, turn.conversation or ""):
            if (call.approver, call.user) == ("user", turn.owner):
                await self.decline(call.id, if_pending=True)

    async def tell_outcome(self, context: TurnContext, tell_delegate: TellDelegate) -> list[Message]:
        """Stores what became of a decided call. An approved one runs first, unless it ever has.

        That is the call's result in a turn that has paused for it, and otherwise a notice that begins the turn.
        A delegate's call runs in a turn of that delegate, whose reply then goes into the notice.
        """
        call_id = context.turn.request.call or ""
        call, images, relayed = await self.calls.get(call_id), tuple[Image, ...](), None
        try:
            if (call.agent, call.conversation) != (context.agent.name, context.turn.conversation):
                relayed = await self._relay(call, tell_delegate)
            elif call.state == "approved" and not call.started:
                images = await self._run(context, call)
        except asyncio.CancelledError:  # Nothing tries a stopped turn again, so this is the last chance to tell.
            if (await self.calls.get(call_id)).started:
                await self._tell(context, call_id, None, ())
            raise
        return [await self._tell(context, call_id, relayed, images)]

    async def _tell(
        self, context: TurnContext, call_id: str, relayed: str | None, images: tuple[Image, ...]
    ) -> Message:
        call = await self._settled(call_id)
        told = _result(call, images) if context.so_far else _notice(call, relayed, images)
        public = {call.id: call.result} if call.is_public and call.outcome == "ok" and not context.so_far else None
        settles = [call.id] if call.approver == "user" else []
        stored = await context.store(replace(told, settles=settles, public=public))
        emit_outcome(call, context.agent.name, context.turn)
        return stored

    async def _relay(self, call: StoredCall, tell_delegate: TellDelegate) -> str | None:
        try:
            return await tell_delegate(call)
        except (TurnError, InvalidInput):
            if (call := await self.calls.get(call.id)).state == "approved" and not call.started:
                raise
            return None  # Only the delegate's reply is missing, and the user must hear all the same.

    async def _settled(self, call_id: str) -> StoredCall:
        """The call, once nothing runs it any more. If it began and has no outcome, that will never be known."""

        def settle(call: StoredCall) -> StoredCall:
            return replace(call, outcome="unknown") if call.started and not call.outcome else call

        return await self.calls.change(call_id, settle)

    async def _run(self, context: TurnContext, call: StoredCall) -> tuple[Image, ...]:
        """Runs an approved call. Raises if it can't start yet, as when the budget is spent, and it then still can."""
        agent = context.agent
        agent.take_newest_revision()
        tool = agent.tools.get(call.tool)
        if is_stale(call, agent.revision, tool) or tool is None:
            call = await self.calls.change(call.id, lambda it: replace(it, state="stale", blocked=None))
            self.events.publish(call_event(call, "is stale"))
            return ()

        has_started, passed = False, call.arguments
        if call.unconverted is not None:  # A default, such as today's date, may be another by now.
            forms, convert = [call.unconverted, call.arguments], partial(converted, context, tool)
            passed = await first_that_gives(call.arguments, forms, convert, otherwise=call.unconverted)

        async def start() -> object:
            nonlocal has_started
            await self.calls.change(call.id, _started)
            has_started = context.ran_tools = True
            return await start_tool(context, tool, passed, call.id)

        outcome: ToolOutcome = "ok"
        try:
            result = await context.limits.call(ToolCall(call.id, call.tool, "{}"), start)
        except Exception as error:
            if not has_started:
                raise
            result, outcome = error_text(error), outcome_after(error)
        message = result_message(context, call.id, result)
        await self.calls.change(call.id, lambda it: replace(it, result=message.content, outcome=outcome))
        return message.images


def _started(call: StoredCall) -> StoredCall:
    if call.started:
        raise Superseded("another attempt has started this call")
    return replace(call, started=True, blocked=None)


def emit_outcome(call: StoredCall, agent: str, turn: Turn) -> None:
    """Tells the client of a turn how the call has ended that its user was asked to confirm."""
    if turn.events and call.approver == "user":
        is_own = (agent, turn.conversation) == (call.agent, call.conversation)
        known_as, result = call.tool_call_id if is_own else call.id, _result(call, ()).content
        has_not_run = not call.started
        turn.events.emit(
            ToolEnded, call.commit, known_as, call.tool, result, call.outcome or "error", call.is_public, has_not_run
        )


def _why_not_run(call: StoredCall) -> str:
    why = "was declined by the user" if call.by == THE_USER and call.state == "rejected" else _NOT_RUN[call.state]
    return f"{why}, and has not run." + (f" The reason: {call.reason}" if call.reason else "")


def _result(call: StoredCall, images: tuple[Image, ...]) -> Message:
    """The result that takes the place of a confirmation's stand-in."""
    ran = OUTCOME_UNKNOWN if call.result is None else call.result
    text = ran if call.started else f"The call of {call.tool} {_why_not_run(call)}"
    return Message("tool", text, tool_call_id=call.tool_call_id, images=images, decision=call.decision())


def _key_of(call: StoredCall) -> str:
    return f"call:{call.id}"


def _notice(call: StoredCall, relayed: str | None, images: tuple[Image, ...]) -> Message:
    """What the model is told. It does not learn who decided, since it would tell the user."""
    text = f"The call {call.id} of {call.tool}, which waited for approval, "
    if call.state != "approved":
        text += _why_not_run(call)
    elif relayed is None:
        text += "was approved. " + as_data("Its result", OUTCOME_UNKNOWN if call.result is None else call.result)
    else:
        text += "was approved."
    if relayed is not None:
        text += " " + as_data(f"The answer of {call.agent}, which made the call,", relayed)
    notice = Message("user", f"{text}\nTell the user.", source="runtime", images=images, decision=call.decision())
    return replace(notice, waiting=waiting_in(relayed))


def outcome_request(call: StoredCall, handle: AgentHandle, conversation: str) -> TurnRequest:
    """Asks for the turn that tells a conversation of a decided call, with the user and rights of the calling turn."""
    is_own = (handle.name, conversation) == (call.agent, call.conversation)
    return TurnRequest(
        [Message("user", f"The call {call.id} is decided.")],
        conversation,
        origin=Origin(call.origin),
        key=_key_of(call),
        call=call.id,
        resumes=call.approver == "user",
        depth=call.depth if is_own else 0,
        user=User.of(call.asker) if call.asker else None,
        wants_candidate=is_own and _is_for_candidate(call, handle),
    )


def has_changed(call: StoredCall, revision: Revision) -> bool:
    """True if a revision's tool is not the one that was called."""
    tools = {**revision.resources.tools, **{tool.name: tool for tool in described(revision.config)}}
    return is_stale(call, revision, tools.get(call.tool))


def _is_for_candidate(call: StoredCall, handle: AgentHandle) -> bool:
    """Under a rollout, a call runs on the side that made it, wherever its user is by now."""
    state = handle.state
    if not (state.rollout and state.stable and state.revision) or state.rollout.is_aborted:
        return False
    if has_changed(call, state.revision):
        return False
    return call.commit != state.stable.commit or has_changed(call, state.stable)


def is_stale(call: StoredCall, revision: Revision, tool: Tool | None) -> bool:
    """True if the tool is no longer the one that was called. Raises `Unavailable` while its server may just be down."""
    if tool is None and any(
        each.error or not each.tried.is_set() for each in revision.resources.toolbox.servers.values()
    ):
        raise Unavailable(f"{call.tool} is not there now, and one of the agent's MCP servers is down")
    return tool is None or fingerprint(tool, revision.rule_for(tool)) != call.fingerprint


def call_event(call: StoredCall, what: str, kind: str | None = None) -> Event:
    """The journal's entry for a call in its present state. The arguments are left out, since they may be a user's."""
    data = {"call": call.id, "tool": call.tool, "conversation": call.conversation}
    data |= {key: value for key, value in (("user", call.user), ("by", call.by)) if value}
    return Event(
        call.agent, kind or f"call_{call.state}", f"the call {call.id} of {call.tool} {what}", call.commit, data
    )
