"""Images, each stored once by its digest."""

import asyncio
import base64
from collections.abc import AsyncIterator, Collection, Iterable

from sqlalchemy import Connection, LargeBinary, delete, func, select

from agentsd.conversation.image import Image, media_type_of
from agentsd.errors import NotFound, Overloaded
from agentsd.settings import Settings
from agentsd.store.database import Database, take_lock, upsert
from agentsd.store.tables import conversations, image_uses, images
from agentsd.util.room import Room, Share

_PIECE_BYTES = 3 * 2**16  # a multiple of three, so that the pieces' base64 can be joined
_DOWNLOADS = 8


class Images:
    """Reads stored images, so that a crowd of them neither fills the memory nor holds up other turns."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._seconds = settings.room_timeout
        self.room = Room(settings.max_image_bytes_in_flight)  # for those on their way to a model
        self.downloads = asyncio.Semaphore(_DOWNLOADS)  # apart, since a slow reader must not hold up a turn
        self._reading = asyncio.Lock()  # Other work on the database then waits for one image at most.
        self.writing = asyncio.Lock()  # likewise
        self._pacing = asyncio.Lock()

    async def wait_for_room(self, share: Share, size: int) -> None:
        """Takes a share of `room`. Raises `Overloaded` if none comes in time."""
        try:
            await share.take(size, self._seconds)
        except TimeoutError:
            raise Overloaded(
                f"images of {self.room.size:,} bytes in all are on their way to models, which is the limit, "
                f"and no room came in {self._seconds:g} seconds"
            ) from None

    async def sizes(self, digests: Collection[str]) -> dict[str, int]:
        """The size of each of those that are stored."""
        query = select(images.c.digest, func.length(images.c.data)).where(images.c.digest.in_(digests))
        return await self._database.run(lambda db: {row[0]: row[1] for row in db.execute(query)}) if digests else {}

    async def of_agent(self, agent: str, digest: str) -> Image | None:
        """An image, without its bytes, if one of this agent's conversations has it."""
        uses = (
            select(image_uses).join(conversations).where(conversations.c.agent == agent, image_uses.c.digest == digest)
        )
        head = func.substr(images.c.data, 1, 12, type_=LargeBinary)
        query = select(head, func.length(images.c.data)).where(images.c.digest == digest, uses.exists())
        async with self._reading:
            row = await self._database.run(lambda db: db.execute(query).first())
        return Image(digest, media_type_of(row[0]), stored_size=row[1]) if row else None

    async def read(self, image: Image) -> bytes:
        """An image's bytes. Raises `NotFound` if it has been deleted."""
        if image.data is not None:
            return image.data
        query = select(images.c.data).where(images.c.digest == image.digest)
        async with self._reading:
            data: bytes | None = await self._database.run(lambda db: db.scalar(query))
        if data is None:
            raise NotFound("an image was deleted while it was being sent")
        return data

    async def in_pieces(self, image: Image) -> AsyncIterator[bytes]:
        """An image's bytes, in pieces. All images share one pace, so that the event loop has time for other work."""
        data = await self.read(image)
        for start in range(0, len(data), _PIECE_BYTES):
            async with self._pacing:
                await asyncio.sleep(0)
            yield data[start : start + _PIECE_BYTES]

    async def in_base64(self, image: Image) -> AsyncIterator[bytes]:
        """An image's base64, in pieces."""
        async for piece in self.in_pieces(image):
            yield base64.b64encode(piece)


def add_images(db: Connection, conversation: int, new: Iterable[Image]) -> None:
    """Stores images for a conversation, within the caller's transaction."""
    for image in new:
        take_lock(db, "images")
        if image.data is not None:
            db.execute(upsert(db, images).on_conflict_do_nothing(), {"digest": image.digest, "data": image.data})
        db.execute(
            upsert(db, image_uses).on_conflict_do_nothing(), {"digest": image.digest, "conversation": conversation}
        )


def remove_images(db: Connection, conversation: int, digests: Collection[str]) -> None:
    """Takes images from a conversation, and deletes those that no other has, within the caller's transaction."""
    own = (image_uses.c.conversation == conversation) & image_uses.c.digest.in_(digests)
    for digest in db.scalars(delete(image_uses).where(own).returning(image_uses.c.digest)).all():
        take_lock(db, "images")
        is_used = select(image_uses).where(image_uses.c.digest == digest).exists()
        db.execute(delete(images).where(images.c.digest == digest, ~is_used))
