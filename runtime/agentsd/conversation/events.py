"""The events of a turn. Each door, and the cluster, only translates them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Concatenate, Literal, ParamSpec, Self, get_args

from agentsd.conversation.message import Message
from agentsd.conversation.message_fields import Finish, ToolOutcome
from agentsd.conversation.reply import Reply
from agentsd.conversation.usage import Usage

P = ParamSpec("P")


@dataclass(frozen=True)
class _Event:
    number: int  # its place in the turn, from 1
    commit: str  # of the revision that served at that moment

    def as_json(self) -> dict[str, Any]:
        """The event as JSON data, with its `type`."""
        return {"type": getattr(self, "type"), **vars(self)}  # noqa: B009 - each kind declares its own


@dataclass(frozen=True)
class Text(_Event):
    """A piece of what the agent says."""

    type: ClassVar[Literal["text"]] = "text"
    text: str


@dataclass(frozen=True)
class ToolBegan(_Event):
    """The agent has called a tool. A `ToolEnded` or a `CallWaits` follows, unless the turn fails or pauses first."""

    type: ClassVar[Literal["tool_began"]] = "tool_began"
    tool_call_id: str
    name: str
    arguments: dict[str, Any] | None  # the model's, without bound values; None if they are no JSON object
    public: dict[str, Any] | None = None  # what a customer may see of them; None if she may see only the name
    is_clients: bool = False  # The client is to run it, once the turn's end lists it as waiting.


@dataclass(frozen=True)
class ToolEnded(_Event):
    """A tool call has its result, as the model gets it."""

    type: ClassVar[Literal["tool_ended"]] = "tool_ended"
    tool_call_id: str
    name: str
    result: str
    outcome: ToolOutcome
    is_public: bool = False  # A customer may see the result.
    is_declined: bool = False  # It waited for her confirmation, and has not run.


@dataclass(frozen=True)
class CallWaits(_Event):
    """A tool call waits for a person's approval, and the turn goes on without its result."""

    type: ClassVar[Literal["call_waits"]] = "call_waits"
    tool_call_id: str
    name: str
    call: str  # the id by which it is approved or rejected


@dataclass(frozen=True)
class GraphEvent(_Event):
    """What a node of the agent's own graph gave to LangGraph's stream writer, as JSON data."""

    type: ClassVar[Literal["graph_event"]] = "graph_event"
    data: Any


@dataclass(frozen=True)
class TurnEnded(_Event):
    """The last event of a turn that has an answer.

    All but the usage is read from the turn's stored messages. So a retry, a restart and another node give the same
    end, and a further way to end is one more value of the last message's `finish`.
    """

    type: ClassVar[Literal["end"]] = "end"
    reply: Reply
    finish: Finish

    @classmethod
    def of(cls, messages: Sequence[Message], usage: Usage | None = None) -> Self:
        """The end that a turn's messages give. It is numbered when it is passed on."""
        last = messages[-1]
        text = _said_beside_calls(messages[:-1]) if last.finish == "waiting" else last.content
        cut_off, refused, paused = last.finish == "length", last.finish == "content_filter", last.finish == "paused"
        reply = Reply(text, last.commit or "", usage or Usage(), cut_off, refused, last.turn or "", paused)
        reply = replace(reply, waiting=[*last.waiting], handed_off=last.finish == "handed_off")
        return cls(0, reply.commit, reply, last.finish)

    def as_json(self) -> dict[str, Any]:
        """The event as JSON data, with its `type`."""
        return super().as_json() | {"reply": asdict(self.reply)}


def _said_beside_calls(messages: Sequence[Message]) -> str:
    """The text with which the model made its last calls, unless an earlier pause has given it already."""
    return next((each.content for each in reversed(messages) if each.role == "assistant"), "")


TurnEvent = Text | ToolBegan | ToolEnded | CallWaits | GraphEvent | TurnEnded
_KINDS: dict[str, Callable[..., TurnEvent]] = {kind.type: kind for kind in get_args(TurnEvent)}


def event_from_json(data: dict[str, Any]) -> TurnEvent:
    """Reads what an event's `as_json` wrote."""
    values = dict(data)
    if reply := values.get("reply"):
        values["reply"] = Reply(**reply | {"usage": Usage(**reply["usage"])})
    return _KINDS[values.pop("type")](**values)


class TurnEvents:
    """Numbers the events of one turn, and hands each to a listener."""

    def __init__(self, listener: Callable[[TurnEvent], None]) -> None:
        self._listener = listener
        self.count = 0

    def emit(self, kind: Callable[Concatenate[int, P], TurnEvent], *values: P.args, **named: P.kwargs) -> None:
        """Makes the next event from its class and its fields, but for the number."""
        self.count += 1
        self._listener(kind(self.count, *values, **named))

    def pass_on(self, event: TurnEvent) -> None:
        """Makes the next event from one that was made elsewhere."""
        self.count += 1
        self._listener(event if event.number == self.count else replace(event, number=self.count))
