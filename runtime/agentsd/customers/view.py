"""A conversation as its customer saw it. What is not copied here, she never gets."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, NotRequired

from agentsd.conversation.message import Message
from agentsd.conversation.waiting import WaitingDict
from agentsd.tools.python.wire import WAITS
from agentsd.turns.tool_call import PENDING
from agentsd.util.shapes import Time, TypedDict, iso_time

ToolState = Literal["running", "waiting", "pending", "done", "failed", "declined"]


class TextPartDict(TypedDict):
    """Some of a reply's text."""

    type: Literal["text"]
    text: str


class ToolPartDict(TypedDict):
    """A tool call. It has `arguments` and `result` under `show`, and `arguments` if she was asked to confirm it."""

    type: Literal["tool"]
    tool_call_id: str
    name: str
    state: ToolState
    """`waiting` for her, or `pending` if a later message has the outcome."""
    arguments: NotRequired[dict[str, Any]]
    result: NotRequired[str]
    waiting: NotRequired[WaitingDict]
    """What she is asked, while it is `waiting`."""


class SeenMessageDict(TypedDict):
    """A message of the customer's, or all that was replied in one turn."""

    id: str
    """A reply's is the one to rate it by. A reply that has grown comes again under it."""
    seq: int
    role: Literal["user", "assistant"]
    content: str
    created: Time
    parts: list[TextPartDict | ToolPartDict]
    images: NotRequired[int]
    """How many she has sent with it."""
    name: NotRequired[str]
    """Set if a person of the team wrote it."""


def as_seen(messages: Sequence[Message], waiting: Collection[str]) -> list[SeenMessageDict]:
    """Stored messages as she saw them. `waiting` has the ids of what still waits for her."""
    seen: dict[tuple[str, str], SeenMessageDict] = {}
    for message in (each for each in messages if not each.retracted):
        if message.role == "user" and not message.is_from_runtime and not message.decision:
            own = seen["user", f"{message.seq}"] = _begun(message.public_id, "user", message)
            own["parts"].append({"type": "text", "text": message.content})
            if message.images:
                own["images"] = len(message.images)
            continue
        reply_id = message.turn or f"message-{message.seq}"
        reply = seen.setdefault(("assistant", reply_id), _begun(reply_id, "assistant", message))
        reply["seq"] = message.seq
        _add(reply, message, waiting)
    for each in seen.values():
        each["content"] = "\n\n".join(part["text"] for part in each["parts"] if part["type"] == "text")
    return [each for each in seen.values() if each["parts"]]


def _begun(message_id: str, role: Literal["user", "assistant"], first: Message) -> SeenMessageDict:
    created = iso_time(first.created)
    return {"id": message_id, "seq": first.seq, "role": role, "content": "", "created": created, "parts": []}


def _add(reply: SeenMessageDict, message: Message, waiting: Collection[str]) -> None:
    parts = reply["parts"]
    is_on_a_graphs_way = message.source == "graph" or (message.graph and message.tool_calls)
    if message.role == "assistant" and message.content and not is_on_a_graphs_way:
        parts.append({"type": "text", "text": message.content})
    if message.author:
        reply["name"] = message.author
    if message.source == "client":
        return
    for call in message.tool_calls:
        parts.append(part := _tool(call.id, call.name))
        if message.public and call.id in message.public:
            part["arguments"], part["result"] = message.public[call.id], ""
    if message.role == "tool" and (called := _find(parts, message.tool_call_id)):
        _end(called, message)
    elif message.decision:  # It is told in a turn of its own.
        parts.append(part := _tool(message.decision["call"], message.decision["tool"]))
        _end(part, message)
    for each in () if message.is_answer else message.waiting:
        if (asked := _find(parts, each["tool_call_id"])) is None:  # A delegate has made it.
            parts.append(asked := _tool(each["tool_call_id"], each["tool"]))
        asked["arguments"], asked["state"] = each["arguments"], "pending"
        if each["id"] in waiting:
            asked["state"], asked["waiting"] = "waiting", each


def _tool(call_id: str, name: str) -> ToolPartDict:
    return {"type": "tool", "tool_call_id": call_id, "name": name, "state": "running"}


def _find(parts: Sequence[TextPartDict | ToolPartDict], call_id: str | None) -> ToolPartDict | None:
    return next((each for each in reversed(parts) if each["type"] == "tool" and each["tool_call_id"] == call_id), None)


def _end(part: ToolPartDict, result: Message) -> None:
    """A part that may show its result has the key already."""
    part["state"] = _state_after(result)
    part.pop("waiting", None)
    if "result" in part and part["state"] == "done":
        part["result"] = result.content


def _state_after(result: Message) -> ToolState:
    if decision := result.decision:
        return "done" if decision["outcome"] == "ok" else "failed" if decision["outcome"] else "declined"
    if result.waiting or result.content.startswith((PENDING, WAITS)):
        return "pending"
    return "failed" if result.content.startswith("Error: ") else "done"
