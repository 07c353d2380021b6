"""Fills in the arguments that LangChain hides from a model, such as `ToolRuntime` and `InjectedState`."""

import asyncio
import contextlib
import typing
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel

from agentsd.tools.python.messages import to_langchain
from agentsd.tools.python.turn_store import TurnStore
from agentsd.tools.tool import CONFIGURABLE, CallInGraph, Surroundings, ToolError

_OF_THE_TURN = ("user_id", "thread_id")
_MARKS = {InjectedState: "state", InjectedStore: "store", InjectedToolCallId: "call_id", ToolRuntime: "runtime"}

# A plain `ToolRuntime` declares no context, and pydantic then prints the one that it has, with any secret in it.
warnings.filterwarnings("ignore", r"Pydantic serializer warnings:\s.*field_name='context'")


def injected_arguments(tool: BaseTool) -> dict[str, str]:
    """What each injected argument gets, by its name. Raises `TypeError` for one that nothing could fill in."""
    found = {}
    for name, (hint, is_required) in _declared(tool).items():
        marks = list(_marks_in(hint))
        state = next((each for each in marks if isinstance(each, InjectedState) and each.field), None)
        kinds = [each if isinstance(each, type) else type(each) for each in marks]
        if what := next((what for mark, what in _MARKS.items() if any(issubclass(it, mark) for it in kinds)), None):
            found[name] = f"state.{state.field}" if state else what
        elif any(issubclass(each, InjectedToolArg) for each in kinds):
            if is_required and name not in _OF_THE_TURN:
                advice = "give it a default, or make it a plain argument and bind that in tool_rules"
                raise TypeError(f"nothing fills in its InjectedToolArg `{name}`; {advice}")
            found[name] = name if name in _OF_THE_TURN else "default"
    return found


def _declared(tool: BaseTool) -> dict[str, tuple[Any, bool]]:
    """The type of each argument, and whether it is required. A schema that is given apart may leave some out."""
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    found: dict[str, tuple[Any, bool]] = {}
    with contextlib.suppress(NameError, TypeError):  # Its hints name what only a type checker imports.
        found = {name: (hint, True) for name, hint in typing.get_type_hints(function, include_extras=True).items()}
    if isinstance(model := tool.get_input_schema(), type) and issubclass(model, BaseModel):
        found |= {name: (it.rebuild_annotation(), it.is_required()) for name, it in model.model_fields.items()}
    return {name: each for name, each in found.items() if name != "return"}


def _marks_in(hint: Any) -> Iterator[Any]:
    yield typing.get_origin(hint) or hint
    for each in typing.get_args(hint):
        yield from _marks_in(each)


async def injected_values(wanted: Mapping[str, str], around: Surroundings, config: RunnableConfig) -> dict[str, Any]:
    """The value of each injected argument, for the call that is running."""
    needs_runtime = any(what in ("runtime", "store") or what.startswith("state") for what in wanted.values())
    runtime = around.graph_call and around.graph_call.runtime
    if needs_runtime and not runtime:
        runtime = await _runtime_without_graph(around, config)
    values: dict[str, Any] = {}
    for name, what in wanted.items():
        if what in _OF_THE_TURN and (known := CONFIGURABLE.get({}).get(what)):
            values[name] = known
        elif what == "call_id":
            values[name] = around.call_id
        elif runtime and what in ("runtime", "state", "store"):
            values[name] = runtime if what == "runtime" else getattr(runtime, what)
        elif runtime and what.startswith("state."):
            state, key = runtime.state, what.removeprefix("state.")
            with contextlib.suppress(KeyError, AttributeError):  # Then its default holds, or the call is invalid.
                values[name] = state[key] if isinstance(state, dict) else getattr(state, key)
    return values


class _Context(dict[str, Any]):
    """`graph_context` where no class is declared for it. Its keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"graph_context has no {name}")
        return self[name]


def plain_context(values: Mapping[str, Any]) -> Any:
    """A context for code that declares no class for it, with the turn's ids."""
    return _Context({**CONFIGURABLE.get({}), **values})


async def _runtime_without_graph(around: Surroundings, config: RunnableConfig) -> ToolRuntime[Any, Any]:
    messages, context = await asyncio.wrap_future(around.ask("runtime", None))
    return ToolRuntime(
        state={"messages": [to_langchain(each) for each in messages]},
        context=plain_context(context),
        config=config,
        stream_writer=around.write_event,
        tool_call_id=around.call_id,
        store=TurnStore(around.ask, around.loop),
    )


def text_of(result: Any, graph_call: CallInGraph | None) -> str:
    """What the model gets of a tool's message or command. A graph gets the thing itself."""
    if graph_call:
        graph_call.output = result
    elif isinstance(result, Command) and (result.goto or _update_of(result).keys() - {"messages"}):
        raise ToolError("the tool ran, but the Command that it returned needs a graph, and nothing of it was kept")
    return message_text(result)


def message_text(result: Any) -> str:
    """The text of a tool's message, or of the last one in its command."""
    messages = _update_of(result).get("messages", []) if isinstance(result, Command) else result
    found = convert_to_messages(messages if isinstance(messages, list) else [messages])
    return next((str(each.text) for each in reversed(found) if isinstance(each, ToolMessage)), "")


def _update_of(command: Command[Any]) -> dict[str, Any]:
    return command.update if isinstance(command.update, dict) else {}
