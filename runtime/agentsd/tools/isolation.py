"""Runs tool calls so that one that hangs holds up nothing else: each has a deadline, and each tool its own threads."""

import asyncio
import contextvars
import threading
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any, ParamSpec, TypeVar

from agentsd.tools.tool import OutcomeUnknown, Tool, ToolError
from agentsd.util.threads import Pool, as_ordinary, settle, without_exit

P = ParamSpec("P")
T = TypeVar("T")
_CLEANUP_SECONDS = 1  # for a call that was cancelled to end its process, or close its connection


class Threads:
    """Up to `limit` threads, which end when idle. Unlike an executor's, they do not keep the process from exiting."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._running = 0
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._lock = threading.Lock()

    def submit(self, function: Callable[[], T]) -> Future[T]:
        """Queues a function, and starts a thread for it if it can. Raises `ToolError` if no thread will take it."""
        future: Future[T] = Future()
        with self._lock:
            if self._running < self._limit:
                self._add_thread()
            self._waiting.append((future, function))
        return future

    def _add_thread(self) -> None:
        try:
            threading.Thread(target=self._work, name="agentsd-tool", daemon=True).start()
        except RuntimeError:
            if not self._running:
                raise ToolError("the call did not run: the system has no room for another thread") from None
        else:
            self._running += 1

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._running -= 1
                    return
                future, function = self._waiting.popleft()
            settle(future, function)


class RunningCall:
    """One call of a tool, with the work that it has handed to threads."""

    def __init__(self, threads: Threads, run: Callable[[], Awaitable[Any]]) -> None:
        self._threads = threads
        self._in_threads: set[Future[Any]] = set()
        self.task = asyncio.create_task(self._run(run))
        self.task.add_done_callback(lambda done: done.cancelled() or done.exception())  # Nobody may be left to ask.

    @property
    def is_running(self) -> bool:
        """True while its task, or any of its work in threads, has not ended."""
        return not self.task.done() or bool(self._in_threads)

    def submit(self, function: Callable[[], T]) -> Future[T]:
        """Runs a function in the tool's threads, as part of this call."""
        future = self._threads.submit(function)
        self._in_threads.add(future)
        future.add_done_callback(self._in_threads.discard)
        return future

    async def _run(self, run: Callable[[], Awaitable[Any]]) -> Any:
        _CURRENT.set(self)
        return await without_exit(run())


_CURRENT: contextvars.ContextVar[RunningCall | None] = contextvars.ContextVar("tool_call", default=None)


class _TaskFactory:
    """Makes a loop's tasks as before, except that `exit()` in a task that a tool has started is an ordinary error."""

    def __init__(self, previous: Callable[..., Any] | None) -> None:
        self._previous = previous

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        if _CURRENT.get() is None or not isinstance(work, Coroutine):
            return self._make(loop, work, options)
        task = self._make(loop, without_exit(work), options)
        task.add_done_callback(lambda _: work.close())  # If it is cancelled before it begins, nothing awaits `work`.
        return task

    def _make(self, loop: asyncio.AbstractEventLoop, work: Any, options: dict[str, Any]) -> Any:
        return self._previous(loop, work, **options) if self._previous else asyncio.Task(work, loop=loop, **options)


def contain_exits() -> None:
    """Keeps the tasks that tools start from ending the running loop, as asyncio does when a task calls `exit()`."""
    loop = asyncio.get_running_loop()
    if not isinstance(factory := loop.get_task_factory(), _TaskFactory):
        loop.set_task_factory(_TaskFactory(factory))


async def in_tool_thread(function: Callable[[], T]) -> T:
    """Runs a tool's blocking code in one of that tool's threads."""
    call = _CURRENT.get() or Threads(1)
    return await asyncio.wrap_future(call.submit(partial(contextvars.copy_context().run, function)))


class DefaultExecutor(Pool):
    """The daemon's default executor. What a tool gives to `asyncio.to_thread` runs in that tool's threads."""

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if call := _CURRENT.get():
            return call.submit(partial(function, *args, **kwargs))
        return super().submit(function, *args, **kwargs)


class ToolRunner:
    """Calls tools, and keeps count of the stuck calls: those that were given up, and that still run."""

    def __init__(self, default_seconds: float, limit: int) -> None:
        self._default_seconds = default_seconds
        self._limit = limit  # on one tool's threads, and on its stuck calls
        self._threads: dict[tuple[str, str], Threads] = defaultdict(partial(Threads, limit))
        self._given_up: dict[str, dict[str, list[RunningCall]]] = {}

    def stuck(self, agent: str) -> dict[str, int]:
        """How many calls of each of an agent's tools are stuck."""
        by_tool = self._given_up.get(agent, {})
        for calls in by_tool.values():
            calls[:] = [call for call in calls if call.is_running]
        return {tool: len(calls) for tool, calls in by_tool.items() if calls}

    async def run(self, agent: str, tool: Tool, arguments: dict[str, Any]) -> Any:
        """Calls a tool, and returns its result. Raises `ToolError` at the deadline, even if the tool won't stop."""
        if self.stuck(agent).get(tool.name, 0) >= self._limit:
            raise ToolError(f"{tool.name} was not called: {self._limit} earlier calls are stuck, which is the limit")
        if tool.prepare:
            await tool.prepare()
        seconds = tool.timeout or self._default_seconds
        call = RunningCall(self._threads[agent, tool.name], partial(tool.run, arguments))
        try:
            await asyncio.wait([call.task], timeout=seconds)
        finally:
            if unfinished := call.task.cancel():
                self._given_up.setdefault(agent, {}).setdefault(tool.name, []).append(call)
                await asyncio.wait([call.task], timeout=_CLEANUP_SECONDS)
        if unfinished:
            raise OutcomeUnknown(f"{tool.name} timed out after {seconds:g} seconds; its outcome is unknown")
        if call.task.cancelled():
            raise OutcomeUnknown(f"{tool.name} was cancelled; its outcome is unknown")
        if error := call.task.exception():
            raise as_ordinary(error)
        return call.task.result()
