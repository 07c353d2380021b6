"""A conversation as its customer saw it. What is not copied here, she never gets."""

import re
from collections.abc import Collection, Sequence
from typing import Any, Literal, NotRequired

from agentsd.conversation.attachment import without_attached_text
from agentsd.conversation.message import Message
from agentsd.conversation.waiting import WaitingDict
from agentsd.tools.python.wire import WAITS
from agentsd.turns.tool_call import PENDING
from agentsd.util.shapes import Time, TypedDict, iso_time

_FOR_AN_OPERATOR = re.compile(rf"{PENDING}the call (\w+) ")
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


def as_seen(messages: Sequence[Message], waiting: Collection[str], *, is_running: bool) -> list[SeenMessageDict]:
    """Stored messages as she saw them. `waiting` has the ids of what still waits for her."""
    seen: dict[tuple[str, str], SeenMessageDict] = {}
    undecided: dict[str, ToolPartDict] = {}  # by the id of the call that waits
    for message in (each for each in messages if not each.retracted):
        if message.role == "user" and not message.is_from_runtime and not message.decision:
            own = seen["user", f"{message.seq}"] = _begun(message.public_id, "user", message)
            own["parts"].append({"type": "text", "text": without_attached_text(message.content)})
            if message.images:
                own["images"] = len(message.images)
            continue
        reply_id = message.turn or f"message-{message.seq}"
        reply = seen.setdefault(("assistant", reply_id), _begun(reply_id, "assistant", message))
        reply["seq"] = message.seq
        _add_text(reply, message)
        if message.source != "client":
            _add_calls(reply["parts"], message, undecided, waiting)
    for each in seen.values():
        each["content"] = "\n\n".join(part["text"] for part in each["parts"] if part["type"] == "text")
        for part in each["parts"]:
            if part["type"] == "tool" and part["state"] == "running" and not is_running:
                part["state"] = "failed"
    return [each for each in seen.values() if each["parts"]]


def _begun(message_id: str, role: Literal["user", "assistant"], first: Message) -> SeenMessageDict:
    created = iso_time(first.created)
    return {"id": message_id, "seq": first.seq, "role": role, "content": "", "created": created, "parts": []}


def _add_text(reply: SeenMessageDict, message: Message) -> None:
    is_on_a_graphs_way = message.source == "graph" or (message.graph and message.tool_calls)
    if message.role == "assistant" and message.content and not is_on_a_graphs_way:
        reply["parts"].append({"type": "text", "text": message.content})
    if message.author:
        reply["name"] = message.author


def _add_calls(
    parts: list[TextPartDict | ToolPartDict],
    message: Message,
    undecided: dict[str, ToolPartDict],
    waiting: Collection[str],
) -> None:
    public = message.public or {}
    for call in message.tool_calls:
        parts.append(part := _tool(call.id, call.name))
        if call.id in public:
            part["arguments"], part["result"] = public[call.id], ""
    if message.role == "tool" and (called := _find(parts, message.tool_call_id)):
        _end(called, message)
        if for_operator := _FOR_AN_OPERATOR.match(message.content):
            undecided[for_operator[1]] = called
    elif decision := message.decision:  # It is told in a turn of its own, and its call may lie on an earlier page.
        if (decided := undecided.pop(decision["call"], None)) is None:
            parts.append(decided := _tool(decision["call"], decision["tool"]))
        decided["state"] = _state_after(message)
        if decision["call"] in public:
            decided["result"] = public[decision["call"]]
    for each in () if message.is_answer else message.waiting:
        if (asked := _find(parts, each["tool_call_id"])) is None:  # A delegate has made it.
            if each["id"] in undecided:
                continue
            parts.append(asked := _tool(each["tool_call_id"], each["tool"]))
        asked["arguments"], asked["state"], undecided[each["id"]] = each["arguments"], "pending", asked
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
    if "result" in part and part["state"] == "done" and not result.waiting:
        part["result"] = result.content


def _state_after(result: Message) -> ToolState:
    if decision := result.decision:
        return "done" if decision["outcome"] == "ok" else "failed" if decision["outcome"] else "declined"
    if result.content.startswith((PENDING, WAITS)):
        return "pending"
    return "failed" if result.content.startswith("Error: ") else "done"
