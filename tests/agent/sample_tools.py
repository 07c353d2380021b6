"""Tools for `import:`. Those that wait are steered through files in the working directory, so any process can."""

import argparse
import asyncio
import functools
import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from langchain_core.tools import BaseTool, tool


def section(*names, **renamed):
    """The `tools:` line of a base file."""
    targets = {name: name for name in names} | renamed
    return f"tools: {json.dumps({name: {'import': f'agent.sample_tools:{to}'} for name, to in targets.items()})}\n"


def holds():
    """How many calls of `hold` have begun."""
    return len(Path("holds").read_text()) if Path("holds").exists() else 0


def release():
    Path("release").touch()


def hold() -> str:
    """Wait to be released."""
    released, deadline = Path("release").absolute(), time.monotonic() + 60
    with Path("holds").open("a") as file:
        file.write(".")
    while not released.exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return "released"


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def subtract(a: int, b: int) -> int:
    return a - b


async def add_later(a: int, b: int) -> int:
    await asyncio.sleep(0)
    return a + b


@functools.wraps(add_later)
def add_decorated(**arguments):
    return add_later(**arguments)


add_langchain = tool(add)
add_langchain_later = tool(add_later, description="Add two numbers.")


class Adder(BaseTool):
    name: str = "adder"
    description: str = "Add two numbers."

    def _run(self, a: int, b: int) -> int:
        return a + b


adder = Adder()


@dataclass
class Point:
    x: int


def give(what: str):
    values = {"nothing": "", "point": Point(1), "grid": {(0, 1): "é"}, "long": "x" * 1000, "half": "\ud800"}
    return values[what] if what in values else os.environ[what]


def fails():
    raise ValueError("no such account")


def exits():
    sys.exit(3)


def runs_dry():
    return next(iter(()))


async def exits_later():
    sys.exit(3)


@tool
async def parses_flags() -> str:
    """Run a command line."""
    return str(argparse.ArgumentParser().parse_args(["--unknown"]))


async def exits_in_a_task():
    await asyncio.gather(exits_later(), asyncio.sleep(0))


async def exits_in_a_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(exits_later())


async def exits_in_a_callback():
    asyncio.get_running_loop().call_soon(sys.exit, 3)
    return "scheduled"


async def interrupts():
    raise KeyboardInterrupt


class Abort(BaseException):
    pass


async def aborts():
    raise Abort


async def times_out_itself():
    raise TimeoutError("the pager is slow")


async def awaits_the_cancelled():
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future


async def hangs():
    await asyncio.Event().wait()
