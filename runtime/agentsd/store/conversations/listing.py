"""Lists conversations for a person to choose from: filtered, searched and paged, each with a preview."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NotRequired, cast

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    Subquery,
    bindparam,
    case,
    func,
    intersect,
    null,
    or_,
    select,
    tuple_,
    union,
    union_all,
)

from agentsd.store.conversations.log import StoredConversation, describe_conversation
from agentsd.store.erasure.attributions import conversations_spoken_in
from agentsd.store.paging import Page, read_page
from agentsd.store.tables import DELETED, conversations, feedback, messages
from agentsd.store.text_search.message_index import all_matches, best_matches, with_ids_around

_BAD_BELOW = 0.5
_PREVIEW_CHARS = 200
_NEWEST = (conversations.c.updated.desc(), conversations.c.id.desc())
_AT_ONCE = 500  # entries that one query describes


class ConversationDict(StoredConversation):
    """A conversation in a list."""

    preview: str
    """The beginning of its first message."""
    lowest_score: float | None
    """Its worst rating."""
    seq: NotRequired[int]
    """In a search by words, the message that matches best."""
    snippet: NotRequired[str]
    """The part of that message that matches."""


@dataclass(frozen=True)
class ConversationFilter:
    """Which conversations to list. By default, all."""

    agent: str | None = None
    user: str | None = None
    badly_rated: bool = False


@dataclass(frozen=True)
class Sought:
    """What a search looks for. A conversation needs to match only one of the two."""

    words: list[list[str]] = field(default_factory=list)  # in its messages; for each, the terms that may stand for it
    id_part: str = ""  # in its id, or its user's


def list_conversations(
    db: Connection, which: ConversationFilter, sought: Sought | None, limit: int | None, offset: int
) -> Page[ConversationDict]:
    """The newest conversations, or the best matches. The `snippet` of a match by words is still the whole message."""
    if sought and not (sought.words or sought.id_part):
        return Page([], 0)
    conditions = _conditions(which)
    if sought:
        rows, total = _search(db, sought, conditions, limit, offset)
    else:
        rows, total = read_page(db, _newest(*conditions), limit, offset)
    entries = [each for at in range(0, len(rows), _AT_ONCE) for each in _describe(db, rows[at : at + _AT_ONCE])]
    return Page(entries, total)


def _search(
    db: Connection, sought: Sought, conditions: list[ColumnElement[bool]], limit: int | None, offset: int
) -> tuple[Sequence[Any], int]:
    """A page of conversations' `id`s with the `seq` that matches, and the number of all. A whole id leads."""
    exact: Sequence[Any] = []
    if sought.id_part:
        exact = db.execute(_newest(_id_is(sought.id_part), *conditions)).all()
        conditions = [*conditions, ~_id_is(sought.id_part)] if exact else conditions
    leading = exact[offset:][:limit]
    room = None if limit is None else max(1, limit - len(leading))  # Even a full page needs the others' number.
    skipped = max(0, offset - len(exact))
    if sought.words:
        rows, total = _search_words(db, sought, conditions, room, skipped)
    else:
        rows, total = read_page(db, _newest(_id_contains(sought.id_part), *conditions), room, skipped)
    return [*leading, *rows][:limit], len(exact) + total


