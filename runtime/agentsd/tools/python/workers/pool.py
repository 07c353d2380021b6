"""The workers of one directory: one for each version of the code, shared by the agents that have it."""

import asyncio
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
from agentsd.settings import Settings
from agentsd.telemetry.events import Event, Events
from agentsd.tools.python.wire import Preload, Start
from agentsd.tools.python.workers.fork_server import ForkServer
from agentsd.tools.python.workers.process import CodeFailed, WorkerLost, WorkerProcess
from agentsd.util.threads import Tasks

_SECONDS_TO_START = 120  # Nothing of the agent's runs yet, but LangChain is imported, perhaps on a busy machine.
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
        self._is_closed = False

    def worker(self, code: Code) -> "Worker":
        """The worker of this code, of which the caller must take a lease at once. A request starts it."""
        if code.digest not in self._workers:
            self._workers[code.digest] = Worker(self, code)
            most_bytes = self.settings.max_worker_memory_bytes
            self._servers.setdefault(code.packages, ForkServer(code.packages, most_bytes, self.tasks)).users += 1
        return self._workers[code.digest]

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
            log_levels=_log_levels(),
            most_threads=self.settings.max_stuck_calls,
            most_chars=max(_LEAST_RESULT_CHARS, 2 * self.settings.max_tool_result_chars),
        )


@dataclass(eq=False, repr=False)
class Worker:
    """One version of the code, and the process that runs it now. One that has failed is replaced at the next call."""

    pool: Workers
    code: Code
    holders: dict[int, str | None] = field(default_factory=dict)  # by lease: the agent, once it serves
    first_loads: dict[tuple[str, str], Any] = field(default_factory=dict)  # so that an edit of a prompt asks nothing
    imported: set[str] = field(default_factory=set)  # the files among those
    process: WorkerProcess | None = None
    preload: Preload = "tools"
    _failures: int = 0
    _last_failure: str | None = None
    _starting: asyncio.Task[WorkerProcess] | None = None

    async def running(self) -> WorkerProcess:
        """Its process, which is started if there is none. Raises `NotStarted`."""
        while not self.process or self.process.is_retired:
            if not self.holders:
                raise NotStarted("its code serves no more")
            if not self._starting or self._starting.done():
                self._starting = asyncio.create_task(self._start())
                self._starting.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.shield(self._starting)
        return self.process

    def let_go(self, lease: int) -> None:
        """Ends a lease, and after the last one the worker."""
        del self.holders[lease]
        if self.process:
            self.process.tell("forget", lease)
        if not self.holders:
            self.pool.forget(self)
            if self.process:
                self.process.retire()

    def status(self) -> WorkerStatus:
        """The `worker` of an agent's status."""
        pid = self.process.pid if self.process and not self.process.is_retired else None
        return WorkerStatus(pid=pid, failures=self._failures, last_failure=self._last_failure)

    async def _start(self) -> WorkerProcess:
        self.process = await self.pool.start(self.code, self.preload, os.curdir, self._failed)
        if not self.holders:
            self.process.retire()
        return self.process

    def _failed(self, cause: str) -> None:
        self._failures, self._last_failure = self._failures + 1, f"the worker {cause}"
        for agent in sorted(set(filter(None, self.holders.values()))):
            self.pool.events.publish(Event(agent, "worker_failed", f"the worker {cause}, and is replaced"))


def _log_levels() -> dict[str, int]:
    """The levels that this process has set, by logger."""
    named = (each for each in logging.root.manager.loggerDict.copy().values() if isinstance(each, logging.Logger))
    return {logger.name: logger.level for logger in (logging.root, *named) if logger.level}
