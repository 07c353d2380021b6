"""What each agent, and each of its users, has spent today."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from agentsd.store.database import Database
from agentsd.store.tables import spending

Counter = Literal["runs", "tool_calls", "tokens", "cost"]
COUNTERS: tuple[Counter, ...] = ("runs", "tool_calls", "tokens", "cost")
Counts = dict[Counter, float]
_OF_USER = ".\x1f"  # The dot makes a user's row one of the agent's family, which a rename moves.


def today() -> str:
    """Today's date in UTC, as `YYYY-MM-DD`."""
    return datetime.now(UTC).date().isoformat()


def user_account(agent: str, user: str) -> str:
    """The account in which one user's spending with an agent is counted."""
    return agent + _OF_USER + user


def evals_account(agent: str) -> str:
    """The account in which an agent's evals are counted. No user's id has a control character."""
    return user_account(agent, "\x1fevals")


class Spending:
    """The daily counts of each account. Those of agents are cached in memory."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[str, tuple[str, Counts]] = {}

    async def load(self, agent: str | None = None) -> None:
        """Reads one agent's counts, or all agents', into the cache."""
        which = spending.c.agent == agent if agent else ~spending.c.agent.contains(_OF_USER)
        query = select(spending).where(which).order_by(spending.c.day)
        rows = await self._database.run(lambda db: db.execute(query).all())
        found = {row.agent: (row.day, _counts(row)) for row in rows}
        self._known = self._known | found if agent else found

    def spent(self, agent: str) -> Counts:
        """An agent's cached counts for today."""
        day, counts = self._known.get(agent, ("", {}))
        return counts if day == today() else dict.fromkeys(COUNTERS, 0)

    async def read(self, account: str) -> Counts:
        """An account's stored counts for today."""
        query = select(spending).where(spending.c.agent == account, spending.c.day == today())
        return _counts(await self._database.run(lambda db: db.execute(query).first()))

    async def take(self, account: str, counter: Counter, amount: float, limit: float | None = None) -> bool:
        """Adds `amount` to today's count, atomically and on disk. Returns False instead if that would pass `limit`."""
        only_if = [] if limit is None else [spending.c[counter] + amount <= limit]
        return await self.add(account, {counter: amount}, only_if)

    async def add(self, account: str, amounts: Counts, only_if: Sequence[ColumnElement[bool]] = ()) -> bool:
        """Adds to several of today's counts at once."""
        day = today()
        mine = (spending.c.agent == account, spending.c.day == day)
        more = {counter: spending.c[counter] + amount for counter, amount in amounts.items()}

        def write(db: Connection) -> tuple[bool, Counts]:
            if db.execute(select(spending.c.day).where(*mine)).first() is None:
                stale = spending.c.agent == account
                if _OF_USER not in account:  # It reads the whole table, once a day for each agent.
                    stale |= spending.c.agent.startswith(account + _OF_USER, autoescape=True)
                db.execute(delete(spending).where(stale, spending.c.day < day))
                db.execute(insert(spending).values(agent=account, day=day, **dict.fromkeys(COUNTERS, 0)))
            taken = db.execute(update(spending).where(*mine, *only_if).values(more)).rowcount
            return bool(taken), _counts(db.execute(select(spending).where(*mine)).one())

        taken, counts = await self._database.write(f"spending {account}", write)
        if _OF_USER not in account:
            self._known[account] = day, counts
        return taken


def forget_spending(db: Connection, user: str) -> bool:
    """Deletes what a user has spent, within the caller's transaction. False if that was nothing."""
    ending = _OF_USER + user
    start = func.length(spending.c.agent) - len(ending) + 1
    return bool(db.execute(delete(spending).where(start > 1, func.substr(spending.c.agent, start) == ending)).rowcount)


def _counts(row: Any) -> Counts:
    return {name: getattr(row, name) if row else 0 for name in COUNTERS}
