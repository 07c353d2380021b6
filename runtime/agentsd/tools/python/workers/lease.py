"""A build's hold on its worker, through which it loads code and makes calls."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

from agentsd.errors import FieldError
from agentsd.tools.python.workers.pool import NotStarted, Worker
from agentsd.tools.python.workers.process import Caller, CodeFailed, WorkerLost, WorkerProcess

_SECONDS_TO_LOCATE = 0.5
_NUMBERS = itertools.count(1)


class WorkerLease:
    """Whoever makes it must `release` it. The worker ends when nothing holds it, after its last call."""

    def __init__(self, worker: Worker, agent: str) -> None:
        self.worker, self._agent = worker, agent
        self.number = next(_NUMBERS)  # under which the worker keeps what it has made for this build
        self._references = 1
        self._loaded: dict[tuple[str, ...], tuple[Any, ...]] = {}
        worker.holders[self.number] = None

    def note_serving(self) -> None:
        """From now on a failure of the worker is an event of this agent's. Before, it only rejects the change."""
        self.worker.holders[self.number] = self._agent

    def acquire(self) -> None:
        """Keeps the worker until `release`."""
        self._references += 1

    def release(self) -> None:
        """Ends one `acquire`."""
        self._references -= 1
        if not self._references:
            self.worker.let_go(self.number)

    async def request(self, kind: str, body: Any, deadline: Callable[[], float], caller: Caller | None = None) -> Any:
        """The result of a request. Raises `NotStarted`, `CodeFailed` or `WorkerLost`."""
        return await (await self.worker.running()).request(kind, body, deadline, caller)

    async def first_load(self, kind: str, reference: str, where: tuple[str, ...]) -> Any:
        """As `load`, once for all that share the worker. If it serves, a new file is first tried in another process."""
        worker, path = self.worker, reference.rpartition(":")[0]
        if (kind, reference) not in worker.first_loads:
            if path not in worker.imported and any(worker.holders.values()):
                with _blaming(where):
                    scratch = await worker.pool.start(worker.code, worker.preload, os.curdir, lambda _: None)
                try:
                    await self._load_in(scratch, "try", reference, where)
                finally:
                    scratch.end()
                await asyncio.shield(scratch.ended)  # It may hold a port or a lock that the real import needs.
            worker.first_loads[kind, reference] = await self.load(kind, reference, where)
            worker.imported.add(path)
        return worker.first_loads[kind, reference]

    async def load(self, kind: str, body: Any, where: tuple[str, ...]) -> Any:
        """The result of a request that loads code, which is made again only if it or the process is new.

        A failure is a `FieldError` of the key `where`, which names the code.
        """
        with _blaming(where):
            process = await self.worker.running()
        if self._loaded.get(where, ())[:3] != (process, kind, body):
            self._loaded[where] = process, kind, body, await self._load_in(process, kind, body, where)
        return self._loaded[where][3]

    async def _load_in(self, process: WorkerProcess, kind: str, body: Any, where: tuple[str, ...]) -> Any:
        seconds = self.worker.pool.settings.import_timeout
        deadline = asyncio.get_running_loop().time() + seconds
        loading = asyncio.create_task(process.request(kind, body, lambda: deadline))
        try:
            if not (await asyncio.wait([loading], timeout=seconds))[0]:
                message = f"{'.'.join(where[:2])}: loading it did not finish in {seconds:g} seconds"
                raise FieldError(where, message, await _hangs_at(process))
            with _blaming(where):
                return loading.result()
        finally:
            loading.cancel()
            await asyncio.gather(loading, return_exceptions=True)


@contextlib.contextmanager
def _blaming(where: tuple[str, ...]) -> Iterator[None]:
    """Makes a failure to load the fault of the key that names the code."""
    key = ".".join(where[:2])
    try:
        yield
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
