"""How a handler's answer is sent: as JSON, as a page of a list, or as a response that the handler has made."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from agentsd.store.paging import Page

JSON, EVENTS = "application/json", "text/event-stream"
_ENTRIES_AT_ONCE = 1000


@dataclass(frozen=True)
class Sends:
    """Says what is in a response that a handler makes itself, as in `Annotated[Response, Sends(JSON, Type)]`."""

    media_type: str
    content: Any = None  # the type of the body or of each event; None for raw bytes


def as_response(answer: object, status: int = 200) -> Response:
    """An answer as JSON, unless it is a response already. A page has the length of the whole list in a header."""
    if isinstance(answer, Response):
        return answer
    headers = {"X-Total-Count": str(answer.total)} if isinstance(answer, Page) else None
    body = answer.entries if isinstance(answer, Page) else answer
    return Response(to_json(body, inf_nan_mode="null"), status, headers, JSON)


def long_list(entries: Sequence[object]) -> Response:
    """A list as JSON, made a piece at a time, since the event loop waits while any piece is made."""

    def pieces() -> Iterator[bytes]:
        yield b"["
        for start in range(0, len(entries), _ENTRIES_AT_ONCE):
            yield b"," * bool(start) + to_json(entries[start : start + _ENTRIES_AT_ONCE])[1:-1]
        yield b"]"

    return StreamingResponse(pieces(), media_type=JSON)


class Download(StreamingResponse):
    """A response with images in it. It is sent as fast as its reader takes it, once one of the `slots` is free."""

    def __init__(
        self, slots: asyncio.Semaphore, pieces: AsyncIterator[bytes], media_type: str, headers: Mapping[str, str]
    ) -> None:
        super().__init__(pieces, headers=headers, media_type=media_type)
        self._slots = slots

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._slots:
            await super().__call__(scope, receive, send)
