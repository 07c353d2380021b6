"""Converts between our messages and those in the state of a user's graph."""

import uuid
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call

from agentsd.conversation.image import Image
from agentsd.conversation.message import Message, ToolCall
from agentsd.models.request import portable_id
from agentsd.models.window import NO_OUTPUT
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

    def for_graph(self, message: Message) -> BaseMessage:
        """The message as a graph gets it."""
        key = uuid.uuid4().hex
        self._originals[key] = message
        if message.role == "user":
            images: list[Any] = [
                {"type": "image", "base64": it.base64, "mime_type": it.media_type} for it in message.images if it.data
            ]
            return HumanMessage(
                [{"type": "text", "text": message.content}, *images] if images else message.content, id=key
            )
        if message.role == "tool":
            return ToolMessage(message.content, tool_call_id=message.tool_call_id, id=key)
        return AIMessage(
            message.content, tool_calls=_calls(message), invalid_tool_calls=_invalid_calls(message), id=key
        )

    def from_graph(self, given: BaseMessage) -> Message:
        """The original, unless the graph has made or changed the message."""
        text, calls = well_formed(str(given.text)), getattr(given, "tool_calls", [])
        original = self._originals.get(given.id)
        if original and original.content == text and _calls(original) == calls:
            return original
        if isinstance(given, ToolMessage):
            return Message(
                "tool",
                text or NO_OUTPUT,
                tool_call_id=given.tool_call_id,
                images=self._images.get(given.tool_call_id, ()),
            )
        if not isinstance(given, AIMessage):
            return replace(original, role="user", content=text, tool_calls=()) if original else Message("user", text)
        made = tuple(ToolCall(call["id"] or new_call_id(), call["name"], as_text(call["args"])) for call in calls)
        return Message("assistant", text, made, model=original.model if original else None)


def refusals(reply: Message) -> list[Message]:
    """The results with which a reply goes back to the model if one of its calls is invalid; otherwise none."""
    if not _invalid_calls(reply):
        return []
    causes = {call.id: _NO_OBJECT if call.parsed is None else _BESIDE_INVALID for call in reply.tool_calls}
    return [Message("tool", f"Error: {cause}", tool_call_id=call_id) for call_id, cause in causes.items()]


def new_call_id() -> str:
    """An id for a call that no model made."""
    return portable_id(uuid.uuid4())


def _calls(message: Message) -> list[Any]:
    valid = (call for call in message.tool_calls if call.parsed is not None)
    return [tool_call(name=call.name, args=call.parsed or {}, id=call.id) for call in valid]


def _invalid_calls(message: Message) -> list[Any]:
    """The calls whose arguments are cut off or malformed, which no tool may be run with."""
    invalid = (call for call in message.tool_calls if call.parsed is None)
    return [invalid_tool_call(name=call.name, args=call.arguments, id=call.id, error=_NO_OBJECT) for call in invalid]
