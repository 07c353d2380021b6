"""The journal: every event, in order."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Annotated, Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Row, delete, false, func, insert, or_, select, update

from agentsd.errors import DatabaseAway, Unavailable
from agentsd.store.audit import AUDIT_KINDS, is_audit_entry
from agentsd.store.database import Database
from agentsd.store.erasure.recent import erased_lately
from agentsd.store.journal_filter import JournalFilter
from agentsd.store.sqlite.wipes_owed import owe_wipe
from agentsd.store.tables import is_uncommon_entry, journal, of_family
from agentsd.store.turn_figures import Activity, Totals, outcomes, read_activity, read_totals
from agentsd.telemetry.events import ABOUT_A_USER, KINDS, Event, without_user
from agentsd.util.shapes import Time, TypedDict, iso_time, one_of
from agentsd.util.text import well_formed

T = TypeVar("T")
_POLL_SECONDS = 0.5  # for what other nodes write
_MAY_QUOTE = ("tool_failed", "turn_failed", "refused", "proposed", "proposal_rejected", "mission_judged", "mission_met")
_ALL = JournalFilter()
_RETRY_SECONDS = 2
_AT_ONCE = 25  # entries that one step of an erasure rewrites
_BATCH_SECONDS = 0.05  # Entries are written together, so that no turn waits for the journal's disk writes.


class JournalEntry(TypedDict):
    """Something that happened."""

    id: int
    """Ids rise. Send the last as `after` to read on."""
    time: Time
    agent: str
    """An agent's name, an ignored file's, or a label in parentheses such as `(tokens)`."""
    kind: Annotated[str, one_of(KINDS)]
    commit: str | None
    message: str
    data: dict[str, Any]
    """Details, which depend on `kind`."""


class Journal:
    """The stored log of events, which keeps the latest `max_entries`, and the audit record for good."""

    def __init__(self, database: Database, max_entries: int) -> None:
        self._database, self._max_entries = database, max_entries
        self._unwritten: list[Event] = []
        self._timer: asyncio.TimerHandle | None = None
        self._grown = asyncio.Event()
        self._written: Future[None] | None = None
        self._trimmed = 0  # Up to this id only the audit record is left, which no trim need read again.

    def record(self, event: Event) -> None:
        """Queues an event, to be written with the next batch."""
        self._unwritten.append(event)
        self._timer = self._timer or asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush)

    def flush(self) -> None:
        """Starts writing the queued events, and wakes the readers that wait for new ones."""
        if self._timer:
            self._timer.cancel()
        events, self._unwritten, self._timer = self._unwritten, [], None
        if events:
            # The lock makes ids appear in order, so that a reader who goes on from one misses none.
            self._written = self._database.enqueue("journal", lambda db: self._write(db, events), awaited=False)
            asyncio.wrap_future(self._written).add_done_callback(partial(self._keep_if_away, events))
        self._grown.set()
        self._grown = asyncio.Event()

    def _keep_if_away(self, events: list[Event], written: asyncio.Future[None]) -> None:
        """Queues a batch again if a cluster's database was away."""

        def retry() -> None:
            with contextlib.suppress(Unavailable):  # The store has been closed meanwhile.
                self.flush()

        if isinstance(written.exception(), DatabaseAway):
            waiting = [*events, *self._unwritten]
            older, latest = waiting[: -self._max_entries], waiting[-self._max_entries :]
            self._unwritten = [each for each in older if each.kind in AUDIT_KINDS][-self._max_entries :] + latest
            self._timer = self._timer or asyncio.get_running_loop().call_later(_RETRY_SECONDS, retry)

    async def read(
        self, agent: str | None, after: int | None, limit: int, wait: float = 0, *, which: JournalFilter = _ALL
    ) -> list[JournalEntry]:
        """Entries `after` an id, or else the latest, oldest first. If there is none yet, it may `wait` for one."""
        query = select(journal).where(journal.c.id > (after or 0), *which.conditions()).limit(limit)
        query = query.order_by(journal.c.id.desc()) if after is None else query.order_by(journal.c.id)
        if agent := agent and well_formed(agent):
            query = query.where(of_family(journal, agent))
        if self._unwritten:
            self.flush()
        grown = self._grown
        entries = await self._select(lambda db: [_entry(row) for row in db.execute(query)])
        if entries or wait <= 0:
            return entries[::-1] if after is None else entries
        pause = min(wait, self._database.poll_interval(_POLL_SECONDS))
        try:
            await asyncio.wait_for(grown.wait(), pause)
        except TimeoutError:
            return await self.read(agent, after, limit, wait - pause, which=which)
        return await self.read(agent, after, limit, which=which)

    async def activity(self, agent: str, seconds: int) -> Activity:
        """Turns, errors and mean latency in equal spans of time, from the agent's latest turns."""
        return await self._select(lambda db: read_activity(db, agent, seconds))

    async def totals(self, agent: str, limit: int) -> dict[str, Totals]:
        """The totals of an agent's latest turns, for each commit. The one that answered last comes first."""
        return await self._select(lambda db: read_totals(db, agent, limit))

    async def entries(self, ids: Sequence[int]) -> list[JournalEntry]:
        """Those of these entries that are still kept, oldest first."""
        query = select(journal).where(journal.c.id.in_(ids)).order_by(journal.c.id)
        return await self._select(lambda db: [_entry(row) for row in db.execute(query)]) if ids else []

    async def outcomes_after(self, after: int) -> tuple[int, Sequence[Any]]:
        """The newest entry's id, and how each agent's turns have ended since the entry `after`.

        A row has the `agent`, whether it `has_answered`, its `failures` since it last did, and the id of the `latest`.
        A cancelled turn is no failure.
        """

        def read(db: Connection) -> tuple[int, Sequence[Any]]:
            newest = db.scalar(select(func.max(journal.c.id))) or after
            return newest, db.execute(outcomes(after, newest)).all()

        return await self._select(read)

    async def of_user(self, user: str) -> list[JournalEntry]:
        """The entries that name a user, oldest first."""
        query = select(journal).where(journal.c.user == user).order_by(journal.c.id)
        return await self._select(lambda db: [_entry(row) for row in db.execute(query)])

    async def written(self) -> None:
        """Returns once what is queued has been written."""
        if self._unwritten:
            self.flush()
        if self._written:
            await asyncio.gather(asyncio.shield(asyncio.wrap_future(self._written)), return_exceptions=True)

    async def forget(self, user: str) -> None:
        """Takes a user out of the entries, a few at a time."""
        await self.written()
        while await self._database.write_gently("journal", partial(erase_from_journal, user=user, limit=_AT_ONCE)):
            pass

    async def forget_quotes(self, turns: Collection[str]) -> int:
        """Takes the free text out of these turns' entries, a few at a time. Returns the id up to which it looked."""

        def read(db: Connection) -> tuple[int, list[int]]:
            return db.scalar(select(func.max(journal.c.id))) or 0, [row.id for row in _quotes(db, "turn", turns)]

        newest, ids = await self._select(read)
        for at in range(0, len(ids), _AT_ONCE):
            some = journal.c.id.in_(ids[at : at + _AT_ONCE])
            await self._database.write_gently("journal", partial(erase_quotes, key="turn", values=turns, among=some))
        return newest

    async def attribute_entries(self, agent: str, conversation: str, user: str) -> None:
        """Names a user in a conversation's entries from before it became hers, so that her erasure finds them."""
        names_it = journal.c.body.contains(json.dumps(conversation, ensure_ascii=False), autoescape=True)
        query = select(journal.c.id).where(journal.c.agent == agent, journal.c.user.is_(None), names_it)
        ids = await self._select(lambda db: db.scalars(query).all())
        for at in range(0, len(ids), _AT_ONCE):
            await self._database.write_gently(
                "journal", partial(_attribute, ids[at : at + _AT_ONCE], conversation, user)
            )

    async def _select(self, work: Callable[[Connection], T]) -> T:
        await self.written()
        return await self._database.read(work)

    def _write(self, db: Connection, events: list[Event]) -> None:
        db.execute(insert(journal), [_row(event) for event in events])
        users = {event.data["user"] for event in events if "user" in event.data}
        for user in erased_lately(db, users, events[0].time.timestamp()):
            erase_from_journal(db, user)  # Another node has erased the user while this one still had a turn.
        self._trim(db)

    def _trim(self, db: Connection) -> None:
        """Deletes the entries before the latest `max_entries`, but for the audit record."""
        last_to_go = (db.scalar(select(func.max(journal.c.id))) or 0) - self._max_entries
        if last_to_go > self._trimmed:
            db.execute(delete(journal).where(journal.c.id.between(self._trimmed + 1, last_to_go), ~is_audit_entry))
            self._trimmed = last_to_go


