"""The summary of each conversation's earlier part."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, delete, func, insert, select

from agentsd.conversation.message import Message
from agentsd.store.database import Database
from agentsd.store.tables import conversations, is_named, messages, summaries


@dataclass(frozen=True)
class Summary:
    """What was said up to the message `through`."""

    text: str = ""
    identifiers: list[str] = field(default_factory=list)
    """Ids and the like that the runtime has kept, whatever the text leaves out."""
    through: int = 0
    """The `seq` of the last message that it covers."""


class Summaries:
    """The stored summaries."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, agent: str, name: str) -> Summary | None:
        """A conversation's summary, if it has one."""
        query = select(summaries).join(conversations).where(is_named(agent, name))
        row = await self._database.run(lambda db: db.execute(query).first())
        return Summary(**json.loads(row.body), through=row.through) if row else None

    async def put(self, agent: str, name: str, new: Summary, read: Sequence[Message]) -> bool:
        """Stores the summary that follows from the messages `read`. False if they, or the one before, have changed."""
        named = select(conversations.c.id).where(is_named(agent, name))

        def write(db: Connection) -> bool:
            row = db.scalar(named)
            span = (messages.c.conversation == row, messages.c.seq.between(read[0].seq, read[-1].seq))
            now = db.execute(select(func.count(messages.c.retracted), func.max(messages.c.created)).where(*span)).one()
            before = db.scalar(select(summaries.c.through).where(summaries.c.conversation == row)) or 0
            as_read = sum(it.retracted for it in read), max(it.created or 0 for it in read)
            if tuple(now) != as_read or before != read[0].seq - 1:
                return False
            db.execute(delete(summaries).where(summaries.c.conversation == row))
            body = json.dumps({"text": new.text, "identifiers": new.identifiers}, ensure_ascii=False)
            db.execute(insert(summaries).values(conversation=row, body=body, through=new.through))
            return True

        return await self._database.write(f"conversation {agent}/{name}", write)


def drop_summary_from(db: Connection, conversation: int, seq: int) -> None:
    """Deletes a summary that covers a message which is taken back, within the caller's transaction."""
    db.execute(delete(summaries).where(summaries.c.conversation == conversation, summaries.c.through >= seq))
