"""The events for what a person may do through a daemon or without one, so that both ways record the same."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentsd.telemetry.events import DATABASE, Event
from agentsd.util.text import one_line


def export_event(agent: str | None, conversations: Sequence[Mapping[str, Any]], by: str) -> Event:
    """Conversations of one agent, or of any, were exported. A single one is named, with its user for her erasure."""
    count = len(conversations)
    data: dict[str, Any] = {"by": one_line(by), "conversations": count}
    if count == 1:
        [only] = conversations
        data |= {"conversation": only["id"]} | ({"user": only["user"]} if only["user"] else {})
    name = conversations[0]["agent"] if count == 1 else agent or DATABASE
    return Event(name, "exported", f"exported {count:,} conversation{'s' * (count != 1)}", data=data)


def memory_deleted_event(agent: str, memory: int, by: str) -> Event:
    """A person deleted one of an agent's memories."""
    return Event(agent, "memory_deleted", f"deleted the memory {memory}", data={"by": one_line(by), "memory": memory})
