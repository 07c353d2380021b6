"""Converts between LangChain's messages and those that cross between the daemon and a worker."""

import contextlib
import copy
import json
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call

from agentsd.conversation.graph_state import TYPE
from agentsd.tools.python.encoding import Decoder, encode
from agentsd.tools.python.wire import GraphCall, GraphMessage
from agentsd.tools.tool import as_text

_NO_OBJECT = "the arguments are not a JSON object"
_EXTRA_FIELDS = ("additional_kwargs", "response_metadata", "usage_metadata", "artifact")
_ATTACHMENTS = ("image", "file", "audio", "video")
_BLANK: dict[str, BaseMessage] = {
    "system": SystemMessage(""),
    "user": HumanMessage(""),
    "assistant": AIMessage(""),
    "tool": ToolMessage("", tool_call_id=""),
}


def to_langchain(message: GraphMessage) -> BaseMessage:
    """The message as a graph gets it. It is made without validation, which would be a quarter of a long turn's work."""
    made = copy.copy(_BLANK[message["role"]])
    fields = vars(made)
    fields.update(content=_content(message), id=message["id"], name=message.get("name"))
    fields.update(additional_kwargs={}, response_metadata={})
    if extra := message.get("extra"):
        with contextlib.suppress(Exception):  # An artifact's class may have changed, and the message counts for more.
            fields.update(Decoder().decode(extra) if TYPE in extra else json.loads(extra))
    if message["role"] == "tool":
        fields.update(tool_call_id=message["call_id"], status="error" if message.get("failed") else "success")
    elif message["role"] == "assistant":
        fields.update(tool_calls=[], invalid_tool_calls=[])
        for call in message.get("calls", ()):
            if call["is_valid"]:
                fields["tool_calls"].append(
                    tool_call(name=call["name"], args=json.loads(call["arguments"]), id=call["id"])
                )
            else:
                invalid = invalid_tool_call(name=call["name"], args=call["arguments"], id=call["id"], error=_NO_OBJECT)
                fields["invalid_tool_calls"].append(invalid)
    made.model_fields_set.update(fields)
    return made


def _content(message: GraphMessage) -> str | list[dict[str, str]]:
    if "images" not in message:
        return message["text"]
    text = [{"type": "text", "text": message["text"]}] if message["text"] else []  # Providers refuse an empty part.
    return [*text, *({"type": "image", "base64": data, "mime_type": kind} for kind, data in message["images"])]


def from_langchain(message: BaseMessage, *, for_model: bool = False) -> GraphMessage:
    """The message as the daemon gets it: `for_model` with its images, and otherwise with LangChain's other fields."""
    found = GraphMessage(id=message.id, role="user", text=str(message.text))
    if isinstance(message, ToolMessage):
        found |= {"role": "tool", "call_id": message.tool_call_id, "failed": message.status == "error"}
    elif isinstance(message, AIMessage):
        calls = [
            GraphCall(id=call["id"], name=call["name"], arguments=as_text(call["args"]), is_valid=True)
            for call in message.tool_calls
        ]
        found |= {"role": "assistant", "calls": calls}
    elif isinstance(message, SystemMessage):
        found["role"] = "system"
    if message.name:
        found["name"] = message.name
    if for_model:
        _add_attachments(found, message)
    elif extra := _extra(message):
        found["extra"] = extra
    return found


def _extra(message: BaseMessage) -> str | None:
    fields = {name: value for name in _EXTRA_FIELDS if _is_set(value := getattr(message, name, None))}
    if isinstance(message.content, list) and not any(each["type"] in _ATTACHMENTS for each in message.content_blocks):
        fields["content"] = message.content
    try:
        return encode(fields) if fields else None
    except TypeError:
        return None


def _is_set(value: object) -> bool:
    return bool(value) if isinstance(value, dict) else value is not None


def _add_attachments(found: GraphMessage, message: BaseMessage) -> None:
    """Adds the images. The model is told of whatever else is attached, since it can't be given that."""
    if isinstance(message.content, str) or found["role"] not in ("user", "tool"):
        return
    blocks: list[Any] = message.content_blocks
    for block in (each for each in blocks if each["type"] in _ATTACHMENTS):
        if block["type"] == "image" and block.get("base64"):
            found.setdefault("images", []).append((block.get("mime_type", ""), block["base64"]))
        else:
            where = f" at {block['url']}" if block.get("url") else ""
            found["text"] += f"\n[An attachment is left out: the {block['type']}{where}.]"
