"""Ratings of stored replies. They go with their conversation."""

import json
import time
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, delete, func, insert, literal, select

from agentsd.store.database import Database
from agentsd.store.erasure.attributions import turns_spoken_by
from agentsd.store.tables import DELETED, attributions, conversations, feedback, messages
from agentsd.util.shapes import Time, TypedDict, iso_time


class ExportedRating(TypedDict):
    """A rating in one of a user's conversations."""

    id: str
    """The turn that was rated."""
    agent: str
    conversation: str
    commit: str
    score: float
    comment: str
    created: Time


def _user_of(turn: ColumnElement[str]) -> ColumnElement[str]:
    speaker = select(attributions.c.user).where(attributions.c.turn == turn, attributions.c.is_speaker)
    return func.coalesce(speaker.limit(1).scalar_subquery(), conversations.c.user)


_RATED = select(feedback, conversations.c.agent, conversations.c.name).join(conversations)


@dataclass(frozen=True)
class StoredReply:
    """Where a turn's reply lies."""

    turn: str
    agent: str
    conversation: str
    owner: str | None  # its conversation's user, or in a shared one the user who was answered
    commit: str
    row: int  # of the conversation


class Feedback:
    """The stored ratings."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def find_reply(self, turn: str) -> StoredReply | None:
        """The reply of the turn with this id, if it is stored."""
        where = (conversations.c.agent, conversations.c.name, _user_of(messages.c.turn), messages.c.commit)
        query = (
            select(*where, conversations.c.id)
            .join(messages)
            .where(messages.c.turn == turn, messages.c.role == "assistant", conversations.c.agent != DELETED)
            .where(messages.c.commit.is_not(None))  # A person's reply says nothing of any revision.
            .order_by(messages.c.seq.desc())
        )
        row = await self._database.run(lambda db: db.execute(query).first()) if turn.isalnum() else None
        return StoredReply(turn, *row) if row else None

    async def put(self, reply: StoredReply, rater: str, score: float, comment: str) -> None:
        """Stores a rating in place of that rater's earlier one, unless the conversation has gone meanwhile."""
        given = {"turn": reply.turn, "rater": rater, "commit": reply.commit, "score": score}
        given |= {"comment": json.dumps(comment, ensure_ascii=False), "created": time.time()}
        still_there = select(conversations.c.id, *map(literal, given.values())).where(conversations.c.id == reply.row)

        def write(db: Connection) -> None:
            db.execute(delete(feedback).where(feedback.c.turn == reply.turn, feedback.c.rater == rater))
            db.execute(insert(feedback).from_select(["conversation", *given], still_there))

        await self._database.write(f"conversation {reply.agent}/{reply.conversation}", write)

    async def worst(
        self, agent: str, limit: int, *, since: float = 0, within: str | None = None
    ) -> list[ExportedRating]:
        """The lowest ratings short of 1, of all conversations or `within` one. Of equal ones, the newest come first."""
        which = [conversations.c.agent == agent, feedback.c.score < 1, feedback.c.created >= since]
        return await self._select([*which, *([conversations.c.name == within] if within else [])], limit)

    async def of_user(self, user: str) -> list[ExportedRating]:
        """The ratings of the replies that a user got."""
        return await self._select([(conversations.c.user == user) | feedback.c.turn.in_(turns_spoken_by(user))], None)

    async def by_commit(self, agent: str) -> dict[str, tuple[int, float]]:
        """How many ratings each commit of an agent has, and their sum."""
        totals = select(feedback.c.commit, func.count(), func.sum(feedback.c.score)).join(conversations)
        query = totals.where(conversations.c.agent == agent).group_by(feedback.c.commit)
        return await self._database.read(lambda db: {row[0]: (row[1], row[2]) for row in db.execute(query)})

    async def _select(self, which: list[ColumnElement[bool]], limit: int | None) -> list[ExportedRating]:
        query = _RATED.where(*which).order_by(feedback.c.score, feedback.c.created.desc()).limit(limit)
        return [
            {
                "id": row.turn,
                "agent": row.agent,
                "conversation": row.name,
                "commit": row.commit,
                "score": row.score,
                "comment": json.loads(row.comment),
                "created": iso_time(row.created, "auto"),
            }
            for row in await self._database.read(lambda db: db.execute(query).all())
        ]


def rated_share(db: Connection, agent: str, before: float) -> float:
    """Of the users, or else conversations, that an agent had before a time: the share that had rated a reply."""
    unit = func.coalesce(func.nullif(conversations.c.user, ""), conversations.c.name)
    had_begun = select(messages).where(
        messages.c.conversation == conversations.c.id, messages.c.seq == 1, messages.c.created < before
    )
    had_rated = select(feedback).where(feedback.c.conversation == conversations.c.id, feedback.c.created < before)
    query = select(func.count(unit.distinct())).where(conversations.c.agent == agent, had_begun.exists())
    return db.execute(query.where(had_rated.exists())).scalar_one() / max(db.execute(query).scalar_one(), 1)
