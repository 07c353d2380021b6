"""Stores which side each unit of a rollout is on, and how its turns ended.

On SQLite there is no other node to agree with, so a turn waits for no write: both go with the next `save`.
"""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache
from sqlalchemy import Connection, bindparam, insert, select, update

from agentsd.errors import AgentsdError, Unavailable
from agentsd.store.database import Database, upsert
from agentsd.store.rollouts import EndedTurn, Unscored
from agentsd.store.tables import rollout_turns, rollout_units
from agentsd.util.threads import being_cancelled

_KNOWN_SIDES = 20_000
_units = rollout_units.c
_ONE_UNIT = select(rollout_units).where(_units.rollout == bindparam("of_rollout"), _units.unit == bindparam("of_unit"))


@dataclass(frozen=True)
class Assignment:
    """A unit's side by its hash, at the candidate's present share."""

    rollout: str
    unit: str
    on_candidate: bool
    share: float
    assigned: float


class RolloutUnits:
    """The units of one rollout, with what this process has yet to store of them."""

    def __init__(self, database: Database, rollout: str, longest_turn: float) -> None:
        self._database, self._rollout = database, rollout
        self._longest_turn = longest_turn  # seconds for which a turn on another node is waited for
        self._sides: LRUCache[str, bool] = LRUCache(_KNOWN_SIDES)
        self._unsaved_units: dict[str, Assignment] = {}
        self.unsaved_turns: list[EndedTurn] = []

    async def is_on_candidate(self, unit: str, share: float) -> bool:
        """Finds a unit's side, or assigns it by its hash and the candidate's `share`."""
        is_within, is_alone = int(unit, 16) / 16 ** len(unit) < share, not self._database.shared
        known = self._sides.get(unit)
        if known or (known is False and not is_within and is_alone):
            return known
        asked = Assignment(self._rollout, unit, is_within, share, time.time())
        if unit in self._unsaved_units or (is_alone and not await self._database.run(lambda db: _unit(db, asked))):
            # If a crash loses it, the hash decides again.
            self._sides[unit] = self._unsaved_units.setdefault(unit, asked).on_candidate
        else:
            self._sides[unit] = await self._assign(asked)
        return self._sides[unit]

    async def add_turn(self, turn: EndedTurn) -> None:
        """Notes how a turn ended."""
        self.unsaved_turns.append(turn)
        # Other nodes wait for a unit's first turn, and would wait long if this one died with the news.
        if self._database.shared and not being_cancelled():
            with contextlib.suppress(AgentsdError):
                await self.save()

    def may_run_elsewhere(self, unit: Unscored, now: float) -> bool:
        """True while another node may still be running the unit's first turn."""
        return self._database.shared and now < unit.assigned + self._longest_turn

    async def save(self) -> None:
        """Stores the new units, and how the latest turns ended."""
        units, turns, self.unsaved_turns = [*self._unsaved_units.values()], self.unsaved_turns, []

        def write(db: Connection) -> None:
            if units:
                _add_units(db, units)
            if turns:
                db.execute(insert(rollout_turns), [vars(turn) for turn in turns])

        try:
            if units or turns:
                await self._database.write("rollout turns", write)
        except Unavailable:
            self.unsaved_turns += turns
            raise
        for each in units:
            self._unsaved_units.pop(each.unit, None)

    async def _assign(self, asked: Assignment) -> bool:
        """Stores a side, and is true for the candidate. A unit may only move to the candidate, once it is scored."""

        def write(db: Connection) -> bool:
            if (row := _unit(db, asked)) is None:
                _add_units(db, [asked])
                return asked.on_candidate
            if asked.on_candidate and row.rank is not None and not row.on_candidate:
                mine = (_units.rollout == asked.rollout, _units.unit == asked.unit)
                db.execute(update(rollout_units).where(*mine).values(on_candidate=True))
                return True
            return bool(row.on_candidate)

        return await self._database.write(f"unit {asked.unit}", write)


def _unit(db: Connection, asked: Assignment) -> Any:
    return db.execute(_ONE_UNIT, {"of_rollout": asked.rollout, "of_unit": asked.unit}).first()


def _add_units(db: Connection, units: Sequence[Assignment]) -> None:
    rows = [{**vars(each), "began_on_candidate": each.on_candidate} for each in units]
    db.execute(upsert(db, rollout_units).on_conflict_do_nothing(), rows)
