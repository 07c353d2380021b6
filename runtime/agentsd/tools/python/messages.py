"""Converts between LangChain's messages and those that cross between the daemon and a worker."""

import json
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call

from agentsd.conversation.graph_state import TYPE
from agentsd.tools.python.encoding import Decoder, encode
from agentsd.tools.python.wire import GraphCall, GraphMessage, read_json
from agentsd.tools.tool import as_text

_NO_OBJECT = "the arguments are not a JSON object"
_EXTRA_FIELDS = ("additional_kwargs", "response_metadata", "usage_metadata", "artifact")
_ATTACHMENTS = ("image", "file", "audio", "video")
_BLANK = {
    role: (type(blank), vars(blank))
    for role, blank in (
        ("system", SystemMessage("")),
        ("user", HumanMessage("")),
        ("assistant", AIMessage("")),
        ("tool", ToolMessage("", tool_call_id="")),
    )
}


def to_langchain(message: GraphMessage) -> BaseMessage:
    """The message as a graph gets it. It is made as pickle would, since validation is a quarter of a long turn."""
    role = message["role"]
    kind, defaults = _BLANK[role]
    fields: dict[str, Any] = {
        **defaults,
        "content": _content(message) if "images" in message else message["text"],
        "id": message["id"],
        "name": message.get("name"),
        "additional_kwargs": {},
        "response_metadata": {},
    }
    if "extra" in message:
        fields |= _from_extra(message["extra"])
    if role == "tool":
        fields.update(tool_call_id=message["call_id"], status="error" if message.get("failed") else "success")
    elif role == "assistant":
        fields["tool_calls"], fields["invalid_tool_calls"] = valid, invalid = [], []
        for call in message.get("calls", ()):
            if call["is_valid"]:
                valid.append(tool_call(name=call["name"], args=json.loads(call["arguments"]), id=call["id"]))
            else:
                invalid.append(
                    invalid_tool_call(name=call["name"], args=call["arguments"], id=call["id"], error=_NO_OBJECT)
                )
    made = kind.__new__(kind)
    made.__setstate__(
        {
            "__dict__": fields,
            "__pydantic_fields_set__": {*fields},
            "__pydantic_extra__": {},
            "__pydantic_private__": None,
        }
    )
    return made


def _from_extra(extra: str) -> Any:
    try:
        return Decoder().decode(extra) if TYPE in extra else read_json(extra)
    except Exception:  # noqa: BLE001 - an artifact's class may have changed, and the message counts for more
        return {}


def _content(message: GraphMessage) -> list[dict[str, str]]:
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
