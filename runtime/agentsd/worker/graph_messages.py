"""Converts between LangChain's messages and those that cross to the daemon."""

import json
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call

from agentsd.tools.python.wire import GraphCall, GraphMessage
from agentsd.tools.tool import as_text

_NO_OBJECT = "the arguments are not a JSON object"


def to_langchain(message: GraphMessage) -> BaseMessage:
    """The message as a graph gets it."""
    text, key = message["text"], message["id"]
    if message["role"] == "tool":
        return ToolMessage(text, tool_call_id=message["call_id"], id=key)
    if message["role"] == "user":
        images: list[Any] = [
            {"type": "image", "base64": data, "mime_type": media_type} for media_type, data in message.get("images", ())
        ]
        return HumanMessage([{"type": "text", "text": text}, *images] if images else text, id=key)
    calls = message.get("calls", ())
    valid = [
        tool_call(name=it["name"], args=json.loads(it["arguments"]), id=it["id"]) for it in calls if it["is_valid"]
    ]
    invalid = [
        invalid_tool_call(name=it["name"], args=it["arguments"], id=it["id"], error=_NO_OBJECT)
        for it in calls
        if not it["is_valid"]
    ]
    return AIMessage(text, tool_calls=valid, invalid_tool_calls=invalid, id=key)


def from_langchain(message: BaseMessage) -> GraphMessage:
    """The message as the daemon gets it."""
    key, text = message.id, str(message.text)
    if isinstance(message, ToolMessage):
        failed = message.status == "error"
        return GraphMessage(
            id=key, role="tool", text=text, call_id=message.tool_call_id, name=message.name, failed=failed
        )
    if isinstance(message, AIMessage):
        calls = [
            GraphCall(id=call["id"], name=call["name"], arguments=as_text(call["args"]), is_valid=True)
            for call in message.tool_calls
        ]
        return GraphMessage(id=key, role="assistant", text=text, calls=calls)
    return GraphMessage(id=key, role="system" if isinstance(message, SystemMessage) else "user", text=text)
