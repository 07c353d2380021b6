"""Tool calls that wait for a person, and what became of them."""

import asyncio
import json
import secrets
import time
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Row, delete, func, insert, select, true, update

from agentsd.conversation.message_fields import CallState, DecisionDict, ToolOutcome
from agentsd.conversation.user import User
from agentsd.errors import NotFound, Overloaded
from agentsd.store.database import Database
from agentsd.store.tables import calls
from agentsd.util.shapes import Time, TypedDict, iso_time

_COLUMNS = ("id", "agent", "conversation", "user", "state", "created", "due", "decided")
Approver = Literal["operator", "user"]
THE_USER = "the user"
"""Who has decided a confirmation. The record outlives her erasure, so it does not name her."""
NEVER_RUNS = "its conversation was deleted before it could run"
_WITHDRAWN = "it held the words of a user who has been erased"
_NOT_BACKED_UP = "it was restored from a backup, which holds no secret of its arguments"
HIDDEN = "[hidden]"
_SHORTEST_HIDDEN = 8  # A shorter value occurs in a result by chance.
_when = func.coalesce(calls.c.decided, calls.c.created)


class StoredCallDict(TypedDict):
    """A tool call that needs approval."""

    id: str
    agent: str
    conversation: str
    user: str | None
    tool: str
    arguments: dict[str, Any]
    """As the tool gets them, with `[hidden]` for a bound value other than the user's id and what `users.show` names.
    Empty once its conversation is deleted."""
    arguments_text: str
    """The arguments as JSON text, for readers that would round a long number."""
    state: CallState
    """`stale` if its tool has changed since."""
    commit: str
    approver: Approver
    by: str | None
    """Who decided it."""
    reason: str
    result: str | None
    """What the tool returned, once it has run."""
    outcome: ToolOutcome | None
    """How it ended, once it has run. `unknown` if it was cut short."""
    blocked: str | None
    """Why it has not run, although it is approved."""
    created: Time
    expires: Time
    decided: Time | None


@dataclass(frozen=True)
class StoredCall:
    """A tool call that needs approval, with all that it takes to run it later."""

    agent: str
    conversation: str
    tool: str
    arguments: dict[str, Any]  # as the tool will see them; a secret is still its handle
    fingerprint: str  # of the tool as it was
    commit: str
    origin: str
    depth: int
    user: str | None  # who owns it
    asker: dict[str, Any] | None  # the turn's user, with attributes
    expires: float
    due: float | None
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    created: float = field(default_factory=time.time)
    state: CallState = "pending"
    by: str | None = None
    reason: str = ""
    started: bool = False  # It is set before the tool runs, so that no crash makes it run twice.
    result: str | None = None
    attempts: int = 0  # at delivering its outcome
    decided: float | None = None  # when it stopped waiting for a person
    outcome: ToolOutcome | None = None
    blocked: str | None = None  # why it has not run, although it is approved
    unconverted: dict[str, Any] | None = None  # what to pass, so that the tool's own conversion gives `arguments`
    turn: str | None = None  # that asked for it
    approver: Approver = "operator"
    tool_call_id: str = ""  # the model's
    is_public: bool = False  # A customer may see its result.
    hidden: list[str] | None = None  # the bound arguments that nobody sees; None if it was stored without them
    secret_attributes: list[str] = field(default_factory=list)  # those of its asker that go into a header
    left_out: list[str] = field(default_factory=list)  # those of them that a backup has dropped, until she sends them

    def without_hidden(self) -> "StoredCall":
        """The call without the bound values that nobody may see."""
        attributes = [value for name, value in (self.asker or {}).items() if name != "id" and isinstance(value, str)]
        alike = [name for name, value in self.arguments.items() if value in attributes]
        hidden = self.arguments.keys() & (alike if self.hidden is None else self.hidden)
        result = self.result
        for value in (self.arguments[name] for name in hidden):
            if result and isinstance(value, str) and len(value) >= _SHORTEST_HIDDEN:
                result = result.replace(value, HIDDEN)
        arguments = {name: HIDDEN if name in hidden else value for name, value in self.arguments.items()}
        return replace(self, arguments=arguments, result=result, unconverted=None if hidden else self.unconverted)

    def settled(self) -> "StoredCall":
        """The call once nothing is left to do for it. Of its user it keeps only the id, unless it may yet run."""
        if self.state == "approved" and not self.started:  # Its turn was stopped, and she may send her answer again.
            kept = {name: it for name, it in (self.asker or {}).items() if name not in self.secret_attributes}
            return replace(self, asker=kept or None)
        return replace(self.without_hidden(), asker=self.asker and {"id": self.asker["id"]})

    def without_attributes(self, names: Collection[str]) -> "StoredCall":
        """The call without these secret attributes of its user. If it needs one for a header, it waits for her next."""
        asker = self.asker or {}
        if not (secrets := {name: asker[name] for name in asker.keys() & set(names) - {"id"}}):
            return self
        kept = {name: value for name, value in asker.items() if name not in secrets}
        left_out = sorted({*self.left_out, *secrets.keys() & set(self.secret_attributes)})
        if not any(self.arguments.get(name) in secrets.values() for name in self.hidden or self.arguments):
            return replace(self, asker=kept, left_out=left_out)
        call = replace(self.without_hidden(), asker=kept)
        if call.started or call.state not in ("pending", "approved"):
            return call
        now = time.time()  # It is bound to the value, and may run with no other arguments than were approved.
        return replace(call, state="rejected", by="a backup", reason=_NOT_BACKED_UP, blocked=None, decided=now, due=now)

    def as_dict(self) -> StoredCallDict:
        """The call as JSON, for a person who is to decide it."""
        shown = self.without_hidden()
        return {
            "id": self.id,
            "agent": self.agent,
            "conversation": self.conversation,
            "user": self.user,
            "tool": self.tool,
            "arguments": shown.arguments,
            "state": self.state,
            "commit": self.commit,
            "approver": self.approver,
            "by": self.by,
            "reason": self.reason,
            "result": shown.result,
            "outcome": self.outcome,
            "blocked": self.blocked,
            "created": iso_time(self.created, "seconds"),
            "expires": iso_time(self.expires, "seconds"),
            "decided": _iso(self.decided),
            "arguments_text": json.dumps(shown.arguments, ensure_ascii=False, indent=2),
        }

    def decision(self) -> DecisionDict:
        """What its conversation shows of it once it is decided."""
        return {
            "call": self.id,
            "agent": self.agent,
            "tool": self.tool,
            "state": self.state,
            "by": self.by,
            "reason": self.reason,
            "outcome": self.outcome,
            "decided": _iso(self.decided),
        }

    def without_words(self) -> "StoredCall":
        """The record that outlives its conversation: who decided what and when, with nothing that was said."""
        has_not_run = self.state == "approved" and not self.started
        blocked = NEVER_RUNS if has_not_run else None
        outcome = self.outcome or ("unknown" if self.started else None)
        emptied = replace(self, arguments={}, unconverted=None, result=None, asker=None)
        reason = "" if self.approver == "user" else self.reason
        return replace(emptied, reason=reason, due=None, blocked=blocked, outcome=outcome)


