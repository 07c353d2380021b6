"""The times at which a cron trigger fires."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from agentsd.config.schema.triggers import TriggerConfig

CATCH_UP_SECONDS = 300
_NAP_SECONDS = 20  # The wall clock may be set, or the machine may sleep, so it is read again this often.


def slots(config: TriggerConfig, after: float) -> Iterator[datetime]:
    """Yields the scheduled times ("slots") after `after`.

    A time that the clocks skip fires at the jump, and one that they repeat fires the first time round.
    """
    for slot in CronSim(config.schedule, datetime.fromtimestamp(after, ZoneInfo(config.timezone or "UTC"))):
        # Times of one zone compare by the wall clock, which is wrong in the hour that comes twice.
        if slot.timestamp() > after:
            after = slot.timestamp()
            yield slot


async def firings(config: TriggerConfig, after: float) -> AsyncIterator[datetime]:
    """Waits for each scheduled time, and yields it. Of missed ones it yields only the latest, if that is recent."""
    while due := next(slots(config, after), None):
        while (left := due.timestamp() - time.time()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(min(left, _NAP_SECONDS))
        present = max(time.time(), due.timestamp())
        slot, after = latest(config, after, present), present
        if slot:
            yield slot


def latest(config: TriggerConfig, after: float, present: float) -> datetime | None:
    """The latest scheduled time after `after` and up to `present`, if it is recent enough to catch up on."""
    found = None
    for slot in slots(config, max(after, present - CATCH_UP_SECONDS)):
        if slot.timestamp() > present:
            break
        found = slot
    return found


def key_of(slot: datetime) -> str:
    """The key under which a scheduled time's delivery is stored, so that it fires once."""
    return str(int(slot.timestamp()))


def slot_of(stored_key: str) -> float | None:
    """The time of the slot that a stored delivery is for, or None if it is not a cron trigger's."""
    kind, _, key = stored_key.partition(":")
    return float(key) if kind == "cron" and key.isdigit() else None


def seconds_of(config: TriggerConfig) -> set[int]:
    """The seconds of a minute at which a trigger can fire."""
    return set(CronSim(config.schedule, datetime.now(UTC)).seconds)
