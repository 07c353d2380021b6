"""Carries a turn's events from the node that runs it to the node whose client waits.

They go by NOTIFY as they happen. A note may be lost, so the job's outcome has them all, and fills any gap.
"""

import contextlib
import json
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from agentsd.cluster.connections import Notifications
from agentsd.conversation.events import CallWaits, Text, ToolBegan, ToolEnded, TurnEvent, TurnEvents, event_from_json
from agentsd.errors import cut_short
from agentsd.models.window import OUTCOME_UNKNOWN

_NOTE_CHARS = 3500  # of an event's JSON, which a note's own JSON may double


@dataclass
class EventReceiver:
    """Passes events on to a client. It follows one attempt at the turn, and stops at the first gap."""

    events: TurnEvents
    attempt: str | None = None
    _passed: list[TurnEvent] = field(default_factory=list)  # what the client has
    _part: str = ""  # of the next event's JSON

    def take(self, attempt: str, event: TurnEvent) -> None:
        """Passes an event on if it is the next."""
        if event.number == self.events.count + 1 and self.attempt in (None, attempt):
            self.attempt = attempt
            self.events.pass_on(event)
            self._passed.append(event)

    def take_note(self, attempt: str, number: int, offset: int, part: str, is_last: bool) -> None:
        """Takes a part of an event's JSON."""
        if (number, offset) == (self.events.count + 1, len(self._part)) and self.attempt in (None, attempt):
            self.attempt = attempt
            self._part += part
            if is_last:
                whole, self._part = self._part, ""
                self.take(attempt, _parsed(whole))

    def finish(self, attempt: str, sent: Sequence[str]) -> None:
        """Passes on what the client lacks of the attempt that answered. Raises `TurnError` if it said other words."""
        if attempt == self.attempt:
            for each in sent[self.events.count :]:
                self.events.pass_on(_parsed(each))
            return
        events, known = [*map(_parsed, sent)], _text_of(self._passed)
        if not _text_of(events).startswith(known):
            raise cut_short("the answer was cut short and begun again; the new one is in the conversation")
        self._end_open_calls()
        repeated = len(known)
        for event in events:
            if not (repeated and isinstance(event, Text)):
                self.events.pass_on(event)
                continue
            if rest := event.text[repeated:]:
                self.events.pass_on(replace(event, text=rest))
            repeated = max(0, repeated - len(event.text))

    def _end_open_calls(self) -> None:
        """Ends the calls that the client saw begin on a node that was then lost."""
        ended = {each.tool_call_id for each in self._passed if isinstance(each, ToolEnded | CallWaits)}
        for each in self._passed:
            if isinstance(each, ToolBegan) and each.tool_call_id not in ended:
                self.events.emit(ToolEnded, each.commit, each.tool_call_id, each.name, OUTCOME_UNKNOWN, "unknown")


@dataclass
class EventSender:
    """Sends the events of one attempt at a turn."""

    notifications: Notifications
    turn: str
    node: str  # whose client waits
    receiver: EventReceiver | None  # if that is this node
    attempt: str = field(default_factory=lambda: uuid.uuid4().hex[:8])
    sent: list[str] = field(default_factory=list)  # as JSON, for the job's outcome

    def send(self, event: TurnEvent) -> None:
        """Sends an event, in as many notes as it takes."""
        if self.receiver:
            self.receiver.take(self.attempt, event)
            if self.receiver.attempt == self.attempt:
                return  # Nothing is lost within one process, so the outcome needs no copy.
        text = json.dumps(event.as_json())
        self.sent.append(text)
        for start in range(0, len(text), _NOTE_CHARS):
            end = start + _NOTE_CHARS
            note = (self.attempt, event.number, start, text[start:end], end >= len(text))
            self.notifications.send(self.node, "event", self.turn, *note)


class EventRelay:
    """A node's senders and receivers."""

    def __init__(self, notifications: Notifications) -> None:
        self._notifications = notifications
        self._receivers: dict[str, EventReceiver] = {}
        notifications.listeners["event"] = self._on_note

    @contextlib.contextmanager
    def receiving(self, turn: str, events: TurnEvents | None) -> Iterator[EventReceiver | None]:
        """Passes the events of the turn with this id on to `events`, until the block ends."""
        if events:
            self._receivers[turn] = EventReceiver(events)
        try:
            yield self._receivers.get(turn)
        finally:
            self._receivers.pop(turn, None)

    def sender(self, turn: str, node: str) -> EventSender:
        """A sender for a new attempt at the turn with this id, whose client waits on `node`."""
        return EventSender(self._notifications, turn, node, self._receivers.get(turn))

    def _on_note(self, turn: str, *note: Any) -> None:
        if receiver := self._receivers.get(turn):
            receiver.take_note(*note)


def _text_of(events: Sequence[TurnEvent]) -> str:
    return "".join(each.text for each in events if isinstance(each, Text))


def _parsed(text: str) -> TurnEvent:
    return event_from_json(json.loads(text))
