"""Lists conversations for a person to choose from: filtered, searched and paged, each with a preview."""

import json
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, func, null, or_, select

from agentsd.store.attributions import has_spoken_in
from agentsd.store.conversations import describe_conversation
from agentsd.store.message_index import best_matches
from agentsd.store.paging import Page, read_page
from agentsd.store.tables import conversations, feedback, messages

_BAD_BELOW = 0.5
_PREVIEW_CHARS = 200
_lowest_score = (
    select(func.min(feedback.c.score)).where(feedback.c.conversation == conversations.c.id).scalar_subquery()
)


@dataclass(frozen=True)
class ConversationFilter:
    """Which conversations to list. By default, all."""

    agent: str | None = None
    user: str | None = None
    badly_rated: bool = False


@dataclass(frozen=True)
class Sought:
    """What a search looks for. A conversation needs to match only one of the two."""

    words: list[str] = field(default_factory=list)  # in its messages
    id_part: str = ""  # in its id, or its user's


def list_conversations(
    db: Connection, which: ConversationFilter, sought: Sought | None, limit: int | None, offset: int
) -> Page:
    """The newest conversations, or the best matches. One that matches by words has that message's `seq` and `text`."""
    query: Any = select(conversations, _lowest_score.label("lowest_score")).where(*_conditions(which))
    if sought and sought.words:
        best = best_matches(db, sought.words)
        query = query.add_columns(best.c.seq).order_by(best.c.score.desc().nulls_last())
        query = query.join(best, best.c.conversation == conversations.c.id, isouter=bool(sought.id_part))
        if sought.id_part:
            query = query.where(best.c.seq.is_not(None) | _id_contains(sought.id_part))
    elif sought and not sought.id_part:
        return Page([], 0)
    else:
        query = query.add_columns(null().label("seq"))
        if sought:
            query = query.where(_id_contains(sought.id_part))
    query = query.order_by(conversations.c.updated.desc(), conversations.c.id.desc())
    return read_page(db, query, limit, offset, lambda row: _describe(db, row))


def _conditions(which: ConversationFilter) -> list[ColumnElement[bool]]:
    conditions = []
    if which.agent is not None:
        conditions.append(conversations.c.agent == which.agent)
    if which.user is not None:
        is_speaker = has_spoken_in(which.user, conversations.c.agent, conversations.c.name)
        conditions.append((conversations.c.user == which.user) | (conversations.c.shared & is_speaker))
    if which.badly_rated:
        conditions.append(conversations.c.id.in_(select(feedback.c.conversation).where(feedback.c.score < _BAD_BELOW)))
    return conditions


def _id_contains(text: str) -> ColumnElement[bool]:
    return or_(*(column.icontains(text, autoescape=True) for column in (conversations.c.name, conversations.c.user)))


def _describe(db: Connection, row: Row[Any]) -> dict[str, Any]:
    opening = _text_of(db, row.id, 1)
    preview = opening if len(opening) <= _PREVIEW_CHARS else opening[:_PREVIEW_CHARS] + "…"
    entry = describe_conversation(row) | {"preview": preview, "lowest_score": row.lowest_score}
    if row.seq is not None:
        entry |= {"seq": row.seq, "text": _text_of(db, row.id, row.seq)}
    return entry


def _text_of(db: Connection, conversation: int, seq: int) -> str:
    body = db.scalar(select(messages.c.body).where(messages.c.conversation == conversation, messages.c.seq == seq))
    return str(json.loads(body)["content"]) if body else ""  # Another node may just have deleted it.
