"""Figures of turns, from the journal. The database sums them up, since Python's work would take time from turns."""

import time
from typing import Any, NamedTuple

from sqlalchemy import JSON, Connection, Integer, Select, Subquery, Text, case, cast, func, select, type_coerce

from agentsd.store.database import is_postgres
from agentsd.store.tables import journal
from agentsd.util.shapes import Time, TypedDict, iso_time

_BUCKETS, _PLOTTED = 60, 20_000


class Totals(NamedTuple):
    """What some turns add up to."""

    turns: int
    errors: int
    input_tokens: int
    output_tokens: int
    cost: float | None  # None if one of them has no price
    seconds: list[float]  # of each that has a time


def read_totals(db: Connection, agent: str, limit: int) -> dict[str, Totals]:
    """The totals of an agent's latest turns, for each commit. The one that answered last comes first."""
    turn = _latest(db, agent, limit, "seconds", "cost", "input_tokens", "output_tokens").c
    query = select(
        turn.commit,
        func.count(),
        func.count().filter(turn.failed),
        func.sum(turn.input_tokens),
        func.sum(turn.output_tokens),
        case((func.count(turn.cost) == func.count(), func.sum(turn.cost))),
        func.aggregate_strings(cast(turn.seconds, Text), " "),
    )
    rows = db.execute(query.group_by(turn.commit).order_by(func.max(turn.id).desc()))
    return {
        commit: Totals(turns, errors, int(read or 0), int(written or 0), cost, [*map(float, (seconds or "").split())])
        for commit, turns, errors, read, written, cost, seconds in rows
    }


class ActivityBucket(TypedDict):
    """The turns of one span of time."""

    turns: int
    errors: int
    seconds: float | None
    """Their mean length."""


class Activity(TypedDict):
    """An agent's turns, in equal spans of time from `start` to `end`."""

    start: Time
    end: Time
    buckets: list[ActivityBucket]


def read_activity(db: Connection, agent: str, seconds: int) -> Activity:
    """Turns, errors and mean latency in equal spans of time, from the agent's latest turns."""
    width = seconds / _BUCKETS
    start = (time.time() // width + 1) * width - seconds
    turn = _latest(db, agent, _PLOTTED, "seconds").c
    place = (turn.time - start) / width
    bucket = cast(func.floor(place) if is_postgres(db) else place, Integer).label("bucket")  # PostgreSQL would round.
    query = select(bucket, func.count(), func.count().filter(turn.failed), func.avg(turn.seconds))
    found = {index: rest for index, *rest in db.execute(query.where(turn.time >= start).group_by(bucket))}
    spans = (found.get(index, (0, 0, None)) for index in range(_BUCKETS))
    buckets = [ActivityBucket(turns=turns, errors=errors, seconds=mean) for turns, errors, mean in spans]
    return {"start": iso_time(start, "auto"), "end": iso_time(start + seconds, "auto"), "buckets": buckets}


def outcomes(after: int, until: int) -> Select[Any, Any, Any, Any]:
    """A query for how each agent's turns ended between two entries. `Journal.outcomes_after` has its columns."""
    is_answer = journal.c.kind == "turn"
    is_failure = (journal.c.kind == "turn_failed") & ~journal.c.body.contains("the turn was cancelled")
    last_answer = func.max(case((is_answer, journal.c.id), else_=0)).over(partition_by=journal.c.agent)
    turns = (
        select(journal.c.id, journal.c.agent, last_answer.label("last_answer"))
        .where(journal.c.id > after, journal.c.id <= until, is_answer | is_failure)
        .subquery()
    )
    is_later = turns.c.id > turns.c.last_answer
    return select(
        turns.c.agent,
        (func.max(turns.c.last_answer) > 0).label("has_answered"),
        func.count().filter(is_later).label("failures"),
        func.max(turns.c.id).filter(is_later).label("latest"),
    ).group_by(turns.c.agent)


def _latest(db: Connection, agent: str, limit: int, *numbers: str) -> Subquery:
    """An agent's latest turns, with these numbers from their data."""
    # PostgreSQL reads no JSON that has a NUL.
    body = cast(func.replace(journal.c.body, r"\u0000", r"\u0020"), JSON) if is_postgres(db) else journal.c.body
    data = (type_coerce(body, JSON)["data", name].as_float().label(name) for name in numbers)
    turns = select(
        journal.c.id, journal.c.time, journal.c.commit, (journal.c.kind == "turn_failed").label("failed"), *data
    )
    which = (journal.c.agent == agent, journal.c.kind.in_(("turn", "turn_failed")))
    return turns.where(*which).order_by(journal.c.id.desc()).limit(limit).subquery()
