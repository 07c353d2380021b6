"""The full-text index of messages. It trails the log, and is filled in batches, so that no turn waits for it."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnClause,
    Connection,
    Select,
    Subquery,
    bindparam,
    column,
    func,
    literal_column,
    select,
    table,
    union_all,
    update,
)

from agentsd.conversation.message import Message
from agentsd.store.database import Database, is_postgres
from agentsd.store.tables import conversations, is_behind, is_named, is_retracted, messages
from agentsd.store.text_search.full_text import FullTextIndex, begins_with
from agentsd.store.text_search.terms import SEQS, Prefix, text_of_message

LOCK = "message index"
_INDEX = FullTextIndex("message_index")
_SEQS = literal_column(str(SEQS), BigInteger)
_BATCH, _BATCH_CHARS = 50, 40_000  # a few milliseconds of work
_RANKED, _RANKED_PER_WORD = 20_000, 500
_NUMBER_IN_ID = re.compile("[a-z]*(?P<number>[0-9]{4,})")  # A shorter number is part of too many.
_MOST_IDS = 200
_stands = messages.c.retracted.is_(None)
_later = (
    select(messages.c.seq, messages.c.body)
    .where(messages.c.conversation == bindparam("row"), messages.c.seq > bindparam("after"))
    .order_by(messages.c.seq)
    .limit(_BATCH)
)
_set_indexed = update(conversations).where(conversations.c.id == bindparam("row")).values(indexed=bindparam("count"))


class MessageIndex:
    """Finds messages by their words."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def missing(self) -> int:
        """How many messages are still to be indexed."""
        query = select(func.sum(conversations.c.length - conversations.c.indexed)).where(is_behind)
        return int(await self._database.read(lambda db: db.scalar(query)) or 0)

    async def index_some(self, conversation: int | None = None) -> int:
        """Indexes the next batch, of one conversation or of any. Returns how many messages that was."""
        return await self._database.write_gently(LOCK, partial(_index_some, conversation=conversation))

    async def row_of(self, agent: str, name: str) -> int | None:
        """A conversation's row, if it is stored."""
        query = select(conversations.c.id).where(is_named(agent, name))
        return await self._database.run(lambda db: db.execute(query).scalar())

    async def seqs(self, conversation: int, but_turn: str) -> list[int]:
        """The messages of a conversation that stand, but for those of one turn."""
        which = (messages.c.conversation == conversation, _stands, messages.c.turn.is_distinct_from(but_turn))
        query = select(messages.c.seq).where(*which).order_by(messages.c.seq)
        return await self._database.read(lambda db: list(db.scalars(query)), for_turn=True)

    async def scores(self, conversation: int, words: list[str], limit: int) -> dict[int, float]:
        """The best matches in one conversation, by `seq`."""

        def read(db: Connection) -> dict[int, float]:
            is_within = _INDEX.id.between(conversation * SEQS, (conversation + 1) * SEQS - 1)
            hits = _INDEX.matching(db, words, is_within).subquery()
            best = select(hits).order_by(hits.c.score.desc()).limit(limit)
            return {row.id % SEQS: row.score for row in db.execute(best)}

        return await self._database.read(read, for_turn=True)  # A word's score takes a count of all its messages.

    async def messages(self, conversation: int, seqs: Sequence[int]) -> list[Message]:
        """These messages, in this order."""
        query = select(messages).where(messages.c.conversation == conversation, messages.c.seq.in_(seqs))
        found = await self._database.run(lambda db: {row.seq: Message.from_row(row) for row in db.execute(query)})
        return [found[seq] for seq in seqs if seq in found]


