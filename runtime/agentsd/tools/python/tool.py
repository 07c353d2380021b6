"""Makes a tool of a Python function or a LangChain tool: in a worker for `file:`, and in the daemon for `import:`."""

import inspect
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from agentsd.tools.arguments import as_json_values, checked_by_schema, declared_only, is_json_value
from agentsd.tools.isolation import contain_exits, in_tool_thread
from agentsd.tools.tool import CONFIGURABLE, Tool


def python_tool(found: Any, reference: str) -> Tool:
    """The tool for the object that `reference` names. Its description is empty if the object has none."""
    name = reference.rpartition(":")[2]
    tool = _as_langchain_tool(found, name)
    schema = convert_to_openai_tool(tool)["function"]

    async def run(arguments: dict[str, Any]) -> Any:
        contain_exits()
        if _is_async(tool):
            result = tool.ainvoke(arguments, _config())
        else:
            result = await in_tool_thread(partial(tool.invoke, arguments, _config()))
        return await result if inspect.isawaitable(result) else result  # A plain decorator can hide an `async def`.

    async def convert(arguments: dict[str, Any]) -> dict[str, Any]:
        return await in_tool_thread(partial(_validated, tool, schema["parameters"], arguments))

    description = schema.get("description", "")
    has_model = isinstance(tool.args_schema, type) and issubclass(tool.args_schema, BaseModel)
    return Tool(name, description, schema["parameters"], run, convert=convert, converts_itself=has_model)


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


def _as_langchain_tool(found: Any, name: str) -> BaseTool:
    if isinstance(found, BaseTool):
        return found
    if not callable(found) or inspect.isclass(found):
        raise TypeError("it is neither a function nor an instance of a LangChain tool")
    function, coroutine = (None, found) if inspect.iscoroutinefunction(found) else (found, None)
    return StructuredTool.from_function(function, coroutine, name, inspect.getdoc(found) or name)


def _is_async(tool: BaseTool) -> bool:
    if hasattr(tool, "coroutine"):
        return tool.coroutine is not None
    return type(tool)._arun is not BaseTool._arun
