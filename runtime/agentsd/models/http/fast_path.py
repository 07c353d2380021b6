"""The fast path for streams: pieces of text go from the connection to the caller, past the provider's parser.

A provider's package makes several objects of each piece, which costs more than all the rest of a turn. So of each run
of like pieces the parser gets the first, and then all the others merged into one. What it does with the first shows
whether they are the reply's text. The other events reach it as they came, so it alone decides what is stored.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any

from agentsd.models.base import OnText
from agentsd.models.http.deltas import DeltaRun

_Read = Callable[[], Awaitable[bytes]]

_REPETITION = b"event: response.in_progress\n"  # It repeats `response.created`, with each tool's schema.
_SEPARATORS = {"text/event-stream": b"\n\n", "application/x-ndjson": b"\n"}
_current: ContextVar["FastPath | None"] = ContextVar("fast_path", default=None)


@contextlib.contextmanager
def fast_path(on_text: OnText) -> Iterator[OnText]:
    """Puts the streams that are opened in the block on the fast path. Gives the `on_text` for the parser's text."""
    path = FastPath(on_text)
    token = _current.set(path)
    try:
        yield path.on_parsed
    finally:
        _current.reset(token)
        path.close()


async def divert(response: Any) -> None:
    """The response hook that an httpx or httpx2 client needs for the fast path.

    It replaces `aiter_bytes`, through which every parser reads, since a transport would see the bytes still compressed.
    """
    path = _current.get()
    separator = _SEPARATORS.get(response.headers.get("content-type", "").partition(";")[0])
    if path and separator and response.is_success:
        packets, shortcut = response.aiter_bytes, response.extensions.get("read_packet")
        response.aiter_bytes = lambda chunk_size=None: path.for_parser(_Events(packets(), shortcut, separator))


class _Events:
    """Splits a stream's bytes into events."""

    def __init__(self, packets: AsyncGenerator[bytes, None], shortcut: _Read | None, separator: bytes) -> None:
        self.packets = packets
        self.shortcut = shortcut  # Our own transport has a cheaper way to the next packet.
        self.separator = separator
        self.waiting: deque[bytes] = deque()
        self.unfinished = b""
        self._after_return = False

    def feed(self, packet: bytes) -> None:
        """Adds the events that a packet completes to `waiting`."""
        if self._after_return or b"\r" in packet:
            packet = self._with_line_feeds(packet)
        *whole, self.unfinished = (self.unfinished + packet).split(self.separator)
        self.waiting += whole

    def _with_line_feeds(self, packet: bytes) -> bytes:
        rest = packet.removeprefix(b"\n") if self._after_return else packet
        self._after_return = packet.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


class FastPath:
    """Passes on the text of one reply, each piece once and in order, whether the parser or this found it."""

    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text
        self._parsed = ""  # the text that the parser has found in the last event
        self._is_repeating = False  # The parser is reading text that has been passed on.

    def close(self) -> None:
        """Lets go of the turn, since a connection keeps the context in which it was opened."""
        self._on_text, self._parsed = lambda _: None, ""

    def on_parsed(self, text: str) -> None:
        """Takes a piece of text that the parser has found."""
        if not self._is_repeating:
            self._parsed += text
            self._on_text(text)

    async def for_parser(self, events: _Events) -> AsyncGenerator[bytes, None]:
        """The stream with its runs merged. A parser asks for more only when it has dealt with all before."""
        is_done = False
        async with contextlib.aclosing(events.packets):
            async for packet in events.packets:
                events.feed(packet)
                while events.waiting:
                    event, self._parsed = events.waiting.popleft(), ""
                    if event.startswith(_REPETITION):
                        continue
                    yield event + events.separator
                    is_done = is_done or event.endswith(b"[DONE]")
                    run = None if is_done else DeltaRun.begun_by(event)
                    if run and self._parsed in ("", run.first_piece):
                        is_text = bool(self._parsed)
                        # In a task of its own, so that a packet does not wake every layer of the provider's package.
                        await asyncio.create_task(self._follow(run, events, is_text=is_text))
                        if merged := run.merged():
                            self._is_repeating = is_text
                            yield merged + events.separator
                            self._is_repeating = False
        if events.unfinished:
            yield events.unfinished

    async def _follow(self, run: DeltaRun, events: _Events, *, is_text: bool) -> None:
        """Reads to the end of a run."""
        waiting = events.waiting
        while True:
            while waiting:
                if (piece := run.add(waiting[0])) is None:
                    return
                waiting.popleft()
                if is_text and piece:
                    self._on_text(piece)
            packet = (events.shortcut and await events.shortcut()) or await anext(events.packets, b"")
            if not packet:
                return
            events.feed(packet)
