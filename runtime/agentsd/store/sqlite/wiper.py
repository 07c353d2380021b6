"""`Wiper`: takes the last bytes of what was deleted out of SQLite's files, while turns go on.

A child process makes a clean copy. The copy catches up with what was written meanwhile, and then replaces the file.
Writes wait only for that last step. PostgreSQL clears its dead rows itself, so there nothing is ever owed.
"""

import asyncio
import contextlib
import math
import os
import sqlite3
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from agentsd.errors import AgentsdError, Unavailable
from agentsd.store.conversations.deletion import finish_deletions
from agentsd.store.database import Database, sqlite_connection
from agentsd.store.sqlite import change_log, clean_copy, rewrite
from agentsd.store.sqlite.wipes_owed import is_small, is_wipe_due
from agentsd.telemetry.events import DATABASE, Event, Events
from agentsd.util.text import one_line
from agentsd.util.threads import Tasks, being_cancelled, in_thread

_LOOK_SECONDS = 60
_AFTER_FAILURE_SECONDS = 3600
_PATIENCE_SECONDS = 5  # with another process that uses the database, beside the time that the copy took
_RETRY_SECONDS = 0.25
_KEEP_REPLACED_SECONDS = 60  # at least, which is longer than programs wait for a lock
_FEW_CHANGES = 200  # so many may be left for the step that writes wait for
_CATCH_UP_ROUNDS = 20
_REPORT_PERCENT = 10


class Wiper:
    """Rewrites the database when that is due. Deletions that come during a rewrite share the next one."""

    def __init__(self, database: Database, events: Events) -> None:
        self._database, self._events = database, events
        self._one_at_a_time = asyncio.Lock()
        self._tasks = Tasks()
        self._replaced: list[rewrite.ReplacedFile] = []

    async def close(self) -> None:
        """Gives up a rewrite that is under way. It is still owed at the next start."""
        await self._tasks.cancel()
        await self._release_replaced(before=math.inf)

    async def wipe_if_due(self) -> None:
        """Returns once no wipe that is due now is owed. It goes on if the caller is cancelled."""
        try:
            await self._tasks.finish(self._wipe_if_due())
        except asyncio.CancelledError:
            if being_cancelled():
                raise
            raise Unavailable("the rows are deleted, and their last bytes go at the next start") from None

    async def wipe_if_quick(self) -> None:
        """Wipes if that is due, but only in a database so small that the caller hardly waits."""
        if await self._database.run(is_small):
            await self.wipe_if_due()

    async def keep_wiping(self) -> None:
        """For ever: wipes when that is due, and at first finishes what a crash has cut short."""
        while True:
            try:
                await self.wipe_if_due()
            except AgentsdError as error:
                if not self._database.shared:  # A node reports its database's absence itself.
                    self._events.publish(Event(DATABASE, "warning", str(error)))
                await asyncio.sleep(_AFTER_FAILURE_SECONDS)
            await asyncio.sleep(_LOOK_SECONDS)

    async def _wipe_if_due(self) -> None:
        async with self._one_at_a_time:
            await finish_deletions(self._database)
            if not await self._database.run(is_wipe_due):
                return
            try:
                file = await in_thread(Path(self._database.name).resolve)
                await in_thread(rewrite.remove_drafts, file)
                if await self._database.run(is_small):
                    await _patiently(lambda: self._database.run_alone(lambda: rewrite.rewrite_in_place(file)), 0)
                else:
                    await self._rewrite_by_swap(file)
            except (sqlite3.Error, OSError) as error:
                is_busy = isinstance(error, sqlite3.Error) and rewrite.is_busy(error)
                cause = "another process is reading it" if is_busy else error
                raise Unavailable(
                    f"the rows are deleted, but their bytes are still in {self._database.name}: {cause}; try again"
                ) from error

    async def _rewrite_by_swap(self, file: Path) -> None:
        began = time.monotonic()
        await self._release_replaced(before=began - _KEEP_REPLACED_SECONDS)
        size = await self._database.run(lambda db: clean_copy.bytes_in_use(sqlite_connection(db)))
        await in_thread(rewrite.require_room, file, size)
        try:
            await self._database.run(lambda db: change_log.begin(sqlite_connection(db)))
            draft = await in_thread(rewrite.new_draft, file)
            position = await self._copy(file, draft)

            def swap() -> None:
                self._replaced.append(rewrite.swap(file, draft, position))

            async def catch_up_and_swap() -> None:
                nonlocal position
                for _ in range(_CATCH_UP_ROUNDS):
                    before, position = position, await in_thread(rewrite.catch_up, file, draft, position)
                    if position - before <= _FEW_CHANGES:
                        break
                await self._database.run_alone(swap)

            await _patiently(catch_up_and_swap, time.monotonic() - began)
        except BaseException:
            with contextlib.suppress(AgentsdError):  # The next rewrite removes the log otherwise.
                await self._database.run(lambda db: change_log.end(sqlite_connection(db)))
            await in_thread(rewrite.remove_drafts, file)
            raise
        await in_thread(self._replaced[-1].shrink)
        self._report(100)

    async def _copy(self, file: Path, draft: Path) -> int:
        """Makes the copy in a process that has its own interpreter and a low priority. Returns its position."""
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", clean_copy.__name__, file, draft),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        assert child.stdout
        reported, line = 0, ""
        self._report(0)
        try:
            async for data in child.stdout:
                what, _, number = (line := data.decode(errors="replace")).partition(" ")
                if what == "position":
                    await child.wait()
                    return int(number)
                if what == "percent" and int(number) >= reported + _REPORT_PERCENT:
                    self._report(reported := int(number) - int(number) % _REPORT_PERCENT)
        finally:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await child.wait()
        raise OSError(f"the copy failed: {one_line(line)}" if child.returncode == 1 else "the copy was killed")

    async def _release_replaced(self, before: float) -> None:
        while self._replaced and self._replaced[0].since < before:
            await in_thread(self._replaced.pop(0).close)

    def _report(self, percent: int) -> None:
        message = f"rewriting the database without what was deleted: {percent}%"
        self._events.publish(Event(DATABASE, "wiping", message, data={"done": percent, "total": 100}))


async def _patiently(step: Callable[[], Awaitable[None]], more_seconds: float) -> None:
    """Tries a step again for a while, as long as another process uses the database."""
    deadline = time.monotonic() + _PATIENCE_SECONDS + more_seconds
    while True:
        try:
            return await step()
        except sqlite3.Error as error:
            if not rewrite.is_busy(error) or time.monotonic() > deadline:
                raise
        await asyncio.sleep(_RETRY_SECONDS)
