"""Jobs that any node may run: one at a time in each queue partition ("line"), and again elsewhere if a node is lost."""

import asyncio
import contextlib
import contextvars
import logging
import math
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ParamSpec, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from agentsd.cluster.connections import Notifications
from agentsd.cluster.dbos_engine import OPEN, Engine
from agentsd.errors import AgentsdError, DatabaseAway, Overloaded, Superseded, Undecided, cut_short
from agentsd.store.database import FENCE, Database
from agentsd.store.postgres import Postgres
from agentsd.util.threads import Tasks, in_thread

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")
Job = dict[str, Any]
_POLL_SECONDS = 2  # for an outcome whose note was lost
_RETRY_SECONDS = 0.5
_LAST_LOOK_SECONDS = 2  # how long a released caller waits for a database that may be frozen
_OUTAGE_SECONDS = 15  # how long a caller waits for the database to come back


class HandOver(Exception):
    """Raised by a handler that has done nothing yet, and leaves its job to another node."""

    def __init__(self, node: str) -> None:
        self.node = node


@dataclass
class _Caller:
    """One who waits for a job. The `outcome` is set here if the job ran on this node without DBOS."""

    woken: asyncio.Event = field(default_factory=asyncio.Event)
    patience: asyncio.Timeout = field(default_factory=lambda: asyncio.timeout(None))  # without end, until a stop
    is_accepted: bool = False
    heard: float = 0  # when the database last said how the job stands
    outcome: Job = field(default_factory=dict)
    is_final: bool = False  # No other attempt can come to another outcome.

    async def until_worth_asking(self) -> None:
        """Waits until it is woken, or nothing has been heard of the job for a while."""
        while not self.woken.is_set():
            heard = self.heard
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self.woken.wait()
            if self.heard == heard:
                break
        self.woken.clear()


