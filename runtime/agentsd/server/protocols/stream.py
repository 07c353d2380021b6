"""A turn's events as server-sent events, in whichever protocol."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from types import UnionType
from typing import Protocol

from fastapi.responses import StreamingResponse
from starlette.types import Send

from agentsd.conversation.events import Text, TurnEvent
from agentsd.errors import AgentsdError
from agentsd.turns.streaming import RunTurn, streamed

_KEEP_ALIVE_SECONDS = 5


class Encoder(Protocol):
    """Writes one stream's events in a protocol."""

    @property
    def kinds(self) -> type | UnionType:
        """The events that it has words for."""

    @property
    def headers(self) -> Mapping[str, str]:
        """Those that its clients look for."""

    def encode(self, event: TurnEvent) -> str:
        """The protocol's events for one of the turn's."""

    def encode_further(self, event: Text) -> str | None:
        """The same, for a piece that goes on with a text which is open. It changes nothing. None for any other."""

    def encode_error(self, error: AgentsdError) -> str:
        """The last event of a turn that has failed."""


class TurnStream(StreamingResponse):
    """Runs a turn, and sends its events. `begin` must be awaited first."""

    def __init__(self, run: RunTurn, encoder: Encoder) -> None:
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no", **encoder.headers}
        super().__init__((), media_type="text/event-stream", headers=headers)
        self._batches = streamed(run, encoder.kinds, _KEEP_ALIVE_SECONDS, self._send_at_once)
        self._encoder = encoder
        self._send: Send | None = None

    async def begin(self) -> None:
        """Waits for the first event or keep-alive, so that a failure before it still gets a status of its own."""
        self.body_iterator = self._body(await anext(self._batches))

    async def stream_response(self, send: Send) -> None:
        self._send = send
        await super().stream_response(send)

    def _send_at_once(self, event: TurnEvent) -> bool:
        """Sends a piece without waking this response's task. False if the piece has to wait.

        uvicorn's `send` waits only for a client that is behind, and before it writes. So it can be given up there.
        """
        if not (self._send and isinstance(event, Text) and (text := self._encoder.encode_further(event))):
            return False
        message = {"type": "http.response.body", "body": text.encode(), "more_body": True}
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
                    yield "".join(map(self._encoder.encode, batch)) or ": keep-alive\n\n"
                    batch = await anext(rest, None)
            except AgentsdError as error:
                yield self._encoder.encode_error(error)
