"""Keeps blocking work off the event loop, and keeps work that has begun from being cut short."""

import asyncio
import contextvars
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import partial
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)


class Pool(ThreadPoolExecutor):
    """A thread pool in which work waits, or does not run, when the system refuses another thread.

    `ThreadPoolExecutor` raises then, and still runs the work.
    """

    def __init__(self, limit: int | None = None, name: str = "") -> None:
        self._has_thread = threading.Event()
        super().__init__(limit, name, initializer=self._has_thread.set)

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Queues a call. Raises `RuntimeError` only if it will never run."""
        future: Future[T] = Future()
        try:
            super().submit(settle, future, partial(function, *args, **kwargs))
        except RuntimeError as error:
            will_run = self._has_thread.is_set() and "new thread" in str(error)
            if not will_run and future.cancel():
                raise
        return future


_POOL = Pool(16, "agentsd")


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs blocking work in the runtime's own pool. `asyncio.to_thread` has the pool that tools use, and can fill."""
    return await asyncio.wrap_future(_POOL.submit(contextvars.copy_context().run, partial(function, *args, **kwargs)))


class Worker(Pool):
    """One thread that runs what it is given, in order."""

    def __init__(self, name: str) -> None:
        super().__init__(1, f"agentsd-{name}")

    async def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs a call on the thread, and awaits its result."""
        return await asyncio.wrap_future(self.submit(function, *args, **kwargs))

    def close(self) -> None:
        """Lets the thread end after the queued calls, without waiting for it."""
        self.shutdown(wait=False)


async def in_own_thread(function: Callable[[], T]) -> T:
    """Runs code that may never return in a new thread, which holds up no pool and lets the process exit."""
    future: Future[T] = Future()
    threading.Thread(target=contextvars.copy_context().run, args=(settle, future, function), daemon=True).start()
    return await asyncio.wrap_future(future)


def settle(future: Future[T], function: Callable[[], T]) -> None:
    """Calls `function` for a future that has not been cancelled, and hands it the result or the error."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:  # noqa: BLE001 - handed to the caller
            future.set_exception(as_ordinary(error))


def as_ordinary(error: BaseException) -> Exception:
    """Converts an error to one that can cross a future without stopping the event loop or hanging its reader."""
    if isinstance(error, SystemExit):
        return RuntimeError(f"the code called exit({error.code!r})")
    if isinstance(error, StopIteration | CancelledError) or not isinstance(error, Exception):
        return RuntimeError(f"the code raised {type(error).__name__}")
    return error


async def without_exit(work: Awaitable[T]) -> T:
    """Awaits anyone's code. The two errors at which asyncio ends the event loop become ordinary ones."""
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise as_ordinary(error) from error


def being_cancelled() -> bool:
    """Whether a `CancelledError` is meant for this task, and not for something that it awaited."""
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0


class Tasks:
    """Background tasks with one owner, who waits for them or cancels them."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs `work` in an empty context, so it is no part of the turn or job that started it. A failure is logged."""
        return contextvars.Context().run(self.follow_up, work)

    def follow_up(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs `work` in the caller's context: for its user, in its chain of triggers. A failure is logged."""
        task = self._track(work)
        task.add_done_callback(_log_failure)
        return task

    async def own(self, work: Coroutine[Any, Any, T], context: contextvars.Context | None = None) -> T:
        """Awaits `work`, which ends if the caller is cancelled."""
        return await self._track(work, context)

    async def finish(self, work: Coroutine[Any, Any, T]) -> T:
        """Awaits `work`, which goes on to its end even if the caller is cancelled."""
        task = self._track(work)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            raise
        return task.result()

    async def drain(self) -> None:
        """Waits until no task is running, including those that start meanwhile."""
        while self._running:
            await asyncio.wait(self._running)

    async def cancel(self) -> None:
        """Cancels every task, and waits for them to end."""
        for task in self._running:
            task.cancel()
        await self.drain()

    def _track(self, work: Coroutine[Any, Any, T], context: contextvars.Context | None = None) -> asyncio.Task[T]:
        task = asyncio.create_task(work, context=context)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task


def _log_failure(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and task.exception():
        log.error("a background task failed", exc_info=task.exception())