def erase_from_journal(db: Connection, user: str, limit: int | None = None) -> bool:
    """Takes a user out of the entries, which stay as counts, within the caller's transaction. False if none had her."""
    rows = db.execute(select(journal).where(journal.c.user == user).limit(limit)).all()
    for row in rows:
        body = _body(*without_user(row.kind, **json.loads(row.body)))
        db.execute(update(journal).where(journal.c.id == row.id).values(user=None, body=body))
    if rows:
        owe_wipe(db, [user])
    return bool(rows)


def _attribute(ids: Sequence[int], conversation: str, user: str, db: Connection) -> None:
    for row in db.execute(select(journal).where(journal.c.id.in_(ids), journal.c.user.is_(None))).all():
        entry = json.loads(row.body)
        if entry["data"].get("conversation") == conversation:
            message = "answered a user" if row.kind == "turn" else entry["message"]
            body = _body(message, entry["data"] | {"user": user})
            db.execute(update(journal).where(journal.c.id == row.id).values(user=user, body=body))


def erase_quotes(db: Connection, key: str, values: Collection[str], among: ColumnElement[bool] | None = None) -> None:
    """Takes out the free text of the entries that have one of `values` under a `key` of their data."""
    for row in _quotes(db, key, values, among):
        body = _body(ABOUT_A_USER, json.loads(row.body)["data"])
        db.execute(update(journal).where(journal.c.id == row.id).values(body=body))


