"""Reads a customer's own conversations: only what was said since they became hers, and only her own turns."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, select, tuple_

from agentsd.conversation.attachment import without_attached_text
from agentsd.conversation.message import Message
from agentsd.conversation.request import CHAT_PREFIX, given_id
from agentsd.store.erasure.attributions import conversations_spoken_in
from agentsd.store.paging import Page, read_page
from agentsd.store.tables import conversations, handoffs, messages
from agentsd.util.shapes import Time, TypedDict, iso_time
from agentsd.util.text import one_line

_LOOKED_BACK = 200  # messages, for what still waits
_conversation = (
    select(conversations, handoffs.c.person, handoffs.c.since)
    .outerjoin(handoffs)
    .where(conversations.c.agent == bindparam("agent"), conversations.c.name == bindparam("name"))
)
_since = (
    select(messages)
    .where(messages.c.conversation == bindparam("row"), messages.c.seq > bindparam("after"))
    .order_by(messages.c.seq)
)
_page = _since.limit(bindparam("limit"))
_of_turns = _since.where(messages.c.turn.in_(bindparam("turns", expanding=True)))
_about_waiting = _since.where(messages.c.body.contains('"waiting":') | messages.c.body.contains('"settles":'))


class OwnConversationDict(TypedDict):
    """A conversation in a customer's list."""

    id: str
    updated: Time
    preview: str
    """The beginning of her first message. Empty for a shared conversation."""


class OwnPage(NamedTuple):
    """Some of a conversation's messages, with the earlier ones of their turns."""

    messages: list[Message]
    end: int  # the `seq` up to which it has been read
    has_more: bool
    about_waiting: list[Message]  # the latest messages that ask her something, or settle it
    handoff: tuple[str | None] | None  # the person who has it, while it is left to one


def list_own(
    db: Connection, agent: str, user: str, is_chat: bool, limit: int, offset: int
) -> Page[OwnConversationDict]:
    """A user's conversations in the chat token's namespace or the operator's, newest first."""
    name = conversations.c.name
    has_spoken = conversations.c.shared & tuple_(conversations.c.agent, name).in_(conversations_spoken_in(user))
    in_namespace = (
        name.startswith(CHAT_PREFIX) if is_chat else ~(name.startswith(CHAT_PREFIX) | name.startswith("delegate:"))
    )
    first = (
        select(messages.c.body)
        .where(messages.c.conversation == conversations.c.id, messages.c.role == "user")
        .where(messages.c.seq > func.coalesce(conversations.c.claimed_after, 0), messages.c.retracted.is_(None))
        .order_by(messages.c.seq)
        .limit(1)
    )
    query = (
        select(conversations, first.scalar_subquery().label("first"))
        .where(conversations.c.agent == agent, in_namespace, (conversations.c.user == user) | has_spoken)
        .order_by(conversations.c.updated.desc(), conversations.c.id.desc())
    )
    rows, total = read_page(db, query, limit, offset)
    return Page([*map(_describe, rows)], total)


def _describe(row: Any) -> OwnConversationDict:
    first = json.loads(row.first) if row.first and not row.shared else {}
    preview = "" if first.get("source") == "runtime" else one_line(without_attached_text(first.get("content", "")), 200)
    return {"id": given_id(row.name), "updated": iso_time(row.updated), "preview": preview}


def read_own(
    db: Connection, agent: str, name: str, user: str | None, after: int, limit: int, *, whole_turns: bool
) -> OwnPage | None:
    """Up to `limit` messages after a `seq`. With `whole_turns`, none of a turn that has yet to end."""
    row = db.execute(_conversation, {"agent": agent, "name": name}).first()
    if row is None or not (row.shared or (row.user or None) == user):
        return None
    first = row.claimed_after or 0

    def read(query: Any, start: int, **values: object) -> list[Message]:
        return [*map(Message.from_row, db.execute(query, {"row": row.id, "after": max(start, first), **values}))]

    def hers(found: Sequence[Message]) -> list[Message]:
        return [each for each in found if not row.shared or each.user == user or each.author]

    page = read(_page, after, limit=limit) if row.length > after else []
    has_more = bool(page) and page[-1].seq < row.length
    while whole_turns and not has_more and page and not page[-1].is_answer:
        page.pop()
    end = page[-1].seq if page else min(max(after, first), row.length)
    if begun_earlier := {each.turn for each in page} - {each.turn for each in page if each.role == "user"} - {None}:
        page = [each for each in read(_of_turns, 0, turns=[*begun_earlier]) if each.seq <= after] + page
    about_waiting = [each for each in read(_about_waiting, row.length - _LOOKED_BACK) if not each.retracted]
    return OwnPage(hers(page), end, has_more, hers(about_waiting), (row.person,) if row.since else None)
