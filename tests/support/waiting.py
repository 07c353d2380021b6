"""Waits on conditions, so that no test depends on how fast the machine is."""

import asyncio
import inspect
from time import monotonic, sleep  # Bound now, so that the `clock` fixture does not move them.

PATIENCE = 30


def _pauses(condition, seconds):
    """They grow, since asking often costs a process or a request."""
    deadline, pause = monotonic() + seconds, 0.01
    while True:
        assert monotonic() < deadline, f"never came true: {inspect.getsource(condition).strip()}"
        yield pause
        pause = min(1.25 * pause, 0.1)


async def until(condition, seconds=PATIENCE):
    """The first truthy value of `condition()`, which may be a coroutine function."""
    pauses = _pauses(condition, seconds)
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        await asyncio.sleep(next(pauses))


def wait_for(condition, seconds=PATIENCE):
    """The same for a test that runs no event loop."""
    pauses = _pauses(condition, seconds)
    while not (value := condition()):
        sleep(next(pauses))
    return value
