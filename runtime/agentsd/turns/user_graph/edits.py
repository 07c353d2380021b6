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
    removed = set(edits.removed)
    left = [each for each in from_front(window, edits.front) if each["id"] not in removed]
    if left and left[0]["id"] != edits.front:  # The window may begin with an answer, which the graph never had.
        left = [*dropwhile(lambda each: each["role"] != "user", left)]
    standing = {each["id"] or "": each for each in left}
    moved = [key for key in edits.moved if key in standing]
    in_its_place = dict(zip(filter(set(moved).__contains__, standing), moved, strict=True))
    found: list[GraphMessage] = [*edits.added.get("", ())]
    for key in (in_its_place.get(each, each) for each in standing):
        found.append(edits.changed[key] | _images_of(standing[key]) if key in edits.changed else standing[key])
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
    in_log = {each["id"] or "": each for each in _as_paired(logged)}
    unseen = set(unseen) - {each["id"] for each in kept}
    changed = {key: each for key, each in old.changed.items() if key in unseen}
    added = {key: [*each] for key, each in old.added.items() if key in unseen}
    before, order = "", dict[str, None]()
    for message in kept:
        if (key := message["id"] or "") not in in_log or key in order:
            added.setdefault(before, []).append(_as_edit(message))
            continue
        before, order[key] = key, None
        if message is not in_log[key] and _content_of(message) != _content_of(in_log[key]):
            changed[key] = _as_edit(message)
    order |= dict.fromkeys(key for key in in_log if key in unseen and key not in old.removed)
    from_first = [*dropwhile(lambda key: key not in order, in_log)] or [*in_log]
    places = zip(order, (key for key in from_first if key in order), strict=True)
    moved = [key for key, logged_here in places if key != logged_here]
    return MessageEdits(from_first[0], [key for key in from_first if key not in order], changed, added, moved)


def _as_paired(logged: Sequence[GraphMessage]) -> list[GraphMessage]:
    """The messages in the order of the next turn's window, where each call is followed by its result."""
    backwards: list[GraphMessage] = []
    results: dict[str | None, GraphMessage] = {}
    for message in reversed(logged):
        if message["role"] == "tool":
            results[message["call_id"]] = message
        else:
            backwards += [results.pop(it["id"]) for it in reversed(message.get("calls", ())) if it["id"] in results]
            backwards.append(message)
    return backwards[::-1]


def _content_of(message: GraphMessage) -> tuple[Any, ...]:
    calls = [each for each in message.get("calls", ()) if each["is_valid"]]
    extra = None if message["role"] == "assistant" else message.get("extra")
    return message["role"], message["text"], calls, message["role"] == "tool" or message.get("name"), extra


def _as_edit(message: GraphMessage) -> dict[str, Any]:
    return {key: value for key, value in message.items() if key != "images"} | {"is_edit": True}


def _images_of(message: GraphMessage) -> dict[str, Any]:
    return {"images": message["images"]} if "images" in message else {}