def best_matches(db: Connection, words: Sequence[list[str]]) -> Subquery:
    """A query for each `conversation` among the newest matches, with the `seq` and `score` of its best message.

    Each of `words` is a list of the terms that may stand for it. A score costs ten times as much as a match, so only
    the newest matches of each word get one. That is all of a rare word's, which are those that tell the most.
    """
    share = max(_RANKED_PER_WORD, _RANKED // len(words))
    telling = [[term for term in word if not _is_common_prefix(db, term, share)] for word in words]
    newest = union_all(*(_INDEX.newest(db, word, share) for word in telling))
    scored = _INDEX.scored(db, [*chain(*telling)], _INDEX.is_among(db, newest))
    row, seq = _place(scored.c.id)
    rank = func.row_number().over(partition_by=row, order_by=(scored.c.score.desc(), scored.c.id))
    ranked = select(row, seq, scored.c.score, rank.label("rank")).where(_id_stands(db, scored.c.id)).subquery()
    return select(ranked).where(ranked.c.rank == 1).subquery()


def all_matches(db: Connection, words: Sequence[list[str]]) -> Subquery:
    """A query for the `conversation` and `seq` of every message with any of the words."""
    hits = _INDEX.unranked(db, [*chain(*words)]).subquery()
    return select(*_place(hits.c.id)).where(_id_stands(db, hits.c.id)).subquery()


def with_ids_around(db: Connection, word: list[str]) -> list[str]:
    """A word's terms, and for a number the indexed terms that join it to letters: `77123` also finds `ORD77123`."""
    if not (found := _NUMBER_IN_ID.fullmatch(word[0])):
        return word
    number = found["number"]
    if number != word[0]:  # The message may have it as ORD-77123.
        return [*word, number]
    is_unfinished = isinstance(word[-1], Prefix)
    around = re.compile(rf"(?<!\d){number}" + ("" if is_unfinished else r"(?!\d)"))
    stem, stems = _stems(db)
    joined = db.scalars(stems.where(stem.contains(number), stem != number).distinct().limit(_MOST_IDS))
    return [*word, *filter(around.search, joined)]


def next_batch(db: Connection, conversation: int, after: int, room: int = _BATCH_CHARS) -> dict[int, str]:
    """The bodies of the messages that follow `after`, by `seq`: as many as fill the `room`, and at least one."""
    batch = {}
    with db.execute(_later, {"row": conversation, "after": after}) as rows:
        for seq, body in rows:
            batch[seq] = body
            if (room := room - _cost(body)) <= 0:
                break
    return batch


def unindex(db: Connection, conversation: int, bodies: Mapping[int, str]) -> None:
    """Takes messages out of the index, within the caller's transaction, which holds `LOCK`."""
    _INDEX.remove(db, _indexed_texts(db, conversation, bodies))


def reindex(db: Connection, conversation: int, old: Mapping[int, str], new: Mapping[int, str]) -> None:
    """Follows a change of messages' bodies, within the caller's transaction, which holds `LOCK`."""
    unindex(db, conversation, old)
    _INDEX.add(db, _indexed_texts(db, conversation, new))


def _index_some(db: Connection, conversation: int | None) -> int:
    behind = select(conversations.c.id, conversations.c.indexed).where(is_behind).limit(_BATCH)
    behind = behind if conversation is None else behind.where(conversations.c.id == conversation)
    texts: dict[int, str] = {}
    reached, room = [], _BATCH_CHARS
    for row, indexed in db.execute(behind.order_by(conversations.c.id.desc())).all():
        batch = next_batch(db, row, indexed, room)
        texts |= _texts(row, batch)
        reached.append({"row": row, "count": indexed + len(batch)})
        if (room := room - sum(map(_cost, batch.values()))) <= 0:
            break
    _INDEX.add(db, texts)
    if reached:  # This comes last, since in a cluster a turn of such a conversation waits from here to the commit.
        db.execute(_set_indexed, reached)
    return len(texts)


def _cost(body: str) -> int:
    return max(len(body), _BATCH_CHARS // _BATCH)


def _indexed_texts(db: Connection, conversation: int, bodies: Mapping[int, str]) -> dict[int, str]:
    indexed = db.execute(select(conversations.c.indexed).where(conversations.c.id == conversation)).scalar_one()
    return _texts(conversation, {seq: body for seq, body in bodies.items() if seq <= indexed})


def _texts(conversation: int, bodies: Mapping[int, str]) -> dict[int, str]:
    return {conversation * SEQS + seq: text_of_message(body) for seq, body in bodies.items()}


def _is_common_prefix(db: Connection, term: str, limit: int) -> bool:
    """True for a prefix of many stems. It gets no score, since SQLite would merge their lists three more times."""
    if not isinstance(term, Prefix):
        return False
    stem, stems = _stems(db)
    return db.execute(stems.where(begins_with(stem, term)).offset(limit).limit(1)).first() is not None


def _stems(db: Connection) -> tuple[ColumnClause[str], Select[Any]]:
    """The column of the index's stems, and a query for them."""
    stem: ColumnClause[str] = column("stem" if is_postgres(db) else "term")
    return stem, select(stem).select_from(table("message_index" if is_postgres(db) else "message_index_stems"))


def _place(message_id: Any) -> tuple[Any, Any]:
    """The conversation and the `seq` in a message's id."""
    return message_id.op("/")(_SEQS).label("conversation"), message_id.op("%")(_SEQS).label("seq")


def _id_stands(db: Connection, message_id: Any) -> Any:
    """A condition: that message is not retracted. Each database has one form that reads the retracted ones once."""
    own_id = messages.c.conversation * _SEQS + messages.c.seq
    retracted = select(own_id).where(is_retracted)
    return ~retracted.where(own_id == message_id).exists() if is_postgres(db) else message_id.not_in(retracted)
