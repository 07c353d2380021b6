"""What a graph has done to its list of messages, as edits of the log, which stays the record of what was said.

So a summary, a redaction or a trimming lasts as it does in LangGraph, and no message is stored twice. An edit goes
once its message has left the window.
"""

from collections.abc import Collection, Sequence
from itertools import dropwhile
from typing import Any

from agentsd.conversation.graph_state import MessageEdits
from agentsd.tools.python.wire import GraphMessage


def edited(window: Sequence[GraphMessage], edits: MessageEdits) -> list[GraphMessage]:
    """The graph's own list of messages, with all that the log has gained since."""
    found: list[GraphMessage] = [*edits.added.get("", ())]
    removed = set(edits.removed)
    for message in from_front(window, edits.front):
        key = message["id"] or ""
        if key in edits.changed:
            found.append(edits.changed[key] | _images_of(message))
        elif key not in removed:
            found.append(message)
        found += edits.added.get(key, ())
    calls = {call["id"] for each in found for call in each.get("calls", ())}
    return [each for each in found if each["role"] != "tool" or each["call_id"] in calls]


def from_front(window: Sequence[GraphMessage], front: str | None) -> list[GraphMessage]:
    """The window from the message `front` on, or all of it if that has left it."""
    return [*dropwhile(lambda each: each["id"] != front, window)] or [*window]


def edits_between(
    logged: Sequence[GraphMessage], kept: Sequence[GraphMessage], unseen: Collection[str | None], old: MessageEdits
) -> MessageEdits:
    """The edits that make `kept` of the log. `unseen` messages were not the graph's to edit, and stay as in `old`."""
    in_log = {each["id"] or "": each for each in logged}
    unseen = set(unseen) - {each["id"] for each in kept}
    changed = {key: each for key, each in old.changed.items() if key in unseen}
    added = {key: [*each] for key, each in old.added.items() if key in unseen}
    before, present = "", unseen - set(old.removed)
    for message in kept:
        if (key := message["id"] or "") not in in_log:
            added.setdefault(before, []).append(_as_edit(message))
            continue
        before = key
        present.add(key)
        if _content_of(message) != _content_of(in_log[key]):
            changed[key] = _as_edit(message)
    from_first = [*dropwhile(lambda key: key not in present, in_log)] or [*in_log]
    return MessageEdits(from_first[0], [key for key in from_first if key not in present], changed, added)


def _content_of(message: GraphMessage) -> tuple[Any, ...]:
    calls = [each for each in message.get("calls", ()) if each["is_valid"]]
    of_a_result = (message.get("extra"),) if message["role"] == "tool" else (message.get("name"),)
    return message["role"], message["text"], calls, *of_a_result


def _as_edit(message: GraphMessage) -> dict[str, Any]:
    return {key: value for key, value in message.items() if key != "images"} | {"is_edit": True}


def _images_of(message: GraphMessage) -> dict[str, Any]:
    return {"images": message["images"]} if "images" in message else {}