def _search_words(
    db: Connection, sought: Sought, conditions: list[ColumnElement[bool]], limit: int | None, offset: int
) -> tuple[Sequence[Any], int]:
    """A page of the conversations with all the words, or else with any, and their number. The scored ones lead."""
    words = [with_ids_around(db, word) for word in sought.words]
    best, every = best_matches(db, words), all_matches(db, words)
    by_id = [select(conversations.c.id).where(_id_contains(sought.id_part)).correlate(None)] if sought.id_part else []
    if len(words) > 1:
        with_all = select(intersect(*(select(all_matches(db, [word]).c.conversation) for word in words)).subquery())
        is_whole_match = conversations.c.id.in_(union_all(with_all, *by_id))
        if db.execute(select(conversations.c.id).where(is_whole_match, *conditions).limit(1)).first():
            conditions = [*conditions, is_whole_match]
    end = None if limit is None else offset + limit
    scored = db.execute(_joined(best).where(*conditions).order_by(best.c.score.desc(), *_NEWEST).limit(end)).all()
    if len(scored) == end:  # They fill the page, so the others are only counted.
        is_match = conversations.c.id.in_(union_all(select(every.c.conversation), *by_id))
        return scored[offset:], db.execute(select(func.count()).where(is_match, *conditions)).scalar_one()

    hits = union_all(select(every), *(each.add_columns(null()) for each in by_id)).subquery()
    first = select(hits.c.conversation, func.min(hits.c.seq).label("seq")).group_by(hits.c.conversation).subquery()
    is_other = conversations.c.id.not_in(bindparam("scored", [each.id for each in scored], literal_execute=True))
    others = _joined(first).where(is_other, *conditions).order_by(first.c.seq.is_(None), *_NEWEST)
    leading = scored[offset:]
    room = None if limit is None else limit - len(leading)
    rows, total = read_page(db, others, room, max(0, offset - len(scored)))
    return [*leading, *rows], len(scored) + total


def _newest(*conditions: ColumnElement[bool]) -> Select[Any, Any]:
    return select(conversations.c.id, null().label("seq")).where(*conditions).order_by(*_NEWEST)


def _joined(matches: Subquery) -> Select[Any, Any]:
    return select(conversations.c.id, matches.c.seq).join_from(
        matches, conversations, conversations.c.id == matches.c.conversation
    )


def _conditions(which: ConversationFilter) -> list[ColumnElement[bool]]:
    agent = conversations.c.agent.concat("")  # Most rows are one agent's, so its index would only slow a query down.
    conditions = [agent != DELETED, *([] if which.agent is None else [agent == which.agent])]
    if which.user is not None:
        ids = select(conversations.c.id).correlate(None)
        has_spoken = tuple_(conversations.c.agent, conversations.c.name).in_(conversations_spoken_in(which.user))
        hers = union(ids.where(conversations.c.user == which.user), ids.where(has_spoken, conversations.c.shared))
        conditions.append(conversations.c.id.in_(hers))
    if which.badly_rated:
        conditions.append(conversations.c.id.in_(select(feedback.c.conversation).where(feedback.c.score < _BAD_BELOW)))
    return conditions


def _id_is(text: str) -> ColumnElement[bool]:
    """A condition: the text is a conversation's id, as stored or as a chat token gave it, or its user's id."""
    name, user = func.lower(conversations.c.name), func.lower(func.coalesce(conversations.c.user, ""))
    return or_(name == func.lower(text), name == func.lower(f"chat:{text}"), user == func.lower(text))


def _id_contains(text: str) -> ColumnElement[bool]:
    return or_(*(column.icontains(text, autoescape=True) for column in (conversations.c.name, conversations.c.user)))


def _describe(db: Connection, found: Collection[Row[Any]]) -> list[ConversationDict]:
    ids = [each.id for each in found]
    lowest = select(func.min(feedback.c.score)).where(feedback.c.conversation == conversations.c.id).scalar_subquery()
    query = select(conversations, lowest.label("lowest_score"), _body(1).label("opening"))
    if seqs := {each.id: each.seq for each in found if each.seq is not None}:
        query = query.add_columns(_body(case(seqs, value=conversations.c.id)).label("match"))
    query = query.where(conversations.c.id.in_(ids), conversations.c.agent != DELETED)
    rows = {row.id: row for row in db.execute(query)}

    entries = []
    for row in (rows[each] for each in ids if each in rows):  # Another node may just have deleted one.
        opening = _text(row.opening)
        preview = opening if len(opening) <= _PREVIEW_CHARS else opening[:_PREVIEW_CHARS] + "…"
        match = {"seq": seqs[row.id], "snippet": _text(row.match)} if row.id in seqs else {}
        entry = {**describe_conversation(row), "preview": preview, "lowest_score": row.lowest_score, **match}
        entries.append(cast(ConversationDict, entry))
    return entries


def _body(seq: Any) -> Any:
    is_it = (messages.c.conversation == conversations.c.id) & (messages.c.seq == seq)
    return select(messages.c.body).where(is_it).scalar_subquery()


def _text(body: str | None) -> str:
    return str(json.loads(body)["content"]) if body else ""
