"""What evals keep: the results of cases, as a cache, and the evidence for changes."""

import json
import secrets
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Executable, bindparam, delete, insert, select, tuple_

from agentsd.store.database import Database, upsert
from agentsd.store.tables import case_results, evidence

KEPT_DAYS = 30  # A hosted model changes behind its name.
_STEP = 500
_ROWS = 20  # in one INSERT. Each other number is another statement, which the driver keeps.
# Statements are made once. One with values in it would hold them in a reference cycle, until a collection.
_cached = select(case_results.c.key, case_results.c.body).where(
    case_results.c.agent == bindparam("agent"),
    case_results.c.key.in_(bindparam("keys", expanding=True)),
    case_results.c.created > bindparam("oldest"),
)


class CachedResult(NamedTuple):
    """A result to keep. It goes with the erasure of a user whose words are in `turn`."""

    key: str
    body: Any
    turn: str | None


class EvalRecords:
    """Both tables. Their bodies are JSON data."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._keep: Executable | None = None

    async def results(self, agent: str, keys: Collection[str]) -> dict[str, Any]:
        """The cached results that these keys have."""
        which = {"agent": agent, "keys": [*keys], "oldest": _oldest()}
        return await self._database.read(lambda db: {key: json.loads(body) for key, body in db.execute(_cached, which)})

    async def keep_results(self, agent: str, results: Sequence[CachedResult]) -> None:
        """Puts results into the cache."""
        now = time.time()

        def write(db: Connection) -> None:
            rows = [{**it._asdict(), "body": json.dumps(it.body), "agent": agent, "created": now} for it in results]
            if self._keep is None:
                self._keep = _keeping(db)
            db.execute(self._keep, rows).all()

        await self._database.write(f"evals {agent}", write)

    async def drop_old_results(self) -> None:
        """Deletes the results that are too old to be used."""
        while await self._database.write_gently("evals", _delete_some(case_results.c.created <= _oldest())):
            pass

    async def keep_evidence(self, body: Any, turn: str | None) -> str:
        """Stores the evidence for a change, and returns its id."""
        row = {"id": secrets.token_hex(8), "body": json.dumps(body), "turn": turn}
        await self._database.write("evals", lambda db: db.execute(insert(evidence).values(row)))
        return str(row["id"])

    async def evidence(self, ids: Collection[str]) -> dict[str, Any]:
        """The evidence that is stored under these ids."""
        query = select(evidence).where(evidence.c.id.in_(ids))
        return await self._database.read(lambda db: {row.id: json.loads(row.body) for row in db.execute(query)})

    async def forget(self, turns: Collection[str]) -> bool:
        """Deletes what the revisions that these turns wrote have answered. False if that was nothing."""
        ordered, had_any = list(turns), False
        for some in (ordered[at : at + _STEP] for at in range(0, len(ordered), _STEP)):
            statement = delete(evidence).where(evidence.c.turn.in_(some))
            had_any |= await self._database.write("evals", lambda db: bool(db.execute(statement).rowcount))  # noqa: B023
            while await self._database.write_gently("evals", _delete_some(case_results.c.turn.in_(some))):
                had_any = True
        return had_any


def _keeping(db: Connection) -> Executable:
    """The statement that stores results.

    With RETURNING, SQLAlchemy sends many rows at once. After a statement for each, the thread would wait for the
    interpreter's lock.
    """
    added = upsert(db, case_results)
    newer = {name: added.excluded[name] for name in ("body", "turn", "created")}
    statement = added.on_conflict_do_update(index_elements=["agent", "key"], set_=newer)
    return statement.returning(case_results.c.created).execution_options(insertmanyvalues_page_size=_ROWS)


def _oldest() -> float:
    return time.time() - KEPT_DAYS * 86400


def _delete_some(condition: ColumnElement[bool]) -> Callable[[Connection], int]:
    key = (case_results.c.agent, case_results.c.key)
    statement = delete(case_results).where(tuple_(*key).in_(select(*key).where(condition).limit(_STEP)))
    return lambda db: db.execute(statement).rowcount
