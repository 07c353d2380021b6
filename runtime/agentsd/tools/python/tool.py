"""Makes a tool of the operator's own Python: a function or a LangChain tool, by `import:` or by `file:`."""

import contextlib
import importlib
import inspect
import logging
import pkgutil
import threading
import traceback
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from agentsd.config.schema.tools import ToolConfig
from agentsd.errors import FieldError
from agentsd.tools.arguments import as_json_values, checked_by_schema, declared_only, is_json_value
from agentsd.tools.isolation import contain_exits, in_tool_thread
from agentsd.tools.python import imported_modules
from agentsd.tools.python.packages import PythonPackage
from agentsd.tools.tool import CONFIGURABLE, Tool, ToolError, error_text

_INVALIDATING = threading.Lock()  # Two threads in `invalidate_caches` can delete the same entry, and one fails.

log = logging.getLogger(__name__)
_Loaded = tuple[BaseTool, dict[str, Any]]


def import_tool(name: str, config: ToolConfig) -> Tool:
    """Makes a tool of an `import` entry. Blocks, since importing runs the operator's code. Raises `FieldError`."""
    target = config.import_ or ""
    try:
        loaded = _import(target)
    except BaseException as error:
        message = f"tools.{name}: could not import {target}: {type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError):
            message += "; install it, or put its folder on PYTHONPATH"
        imported_modules.check_imports()
        raise FieldError(("tools", name, "import"), message + imported_modules.restart_note(target)) from error

    @contextlib.contextmanager
    def around() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if note := imported_modules.restart_note(target):
                raise ToolError(error_text(error).removeprefix("Error: ") + note) from error
            raise

    return _as_tool(name, config, loaded, around)


def file_tool(name: str, config: ToolConfig, package: PythonPackage, scrub: Callable[[str], str]) -> Tool:
    """Makes a tool of a `file` entry. Blocks, and raises whatever its code does."""
    reference = config.file or ""
    if reference not in package.loaded:
        package.loaded[reference] = _described(package.resolve(reference), reference)

    @contextlib.contextmanager
    def around() -> Iterator[None]:
        with package.acquired():
            try:
                yield
            except Exception as error:
                if package.place_of(error):
                    log.warning("the tool %s failed\n%s", name, scrub(traceback.format_exc().rstrip()))
                raise

    return _as_tool(name, config, package.loaded[reference], around)


def _as_tool(
    name: str, config: ToolConfig, loaded: _Loaded, around: Callable[[], contextlib.AbstractContextManager[None]]
) -> Tool:
    tool, schema = loaded

    def run_blocking(arguments: dict[str, Any]) -> Any:
        with around():  # on the thread, which may outlast the call's deadline
            return tool.invoke(arguments, _config())

    async def run(arguments: dict[str, Any]) -> Any:
        contain_exits()
        if _is_async(tool):
            result = tool.ainvoke(arguments, _config())
        else:
            result = await in_tool_thread(partial(run_blocking, arguments))
        if not inspect.isawaitable(result):  # A plain decorator can hide an `async def`.
            return result
        with around():
            return await result

    async def convert(arguments: dict[str, Any]) -> dict[str, Any]:
        return await in_tool_thread(partial(_validated, tool, schema["parameters"], arguments))

    description = config.description or schema.get("description", name)
    has_model = isinstance(tool.args_schema, type) and issubclass(tool.args_schema, BaseModel)
    return Tool(
        name, description, schema["parameters"], run, config.timeout, convert=convert, converts_itself=has_model
    )


def _config() -> RunnableConfig:
    return {"configurable": dict(CONFIGURABLE.get({}))}


def _validated(tool: BaseTool, parameters: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments as the tool's own validation leaves them, under the names that the model knows.

    A default that JSON can't hold, such as infinity or a sentinel, is left out, and so stays the tool's own.
    """
    model, given = tool.args_schema, declared_only(arguments, parameters)
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        return checked_by_schema(given, parameters)
    valid = model.model_validate(given)
    values = as_json_values(valid) | as_json_values(dict(valid))
    left_out = {name for name, value in valid if name not in valid.model_fields_set and not is_json_value(value)}
    names = (*given, *parameters.get("properties", ()))
    return {name: values[name] for name in names if name in values and name not in left_out}


@lru_cache(1024)
def _import(target: str) -> _Loaded:
    with _INVALIDATING:
        importlib.invalidate_caches()  # A daemon's clone may not have existed when Python first looked there.
    with imported_modules.recording(target):
        return _described(pkgutil.resolve_name(target), target)


def _described(found: Any, target: str) -> _Loaded:
    if not isinstance(found, BaseTool):
        if not callable(found) or inspect.isclass(found):
            raise TypeError("it is neither a function nor an instance of a LangChain tool")
        name = target.rpartition(":")[2]
        function, coroutine = (None, found) if inspect.iscoroutinefunction(found) else (found, None)
        found = StructuredTool.from_function(function, coroutine, name, inspect.getdoc(found) or name)
    return found, convert_to_openai_tool(found)["function"]


def _is_async(tool: BaseTool) -> bool:
    if hasattr(tool, "coroutine"):
        return tool.coroutine is not None
    return type(tool)._arun is not BaseTool._arun
