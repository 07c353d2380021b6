"""Finds the conversations that have begun, but have no stored message: their first turn runs, or has failed."""

import json
import time
from collections.abc import Mapping

from sqlalchemy import Connection, select

from agentsd.store.tables import conversations, is_uncommon_entry, journal
from agentsd.util.shapes import Time, TypedDict, iso_time

_FAILURES = ("turn_failed", "turn_refused")
_FAILURE_SECONDS = 7 * 86400
_MOST = 500  # running turns, and entries of the journal, that are looked at


class UnstoredConversation(TypedDict):
    """A conversation whose first message has no answer. A message is stored only with its answer."""

    id: str
    running_seconds: int | None
    """For how long a turn has been running in it. Null if none runs."""
    user: str | None
    """Known once a turn has failed."""
    failure: str | None
    """Why its last turn failed."""
    failed: Time | None


def unstored_conversations(db: Connection, agent: str, running: Mapping[str, float]) -> list[UnstoredConversation]:
    """First the longest running, then the latest failures. `running` has the time since which each one runs."""
    oldest = sorted(running, key=running.__getitem__)[:_MOST]
    seconds = {name: max(0, int(time.time() - running[name])) for name in oldest}
    found = {
        name: UnstoredConversation(id=name, running_seconds=seconds[name], user=None, failure=None, failed=None)
        for name in oldest
    }
    for failed in _failed_lately(db, agent):
        found[failed["id"]] = {**failed, "running_seconds": seconds.get(failed["id"])}
    is_stored = (conversations.c.agent == agent) & conversations.c.name.in_(found)
    stored = set(db.scalars(select(conversations.c.name).where(is_stored)))
    return [each for name, each in found.items() if name not in stored]


def _failed_lately(db: Connection, agent: str) -> list[UnstoredConversation]:
    """The last failure of each conversation that has not been deleted since. An erasure leaves no id in an entry."""
    query = select(journal).where(
        is_uncommon_entry,
        journal.c.kind.in_([*_FAILURES, "deleted"]),
        journal.c.agent.concat("") == agent,  # The index of kinds leaves far fewer rows than that of agents.
        journal.c.time > time.time() - _FAILURE_SECONDS,
    )
    seen, found = set(), []
    for row in db.execute(query.order_by(journal.c.id.desc()).limit(_MOST)):
        entry = json.loads(row.body)
        name = entry["data"].get("conversation")
        if name and name not in seen and row.kind in _FAILURES:
            why, when = entry["message"], iso_time(row.time)
            found.append(UnstoredConversation(id=name, running_seconds=None, user=row.user, failure=why, failed=when))
        seen.add(name)
    return found
