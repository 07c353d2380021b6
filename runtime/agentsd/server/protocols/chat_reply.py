"""A reply of OpenAI's chat API, whole or in chunks."""

import json
from dataclasses import dataclass, field
from json.encoder import encode_basestring_ascii
from typing import Literal, NotRequired

from agentsd.conversation.events import Text, TurnEnded, TurnEvent
from agentsd.conversation.message_fields import ModelFinish, ToolCallDict
from agentsd.conversation.reply import Reply
from agentsd.conversation.waiting import WaitingDict
from agentsd.errors import AgentsdError
from agentsd.server.errors import as_event
from agentsd.util.shapes import TypedDict

FinishReason = Literal[ModelFinish, "tool_calls"]


class Head(TypedDict):
    """What a whole reply and each chunk of a streamed one begin with."""

    id: str
    """Send it to `/v1/feedback` to rate the reply. In a stream, take the last chunk's."""
    created: int
    """A Unix time."""
    model: str
    """The agent's name."""


class UsageDict(TypedDict):
    """The tokens and the cost of all model calls in the turn."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cost: float | None
    """In the currency of the models' prices. Null if a price is unknown."""


class Ending(TypedDict):
    """What a whole reply and the chunk with the `finish_reason` have beside OpenAI's fields."""

    waiting: NotRequired[list[WaitingDict]]
    """The confirmations that wait for the user. Answer each at `/v1/calls/{call}`."""
    handed_off: NotRequired[bool]
    """True if a person has the conversation, so that the reply is empty."""


class NumberedToolCall(ToolCallDict):
    """A call of one of the request's own tools."""

    index: int


class ChatDelta(TypedDict):
    """A piece of the agent's reply."""

    role: NotRequired[Literal["assistant"]]
    content: NotRequired[str]
    tool_calls: NotRequired[list[NumberedToolCall]]


class ChunkChoice(TypedDict):
    """The one choice of a chunk."""

    index: int
    delta: ChatDelta
    finish_reason: FinishReason | None
    paused: NotRequired[bool]
    """In the last chunk, true if the reply is a graph's question. The next message answers it."""


class ChatChunk(Head, Ending):
    """An event of a streamed reply."""

    object: Literal["chat.completion.chunk"]
    system_fingerprint: str
    """The commit that answered."""
    choices: list[ChunkChoice]
    usage: NotRequired[UsageDict]
    """With `stream_options.include_usage`, in a last chunk without choices."""


class ChatMessage(TypedDict):
    """The agent's reply."""

    role: Literal["assistant"]
    content: str
    tool_calls: NotRequired[list[ToolCallDict]]
    """Calls of the request's own tools. Their results resume the turn."""


class ChatChoice(TypedDict):
    """The one choice of a completion."""

    index: int
    message: ChatMessage
    finish_reason: FinishReason
    """A refusal is `content_filter`."""
    paused: NotRequired[bool]
    """True if the reply is a graph's question. The next message answers it."""


class ChatCompletion(Head, Ending):
    """A whole reply."""

    object: Literal["chat.completion"]
    system_fingerprint: str
    """The commit that answered."""
    choices: list[ChatChoice]
    usage: UsageDict


@dataclass
class ChatEncoder:
    """Writes a turn's text and its end as chunks."""

    _head: Head
    _with_usage: bool
    _for_customer: bool
    _frames: dict[str, tuple[str, str, str]] = field(default_factory=dict)  # by commit: what goes around a piece
    headers: dict[str, str] = field(default_factory=dict)
    kinds = Text | TurnEnded

    def encode(self, event: TurnEvent) -> str:
        commit = event.commit
        opening = "" if self._frames else self._chunk(commit, {"role": "assistant", "content": ""})
        if isinstance(event, TurnEnded):
            self._head = _with_stored_id(self._head, event.reply)
            calls = [NumberedToolCall(**each, index=index) for index, each in enumerate(_client_calls(event.reply))]
            asked = self._chunk(commit, {"tool_calls": calls}) if calls else ""
            usage = self._chunk(commit, {}, usage=_usage_of(event.reply)) if self._with_usage else ""
            return f"{opening}{asked}{self._chunk(commit, {}, event)}{usage}data: [DONE]\n\n"
        assert isinstance(event, Text)
        if commit not in self._frames:
            self._frames[commit] = self._chunk(commit, {"content": ""}).rpartition('""')
        return f"{opening}{self.encode_further(event)}"

    def encode_further(self, event: Text) -> str | None:
        frame = self._frames.get(event.commit)
        return frame and f"{frame[0]}{encode_basestring_ascii(event.text)}{frame[2]}"

    def encode_error(self, error: AgentsdError) -> str:
        return f"data: {json.dumps(as_event(error, for_customer=self._for_customer))}\n\n"

    def _chunk(
        self, commit: str, delta: ChatDelta, end: TurnEnded | None = None, usage: UsageDict | None = None
    ) -> str:
        choice: ChunkChoice = {"index": 0, "delta": delta, "finish_reason": _finish_reason(end) if end else None}
        if end and end.reply.paused:
            choice["paused"] = True
        chunk: ChatChunk = {
            **self._head,  # type: ignore[typeddict-item]
            "object": "chat.completion.chunk",
            "system_fingerprint": commit,
            "choices": [] if usage else [choice],
        }
        if usage:
            chunk["usage"] = usage
        return f"data: {json.dumps({**chunk, **_ending(end.reply)} if end else chunk)}\n\n"


def completion(head: Head, end: TurnEnded) -> ChatCompletion:
    """A turn's end as a whole reply."""
    message: ChatMessage = {"role": "assistant", "content": end.reply.text}
    if calls := _client_calls(end.reply):
        message["tool_calls"] = calls
    choice: ChatChoice = {"index": 0, "message": message, "finish_reason": _finish_reason(end)}
    if end.reply.paused:
        choice["paused"] = True
    return {
        **_with_stored_id(head, end.reply),
        **_ending(end.reply),
        "object": "chat.completion",
        "system_fingerprint": end.reply.commit,
        "choices": [choice],
        "usage": _usage_of(end.reply),
    }


def _with_stored_id(head: Head, reply: Reply) -> Head:
    """A repeated request gets the id of the turn that answered it, so that the reply can be rated."""
    return {**head, "id": f"chatcmpl-{reply.id}"} if reply.id else head


def _ending(reply: Reply) -> Ending:
    ending: Ending = {"handed_off": True} if reply.handed_off else {}
    if confirmations := [each for each in reply.waiting if each["kind"] == "confirmation"]:
        ending["waiting"] = confirmations
    return ending


def _client_calls(reply: Reply) -> list[ToolCallDict]:
    return [
        {"id": it["id"], "type": "function", "function": {"name": it["tool"], "arguments": json.dumps(it["arguments"])}}
        for it in reply.waiting
        if it["kind"] == "client_tool"
    ]


def _finish_reason(end: TurnEnded) -> FinishReason:
    """Why a turn ended, in one of the words that OpenAI's clients know."""
    if _client_calls(end.reply):
        return "tool_calls"
    return "length" if end.reply.cut_off else "content_filter" if end.reply.refused else "stop"


def _usage_of(reply: Reply) -> UsageDict:
    """The `usage`, with the cost beside OpenAI's counts."""
    usage = reply.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "cost": usage.cost,
    }
