"""A second event loop, for users' code: whatever blocks it, or calls `exit()` on it, leaves the daemon's loop alone."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, ParamSpec, TypeVar

from agentsd.util.threads import as_ordinary, settle

P = ParamSpec("P")
T = TypeVar("T")


class _ThreadForEach(ThreadPoolExecutor):
    """Never runs out of threads, and does not keep the process from exiting."""

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        threading.Thread(target=settle, args=(future, partial(function, *args, **kwargs)), daemon=True).start()
        return future


async def on_side_loop(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine there, in a copy of this context. Cancelling the caller cancels it."""

    async def contained() -> T:
        try:
            return await work
        except (Exception, asyncio.CancelledError):
            raise
        except BaseException as error:
            raise as_ordinary(error) from error

    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(contained(), _loop()))


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_ThreadForEach())

    def run() -> None:
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # The task that raised it has it as its error.
                loop.run_forever()

    threading.Thread(target=run, name="agentsd-graphs", daemon=True).start()
    return loop