@dataclass(eq=False, repr=False)
class Jobs:
    """Submits jobs to the cluster's queue, and runs this node's share of them with `handlers`.

    A job whose partition is free begins at once where it was submitted, in the transaction that enqueues it. DBOS
    starts those that had to wait, and those of lost nodes. A handler may be run again from the top, on this node or
    another, so it must go on from what is stored.
    """

    _postgres: Postgres
    _database: Database
    _notifications: Notifications
    _node: str

    def __post_init__(self) -> None:
        self.engine = Engine(self._postgres, self._node)
        self.handlers: dict[str, Callable[[Job], Awaitable[Job]]] = {}
        self._awaited: dict[str, _Caller] = {}
        self._taken: set[str] = set()  # the jobs that run here without DBOS, or may be about to
        self._tasks = Tasks()
        self._submitting_large = asyncio.Lock()  # One at a time, they leave the other connections free.
        self._letting_go = False
        self._stopping = False
        self._launch_is_over = asyncio.Event()  # Until then DBOS's tables may be missing, or being migrated.
        self._notifications.listeners["ended"] = self._on_ended
        self._notifications.listeners["wake"] = self.engine.wake

    async def start(self) -> None:
        """Starts taking jobs from the queue. Their handlers run on the current event loop."""
        loop = asyncio.get_running_loop()

        def work(job_id: str, job: Job) -> Awaitable[Job]:
            # An empty context, so that a tool which uses DBOS does not find itself inside our workflow.
            return asyncio.wrap_future(
                contextvars.Context().run(asyncio.run_coroutine_threadsafe, self._work(job_id, job), loop)
            )

        def ended(job_id: str, job: Job) -> None:
            loop.call_soon_threadsafe(self._announce, job_id, job.get("caller"), context=contextvars.Context())

        await self.ask(self.engine.launch, work, ended)
        self._launch_is_over.set()

    async def stop(self, seconds: float) -> None:
        """Stops taking jobs, and gives the running ones `seconds` to finish."""
        self._stopping = True
        self._launch_is_over.set()
        stopped = asyncio.ensure_future(in_thread(self.engine.stop, math.ceil(seconds)))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._tasks.drain(), seconds)
        await self._tasks.cancel()
        await stopped

    async def recover(self) -> None:
        """Requeues the jobs of lost nodes, and any that was taken here by a commit whose answer never came."""
        for job_id in await self.ask(self.engine.recover):
            if job_id not in self._taken:
                await self._database.run(partial(self.engine.put_back_taken, job_id=job_id))
            elif caller := self._awaited.get(job_id):
                caller.heard = time.monotonic()

    def release_callers(self) -> None:
        """Ends every caller's wait, with an error that says that its job goes on."""
        self._letting_go = True
        for caller in self._awaited.values():
            caller.woken.set()
            if caller.patience.when() is None:
                caller.patience.reschedule(asyncio.get_running_loop().time() + _LAST_LOOK_SECONDS)

    async def ask(self, method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs a blocking method of the engine in a thread, and turns database errors into ours."""
        try:
            return await in_thread(method, *args, **kwargs)
        except DBAPIError as error:
            raise self._postgres.failure(error.orig) from error

    async def offer(self, line: str, job: Job) -> None:
        """Enqueues a job without waiting for it, unless one already waits in that partition."""

        def write(db: Connection) -> None:
            if "ENQUEUED" not in self.engine.in_line(db, line):
                self.engine.enqueue(db, line, uuid.uuid4().hex, job)

        await self._launch_is_over.wait()
        await self._database.write(f"line {line}", write)
        self.engine.wake()

    async def tick_at(self, seconds: Iterable[int]) -> None:
        """Schedules a `tick` job at these seconds of every minute, and at no others."""
        await self._launch_is_over.wait()
        await self.ask(self.engine.tick_at, seconds)

    async def call(self, line: str, job: Job, room: int, *, is_large: bool = False) -> Job:
        """Enqueues a job, and returns its answer or raises its error. The job goes on if the caller is cancelled."""
        job_id = uuid.uuid4().hex
        caller = self._awaited[job_id] = _Caller()
        try:
            async with caller.patience:
                async with self._submitting_large if is_large else contextlib.nullcontext():
                    await self._tasks.finish(self._submit(line, job_id, {**job, "caller": self._node}, room))
                caller.is_accepted = True
                outcome = await self._outcome(job_id, caller)
        except TimeoutError as error:
            away = self._postgres.failure(error)
            raise _still_to_come(str(away)) if caller.is_accepted else away from None
        finally:
            del self._awaited[job_id]
        if "error" in outcome:
            raise _error_from(**outcome["error"])
        return outcome

    async def _submit(self, line: str, job_id: str, job: Job, room: int) -> None:
        takes_work = self.engine.running and not self._stopping

        def write(db: Connection) -> bool:
            ahead = len(self.engine.in_line(db, line))
            if ahead > room:
                raise Overloaded(f"{room} turns already wait in this conversation, which is the limit")
            self.engine.enqueue(db, line, job_id, job)
            if begins := takes_work and not ahead:
                self.engine.take(db, job_id)
            return begins

        self._taken.add(job_id)
        running = None
        try:
            if await self._database.write(f"line {line}", write):
                running = self._tasks.start(self._run_taken(line, job_id, job))
                running.add_done_callback(lambda _: self._taken.discard(job_id))
            else:
                self.engine.wake()
        finally:
            if running is None:
                self._taken.discard(job_id)

    async def _run_taken(self, line: str, job_id: str, job: Job) -> None:
        caller = self._awaited.get(job_id) or _Caller()
        try:
            caller.outcome = await self._work(job_id, job, attempt=1)
        except Exception:  # As DBOS would, so that the partition goes on.
            log.exception("a job failed")
        else:
            if not caller.outcome:
                return  # It is another attempt's now.
            caller.is_final = "error" not in caller.outcome  # A later attempt would find this answer stored.
        status = "SUCCESS" if caller.outcome else "ERROR"
        ending = await self._patiently(partial(self.engine.end, line=line, job_id=job_id, status=status))
        if ending.was_ours and caller.outcome:
            caller.is_final = True
        if ending.others_wait:
            self.engine.wake()
        caller.woken.set()

    async def _patiently(self, work: Callable[[Connection], T]) -> T:
        while True:
            with contextlib.suppress(DatabaseAway):
                return await self._database.run(work)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _outcome(self, job_id: str, caller: _Caller) -> Job:
        caller.heard = time.monotonic()
        while True:
            await caller.until_worth_asking()
            if caller.is_final:
                return caller.outcome
            try:
                status, outcome = await self.ask(self.engine.outcome, job_id)
            except DatabaseAway as error:
                if self._letting_go or time.monotonic() - caller.heard > _OUTAGE_SECONDS:
                    raise _still_to_come(str(error)) from error
                continue
            caller.heard = time.monotonic()
            if status == "SUCCESS":
                return dict(outcome or caller.outcome)  # Only DBOS stores one.
            if status not in OPEN:
                raise cut_short(f"the turn ended without an answer ({status.lower()}); the nodes' logs have the cause")
            if self._letting_go or (status == "ENQUEUED" and not self.engine.running):
                raise _still_to_come("this node is stopping")

    async def _work(self, job_id: str, job: Job, attempt: int = 0) -> Job:
        """Runs a job's handler. The outcome is empty if the job is no longer this attempt's."""
        retried = over = False

        def fence(db: Connection) -> None:
            if not over and self.engine.attempt(db, job_id) != attempt:
                raise Superseded("this work has been begun again")

        FENCE.set(fence)
        while True:
            try:
                attempt = attempt or await self._database.run(partial(self.engine.attempt, job_id=job_id))
                outcome = await self.handlers[job["kind"]]({**job, "resumed": retried or attempt > 1})
            except DatabaseAway:
                retried = bool(attempt)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            except Superseded:
                return {}  # DBOS does not record it.
            except HandOver as other:
                await self._patiently(partial(self.engine.put_back, job_id=job_id, attempt=attempt, counts=retried))
                self._notifications.send(other.node, "wake")
                return {}
            except AgentsdError as error:
                outcome = {"error": {"kind": type(error).__name__, "message": str(error), "fields": vars(error)}}
            over = True  # What it has set going, such as the judging of a mission, outlives its claim.
            return outcome

    def _announce(self, job_id: str, caller: str | None) -> None:
        self.engine.wake()
        if caller:
            self._notifications.send(caller, "ended", job_id)

    def _on_ended(self, job_id: str) -> None:
        if caller := self._awaited.get(job_id):
            caller.woken.set()


def _still_to_come(why: str) -> Undecided:
    error = Undecided(f"{why}. The turn was accepted, and will be answered in the conversation")
    error.ran_tools = True
    return error


def _error_from(kind: str, message: str, fields: dict[str, Any]) -> AgentsdError:
    kinds = [AgentsdError]
    for each in kinds:
        kinds += each.__subclasses__()
    found = next((each for each in kinds if each.__name__ == kind), AgentsdError)
    error = found.__new__(found, message)
    vars(error).update(fields)
    return error
