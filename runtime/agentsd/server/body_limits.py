"""Limits on the size of request bodies, and on the memory that all of them take together."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive

from agentsd.util.garbage import note_allocation
from agentsd.util.room import Room, Share

_SMALL_BYTES = 256 * 1024  # Such a request never waits for what others send.
_STALL_SECONDS = 30
_IMAGE_DISCOUNT = 4  # JSON grows many times over as it is parsed, and a decoded image stays as it is.


@dataclass(frozen=True)
class BodyLimits:
    """The limit on one request's body, the room for all large ones, and how long one waits for that."""

    max_bytes: int
    room: Room
    seconds: float


@dataclass(eq=False, repr=False)
class LimitedBody:
    """A request's body. A large one is left unread until there is room, and holds that until it is answered."""

    _receive: Receive
    _declared: int
    _limits: BodyLimits

    def __post_init__(self) -> None:
        self._received = 0
        self._is_whole = False
        self._share = Share(self._limits.room)
        self._users = 1

    def close(self) -> None:
        """Gives its room back, unless it is `kept`."""
        self._users -= 1
        if not self._users and self._share.size:
            note_allocation(self._share.size)
            self._share.release()

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Holds its room during work that goes on when the client leaves."""
        self._users += 1
        with contextlib.closing(self):
            yield

    def discount_images(self, size: int, copies: int) -> None:
        """Gives back room, now that so many bytes of images are decoded, of which the turn keeps `copies`."""
        self._share.release(but=max(0, self._received - size * 4 // 3) + copies * size // _IMAGE_DISCOUNT)

    async def receive(self) -> Message:
        """ASGI's `receive`. Raises a 413 for a body that is too large, a 503 if no room comes, a 408 if it stalls."""
        if self._is_whole:
            return await self._receive()
        await self._admit(self._declared)
        try:
            async with asyncio.timeout(_STALL_SECONDS if self._share.size else None):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(408, f"no more of the request came for {_STALL_SECONDS} seconds") from None
        self._received += len(message.get("body", b""))
        await self._admit(self._received)
        if not message.get("more_body"):
            self._is_whole = True
            self._share.release(but=self._received)
        return message

    async def _admit(self, size: int) -> None:
        limits = self._limits
        if size > limits.max_bytes:
            raise HTTPException(413, f"the request is larger than the limit of {limits.max_bytes:,} bytes")
        if size <= _SMALL_BYTES:
            return
        try:
            await self._share.take(max(size, self._declared or limits.max_bytes), limits.seconds)
        except TimeoutError:
            message = (
                f"large requests of {limits.room.size:,} bytes in all are under way, which is the limit, "
                f"and no room came in {limits.seconds:g} seconds"
            )
            raise HTTPException(503, message, {"Retry-After": "1"}) from None
