"""A streamed reply of `/v1/chat/completions`, as server-sent events."""

import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from json.encoder import encode_basestring_ascii
from typing import Any

from fastapi.responses import StreamingResponse
from starlette.types import Send

from agentsd.conversation.turn import Piece, Reply, Turn
from agentsd.errors import AgentsdError
from agentsd.server.errors import as_event
from agentsd.turns.streaming import streamed

_KEEP_ALIVE_SECONDS = 5


class ChatStream(StreamingResponse):
    """Runs a turn, and sends its pieces as chunks. `begin` must be awaited first."""

    def __init__(
        self, run: Callable[[Turn], Awaitable[Reply]], turn: Turn, head: dict[str, Any], *, with_usage: bool
    ) -> None:
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__((), media_type="text/event-stream", headers=headers)
        self._batches = streamed(run, turn, _KEEP_ALIVE_SECONDS, self._send_at_once)
        self._head = head
        self._with_usage = with_usage
        self._frames: dict[str, tuple[str, str, str]] = {}  # by commit: what goes before and after a piece's text
        self._send: Send | None = None

    async def begin(self) -> None:
        """Waits for the first word or keep-alive, so that a failure before it still gets a status of its own."""
        self.body_iterator = self._events(await anext(self._batches))

    async def stream_response(self, send: Send) -> None:
        self._send = send
        await super().stream_response(send)

    def _send_at_once(self, piece: Piece) -> bool:
        """Sends a piece without waking this response's task. False if the piece has to wait.

        uvicorn's `send` waits only for a client that is behind, and before it writes. So it can be given up there.
        """
        if self._send is None or piece.commit not in self._frames:
            return False
        message = {"type": "http.response.body", "body": self._event(piece).encode(), "more_body": True}
        sending = self._send(message).__await__()
        try:
            next(sending)
        except (StopIteration, OSError):  # It is sent, or the client has left.
            return True
        sending.close()
        return False

    async def _events(self, first: list[Piece] | Reply) -> AsyncIterator[str]:
        sent = first
        async with contextlib.aclosing(self._batches) as rest:
            try:
                while not isinstance(sent, Reply):
                    yield "".join(map(self._event, sent)) or ": keep-alive\n\n"
                    sent = await anext(rest)
            except AgentsdError as error:
                yield f"data: {json.dumps(as_event(error))}\n\n"
                return
        self._head = self._head | stored_id(sent)
        usage = self._chunk(sent.commit, {}, choices=[], usage=usage_of(sent)) if self._with_usage else ""
        yield f"{self._opening(sent.commit)}{self._chunk(sent.commit, {}, finish_of(sent))}{usage}data: [DONE]\n\n"

    def _event(self, piece: Piece) -> str:
        opening = ""
        if piece.commit not in self._frames:
            opening = self._opening(piece.commit)
            self._frames[piece.commit] = self._chunk(piece.commit, {"content": ""}).rpartition('""')
        before, _, after = self._frames[piece.commit]
        return f"{opening}{before}{encode_basestring_ascii(piece)}{after}"

    def _opening(self, commit: str) -> str:
        return "" if self._frames else self._chunk(commit, {"role": "assistant", "content": ""})

    def _chunk(self, commit: str, delta: dict[str, str], finish: str | None = None, **more: Any) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        data = {**self._head, "object": "chat.completion.chunk", "system_fingerprint": commit, "choices": choices}
        return f"data: {json.dumps(data | more)}\n\n"


def stored_id(reply: Reply) -> dict[str, str]:
    """A repeated request gets the id of the turn that answered it, so that the reply can be rated."""
    return {"id": f"chatcmpl-{reply.id}"} if reply.id else {}


def finish_of(reply: Reply) -> str:
    """The `finish_reason`."""
    return "content_filter" if reply.refused else "length" if reply.cut_off else "stop"


def usage_of(reply: Reply) -> dict[str, float | None]:
    """The `usage`, with the cost beside OpenAI's counts."""
    usage = reply.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "cost": usage.cost,
    }
