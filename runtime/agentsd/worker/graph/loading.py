"""Gets a compiled graph from whatever `graph` names: a function of the agent, or any form that langgraph.json takes."""

import contextlib
import inspect
import re
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from agentsd.tools.isolation import in_tool_thread
from agentsd.worker.graph.shape import Graph


@dataclass(frozen=True)
class GraphAgent:
    """What the function that makes a graph is given."""

    model: BaseChatModel
    tools: list[BaseTool]
    instructions: str


@dataclass(frozen=True)
class ServerRuntime:
    """What LangGraph's server gives to a function that makes a graph for each run."""

    store: BaseStore
    user: Any = None
    context: Any = None
    access_context: str = "assistants.read"

    @property
    def execution_runtime(self) -> "ServerRuntime | None":
        """Itself, unless the graph is made only to be looked at."""
        return self if self.access_context == "threads.create_run" else None

    def ensure_user(self) -> Any:
        """The user. Raises `PermissionError` if there is none."""
        if self.user is None:
            raise PermissionError("the request names no user")
        return self.user


def is_factory(found: Any) -> bool:
    """True for a function that LangGraph's server would call for each run."""
    return _is_function(found) and None not in _wanted(found).values()


def takes_agent(found: Any) -> bool:
    """True for a function that makes its graph once, from the agent's model and tools."""
    return _is_function(found) and not is_factory(found)


def _is_function(found: Any) -> bool:
    return callable(found) and not isinstance(found, Pregel | StateGraph)


def _wanted(function: Callable[..., Any]) -> dict[str, str | None]:
    """For each parameter that is to be filled in, `config`, `runtime`, or None for any other."""
    wanted: dict[str, str | None] = {}
    for number, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        hint = str(parameter.annotation)
        if "ServerRuntime" in hint:
            wanted[name] = "runtime"
        elif "RunnableConfig" in hint or (name == "config" and not _uses_config_as_agent(function)):
            wanted[name] = "config"
        elif name == "agent" or (number == 0 and parameter.default is parameter.empty):
            wanted[name] = None
    return wanted


def _uses_config_as_agent(function: Callable[..., Any]) -> bool:
    try:
        return bool(re.search(r"\bconfig\.(model|tools|instructions)\b", inspect.getsource(function)))
    except (OSError, TypeError):
        return False


def compiled(made: Any, *, is_result: bool) -> Graph:
    """The graph, compiled if it was not. Raises `TypeError` for anything else."""
    graph = made.compile() if isinstance(made, StateGraph) else made
    if not isinstance(graph, Pregel):
        must = (
            "the function must return a LangGraph graph" if is_result else "it must be a LangGraph graph or a function"
        )
        raise TypeError(f"{must}, and not {type(graph).__name__}")
    return graph


@contextlib.asynccontextmanager
async def made_by(factory: Callable[..., Any], config: RunnableConfig, runtime: ServerRuntime) -> AsyncIterator[Graph]:
    """The graph that a factory makes for one run. It may be async, or a context manager of either kind."""
    arguments = {name: config if what == "config" else runtime for name, what in _wanted(factory).items()}
    made = await in_tool_thread(partial(factory, **arguments))
    async with contextlib.AsyncExitStack() as stack:
        if isinstance(made, contextlib.AbstractAsyncContextManager):
            made = await stack.enter_async_context(made)
        elif isinstance(made, contextlib.AbstractContextManager):
            made = stack.enter_context(made)
        elif inspect.isawaitable(made):
            made = await made
        yield compiled(made, is_result=True)