class Calls:
    """The stored calls."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, call: StoredCall, room: int) -> StoredCall:
        """Stores a call, or returns the same one if that waits already. Raises `Overloaded` if `room` calls wait."""
        here = (calls.c.agent == call.agent, calls.c.conversation == call.conversation, calls.c.state == "pending")
        asked = attrgetter("tool", "arguments", "fingerprint", "user", "approver")

        def write(db: Connection) -> StoredCall:
            waiting = [_call(row) for row in db.execute(select(calls).where(*here))]
            for each in waiting:
                if asked(each) == asked(call):
                    return each
            if len(waiting) >= room:
                raise Overloaded(f"{room} calls wait for approval in this conversation already, which is the limit")
            db.execute(insert(calls).values(_row(call)))
            return call

        return await self._database.write(f"conversation {call.agent}/{call.conversation}", write)

    async def get(self, call_id: str) -> StoredCall:
        """A call. Raises `NotFound`."""
        return await self._database.run(lambda db: _read(db, call_id))

    async def change(self, call_id: str, change: Callable[[StoredCall], StoredCall]) -> StoredCall:
        """Changes a call in one step, whoever else writes, and returns it as it then is. `change` may raise."""

        def write(db: Connection) -> StoredCall:
            old = _read(db, call_id)
            new = change(old)
            new = new.settled() if new.due is None else new
            if new != old:
                db.execute(update(calls).where(calls.c.id == call_id).values(_row(new)))
            return new

        return await asyncio.shield(asyncio.wrap_future(self._database.submit(f"call {call_id}", write)))

    async def unsettled(self) -> list[StoredCall]:
        """The calls that wait, or whose outcome has yet to be delivered, oldest first."""
        return await self._database.run(partial(_select, which=calls.c.due.is_not(None)))

    async def unsettled_of(self, user: str) -> list[StoredCall]:
        """Those of them that are a user's."""
        return await self._database.run(partial(_select, which=calls.c.due.is_not(None) & (calls.c.user == user)))

    async def renew(self, call: StoredCall, user: User) -> StoredCall:
        """Gives a call that has yet to run its user's newest values for its headers."""
        newest = {name: user.attributes[name] for name in call.secret_attributes if user.attributes.get(name)}

        def renewed(stored: StoredCall) -> StoredCall:
            if stored.started or not stored.asker or stored.asker["id"] != user.id:
                return stored
            left_out = [name for name in stored.left_out if name not in newest]
            return replace(stored, asker=stored.asker | newest, left_out=left_out)

        return call if renewed(call) == call else await self.change(call.id, renewed)

    async def pending_in(self, agent: str, conversation: str) -> list[StoredCall]:
        """The calls that wait in a conversation."""
        which = (calls.c.agent == agent) & (calls.c.conversation == conversation) & (calls.c.state == "pending")
        return await self._database.run(partial(_select, which=which))

    async def latest(self, limit: int) -> list[StoredCall]:
        """The calls that were decided last, and each that has yet to run or be told, in the order of decision."""
        newest = select(calls.c.id).where(calls.c.state != "pending").order_by(_when.desc()).limit(limit)
        is_unsettled = (calls.c.state != "pending") & calls.c.due.is_not(None)
        return await self._database.read(partial(_select, which=calls.c.id.in_(newest) | is_unsettled))

    async def of_user(self, user: str) -> list[StoredCall]:
        """A user's calls, oldest first."""
        return await self._database.read(partial(_select, which=calls.c.user == user))