def _quotes(
    db: Connection, key: str, values: Collection[str], among: ColumnElement[bool] | None = None
) -> list[Row[Any]]:
    query = select(journal).where(is_uncommon_entry if among is None else among, journal.c.kind.in_(_MAY_QUOTE))
    if len(values) <= _AT_ONCE:  # Then the database sorts out most entries sooner than Python would.
        texts = (json.dumps(each, ensure_ascii=False) for each in values)
        query = query.where(or_(false(), *(journal.c.body.contains(each, autoescape=True) for each in texts)))
    return [row for row in db.execute(query) if json.loads(row.body)["data"].get(key) in values] if values else []


def _body(message: str, data: dict[str, Any]) -> str:
    return json.dumps({"message": message, "data": data}, ensure_ascii=False)


def _row(event: Event) -> dict[str, Any]:
    return {
        "time": event.time.timestamp(),
        "agent": well_formed(event.agent),  # It may be the name of a file that was ignored.
        "kind": str(event.kind),
        "commit": event.commit,
        "body": well_formed(_body(event.message, dict(event.data))),
        "user": event.data.get("user"),
    }


def _entry(row: Row[Any]) -> JournalEntry:
    body = json.loads(row.body)
    return {
        "id": row.id,
        "time": iso_time(row.time),
        "agent": row.agent,
        "kind": row.kind,
        "commit": row.commit,
        "message": body["message"],
        "data": body["data"],
    }
