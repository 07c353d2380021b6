"""Makes a tool of a Python function or a LangChain tool: in a worker for `file:`, and in the daemon for `import:`."""

import inspect
import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from agentsd.tools.arguments import as_json_values, checked_by_schema, declared_only, is_json_value
from agentsd.tools.isolation import contain_exits, in_tool_thread
from agentsd.tools.tool import CONFIGURABLE, SURROUNDINGS, Tool


def python_tool(found: Any, reference: str) -> Tool:
    """The tool for the object that `reference` names. Its description is empty if the object has none."""
    name = reference.rpartition(":")[2]
    tool = _as_langchain_tool(found, name)
    schema = convert_to_openai_tool(tool)["function"]
    injected: dict[str, str] = _injection().injected_arguments(tool) if _may_inject(tool) else {}

    async def run(arguments: dict[str, Any]) -> Any:
        contain_exits()
        around, given = SURROUNDINGS.get(None), {key: each for key, each in arguments.items() if key not in injected}
        graph_call = around.graph_call if around else None
        config: RunnableConfig = {"configurable": dict(graph_call.configurable if graph_call else CONFIGURABLE.get({}))}
        if around and injected:
            given |= await _injection().injected_values(injected, around, config)
        if around and ("call_id" in injected.values() or (graph_call and tool.response_format != "content")):
            given = {"type": "tool_call", "name": tool.name, "args": given, "id": around.call_id}
        result = await _invoke(tool, given, config)
        if isinstance(result, ToolOutputMixin):
            return _injection().text_of(result, graph_call)
        return result

    async def convert(arguments: dict[str, Any]) -> dict[str, Any]:
        model = tool.tool_call_schema if injected else tool.args_schema
        return await in_tool_thread(partial(_validated, model, schema["parameters"], arguments))

    description = schema.get("description", "")
    has_model = isinstance(tool.args_schema, type) and issubclass(tool.args_schema, BaseModel)
    needs = tuple(what for what in injected.values() if what.startswith(("runtime", "store", "state")))
    return Tool(
        name, description, schema["parameters"], run, convert=convert, converts_itself=has_model, injected=needs
    )


def _injection() -> ModuleType:
    return import_module("agentsd.tools.python.injection")  # It brings LangGraph, which most tools do without.


def _may_inject(tool: BaseTool) -> bool:
    """True if LangGraph is loaded anyway, or if the model is not shown all of the tool's arguments."""
    whole, shown = (getattr(each, "model_fields", {}) for each in (tool.get_input_schema(), tool.tool_call_schema))
    return "langgraph.prebuilt" in sys.modules or bool(shown.keys() ^ whole.keys())


async def _invoke(tool: BaseTool, given: dict[str, Any], config: RunnableConfig) -> Any:
    if _is_async(tool):
        result = tool.ainvoke(given, config)
    else:
        result = await in_tool_thread(partial(tool.invoke, given, config))
    return await result if inspect.isawaitable(result) else result  # A plain decorator can hide an `async def`.


def _validated(model: object, parameters: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments as the tool's own validation leaves them, under the names that the model knows.

    A default that JSON can't hold, such as infinity or a sentinel, is left out, and so stays the tool's own.
    """
    given = declared_only(arguments, parameters)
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
