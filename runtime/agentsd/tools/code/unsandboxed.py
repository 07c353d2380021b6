"""Runs `code` tools with the sandbox off: full Python, in a child process. That is no security boundary."""

import asyncio
import contextlib
import json
import os
import signal
import sys
from pathlib import Path

from agentsd.settings import Settings
from agentsd.tools.code.sandbox import too_much_output
from agentsd.tools.tool import OutcomeUnknown, ToolError

_INHERITED = ("PATH", "HOME", "LANG", "TZ", "TMPDIR")
_RUNNER = """
import asyncio, contextlib, inspect, io, json, os, signal, sys, traceback, types
code, arguments, seconds, limit = json.load(sys.stdin)
signal.alarm(min(int(seconds) + 2, 2**31 - 1))  # It ends even if the daemon is gone.
answer = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)

def finish(worked, text):
    print(json.dumps([worked, text[: limit + worked]]), file=answer, flush=True)
    os._exit(0)

class Printed(io.StringIO):
    def write(self, text):
        written = super().write(text)
        return finish(True, self.getvalue()) if self.tell() > limit else written

def as_text(result):
    try:
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
    except (TypeError, ValueError):
        return str(result)

module = sys.modules["tool"] = types.ModuleType("tool")
try:
    with contextlib.redirect_stdout(Printed()) as printed:
        exec(compile(code, "tool.py", "exec"), vars(module))
        result = module.run(**json.loads(arguments)) if arguments else ""
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
    finish(True, printed.getvalue() if result is None else as_text(result))
except BaseException as error:
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == "tool.py"]
    finish(False, f"{type(error).__name__}: {error}" + (f" (line {lines[-1]} of the code)" if lines else ""))
"""


class Unsandboxed:
    """An `Interpreter` that runs each call in a new Python process."""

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
            raise OutcomeUnknown(f"the code ran for longer than the limit of {seconds:g} seconds") from None
        except ValueError:
            raise OutcomeUnknown("the code ended its process without a result") from None
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a dead group.
                os.killpg(process.pid, signal.SIGKILL)  # With whatever it started.
            await process.wait()
        if not worked:
            raise ToolError(text)
        if len(text) > self._limit:
            raise too_much_output(self._limit)
        return str(text)

    async def check(self, code: str, seconds: float) -> None:
        await self.call(code, "", seconds)
