"""`Room`: a weighted semaphore, which bounds the memory that concurrent work takes."""

import asyncio
from collections import OrderedDict


class Room:
    """So many bytes, given out first come, first served. Who needs more than there is gets all of it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._free = size
        self._waiting: OrderedDict[Share, tuple[int, asyncio.Event]] = OrderedDict()

    def _admit(self) -> None:
        while self._waiting:
            share, (wanted, granted) = next(iter(self._waiting.items()))
            if wanted > self._free:
                return
            del self._waiting[share]
            self._free -= wanted
            share.size = wanted
            granted.set()


class Share:
    """One holder's part of a room. It never grows once it has room, so no two holders wait for each other."""

    def __init__(self, room: Room) -> None:
        self._room = room
        self.size = 0

    async def take(self, size: int, seconds: float | None = None) -> None:
        """Waits for so many bytes, unless it has some. Raises `TimeoutError` after `seconds`."""
        if self.size or not size:
            return
        room, granted = self._room, asyncio.Event()
        room._waiting[self] = min(size, room.size), granted
        room._admit()
        try:
            async with asyncio.timeout(seconds):
                await granted.wait()
        except BaseException:
            room._waiting.pop(self, None)
            self.release()
            raise

    def release(self, but: int = 0) -> None:
        """Gives back what it holds, `but` for so many bytes."""
        freed = max(0, self.size - but)
        self.size -= freed
        self._room._free += freed
        self._room._admit()
