"""The workers of one directory: one for each version of the code, shared by the agents that have it."""

import asyncio
import itertools
import logging
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from agentsd.config.overlay import digest
from agentsd.config.python_files import PythonFolder
from agentsd.errors import FieldError
from agentsd.settings import Settings
from agentsd.telemetry.events import Event, Events
from agentsd.tools.python.wire import Preload, Start
from agentsd.tools.python.workers.fork_server import ForkServer
from agentsd.tools.python.workers.process import Caller, CodeFailed, WorkerLost, WorkerProcess
from agentsd.util.threads import Tasks

_SECONDS_TO_START = 120  # Nothing of the agent's runs yet, but LangChain is imported, perhaps on a busy machine.
_SECONDS_TO_LOCATE = 0.5
_LEAST_RESULT_CHARS = 8_000_000  # The daemon cuts a result again, once it has taken the secrets out.


class WorkerStatus(TypedDict):
    """The process in which an agent's Python runs."""

    pid: int | None
    """Null until the next call, if it has failed."""
    failures: int
    """How often it has had to be replaced, since this version of the code was loaded."""
    last_failure: str | None
    """Why, the last time."""


class NotStarted(Exception):
    """A worker could not be started, so nothing was sent to it."""


@dataclass(frozen=True)
class Code:
    """What a worker runs. Agents whose code is equal share one."""

    folders: tuple[PythonFolder, ...]
    packages: Path | None  # where its `requirements` are installed
    variables: Mapping[str, str] = field(repr=False)

    @cached_property
    def digest(self) -> str:
        """Equal for equal code."""
        return digest([[folder.digest for folder in self.folders], str(self.packages), dict(self.variables)])


class Workers:
    """Starts and ends workers."""

    def __init__(self, settings: Settings, directory: Path, events: Events) -> None:
        self.settings, self.directory, self.events = settings, directory, events
        self.tasks = Tasks()
        self._workers: dict[str, Worker] = {}
        self._servers: dict[Path | None, ForkServer] = {}
        self._processes: set[WorkerProcess] = set()
        self._numbers = itertools.count(1)
        self._is_closed = False

    def lease(self, agent: str, code: Code) -> "WorkerLease":
        """An agent's hold on the worker of this code, which the caller must `release`. A request starts it."""
        if code.digest not in self._workers:
            self._workers[code.digest] = Worker(self, code)
            most_bytes = self.settings.max_worker_memory_bytes
            self._servers.setdefault(code.packages, ForkServer(code.packages, most_bytes, self.tasks)).users += 1
        lease = WorkerLease(self._workers[code.digest], agent, next(self._numbers))
        lease.worker.leases.add(lease)
        return lease

    def forget(self, worker: "Worker") -> None:
        """Drops a worker that nothing holds, and its fork server if no other needs that."""
        del self._workers[worker.code.digest]
        server = self._servers[worker.code.packages]
        server.users -= 1
        if not server.users:
            self._servers.pop(server.packages).close()

    async def start(self, code: Code, preload: Preload, cwd: str, on_failure: Callable[[str], None]) -> WorkerProcess:
        """A new process for this code. Raises `NotStarted`."""
        if self._is_closed or code.packages not in self._servers:
            raise NotStarted("its agent has stopped")
        process, start = WorkerProcess(self.tasks, self.events.scrub, on_failure), self._first_request(code, cwd)
        try:
            async with asyncio.timeout(_SECONDS_TO_START):
                await process.connect(*await self._servers[code.packages].fork(preload))
                self._processes.add(process)
                process.ended.add_done_callback(lambda _: self._processes.discard(process))
                try:
                    process.pid = await process.request("start", start, lambda: 0)
                finally:
                    if not process.pid or self._is_closed:
                        process.end()
        except WorkerLost as cause:
            raise NotStarted(f"as it started, its worker {cause}") from None
        except (OSError, CodeFailed) as error:
            raise NotStarted(f"its worker can't start: {str(error) or 'it took too long'}") from None
        return process

    async def close(self) -> None:
        """Ends every worker, and the calls that are still in one."""
        self._is_closed = True
        for process in self._processes:
            process.end()
        await asyncio.gather(*(process.ended for process in self._processes))
        await asyncio.gather(*(server.stop() for server in self._servers.values()))
        await self.tasks.drain()

    def _first_request(self, code: Code, cwd: str) -> Start:
        variables = dict(code.variables)
        for name, first in (("PYTHONPATH", code.packages), ("PATH", code.packages and code.packages / "bin")):
            if first:  # for the programs that a tool starts
                variables[name] = os.pathsep.join(filter(None, [str(first), variables.get(name)]))
        return Start(
            directory=str(self.directory),
            roots=[folder.root for folder in code.folders],
            sources={path: source for folder in code.folders for path, source in folder.sources.items()},
            variables=variables,
            cwd=cwd,
            path=[str(each) for each in sys.path],
            log_level=logging.getLogger().getEffectiveLevel(),
            most_threads=self.settings.max_stuck_calls,
            most_chars=max(_LEAST_RESULT_CHARS, 2 * self.settings.max_tool_result_chars),
        )


