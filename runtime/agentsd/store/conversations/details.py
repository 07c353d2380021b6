"""What is known of a conversation beside its messages: its user, its ratings, and its links to delegates."""

import json
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, select

from agentsd.store.conversations.log import ConversationLink, describe_conversation, linked_name, row_of_caller
from agentsd.store.tables import conversations, feedback
from agentsd.util.shapes import iso_time


@dataclass(frozen=True)
class ConversationDetails:
    """The defaults describe a conversation that is not stored."""

    total: int = 0
    updated: str | None = None
    user: str | None = None
    is_shared: bool = False
    caller: ConversationLink | None = None  # the conversation for which a delegate answers here
    delegates: list[ConversationLink] = field(default_factory=list)  # those in which delegates answer for this one
    feedback: list[dict[str, Any]] = field(default_factory=list)  # oldest first; each `rater` is a digest


def read_details(db: Connection, agent: str, name: str) -> ConversationDetails:
    """The details of one conversation."""
    row = db.execute(select(conversations).where(conversations.c.agent == agent, conversations.c.name == name)).first()
    if row is None:
        return ConversationDetails()
    described = describe_conversation(row)
    callers = _links(db, conversations.c.id == caller) if (caller := row_of_caller(name)) else []
    return ConversationDetails(
        total=row.length,
        updated=described["updated"],
        user=described["user"],
        is_shared=bool(row.shared),
        caller=callers[0] if callers else None,
        delegates=_links(db, conversations.c.name == linked_name(row.id)),
        feedback=_ratings(db, row.id),
    )


def _links(db: Connection, which: Any) -> list[ConversationLink]:
    query = select(conversations.c.agent, conversations.c.name).where(which).order_by(conversations.c.agent)
    return [{"agent": row.agent, "id": row.name} for row in db.execute(query)]


def _ratings(db: Connection, conversation: int) -> list[dict[str, Any]]:
    query = select(feedback).where(feedback.c.conversation == conversation).order_by(feedback.c.created)
    return [
        {
            "turn": row.turn,
            "rater": row.rater,
            "score": row.score,
            "comment": json.loads(row.comment),
            "created": iso_time(row.created),
        }
        for row in db.execute(query)
    ]
