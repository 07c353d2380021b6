"""A streamed reply of `/v1/chat/completions`, as server-sent events."""

import contextlib
import json
from collections.abc import AsyncIterator
from json.encoder import encode_basestring_ascii
from typing import Literal, NotRequired

from fastapi.responses import StreamingResponse
from starlette.types import Send

from agentsd.conversation.events import Text, TurnEnded, TurnEvent
from agentsd.conversation.message import ModelFinish
from agentsd.conversation.reply import Reply
from agentsd.errors import AgentsdError
from agentsd.server.errors import as_event
from agentsd.turns.streaming import RunTurn, streamed
from agentsd.util.shapes import TypedDict

_KEEP_ALIVE_SECONDS = 5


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


class ChatDelta(TypedDict):
    """A piece of the agent's reply."""

    role: NotRequired[Literal["assistant"]]
    content: NotRequired[str]


class ChunkChoice(TypedDict):
    """The one choice of a chunk."""

    index: int
    delta: ChatDelta
    finish_reason: ModelFinish | None
    paused: NotRequired[bool]
    """In the last chunk, true if the reply is a graph's question. The next message answers it."""


class ChatChunk(Head):
    """An event of a streamed reply."""

    object: Literal["chat.completion.chunk"]
    system_fingerprint: str
    """The commit that answered."""
    choices: list[ChunkChoice]
    usage: NotRequired[UsageDict]
    """With `stream_options.include_usage`, in a last chunk without choices."""


class ChatStream(StreamingResponse):
    """Runs a turn, and translates its text and its end into chunks. `begin` must be awaited first."""

    def __init__(self, run: RunTurn, head: Head, *, with_usage: bool) -> None:
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__((), media_type="text/event-stream", headers=headers)
        self._batches = streamed(run, Text | TurnEnded, _KEEP_ALIVE_SECONDS, self._send_at_once)
        self._head = head
        self._with_usage = with_usage
        self._frames: dict[str, tuple[str, str, str]] = {}  # by commit: what goes before and after a piece's text
        self._send: Send | None = None

    async def begin(self) -> None:
        """Waits for the first word or keep-alive, so that a failure before it still gets a status of its own."""
        self.body_iterator = self._body(await anext(self._batches))

    async def stream_response(self, send: Send) -> None:
        self._send = send
        await super().stream_response(send)

    def _send_at_once(self, event: TurnEvent) -> bool:
        """Sends a piece without waking this response's task. False if the piece has to wait.

        uvicorn's `send` waits only for a client that is behind, and before it writes. So it can be given up there.
        """
        if self._send is None or not isinstance(event, Text) or event.commit not in self._frames:
            return False
        message = {"type": "http.response.body", "body": self._chunks_of(event).encode(), "more_body": True}
        sending = self._send(message).__await__()
        try:
            next(sending)
        except (StopIteration, OSError):  # It is sent, or the client has left.
            return True
        sending.close()
        return False

    async def _body(self, first: list[TurnEvent]) -> AsyncIterator[str]:
        batch: list[TurnEvent] | None = first
        async with contextlib.aclosing(self._batches) as rest:
            try:
                while batch is not None:
                    yield "".join(map(self._chunks_of, batch)) or ": keep-alive\n\n"
                    batch = await anext(rest, None)
            except AgentsdError as error:
                yield f"data: {json.dumps(as_event(error))}\n\n"

    def _chunks_of(self, event: TurnEvent) -> str:
        commit, opening = event.commit, ""
        if isinstance(event, TurnEnded):
            self._head = with_stored_id(self._head, event.reply)
            usage = self._chunk(commit, {}, usage=usage_of(event.reply)) if self._with_usage else ""
            return f"{self._opening(commit)}{self._chunk(commit, {}, event)}{usage}data: [DONE]\n\n"
        assert isinstance(event, Text)
        if commit not in self._frames:
            opening = self._opening(commit)
            self._frames[commit] = self._chunk(commit, {"content": ""}).rpartition('""')
        before, _, after = self._frames[commit]
        return f"{opening}{before}{encode_basestring_ascii(event.text)}{after}"

    def _opening(self, commit: str) -> str:
        return "" if self._frames else self._chunk(commit, {"role": "assistant", "content": ""})

    def _chunk(
        self, commit: str, delta: ChatDelta, end: TurnEnded | None = None, usage: UsageDict | None = None
    ) -> str:
        choice: ChunkChoice = {"index": 0, "delta": delta, "finish_reason": finish_reason(end) if end else None}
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
        return f"data: {json.dumps(chunk)}\n\n"


def with_stored_id(head: Head, reply: Reply) -> Head:
    """A repeated request gets the id of the turn that answered it, so that the reply can be rated."""
    return {**head, "id": f"chatcmpl-{reply.id}"} if reply.id else head


def finish_reason(end: TurnEnded) -> ModelFinish:
    """Why a turn ended, in one of the words that OpenAI's clients know."""
    return "stop" if end.finish == "paused" else end.finish


def usage_of(reply: Reply) -> UsageDict:
    """The `usage`, with the cost beside OpenAI's counts."""
    usage = reply.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "cost": usage.cost,
    }
