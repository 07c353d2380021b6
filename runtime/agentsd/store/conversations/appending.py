"""The transaction that appends messages to a conversation, with all that is stored in the same step."""

import secrets
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, insert, update

from agentsd.conversation.graph_state import GraphState
from agentsd.conversation.message import Message
from agentsd.store.conversations.graph_states import write_state
from agentsd.store.conversations.owner import NOBODY, Owner
from agentsd.store.conversations.summaries import drop_summary_from
from agentsd.store.erasure.attributions import attribute
from agentsd.store.images import add_images
from agentsd.store.tables import conversations, messages

ALIAS_PREFIX = "user-conversation:"

_grow = (
    update(conversations)
    .where(conversations.c.agent == bindparam("of_agent"), conversations.c.name == bindparam("of_name"))
    .values(length=conversations.c.length + bindparam("more"), updated=bindparam("now"))
    .returning(conversations.c.id, conversations.c.length, conversations.c.user, conversations.c.shared)
)
_begin = insert(conversations).returning(conversations.c.id, conversations.c.length)
_add = insert(messages)


@dataclass(frozen=True)
class Append:
    """New messages for one conversation."""

    agent: str
    name: str
    new: Sequence[Message]
    retract: Collection[int] = ()  # the messages that they take back, by `seq`
    owner: Owner = NOBODY  # whose the conversation becomes, if it is new or nobody's
    state: GraphState | None = None

    def write(self, db: Connection) -> int:
        """Stores it all, within the caller's transaction. Returns the conversation's new length."""
        new, (row, length) = self.new, self._grow_conversation(db)
        numbered = enumerate(new, length - len(new) + 1)
        db.execute(_add, [{**message.as_row(), "conversation": row, "seq": seq} for seq, message in numbered])
        add_images(db, row, (image for message in new for image in message.images))
        speakers = ((message.user, message.turn) for message in new if message.user and message.turn)
        attribute(db, self.agent, self.name, speakers, is_speaker=True)
        if self.state:
            write_state(db, row, length, new[-1].commit or "", self.state)
        if self.retract:
            drop_summary_from(db, row, min(self.retract))
            taken_back = (messages.c.conversation == row) & messages.c.seq.in_(self.retract)
            db.execute(update(messages).where(taken_back).values(retracted=True))
        return length

    def _grow_conversation(self, db: Connection) -> tuple[int, int]:
        """Begins or claims the conversation if need be. Returns its row's id and its new length."""
        now, more = time.time(), len(self.new)
        grown = db.execute(_grow, {"of_agent": self.agent, "of_name": self.name, "more": more, "now": now}).first()
        if grown is None:
            row = {"agent": self.agent, "name": self.name, "length": more, "updated": now, **self._owner_columns()}
            grown = db.execute(_begin, row).one()
        elif self.owner.is_somebody and not (grown.user or grown.shared):
            claim = update(conversations).where(conversations.c.id == grown.id)
            db.execute(claim.values(**self._owner_columns(), claimed_after=grown.length - more))
        return grown.id, grown.length

    def _owner_columns(self) -> dict[str, object]:
        alias = ALIAS_PREFIX + secrets.token_hex(8) if self.owner.is_somebody else None
        return {"user": self.owner.user, "shared": self.owner.is_shared or None, "alias": alias}
