"""What the AI SDK's protocol and AG-UI share: what is taken from a page's request, and what it is shown of a turn."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from json.encoder import encode_basestring_ascii
from typing import Any, Literal

from pydantic import with_config

from agentsd.conversation.attachment import image_label
from agentsd.conversation.events import CallWaits, GraphEvent, Text, ToolBegan, ToolEnded, TurnEnded, TurnEvent
from agentsd.conversation.message import Message
from agentsd.conversation.request import STAND_IN, ClientPlace, TurnRequest, checked_id
from agentsd.conversation.waiting import WaitingDict
from agentsd.customers.answers import Answer
from agentsd.customers.customer import Customer
from agentsd.customers.view import SeenMessageDict
from agentsd.errors import AgentsdError, InvalidInput
from agentsd.server.errors import ErrorDetail, as_event
from agentsd.util.shapes import TypedDict

Frame = dict[str, Any]
"""One event of a protocol."""
CallEnd = Literal["done", "failed", "declined", "pending"]
WORDS: dict[str, str] = {
    "failed": "The tool failed.",
    "declined": "The call has not run.",
    "pending": "The call waits for approval.",
}
"""What a page is told of a call that has no result for it. An error's own text may quote anything."""
_MOST_ANSWERS = 100


@with_config(extra="allow")
class ProtocolEventDict(TypedDict):
    """An event as the protocol's own specification describes it."""

    type: str


@dataclass(frozen=True)
class PageRequest:
    """All that is taken from a page's request."""

    customer: Customer
    turn: TurnRequest  # under the client's id for its conversation
    answers: Sequence[Answer]
    offered_tools: Sequence[Mapping[str, Any]]
    known_calls: Collection[str]  # the ids of those that the page has in the reply which is to go on
    run_id: str = ""
    keeps_state: bool = False  # The page sends an object that the stream can add to.

    def __post_init__(self) -> None:
        if len(self.answers) > _MOST_ANSWERS:
            raise InvalidInput(f"a request has more than the limit of {_MOST_ANSWERS} answers")


def page_turn(
    conversation: str,
    messages: Sequence[Frame],
    content: object,
    results: Mapping[str, str],
    *,
    may_redo: bool = False,
    last_had: str | None = None,
) -> TurnRequest:
    """The turn for the `content` of the last message, or if that is None for the results.

    Of the other `messages`, only the id of the user's last is read.
    """
    if content is None:
        return TurnRequest([STAND_IN], conversation, results=results, resumes=True)
    ids = [
        checked_id(str(each["id"]), "a message's id") if each.get("id") else None for each in _last_two_said(messages)
    ]
    place = ClientPlace(ids[0], ids[1] if ids[1:] else None, may_redo, last_had) if ids[0] else None
    said = Message.from_wire({"role": "user", "content": content}, takes_files=True)
    return TurnRequest([said], conversation, place=place, results=results)


def last_replies(messages: Sequence[Frame]) -> list[Frame]:
    """What followed the user's message before, newest first. Her new message, if there is one, is left out."""
    earlier = messages[:-1] if messages and messages[-1].get("role") == "user" else messages
    return [*takewhile(lambda each: each.get("role") != "user", reversed(earlier))]


def _last_two_said(messages: Sequence[Frame]) -> list[Frame]:
    return [each for each in reversed(messages) if each.get("role") == "user"][:2]


def text_for_page(message: SeenMessageDict, text: str) -> str:
    """A text of a stored message, with a name for each of its images. An edit keeps those that it still names."""
    return "\n\n".join(filter(None, [text, *map(image_label, range(1, message.get("images", 0) + 1))]))


def as_result(output: object) -> str:
    """What a page has given, as the text that the model gets."""
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)


