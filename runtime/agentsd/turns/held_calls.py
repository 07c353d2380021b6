"""A turn's side of the tool calls that wait for a person: it stores one, and later runs it and tells its outcome."""

import json
import time
from dataclasses import dataclass, replace
from typing import Any

from agentsd.agent.revision import Revision
from agentsd.config.user_schema import ToolRule
from agentsd.errors import Unavailable
from agentsd.models.window import OUTCOME_UNKNOWN
from agentsd.store.calls import Calls, StoredCall
from agentsd.store.image import Image
from agentsd.store.message import Message, ToolCall
from agentsd.telemetry.events import Event, Events
from agentsd.tools.rules import fingerprint
from agentsd.tools.tool import Tool, ToolError
from agentsd.turns.context import TurnContext
from agentsd.turns.serving import ServingAgent
from agentsd.turns.tool_call import run_tool
from agentsd.util.text import as_data

PENDING = "Pending approval: {} has not run. A person will decide, and you will be told the outcome in a later message."
_NOT_RUN = {
    "rejected": "was rejected by a person",
    "expired": "was not decided in time",
    "stale": "can't be made any more, because the tool has changed since",
}


@dataclass(frozen=True)
class HeldCalls:
    """Stores and runs the calls that need approval."""

    calls: Calls
    events: Events
    room: int

    async def hold(self, agent: ServingAgent, tool: Tool, rule: ToolRule, arguments: dict[str, Any]) -> str:
        """Stores a call with its exact arguments."""
        turn = agent.caller.turn
        if turn is None or turn.conversation is None:
            why = "it needs approval, and so a conversation to answer in, which X-Conversation-Id names"
            raise ToolError(f"{tool.name} was not called: {why}")
        expires = time.time() + rule.expires_after
        new = StoredCall(
            agent=agent.name,
            conversation=turn.conversation,
            tool=tool.name,
            arguments=arguments,
            fingerprint=fingerprint(tool, rule),
            commit=agent.revision.commit,
            origin=turn.origin,
            depth=turn.depth,
            user=turn.owner,
            asker=turn.user.as_dict() if turn.user else None,
            expires=expires,
            due=expires,
        )
        call = await self.calls.add(new, self.room)
        if call is new:
            self.events.publish(call_event(call, "waits for approval"))
        return PENDING.format(f"the call {call.id} of {tool.name}")

    async def outcome(self, context: TurnContext, call_id: str) -> Message:
        """The message that tells what became of a decided call. An approved one runs first, unless it ever has."""
        call, images = await self.calls.get(call_id), tuple[Image, ...]()
        if call.state == "approved" and not call.started:
            images = await self._run(context, call)
            call = await self.calls.get(call_id)
        shown = f"The call {call.id} of {call.tool}, which waited for approval,"
        if call.state != "approved":
            text = f"{shown} {_NOT_RUN[call.state]}, and has not run." + (
                f" The reason: {call.reason}" if call.reason else ""
            )
        else:
            text = f"{shown} was approved. " + as_data(
                "Its result", OUTCOME_UNKNOWN if call.result is None else call.result
            )
        return Message("user", f"{text}\nTell the user.", source="runtime", images=images)

    async def _run(self, context: TurnContext, call: StoredCall) -> tuple[Image, ...]:
        agent = context.agent
        agent.take_newest_revision()
        tool = agent.unruled_tools.get(call.tool)
        if is_stale(call, agent.revision, tool):
            await self.calls.change(call.id, lambda it: replace(it, state="stale"))
            self.events.publish(call_event(replace(call, state="stale"), "is stale"))
            return ()
        if (await self.calls.change(call.id, lambda it: replace(it, started=True))).started:
            return ()
        context.ran_tools = True
        result = await run_tool(context, ToolCall(call.id, call.tool, json.dumps(call.arguments)), agent.unruled_tools)
        await self.calls.change(call.id, lambda it: replace(it, result=result.content))
        return result.images


def is_stale(call: StoredCall, revision: Revision, tool: Tool | None) -> bool:
    """True if the tool is no longer the one that was called. Raises `Unavailable` while its server may just be down."""
    if tool is None and any(
        each.error or not each.tried.is_set() for each in revision.resources.toolbox.servers.values()
    ):
        raise Unavailable(f"{call.tool} is not there now, and one of the agent's MCP servers is down")
    return tool is None or fingerprint(tool, revision.rule_for(tool)) != call.fingerprint


def call_event(call: StoredCall, what: str) -> Event:
    """The journal's entry for a call in its present state. The arguments are left out, since they may be a user's."""
    data = {"call": call.id, "tool": call.tool, "conversation": call.conversation}
    data |= {key: value for key, value in (("user", call.user), ("by", call.by)) if value}
    return Event(call.agent, f"call_{call.state}", f"the call {call.id} of {call.tool} {what}", call.commit, data)
