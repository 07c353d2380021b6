"""Runs `code` tools with the sandbox off: full Python, in a worker for each call. That is no security boundary."""

import asyncio
import os
from dataclasses import dataclass

from agentsd.tools.code.sandbox import too_much_output
from agentsd.tools.python.workers.pool import Code, NotStarted, Worker
from agentsd.tools.python.workers.process import WorkerLost
from agentsd.tools.tool import OutcomeUnknown, ToolError

_INHERITED = ("PATH", "HOME", "LANG", "TZ", "TMPDIR")


@dataclass(frozen=True)
class Unsandboxed:
    """An `Interpreter` whose calls have the packages of the agent's worker, and none of its code or variables."""

    _worker: Worker

    async def call(self, code: str, arguments: str, seconds: float) -> str:
        pool, variables = self._worker.pool, {name: os.environ[name] for name in _INHERITED if name in os.environ}
        limit, bare = pool.settings.max_code_output_chars, Code((), self._worker.code.packages, variables)
        try:
            process = await pool.start(bare, "code", str(pool.directory), on_failure=lambda _: None)
        except NotStarted as error:
            raise ToolError(f"the code did not run: {error}") from None
        running = asyncio.create_task(process.request("code", [code, arguments, limit], lambda: 0))
        try:
            async with asyncio.timeout(seconds):
                worked, text = await asyncio.shield(running)
        except TimeoutError:
            raise OutcomeUnknown(f"the code ran for longer than the limit of {seconds:g} seconds") from None
        except WorkerLost as cause:
            raise OutcomeUnknown(f"the code ended its process without a result: it {cause}") from None
        finally:
            process.kill()
            await asyncio.gather(running, asyncio.shield(process.ended), return_exceptions=True)
        if not worked:
            raise ToolError(text)
        if len(text) > limit:
            raise too_much_output(limit)
        return str(text)

    async def check(self, code: str, seconds: float) -> None:
        await self.call(code, "", seconds)
