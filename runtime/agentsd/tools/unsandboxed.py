"""`code` tools where the file turns the sandbox off: full Python, in a child process. That is no boundary."""

import asyncio
import contextlib
import json
import os
import signal
import sys
from pathlib import Path

from agentsd.settings import Settings
from agentsd.tools.sandbox import too_much_output
from agentsd.tools.tool import ToolError

_INHERITED = ("PATH", "HOME", "LANG", "TZ", "TMPDIR")
_RUNNER = """
import asyncio, contextlib, inspect, io, json, os, signal, sys
code, arguments, seconds, limit = json.load(sys.stdin)
signal.alarm(int(seconds) + 2)  # It ends even if the daemon is gone.
answer, printed, scope = os.fdopen(os.dup(1), "w"), io.StringIO(), {"__name__": "tool"}
os.dup2(2, 1)
try:
    with contextlib.redirect_stdout(printed):
        exec(compile(code, "tool.py", "exec"), scope)
        result = scope["run"](**json.loads(arguments)) if arguments else ""
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
    if not isinstance(result, str):
        result = printed.getvalue() if result is None else json.dumps(result, ensure_ascii=False, default=str)
    outcome = True, result[: limit + 1]
except BaseException as error:
    outcome = False, f"{type(error).__name__}: {error}"[:limit]
print(json.dumps(outcome), file=answer, flush=True)
"""


class Unsandboxed:
    def __init__(self, settings: Settings, directory: Path) -> None:
        self._limit, self._directory = settings.max_code_output_chars, directory

    async def call(self, code: str, arguments: str, seconds: float) -> str:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-c", _RUNNER),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env={name: os.environ[name] for name in _INHERITED if name in os.environ},
            cwd=self._directory,
            start_new_session=True,
            limit=12 * self._limit + 100,  # JSON may spell one character as twelve.
        )
        assert process.stdin and process.stdout
        try:
            async with asyncio.timeout(seconds):
                process.stdin.write(json.dumps([code, arguments, seconds, self._limit]).encode())
                process.stdin.close()
                worked, text = json.loads(await process.stdout.readline())
        except TimeoutError:
            raise ToolError(f"the code ran for longer than the limit of {seconds:g} seconds") from None
        except ValueError:
            raise ToolError("the code ended its process without a result") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With whatever it started.
            await process.wait()
        if not worked:
            raise ToolError(text)
        if len(text) > self._limit:
            raise too_much_output(self._limit)
        return str(text)

    async def check(self, code: str, seconds: float) -> None:
        await self.call(code, "", seconds)
