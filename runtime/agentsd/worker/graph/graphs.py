"""The graphs of a worker: it loads each, says what it has found, and runs it for the daemon's turns."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import langchain_core
from langchain_core.runnables import RunnableConfig
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from agentsd.agent.current import CURRENT_TURN, TurnInfo
from agentsd.tools.isolation import in_tool_thread
from agentsd.tools.python.encoding import encode
from agentsd.tools.python.injection import plain_context
from agentsd.tools.python.turn_store import TurnStore
from agentsd.tools.python.wire import GraphFacts, GraphSource, RunRequest, RunResult
from agentsd.worker.channel import Channel
from agentsd.worker.graph.agent_model import AgentModel
from agentsd.worker.graph.agent_tool import AgentTool
from agentsd.worker.graph.context import make_context
from agentsd.worker.graph.loading import GraphAgent, ServerRuntime, compiled, is_factory, made_by, takes_agent
from agentsd.worker.graph.own_models import watch_own_models
from agentsd.worker.graph.own_tools import intercept_own_tools
from agentsd.worker.graph.patches import patch_langgraph
from agentsd.worker.graph.run import GraphRun
from agentsd.worker.graph.running import RUNNING_TURN, RunningTurn
from agentsd.worker.graph.shape import Graph, Shape
from agentsd.worker.modules import RevisionModules

_NO_TURN: dict[str, str | None] = {"thread_id": "load", "user_id": None}
_MOST_FIRST_ITEMS = 100_000


@dataclass(frozen=True)
class _Built:
    source: GraphSource
    shape: Shape
    facts: GraphFacts
    context_class: Any
    factory: Callable[..., Any] | None  # It makes the graph anew for each turn.


@dataclass(eq=False)
class Graphs:
    """The compiled graph of each revision that uses this worker."""

    _modules: RevisionModules
    _channel: Channel
    _built: dict[int, _Built] = field(default_factory=dict)

    def __post_init__(self) -> None:
        patch_langgraph()
        intercept_own_tools()

    def check(self, source: GraphSource) -> GraphFacts:
        """Makes the graph. Blocks, and raises whatever its code does."""
        return (self._known(source) or self._build(source)).facts

    def forget(self, key: int) -> None:
        """Drops the graph of a revision that serves no more."""
        self._built.pop(key, None)

    async def run(self, number: int, request: RunRequest) -> RunResult:
        """Runs a graph for one turn, within the daemon's request of this number."""
        source, info = request["source"], TurnInfo.from_dict(request["turn"])
        built = self._known(source) or await in_tool_thread(partial(self._build, source))
        CURRENT_TURN.set(info)
        store = TurnStore(partial(self._channel.ask, within=number))
        user = info.user and plain_context(info.user.as_dict() | {"identity": info.user.id, "is_authenticated": True})
        configurable = {**source["context"], **info.configurable, **({"langgraph_auth_user": user} if user else {})}
        config: RunnableConfig = {"recursion_limit": request["most_steps"], "configurable": configurable}
        context = make_context(built.context_class, source["context"], info.configurable)
        async with contextlib.AsyncExitStack() as stack:
            shape = built.shape
            if built.factory:
                runtime = ServerRuntime(store, user, context or plain_context(source["context"]), "threads.create_run")
                shape = Shape(await stack.enter_async_context(made_by(built.factory, config, runtime)))
            run = GraphRun(self._channel, number, request, shape, built.facts)
            RUNNING_TURN.set(turn := RunningTurn(self._channel, number, run.progress, run.memo, shape.last_nodes))
            watch_own_models(turn, streams=request["wants_events"])
            return await run.run(config, context, store)

    def _known(self, source: GraphSource) -> _Built | None:
        built = self._built.get(source["key"])
        return built if built and built.source == source else None

    def _build(self, source: GraphSource) -> _Built:
        if (version := langchain_core.__version__).startswith("0."):
            raise TypeError(f"a graph needs langchain-core 1.0 or later, and `requirements` has {version}")
        found = self._modules.resolve(source["reference"])
        shape = Shape(_graph_of(found, source))
        context_class = self._context_class(shape, source)
        keeps_state = bool(shape.graph.checkpointer) or not takes_agent(found)
        facts = GraphFacts(
            takes_agent=takes_agent(found),
            keeps_state=keeps_state,
            keeps_messages=keeps_state and shape.adds_messages,
            own_tools=sorted({tool.name for tool in shape.tools if not isinstance(tool, AgentTool)}),
            first_items=_items_in(shape.graph.store),
        )
        built = self._built[source["key"]] = _Built(
            source, shape, facts, context_class, found if is_factory(found) else None
        )
        return built

    def _context_class(self, shape: Shape, source: GraphSource) -> Any:
        """The class of `runtime.context`. Raises `TypeError` if none can be made, unless nothing would read it."""
        try:
            make_context(shape.graph.context_schema, source["context"], _NO_TURN)
        except TypeError:
            if source["context"] or self._modules.mentions(".context"):
                raise
            return None
        return shape.graph.context_schema


def _graph_of(found: Any, source: GraphSource) -> Graph:
    async def trial() -> Graph:
        config: RunnableConfig = {"configurable": {**source["context"], **_NO_TURN}}
        async with made_by(found, config, ServerRuntime(InMemoryStore())) as graph:
            return graph

    if is_factory(found):
        return asyncio.run(trial())
    if not takes_agent(found):
        return compiled(found, is_result=False)
    tools = [AgentTool.of(tool) for tool in source["tools"]]
    made = found(GraphAgent(AgentModel.of(source["context_tokens"]), [*tools], source["instructions"]))
    return compiled(asyncio.run(made) if inspect.iscoroutine(made) else made, is_result=True)


def _items_in(store: BaseStore | None) -> list[tuple[list[str], str, str]]:
    """What the code has put into a store in memory as it loaded. Everyone finds that in ours too."""
    items = store.search((), limit=_MOST_FIRST_ITEMS) if isinstance(store, InMemoryStore) else []
    return [([*item.namespace], item.key, encode(item.value)) for item in items]
