"""`code` tools, run in pydantic-monty: a Python interpreter with no files, network or environment."""

import ast
import asyncio
import contextlib
from typing import TYPE_CHECKING, Any

from agentsd.config.code import entry_point, imported_modules
from agentsd.settings import Settings
from agentsd.tools.tool import ToolError

if TYPE_CHECKING:
    from pydantic_monty import AsyncMonty

_WORKERS = 16  # Enough that a few calls that loop until their limit leave room for the rest.

# The result becomes text inside, where the limits apply, so that nothing large or odd crosses over.
_CALL = """
import json as _json
_result = {wait}run(**_json.loads(_arguments))
if _result is not None and not isinstance(_result, str):
    try:
        _result = _json.dumps(_result, ensure_ascii=False)
    except (TypeError, ValueError):
        _result = str(_result)
_result and _result[:_limit + 1]
"""


def too_much_output(limit: int) -> ToolError:
    return ToolError(f"the code's output is larger than the limit of {limit:,} characters")


class Sandbox:
    """The workers start with the first call."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool: AsyncMonty | None = None
        self._starting = asyncio.Lock()
        self._stack = contextlib.AsyncExitStack()

    async def close(self) -> None:
        await self._stack.aclose()

    async def call(self, code: str, arguments: str, seconds: float) -> str:
        """What `run` returns, or else what it printed. `arguments` is JSON."""
        wait = "await " * isinstance(entry_point(code), ast.AsyncFunctionDef)
        return await self._run(f"{code}\n{_CALL.format(wait=wait)}", arguments, seconds)

    async def check(self, code: str, seconds: float) -> None:
        """Load the code and its imports without calling `run`."""
        await self._run("\n".join([code, *(f"import {name}" for name in imported_modules(code)), "None"]), "", seconds)

    async def _run(self, program: str, arguments: str, seconds: float) -> str:
        pool, limit = await self._workers(), self._settings.max_code_output_chars
        from pydantic_monty import CollectString, MontyError, ResourceLimits

        printed = CollectString(max_bytes=limit)
        limits = ResourceLimits(
            max_feed_duration_secs=seconds,
            max_total_sleep_secs=seconds,
            max_memory=self._settings.max_code_memory_bytes,
            max_recursion_depth=200,
        )
        inputs = {"_arguments": arguments, "_limit": limit}
        try:
            async with pool.checkout(script_name="tool.py", limits=limits) as session:
                result: Any = await session.feed_run(program, inputs=inputs, print_callback=printed)
        except MontyError as error:
            raise ToolError(str(error)[:limit]) from None
        text = printed.output if result is None else str(result)
        if len(text) > limit:
            raise too_much_output(limit)
        return text

    async def _workers(self) -> "AsyncMonty":
        async with self._starting:
            if self._pool is None:
                monty = await asyncio.to_thread(__import__, "pydantic_monty")
                self._pool = await self._stack.enter_async_context(monty.AsyncMonty(max_processes=_WORKERS))
            return self._pool
