"""Waits on conditions, so that no test depends on how fast the machine is."""

import asyncio
import inspect
import time

PATIENCE = 30


async def until(condition, seconds=PATIENCE):
    """The first truthy value of `condition()`, which may be a coroutine function."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"never came true: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.01)


def wait_for(condition, seconds=PATIENCE):
    """The same for a test that runs no event loop."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never came true: {inspect.getsource(condition).strip()}"
        time.sleep(0.02)
    return value
