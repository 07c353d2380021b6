"""The evidence of rollouts: each unit's side, how its turns ended, and its final scores."""

import json
import time
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection, delete, func, insert, select, update

from agentsd.store.database import Database
from agentsd.store.feedback import rated_share
from agentsd.store.tables import feedback, rollout_turns, rollout_units, rollouts

TurnOutcome = Literal["answered", "failed", "outage", "neither"]
_RECENT = 200
_KEPT_SECONDS = 3600  # for the turns of a unit that is scored
_units, _turns = rollout_units.c, rollout_turns.c


@dataclass(frozen=True)
class EndedTurn:
    """A turn under a rollout."""

    rollout: str
    unit: str
    turn: str
    outcome: TurnOutcome
    on_candidate: bool
    is_vouched_for: bool  # It is a user's or the operator's, so that one visitor can't pose as many.
    ended: float


@dataclass(frozen=True)
class Unscored:
    """A unit that is still to be scored."""

    unit: str
    assigned: float
    turns: list[EndedTurn]
    lowest_rating: float | None


@dataclass(frozen=True)
class Scored:
    """A unit's part in the evidence. One that tells nothing has no scores."""

    on_candidate: bool
    share: float
    scores: dict[str, float]
    assigned: float = 0


class RolloutEvidence:
    """What is stored of the rollouts that are under way."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def begin(self, rollout: str, agent: str, began: float) -> float:
        """Notes a rollout, once, and drops the agent's earlier ones. Returns the share of units that rated before."""

        stored = select(rollouts.c.rated_share).where(rollouts.c.id == rollout)
        known: float | None = await self._database.run(lambda db: db.scalar(stored))
        if known is not None:
            return known
        counted = await self._database.read(lambda db: rated_share(db, agent, time.time()))

        def write(db: Connection) -> float:
            share: float | None = db.scalar(stored)
            if share is None:
                share = counted
                _drop(db, (rollouts.c.agent == agent) & (rollouts.c.began < began))
                db.execute(insert(rollouts).values(id=rollout, agent=agent, began=began, rated_share=share))
            return share

        return await self._database.write(f"rollouts {agent}", write)

    async def drop(self, rollout: str) -> None:
        """Deletes the evidence of a rollout that has ended."""
        await self._database.write(f"rollout {rollout}", lambda db: _drop(db, rollouts.c.id == rollout))

    async def unscored(self, rollout: str, limit: int) -> list[Unscored]:
        """The next units to score, in the order of their assignment."""
        waiting = select(rollout_units).where(_units.rollout == rollout, _units.rank.is_(None))

        def read(db: Connection) -> list[Unscored]:
            units = db.execute(waiting.order_by(_units.assigned).limit(limit)).all()
            theirs = (_turns.rollout == rollout, _turns.unit.in_([row.unit for row in units]))
            turns = _select_turns(db, select(rollout_turns).where(*theirs).order_by(_turns.ended))
            rated = select(_turns.unit, func.min(feedback.c.score)).join(feedback, feedback.c.turn == _turns.turn)
            lowest = {row[0]: row[1] for row in db.execute(rated.where(*theirs).group_by(_turns.unit))}
            return [
                Unscored(row.unit, row.assigned, [it for it in turns if it.unit == row.unit], lowest.get(row.unit))
                for row in units
            ]

        return await self._database.read(read)

    async def add_scores(self, rollout: str, scores: dict[str, dict[str, float]]) -> None:
        """Stores the final scores of some units, in this order."""
        of_rollout = _units.rollout == rollout

        def write(db: Connection) -> None:
            rank = db.scalar(select(func.max(_units.rank)).where(of_rollout)) or 0
            for unit, given in scores.items():
                once = update(rollout_units).where(of_rollout, _units.unit == unit, _units.rank.is_(None))
                rank += db.execute(once.values(rank=rank + 1, scores=json.dumps(given))).rowcount
            oldest = (
                db.scalar(select(func.min(_units.assigned)).where(of_rollout, _units.rank.is_(None))) or time.time()
            )
            db.execute(delete(rollout_turns).where(_turns.rollout == rollout, _turns.ended < oldest - _KEPT_SECONDS))

        await self._database.write(f"rollout {rollout}", write)

    async def scored(self, rollout: str, after: int) -> list[Scored]:
        """The scored units in order, but for the first so many."""
        query = select(rollout_units).where(_units.rollout == rollout, _units.rank > after).order_by(_units.rank)
        rows = await self._database.read(lambda db: db.execute(query).all())
        return [Scored(row.began_on_candidate, row.share, json.loads(row.scores), row.assigned) for row in rows]

    async def recent_turns(self, rollout: str) -> list[EndedTurn]:
        """The latest turns of each side, oldest first."""
        latest = select(rollout_turns).where(_turns.rollout == rollout).order_by(_turns.ended.desc()).limit(_RECENT)

        def read(db: Connection) -> list[EndedTurn]:
            return [it for side in (True, False) for it in _select_turns(db, latest.where(_turns.on_candidate == side))]

        return sorted(await self._database.read(read), key=lambda turn: turn.ended)


def _select_turns(db: Connection, query: Any) -> list[EndedTurn]:
    return [EndedTurn(**row) for row in db.execute(query).mappings()]


def _drop(db: Connection, which: Any) -> None:
    db.execute(delete(rollouts).where(which))
    for table in (rollout_units, rollout_turns):
        db.execute(delete(table).where(table.c.rollout.not_in(select(rollouts.c.id))))