class PageEncoder(ABC):
    """Decides what a page is shown of each event, and when a text begins and ends. A protocol only words that."""

    kinds: Any = TurnEvent
    headers: Mapping[str, str] = {}
    last_words = ""  # of a stream

    def __init__(self, asked: PageRequest, reply_id: str) -> None:
        self.asked, self.reply_id = asked, reply_id
        self.calls = set(asked.known_calls)  # that the page has seen begin
        self._has_begun = False
        self._delta: str | None = None  # while a text is open: what goes before each piece

    def encode(self, event: TurnEvent) -> str:
        if isinstance(event, Text) and (further := self.encode_further(event)):
            return further
        frames = [*self._opening(), *self._text_end(), *self._frames(event)]
        return _sent(frames) + (self.last_words if isinstance(event, TurnEnded) else "")

    def encode_further(self, event: Text) -> str | None:
        return self._delta and f"{self._delta}{encode_basestring_ascii(event.text)}}}\n\n"

    def encode_error(self, error: AgentsdError) -> str:
        failure = self.failure(as_event(error, for_customer=True)["error"])
        return _sent([*self._opening(), *self._text_end(), failure]) + self.last_words

    def _opening(self) -> Iterator[Frame]:
        if not self._has_begun:
            self._has_begun = True
            yield from self.beginning()

    def _text_end(self) -> Iterator[Frame]:
        if self._delta:
            self._delta = None
            yield self.text_end()

    def _frames(self, event: TurnEvent) -> Iterator[Frame]:
        match event:
            case Text() if text := event.text.removeprefix("\n\n"):  # A new text needs no gap before it.
                yield from self.text_start()
                self._delta = f'data: {json.dumps(self.text_delta())[:-1]}, "delta": '
                yield self.text_delta() | {"delta": text}
            case ToolBegan() if not event.is_clients:
                self.calls.add(event.tool_call_id)
                yield from self.call_start(event.tool_call_id, event.name, event.public)
            case ToolEnded():
                end: CallEnd = "declined" if event.is_declined else "done" if event.outcome == "ok" else "failed"
                yield from self._known(event.tool_call_id, event.name)
                yield from self.call_end(
                    event.tool_call_id, end, event.result if event.is_public and end == "done" else None
                )
            case CallWaits():
                yield from self._known(event.tool_call_id, event.name)
                yield from self.call_end(event.tool_call_id, "pending", None)
            case GraphEvent():
                yield self.graph_event(event.data)
            case TurnEnded():
                for each in event.reply.waiting:
                    if each.get("tool_call_id") not in self.asked.known_calls:
                        yield from self.waiting(each, event.reply.waiting)
                yield from self.ending(event)

    def _known(self, call_id: str, name: str) -> Iterator[Frame]:
        """A page refuses the end of a call that it has not seen begin, as after a reload."""
        if call_id not in self.calls:
            self.calls.add(call_id)
            yield from self.call_start(call_id, name, None)

    @abstractmethod
    def beginning(self) -> Iterator[Frame]:
        """The first events."""

    @abstractmethod
    def text_start(self) -> Iterator[Frame]:
        """Opens a text."""

    @abstractmethod
    def text_delta(self) -> Frame:
        """A piece of the open text, without its `delta`."""

    @abstractmethod
    def text_end(self) -> Frame:
        """Closes the open text."""

    @abstractmethod
    def call_start(self, call_id: str, name: str, arguments: Mapping[str, Any] | None) -> Iterator[Frame]:
        """A call of the agent's own has begun. Its arguments are None unless the page may see them."""

    @abstractmethod
    def call_end(self, call_id: str, end: CallEnd, result: str | None) -> Iterator[Frame]:
        """That call is over for this turn. Its result is None unless the page may see it."""

    @abstractmethod
    def graph_event(self, data: Any) -> Frame:
        """What the agent's graph has written to its stream."""

    @abstractmethod
    def waiting(self, asked: WaitingDict, among: Sequence[WaitingDict]) -> Iterator[Frame]:
        """Something that the turn leaves for the user or her page."""

    @abstractmethod
    def ending(self, end: TurnEnded) -> Iterator[Frame]:
        """The last events of a turn that has an end."""

    @abstractmethod
    def failure(self, error: ErrorDetail) -> Frame:
        """The last event of a turn that has failed."""


def about_reply(end: TurnEnded) -> Frame:
    """The id by which a reply is rated, the commit that wrote it, and whether a person has the conversation."""
    return {"id": end.reply.id, "commit": end.commit, "handed_off": end.reply.handed_off}


def _sent(frames: Sequence[Frame]) -> str:
    return "".join(f"data: {json.dumps(each)}\n\n" for each in frames)
