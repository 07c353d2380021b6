"""Converts between our messages and those in the state of a user's graph."""

import uuid
from dataclasses import replace

from agentsd.conversation.image import Image
from agentsd.conversation.message import Message, ToolCall
from agentsd.models.request import portable_id
from agentsd.models.window import NO_OUTPUT
from agentsd.tools.python.wire import GraphCall, GraphMessage
from agentsd.tools.tool import as_text
from agentsd.util.text import well_formed

_NO_OBJECT = "the arguments are not a JSON object"
_BESIDE_INVALID = "this call was not run, since another one in the same reply is invalid"


class GraphMessages:
    """Remembers the original of each message that a graph is given, with what LangChain's lacks: signatures, notes."""

    def __init__(self) -> None:
        self._originals: dict[str | None, Message] = {}
        self._images: dict[str | None, tuple[Image, ...]] = {}  # of tools' results, by call

    def note_result(self, result: Message) -> None:
        """Keeps a result's images for the model, since the graph gets only its text."""
        self._images[result.tool_call_id] = result.images

    def for_graph(self, message: Message) -> GraphMessage:
        """The message as a graph gets it."""
        key, text = uuid.uuid4().hex, message.content
        self._originals[key] = message
        if message.role == "user":
            images = [(each.media_type, each.base64) for each in message.images if each.data]
            return GraphMessage(id=key, role="user", text=text, images=images)
        if message.role == "tool":
            return GraphMessage(id=key, role="tool", text=text, call_id=message.tool_call_id or "")
        return GraphMessage(id=key, role="assistant", text=text, calls=[_for_graph(it) for it in message.tool_calls])

    def from_graph(self, given: GraphMessage) -> Message:
        """The original, unless the graph has made or changed the message."""
        text, calls = well_formed(given["text"]), given.get("calls", [])
        original = self._originals.get(given["id"])
        if original and original.content == text and _valid_calls(original) == calls:
            return original
        if given["role"] == "tool":
            images = self._images.get(given["call_id"], ())
            return Message("tool", text or NO_OUTPUT, tool_call_id=given["call_id"], images=images)
        if given["role"] != "assistant":
            return replace(original, role="user", content=text, tool_calls=()) if original else Message("user", text)
        made = tuple(ToolCall(call["id"] or new_call_id(), call["name"], call["arguments"]) for call in calls)
        return Message("assistant", text, made, model=original.model if original else None)


def refusals(reply: Message) -> list[Message]:
    """The results with which a reply goes back to the model if one of its calls is invalid; otherwise none."""
    if all(call.parsed is not None for call in reply.tool_calls):
        return []
    causes = {call.id: _NO_OBJECT if call.parsed is None else _BESIDE_INVALID for call in reply.tool_calls}
    return [Message("tool", f"Error: {cause}", tool_call_id=call_id) for call_id, cause in causes.items()]


def new_call_id() -> str:
    """An id for a call that no model made."""
    return portable_id(uuid.uuid4())


def _for_graph(call: ToolCall) -> GraphCall:
    """A call whose arguments are cut off or malformed is not valid, and no tool may be run with it."""
    arguments = call.arguments if call.parsed is None else as_text(call.parsed)
    return GraphCall(id=call.id, name=call.name, arguments=arguments, is_valid=call.parsed is not None)


def _valid_calls(message: Message) -> list[GraphCall]:
    return [_for_graph(call) for call in message.tool_calls if call.parsed is not None]
