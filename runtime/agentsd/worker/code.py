"""Runs one call of a `code` tool whose sandbox is off."""

import asyncio
import contextlib
import inspect
import io
import json
import os
import sys
import traceback
import types
from collections.abc import Callable
from typing import NoReturn

from agentsd.tools.tool import as_text

_FILE = "tool.py"


def run_code(code: str, arguments: str, limit: int, finish: Callable[[bool, str], NoReturn]) -> NoReturn:
    """Loads the code, and calls its `run` if there are `arguments`. A text is cut just beyond `limit`."""

    class Printed(io.StringIO):
        def write(self, text: str) -> int:
            written = super().write(text)
            return finish(True, self.getvalue()[: limit + 1]) if self.tell() > limit else written

    for output in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), output)
    module = sys.modules["tool"] = types.ModuleType("tool")
    try:
        with contextlib.redirect_stdout(Printed()) as printed:
            exec(compile(code, _FILE, "exec", dont_inherit=True), vars(module))
            result = module.run(**json.loads(arguments)) if arguments else ""
            result = asyncio.run(result) if inspect.iscoroutine(result) else result
        finish(True, (printed.getvalue() if result is None else as_text(result))[: limit + 1])
    except BaseException as error:  # noqa: BLE001 - it is anyone's code, and the model can act on its failure
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == _FILE]
        where = f" (line {lines[-1]} of the code)" if lines else ""
        finish(False, f"{type(error).__name__}: {error}{where}"[:limit])
