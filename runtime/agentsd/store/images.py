"""Images, each stored once by its digest."""

from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import Connection, delete, select
from sqlalchemy.dialects import postgresql, sqlite

from agentsd.store.database import Database, is_postgres, take_lock
from agentsd.store.image import Image
from agentsd.store.tables import conversations, image_uses, images


class Images:
    """Reads the bytes of stored images."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def load(self, digests: Collection[str]) -> dict[str, bytes]:
        """The bytes of those that are stored."""
        query = select(images).where(images.c.digest.in_(digests))
        return await self._database.run(lambda db: {row.digest: row.data for row in db.execute(query)})

    async def of_agent(self, agent: str, digest: str) -> bytes | None:
        """An image, if one of this agent's conversations has it."""
        uses = (
            select(image_uses).join(conversations).where(conversations.c.agent == agent, image_uses.c.digest == digest)
        )
        query = select(images.c.data).where(images.c.digest == digest, uses.exists())
        data: bytes | None = await self._database.run(lambda db: db.scalar(query))
        return data


def add_images(db: Connection, conversation: int, new: Iterable[Image]) -> None:
    """Stores images for a conversation, within the caller's transaction."""
    dialect: Any = postgresql if is_postgres(db) else sqlite
    for image in new:
        take_lock(db, "images")
        if image.data is not None:
            db.execute(dialect.insert(images).on_conflict_do_nothing(), {"digest": image.digest, "data": image.data})
        db.execute(
            dialect.insert(image_uses).on_conflict_do_nothing(), {"digest": image.digest, "conversation": conversation}
        )


def remove_images(db: Connection, conversation: int, but: Collection[str] = ()) -> None:
    """Deletes the images that only this conversation has, `but` for some digests, within the caller's transaction."""
    own = (image_uses.c.conversation == conversation) & image_uses.c.digest.not_in(but)
    for digest in db.scalars(delete(image_uses).where(own).returning(image_uses.c.digest)).all():
        take_lock(db, "images")
        is_used = select(image_uses).where(image_uses.c.digest == digest).exists()
        db.execute(delete(images).where(images.c.digest == digest, ~is_used))