@dataclass(eq=False, repr=False)
class Worker:
    """One version of the code, and the process that runs it now. One that has failed is replaced at the next call."""

    pool: Workers
    code: Code
    leases: set["WorkerLease"] = field(default_factory=set)
    described: dict[str, Any] = field(default_factory=dict)  # its tools by reference, so that each is asked for once
    process: WorkerProcess | None = None
    preload: Preload = "tools"
    _failures: int = 0
    _last_failure: str | None = None
    _starting: asyncio.Task[WorkerProcess] | None = None

    async def running(self) -> WorkerProcess:
        """Its process, which is started if there is none. Raises `NotStarted`."""
        while not self.process or self.process.is_retired:
            if not self.leases:
                raise NotStarted("its code serves no more")
            if not self._starting or self._starting.done():
                self._starting = asyncio.create_task(self._start())
                self._starting.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.shield(self._starting)
        return self.process

    def status(self) -> WorkerStatus:
        """The `worker` of an agent's status."""
        pid = self.process.pid if self.process and not self.process.is_retired else None
        return WorkerStatus(pid=pid, failures=self._failures, last_failure=self._last_failure)

    async def _start(self) -> WorkerProcess:
        self.process = await self.pool.start(self.code, self.preload, os.curdir, self._failed)
        if not self.leases:
            self.process.retire()
        return self.process

    def _failed(self, cause: str) -> None:
        self._failures, self._last_failure = self._failures + 1, f"the worker {cause}"
        for agent in sorted({lease.agent for lease in self.leases if lease.has_served}):
            self.pool.events.publish(Event(agent, "worker_failed", f"the worker {cause}, and is replaced"))


@dataclass(eq=False, repr=False)
class WorkerLease:
    """One build's hold on a worker. The worker ends when nothing holds it, after its last call."""

    worker: Worker
    agent: str
    number: int  # under which the worker keeps what it has made for this build
    has_served: bool = False  # Until then, a failure rejects the change and is no event of its own.
    _references: int = 1

    def acquire(self) -> None:
        """Keeps the worker until `release`."""
        self._references += 1

    def release(self) -> None:
        """Ends one `acquire`."""
        self._references -= 1
        if self._references:
            return
        worker = self.worker
        worker.leases.discard(self)
        if worker.process:
            worker.process.tell("forget", self.number)
        if not worker.leases:
            worker.pool.forget(worker)
            if worker.process:
                worker.process.retire()

    async def request(self, kind: str, body: Any, deadline: Callable[[], float], caller: Caller | None = None) -> Any:
        """The result of a request. Raises `NotStarted`, `CodeFailed` or `WorkerLost`."""
        return await (await self.worker.running()).request(kind, body, deadline, caller)

    async def load(self, kind: str, body: Any, where: tuple[str, ...]) -> Any:
        """The result of a request that loads code. A failure is a `FieldError` of the key that names the code."""
        seconds, key = self.worker.pool.settings.import_timeout, ".".join(where[:2])
        try:
            process = await self.worker.running()
            deadline = asyncio.get_running_loop().time() + seconds
            loading = asyncio.create_task(process.request(kind, body, lambda: deadline))
            try:
                if not (await asyncio.wait([loading], timeout=seconds))[0]:
                    message = f"{key}: loading it did not finish in {seconds:g} seconds"
                    raise FieldError(where, message, await _hangs_at(process))
                return loading.result()
            finally:
                loading.cancel()
                await asyncio.gather(loading, return_exceptions=True)
        except CodeFailed as error:
            raise FieldError(where, f"{key}: {error}", error.at) from None
        except WorkerLost as cause:
            raise FieldError(where, f"{key}: its worker {cause} while loading it") from None
        except NotStarted as error:
            raise FieldError(where, f"{key}: {error}") from None


async def _hangs_at(process: WorkerProcess) -> tuple[str, int] | None:
    try:
        at = await asyncio.wait_for(process.request("locate", None, lambda: 0), _SECONDS_TO_LOCATE)
    except (TimeoutError, WorkerLost):
        return None
    return (at[0], at[1]) if at else None
