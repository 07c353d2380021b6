"""`code` tools, run in pydantic-monty: a Python interpreter with no files, network or environment."""

import ast
import asyncio
import contextlib
from typing import TYPE_CHECKING, Any

from agentsd.config.schema.code import deferred_imports, entry_point
from agentsd.settings import Settings
from agentsd.tools.tool import ToolError
from agentsd.util.threads import in_thread

if TYPE_CHECKING:
    from pydantic_monty import AsyncMonty, MontyError

_WORKERS = 16  # Enough that a few calls that loop until their limit leave room for the rest.

# The result becomes text inside, where the limits apply, so that nothing large or odd crosses over.
_CALL = """
import json as _tool_json
_tool_result = {wait}run(**_tool_json.loads(_tool_arguments))
if _tool_result is not None and not isinstance(_tool_result, str):
    try:
        _tool_result = _tool_json.dumps(_tool_result, ensure_ascii=False, default=str)
    except (TypeError, ValueError):
        _tool_result = str(_tool_result)
_tool_result and _tool_result[:_tool_limit + 1]
"""


def too_much_output(limit: int) -> ToolError:
    """The error for code whose output is over the limit."""
    return ToolError(f"the code's output is larger than the limit of {limit:,} characters")


class _Printed:
    """What the code prints. The interpreter runs on whatever a callback raises, so too much trips `stop`."""

    def __init__(self, limit: int) -> None:
        self.parts: list[str] = []
        self.room = limit
        self.stop = asyncio.get_running_loop().create_future()

    def __call__(self, _stream: str, text: str) -> None:
        had_room, self.room = self.room >= 0, self.room - len(text)
        if self.room >= 0:
            self.parts.append(text)
        elif had_room:
            self.stop.get_loop().call_soon_threadsafe(self.stop.set_result, None)


def _explained(error: "MontyError", code: str) -> str:
    """An error's message, with its line number if that lies in the tool's own code."""
    frames = error.traceback() if hasattr(error, "traceback") else []
    lines = [frame.line for frame in frames if 0 < frame.line <= code.count("\n") + 1]
    return f"{error} (line {lines[-1]} of the code)" if lines else str(error)


class Sandbox:
    """Runs `code` tools in a pool of sandboxed worker processes, which start with the first call."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool: AsyncMonty | None = None
        self._starting = asyncio.Lock()
        self._stack = contextlib.AsyncExitStack()

    async def close(self) -> None:
        """Stops the workers."""
        await self._stack.aclose()

    async def call(self, code: str, arguments: str, seconds: float) -> str:
        """Calls the code's `run`, and returns its result, or else what it printed. `arguments` is JSON."""
        wait = "await " * isinstance(await in_thread(entry_point, code), ast.AsyncFunctionDef)
        return await self._run(code, _CALL.format(wait=wait), arguments, seconds)

    async def check(self, code: str, seconds: float) -> None:
        """Loads the code and its imports without calling `run`."""
        imports = await in_thread(deferred_imports, code)
        await self._run(code, "\n".join([*imports, "None"]), "", seconds)

    async def _run(self, code: str, ending: str, arguments: str, seconds: float) -> str:
        pool, limit = await self._workers(), self._settings.max_code_output_chars
        from pydantic_monty import MontyError, OSPolicy, ResourceLimits

        printed = _Printed(limit)
        limits = ResourceLimits(
            max_feed_duration_secs=seconds,
            max_total_sleep_secs=seconds,
            max_memory=self._settings.max_code_memory_bytes,
            max_recursion_depth=200,
        )
        inputs = {"__name__": "tool", "_tool_arguments": arguments, "_tool_limit": limit}
        policy = OSPolicy(sleep_system_max=2 * seconds)  # Or else a long sleep is silently cut short.
        try:
            async with pool.checkout(script_name="tool.py", limits=limits, os_policy=policy) as session:
                running = asyncio.ensure_future(
                    session.feed_run(f"{code}\n{ending}", inputs=inputs, print_callback=printed)
                )
                try:
                    await asyncio.wait([running, printed.stop], return_when=asyncio.FIRST_COMPLETED)
                finally:
                    running.cancel()
                if running.cancelled() or not running.done():
                    raise too_much_output(limit)
                result: Any = running.result()
        except MontyError as error:
            raise ToolError(_explained(error, code)[:limit]) from None
        text = "".join(printed.parts) if result is None else str(result)
        if len(text) > limit or printed.room < 0:
            raise too_much_output(limit)
        return text

    async def _workers(self) -> "AsyncMonty":
        async with self._starting:
            if self._pool is None:
                monty = await in_thread(__import__, "pydantic_monty")
                self._pool = await self._stack.enter_async_context(monty.AsyncMonty(max_processes=_WORKERS))
            return self._pool
