"""What is known of a conversation beside its messages: its user, its ratings, and its links to delegates."""

import json
from typing import Any, Literal

from sqlalchemy import Connection, select

from agentsd.config.overlay import digest
from agentsd.store.conversations.delegate_links import linked_name, row_of_caller
from agentsd.store.conversations.handoffs import HandoffDict, read_handoff
from agentsd.store.conversations.log import ConversationLink
from agentsd.store.tables import conversations, feedback, is_named
from agentsd.util.shapes import Time, TypedDict, iso_time


class RatingDict(TypedDict):
    """A rating of a reply."""

    turn: str
    score: float
    """From 0 to 1."""
    comment: str
    created: Time
    by: Literal["user", "you", "other"]
    """`user` is the conversation's user, and `you` the holder of this request's token."""


class ConversationDetails(TypedDict):
    """What is known of a conversation beside its messages."""

    total: int
    """How many messages there are on all pages."""
    updated: Time | None
    user: str | None
    shared: bool
    """True if several users may speak in it."""
    caller: ConversationLink | None
    """The conversation for which a delegate answers here."""
    delegates: list[ConversationLink]
    """The conversations in which delegates answer for this one."""
    feedback: list[RatingDict]
    handoff: HandoffDict | None
    """Set while it waits for a person, or one has it."""


def read_details(db: Connection, agent: str, name: str, reader: str) -> ConversationDetails:
    """The details of one conversation. `reader` is the name under which whoever asks gives ratings."""
    row = db.execute(select(conversations).where(is_named(agent, name))).first()
    if row is None:
        return ConversationDetails(
            total=0, updated=None, user=None, shared=False, caller=None, delegates=[], feedback=[], handoff=None
        )
    callers = _links(db, conversations.c.id == caller) if (caller := row_of_caller(name)) else []
    return {
        "total": row.length,
        "updated": iso_time(row.updated),
        "user": row.user or None,
        "shared": bool(row.shared),
        "caller": callers[0] if callers else None,
        "delegates": _links(db, conversations.c.name == linked_name(row.id)),
        "feedback": _ratings(db, row.id, row.user or "chat", reader),
        "handoff": read_handoff(db, agent, name),
    }


def _links(db: Connection, which: Any) -> list[ConversationLink]:
    query = select(conversations.c.agent, conversations.c.name).where(which).order_by(conversations.c.agent)
    return [{"agent": row.agent, "id": row.name} for row in db.execute(query)]


def _ratings(db: Connection, conversation: int, user: str, reader: str) -> list[RatingDict]:
    """A conversation's ratings, oldest first. Of who gave one, only a digest of the turn and the name is stored."""

    def gave(name: str, rating: Any) -> bool:
        return bool(rating.rater == digest([rating.turn, name]))

    query = select(feedback).where(feedback.c.conversation == conversation).order_by(feedback.c.created)
    return [
        {
            "turn": row.turn,
            "score": row.score,
            "comment": json.loads(row.comment),
            "created": iso_time(row.created),
            "by": "you" if gave(reader, row) else "user" if gave(user, row) else "other",
        }
        for row in db.execute(query)
    ]
