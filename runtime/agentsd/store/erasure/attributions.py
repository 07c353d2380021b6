"""Records whose words a turn holds, wherever that is not simply the owner of its conversation.

That is so for each turn of a shared conversation, and for one into which the runtime copies users' words, such as a
review of feedback. What such a turn leaves behind, a memory or a proposal, is found again by the turn's id.
"""

from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import Connection, Select, delete, select

from agentsd.store.database import Database, upsert
from agentsd.store.tables import attributions, memories

_LEFT_BEHIND = ""  # in place of a conversation, in a row that outlives the turn's conversation
_row = attributions.c


class Attributions:
    """Reads and writes the attributions."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def note_quotes(self, agent: str, conversation: str | None, turn: str, users: Collection[str]) -> None:
        """Notes that the words of these users are about to be copied into a turn."""
        if users:
            rows = [(user, turn) for user in users]
            await self._database.write("attributions", lambda db: attribute(db, agent, conversation, rows))

    async def note_recall(self, agent: str, conversation: str | None, turn: str, ids: Collection[int]) -> None:
        """Notes that a turn is shown these memories, and so the words of the users from whom they came."""
        if not ids:
            return
        made_in = select(memories.c.turn).where(memories.c.id.in_(ids))
        whose = select(_row.user).where(_row.turn.in_(made_in), _row.conversation == _LEFT_BEHIND).distinct()
        await self.note_quotes(agent, conversation, turn, await self._values(whose))

    async def note_left_behind(self, agent: str, turn: str, speaker: str | None, quoted: Collection[str]) -> None:
        """Notes that a turn is about to leave something that outlives its conversation, with these users' words."""

        def write(db: Connection) -> None:
            attribute(db, agent, None, [(speaker, turn)] if speaker else [], is_speaker=True)
            attribute(db, agent, None, ((user, turn) for user in quoted))

        if speaker or quoted:
            await self._database.write("attributions", write)

    async def quoted_in(self, turn: str) -> list[str]:
        """The users whose words the runtime has copied into a turn."""
        return await self._values(select(_row.user).where(_row.turn == turn, ~_row.is_speaker).distinct())

    async def users_in(self, agent: str, conversation: str, *, speakers: bool) -> set[str]:
        """The users who have spoken in a shared conversation, or else those who are quoted in a conversation."""
        which = (_row.agent == agent, _row.conversation == conversation, _row.is_speaker == speakers)
        return set(await self._values(select(_row.user).where(*which).distinct()))

    async def conversations_of(self, user: str) -> list[tuple[str, str]]:
        """The agent and name of each conversation that holds a user's words, and is not that user's own."""
        query = _conversations_of(user).order_by(_row.agent, _row.conversation)
        return await self._database.run(lambda db: [(agent, name) for agent, name in db.execute(query)])

    async def turns_of(self, user: str, within: tuple[str, str] | None = None) -> set[str]:
        """The ids of the turns that hold a user's words: all, or those `within` one agent's conversation."""
        place = [_row.agent == within[0], _row.conversation == within[1]] if within else []
        return set(await self._values(turns_with_words_of(user).where(*place)))

    async def _values(self, query: Select[Any]) -> list[str]:
        return await self._database.run(lambda db: list(db.scalars(query)))


def attribute(
    db: Connection,
    agent: str,
    conversation: str | None,
    users_and_turns: Iterable[tuple[str, str]],
    *,
    is_speaker: bool = False,
) -> None:
    """Adds attributions, within the caller's transaction."""
    place = {"agent": agent, "conversation": conversation or _LEFT_BEHIND, "is_speaker": is_speaker}
    if rows := [{"user": user, "turn": turn, **place} for user, turn in set(users_and_turns)]:
        insert = upsert(db, attributions)
        # A speaker's own memory may be recalled in the turn, and so be attributed first.
        speaks = insert.on_conflict_do_update(index_elements=attributions.primary_key, set_={"is_speaker": True})
        db.execute(speaks if is_speaker else insert.on_conflict_do_nothing(), rows)


def turns_with_words_of(user: str) -> Select[Any]:
    """A query for the ids of the turns that are attributed to a user."""
    return select(_row.turn).where(_row.user == user)


def turns_spoken_by(user: str) -> Select[Any]:
    """A query for the ids of those of a user's turns that are on record."""
    return turns_with_words_of(user).where(_row.is_speaker)


def turns_that_left_words_of(user: str) -> Select[Any]:
    """A query for the ids of the turns that left a user's words behind them, but for other users' own turns."""
    other = attributions.alias()
    is_anothers = select(other.c.turn).where(other.c.turn == _row.turn, other.c.is_speaker, other.c.user != user)
    return turns_with_words_of(user).where(_row.conversation == _LEFT_BEHIND, ~is_anothers.exists())


def conversations_spoken_in(user: str) -> Select[Any, Any]:
    """A query for the agent and name of each shared conversation in which a user has spoken."""
    return _conversations_of(user).where(_row.is_speaker)


def remove_attributions(db: Connection, agent: str, conversation: str, user: str | None = None) -> set[str]:
    """Deletes a conversation's attributions, or one user's, within the caller's transaction. Returns their users."""
    which = [_row.agent == agent, _row.conversation == conversation, *([_row.user == user] if user else [])]
    return set(db.scalars(delete(attributions).where(*which).returning(_row.user)))


def is_in_a_conversation(db: Connection, user: str) -> bool:
    """True while a conversation that is not a user's own still holds that user's words."""
    return db.execute(_conversations_of(user).limit(1)).first() is not None


def forget_attributions(db: Connection, user: str) -> None:
    """Deletes all of a user's attributions, within the caller's transaction."""
    db.execute(delete(attributions).where(_row.user == user))


def _conversations_of(user: str) -> Select[Any, Any]:
    return select(_row.agent, _row.conversation).where(_row.user == user, _row.conversation != _LEFT_BEHIND).distinct()
