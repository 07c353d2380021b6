"""The life of one tool call: parse, convert, rule, wait, budget, start, outcome.

Whatever goes wrong becomes a result that the model can read.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from agentsd.agent.current import CURRENT_TURN
from agentsd.conversation.events import CallWaits
from agentsd.conversation.message import Message, ToolCall
from agentsd.conversation.message_fields import ToolOutcome
from agentsd.conversation.waiting import Unfinished, WaitingDict, waiting_in
from agentsd.models.window import NO_OUTPUT
from agentsd.tools.python.wire import WAITS
from agentsd.tools.rules import without_bound_values
from agentsd.tools.tool import (
    CONFIGURABLE,
    SURROUNDINGS,
    OutcomeUnknown,
    Tool,
    ToolError,
    as_text,
    error_text,
    images_of,
)
from agentsd.turns.context import TurnContext
from agentsd.turns.surroundings import surroundings_of
from agentsd.turns.tool_rules import RuledCall, apply_rule
from agentsd.util.shapes import iso_time
from agentsd.util.text import cut, did_you_mean, well_formed

PENDING = "Pending approval: "
_FOR_A_PERSON = PENDING + "{} has not run. A person will decide, and you will be told the outcome in a later message."
_FOR_THE_USER = "The user has been asked to confirm {}. You will be told the outcome."
_FOR_THE_CLIENT = "The user's app is running this call, and has given no result yet."


async def run_tool(context: TurnContext, call: ToolCall, key: str = "") -> Message:
    """The result of a call that a model or a graph has asked for. A graph's worker knows it by `key`."""
    outcome: ToolOutcome = "ok"
    try:
        with context.limits.admitting(call):
            tool, arguments = _parsed(context, call)
            if ruled := await _ruled(context, tool, arguments):
                if ruled.needs_approval and (stand_in := await _put_off(context, call, ruled)):
                    return stand_in
                arguments = ruled.arguments if ruled.unconverted is None else ruled.unconverted
        if tool.is_clients:
            return result_message(
                context, call.id, await context.limits.call(call, partial(_for_client, context, call))
            )
        result = await context.limits.call(call, partial(start_tool, context, tool, arguments, call.id, key))
        message = result_message(context, call.id, result)
    except Exception as error:  # noqa: BLE001 - a tool is anyone's code, and the model can act on its failure
        message, outcome = result_message(context, call.id, error_text(error)), outcome_after(error)
    if message.content != WAITS:
        context.end_call(call.id, call.name, message.content, outcome, is_note=bool(message.waiting))
    return message


def outcome_after(error: Exception) -> ToolOutcome:
    """How a call ended that raised this error."""
    return "unknown" if isinstance(error, OutcomeUnknown) else "error"


async def start_tool(
    context: TurnContext, tool: Tool, arguments: dict[str, Any], call_id: str = "", key: str = ""
) -> object:
    """Runs a tool's own code, within its deadline. No rule and no budget is asked."""
    info = context.info()
    CURRENT_TURN.set(info)
    CONFIGURABLE.set(info.configurable)
    SURROUNDINGS.set(surroundings_of(context, call_id, key))
    return await context.tool_runner.run(context.agent.name, tool, arguments)


async def converted(context: TurnContext, tool: Tool, arguments: dict[str, Any]) -> Any:
    """The arguments as a tool will see them. A validator is anyone's code too, and so runs as the tool does."""
    return await start_tool(context, replace(tool, run=tool.converted), arguments)


def result_message(context: TurnContext, call_id: str, result: object) -> Message:
    """A call's result as a message: without known secrets, and cut to the limits."""
    settings, given = context.settings, images_of(result)
    images = tuple(each for each in given if len(each.data or b"") <= settings.max_image_bytes)[: settings.max_images]
    text = cut(context.scrub(as_text(result)), settings.max_tool_result_chars)
    if len(images) < len(given):
        text += f"\n[{len(given) - len(images)} of the images are left out: too large, or too many]"
    text = well_formed(str(text)) or NO_OUTPUT
    return Message("tool", text, tool_call_id=call_id, images=images, waiting=waiting_in(result))


async def _for_client(context: TurnContext, call: ToolCall) -> Unfinished:
    arguments = context.event_data(call.parsed, otherwise={})
    waiting = WaitingDict(id=call.id, kind="client_tool", tool_call_id=call.id, tool=call.name, arguments=arguments)
    return Unfinished(_FOR_THE_CLIENT, [waiting])


async def _put_off(context: TurnContext, call: ToolCall, ruled: RuledCall) -> Message | None:
    """Leaves a call for an operator or the user to decide, and tells the model so. A rehearsal's user confirms."""
    stored = await context.agent.ask_approval(context.agent, replace(ruled, tool_call_id=call.id))
    if stored is None and ruled.rule.approver == "user":
        return None
    call_id = stored.id if stored else ""
    name = " ".join(filter(None, ["the call", call_id, "of", call.name]))
    if not (stored and stored.approver == "user"):
        context.emit(CallWaits, call.id, call.name, call_id)
        return result_message(context, call.id, _FOR_A_PERSON.format(name))
    if stored.tool_call_id != call.id:
        raise ToolError(f"{name} has these very arguments, and already waits for the user to confirm it")
    confirmation = WaitingDict(
        id=stored.id,
        kind="confirmation",
        tool_call_id=call.id,
        tool=call.name,
        arguments=context.event_data(without_bound_values(ruled.arguments, ruled.rule), otherwise={}),
        expires=iso_time(stored.expires, "seconds"),
    )
    return result_message(context, call.id, Unfinished(_FOR_THE_USER.format(name), [confirmation]))


def _parsed(context: TurnContext, call: ToolCall) -> tuple[Tool, dict[str, Any]]:
    tools = context.agent.tools
    if call.name not in tools:
        raise ToolError(f"there is no tool '{call.name}'{did_you_mean(call.name, tools)}")
    if call.parsed is None:
        raise ToolError("the arguments are not a JSON object")
    return tools[call.name], dict(call.parsed)


async def _ruled(context: TurnContext, tool: Tool, arguments: dict[str, Any]) -> RuledCall | None:
    revision = context.agent.revision
    if (rule := revision.rule_for(tool)) is None:
        return None
    convert = partial(converted, context, tool)
    return await apply_rule(tool, rule, arguments, context.turn.user, revision.resources.sandbox, convert)
