"""Reads an agent's files once they have held still, since half a file can be valid YAML."""

import asyncio
import time
from collections.abc import Mapping
from functools import partial

from agentsd.config.spec import Spec
from agentsd.errors import ConfigError
from agentsd.history.sources.source import Source
from agentsd.util.threads import in_thread
from agentsd_watcher import FileReading

_VANISHED_FACTOR = 6  # A file that is gone or empty is most often about to be written, so it gets longer to settle.


async def load_settled(
    source: Source, name: str, before: FileReading | None, now: FileReading | None
) -> tuple[FileReading, Spec | ConfigError | None]:
    """The files, and what loading them gave. `before` is how they were last dealt with.

    `now` has those that were read a moment ago. They are not read again, and are loaded while they settle.
    """
    while True:
        now = now or FileReading(source.reader(name))
        reading = FileReading(now.read, partial(source.reader, name))
        found = await in_thread(_load, source, name, reading)
        seconds = source.settle_seconds
        if seconds is None or await _settles(reading, now.age(), before.seen if before else {}, seconds):
            return reading, found
        now = None


def _load(source: Source, name: str, reading: FileReading) -> Spec | ConfigError | None:
    source.folder.path.stat()
    try:
        return source.load(name, reading)
    except ConfigError as error:
        return error


async def _settles(reading: FileReading, age: float, before: Mapping[str, object], seconds: float) -> bool:
    is_gone_or_empty = any(
        before.get(path) or (data == b"" != before.get(path)) for path, data in reading.seen.items() if not data
    )
    deadline = time.monotonic() + seconds * (_VANISHED_FACTOR if is_gone_or_empty else 1) - age
    has_seen_all = False
    while True:
        await asyncio.sleep(min(deadline - time.monotonic(), seconds / 4))
        left = deadline - time.monotonic()
        # A look at thousands of files takes a while, so there is just one, and it falls within the wait.
        is_thorough = not has_seen_all and left < seconds / 2
        if not await in_thread(reading.is_current if is_thorough else partial(reading.seems_current, before)):
            return False
        if left <= 0:
            return True
        has_seen_all |= is_thorough
