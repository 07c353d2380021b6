"""Makes a tool of an `import` entry, which runs in the daemon's own process."""

import importlib
import pkgutil
import threading
from dataclasses import replace
from functools import lru_cache
from typing import Any

from agentsd.config.schema.tools import ToolConfig
from agentsd.errors import FieldError
from agentsd.tools.python import imported_modules
from agentsd.tools.python.tool import python_tool
from agentsd.tools.tool import Tool, ToolError, error_text

_INVALIDATING = threading.Lock()  # Two threads in `invalidate_caches` can delete the same entry, and one fails.


def import_tool(name: str, config: ToolConfig) -> Tool:
    """Blocks, since importing runs the operator's code. Raises `FieldError`."""
    target = config.import_ or ""
    try:
        tool = _import(target)
    except BaseException as error:
        message = f"tools.{name}: could not import {target}: {type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError):
            message += "; install it, or put its folder on PYTHONPATH"
        imported_modules.check_imports()
        raise FieldError(("tools", name, "import"), message + imported_modules.restart_note(target)) from error

    async def run(arguments: dict[str, Any]) -> Any:
        try:
            return await tool.run(arguments)
        except Exception as error:
            if note := imported_modules.restart_note(target):
                raise ToolError(error_text(error).removeprefix("Error: ") + note) from error
            raise

    description = config.description or tool.description or name
    return replace(tool, name=name, description=description, run=run, timeout=config.timeout)


@lru_cache(1024)
def _import(target: str) -> Tool:
    with _INVALIDATING:
        importlib.invalidate_caches()  # A daemon's clone may not have existed when Python first looked there.
    with imported_modules.recording(target):
        return python_tool(pkgutil.resolve_name(target), target)