def close_calls(db: Connection, agent: str, conversation: str, owner: str | None) -> None:
    """Drops the waiting calls of a conversation, and leaves only a record of the others.

    One from before the conversation had its `owner` becomes hers, so that her erasure finds it.
    """
    for call in _calls_in(db, agent, conversation):
        _close(db, replace(call, user=call.user or owner))


def withdraw_calls(db: Connection, agent: str, conversation: str, turns: Collection[str], erased: str) -> None:
    """Empties the calls of the turns that hold an `erased` user's words.

    Someone else's call that has not run is rejected, and its conversation is told, so that it can be asked for again.
    """
    for call in (each for each in _calls_in(db, agent, conversation) if each.turn in turns):
        if call.user == erased or call.due is None:
            _close(db, call)
            continue
        left, now = replace(call, arguments={}, unconverted=None, result=call.result and _WITHDRAWN), time.time()
        if call.state in ("pending", "approved") and not call.started:
            left = replace(left, state="rejected", by="an erasure", reason=_WITHDRAWN, blocked=None, decided=now)
        db.execute(update(calls).where(calls.c.id == call.id).values(_row(replace(left, due=now))))


def forget_calls(db: Connection, user: str) -> bool:
    """Drops a user's waiting calls. The records of the others then name neither the user nor the conversation.

    False if there was none.
    """
    rows = db.execute(select(calls).where(calls.c.user == user)).all()
    for row in rows:
        _close(db, replace(_call(row), user=None, conversation="", reason=""))
    return bool(rows)


def drop_secret_attributes(db: Connection, names: Collection[str]) -> None:
    """Takes these attributes of users, and those that it has for its own headers, out of every call."""
    for call in _select(db, true()):
        if (left := call.without_attributes({*names, *call.secret_attributes})) != call:
            db.execute(update(calls).where(calls.c.id == call.id).values(_row(left)))


def _select(db: Connection, which: ColumnElement[bool]) -> list[StoredCall]:
    return [_call(row) for row in db.execute(select(calls).where(which).order_by(_when))]


def _calls_in(db: Connection, agent: str, conversation: str) -> list[StoredCall]:
    query = select(calls).where(calls.c.agent == agent, calls.c.conversation == conversation)
    return [_call(row) for row in db.execute(query)]


def _close(db: Connection, call: StoredCall) -> None:
    if call.state == "pending":
        db.execute(delete(calls).where(calls.c.id == call.id))
    else:
        db.execute(update(calls).where(calls.c.id == call.id).values(_row(call.without_words())))


def _iso(moment: float | None) -> str | None:
    return None if moment is None else iso_time(moment, "seconds")


def _read(db: Connection, call_id: str) -> StoredCall:
    row = db.execute(select(calls).where(calls.c.id == call_id)).first() if call_id.isalnum() else None
    if row is None:
        raise NotFound(f"there is no call {call_id[:100]!r}")
    return _call(row)


def _row(call: StoredCall) -> dict[str, Any]:
    body = asdict(call)
    return {**{key: body.pop(key) for key in _COLUMNS}, "body": json.dumps(body)}


def _call(row: Row[Any]) -> StoredCall:
    return StoredCall(**{key: getattr(row, key) for key in _COLUMNS}, **json.loads(row.body))
