"""Builds and runs the graphs of a worker. Their calls of the model and the tools go back to the daemon's turn."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import langchain_core
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import convert_to_messages
from langchain_core.tools import BaseTool
from langgraph.graph import END, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode

from agentsd.agent.current import CURRENT_TURN, TurnInfo
from agentsd.errors import TurnError
from agentsd.tools.isolation import in_tool_thread
from agentsd.tools.python.wire import Frame, GraphMessage, GraphSource
from agentsd.util.plain_data import as_plain_data
from agentsd.worker.channel import Channel
from agentsd.worker.graph_adapters import RUNNING_TURN, AgentModel, AgentTool, RunningTurn
from agentsd.worker.graph_messages import from_langchain, to_langchain
from agentsd.worker.modules import RevisionModules

Compiled = CompiledStateGraph[Any, Any, Any, Any]
_NO_JSON = "[a value that can't be given as JSON]"


@dataclass(frozen=True)
class GraphAgent:
    """What the function that makes a graph is given."""

    model: BaseChatModel
    tools: list[BaseTool]
    instructions: str


@dataclass(frozen=True)
class _Built:
    source: GraphSource
    graph: Compiled
    last_nodes: frozenset[tuple[str, ...]]  # each by its path through the subgraphs


@dataclass(eq=False)
class Graphs:
    """The compiled graph of each revision that uses this worker."""

    _modules: RevisionModules
    _channel: Channel
    _built: dict[int, _Built] = field(default_factory=dict)

    def check(self, source: GraphSource) -> None:
        """Makes the graph. Blocks, and raises whatever its code does."""
        if not self._known(source):
            self._build(source)

    def forget(self, key: int) -> None:
        """Drops the graph of a revision that serves no more."""
        self._built.pop(key, None)

    async def run(
        self,
        request: int,
        source: GraphSource,
        messages: list[GraphMessage],
        turn: dict[str, Any],
        most_steps: int,
        wants_events: bool,
    ) -> None:
        """Runs the graph on these messages, and reports its messages to the daemon after each step."""
        built = self._known(source) or await in_tool_thread(partial(self._build, source))
        info, given = TurnInfo.from_dict(turn), {each["id"] for each in messages}
        RUNNING_TURN.set(RunningTurn(partial(self._channel.ask, within=request), built.last_nodes))
        CURRENT_TURN.set(info)
        config: Any = {"recursion_limit": most_steps, "configurable": info.configurable}
        # Without `subgraphs`, what the nodes of a subgraph write would be lost.
        parts: AsyncIterator[Any] = built.graph.astream(
            {"messages": [to_langchain(each) for each in messages]},
            config,
            stream_mode=["values", "custom"],
            subgraphs=True,
        )
        reported: list[GraphMessage] = []
        async for subgraph, mode, data in parts:
            if mode == "custom":
                if wants_events:
                    self._channel.send(Frame(None, "event", as_plain_data(data, otherwise=_NO_JSON), request))
            elif subgraph:  # Its state is its own affair, and may be of any type.
                continue
            elif "__interrupt__" in data:
                raise TurnError("the graph called interrupt(), which needs a checkpointer, and so can't be used here")
            elif (new := _new_messages(data.get("messages", ()), given)) != reported:
                reported = new
                await asyncio.wrap_future(self._channel.ask("state", new, request))

    def _known(self, source: GraphSource) -> _Built | None:
        built = self._built.get(source["key"])
        return built if built and built.source == source else None

    def _build(self, source: GraphSource) -> _Built:
        if (version := langchain_core.__version__).startswith("0."):
            raise TypeError(f"a graph needs langchain-core 1.0 or later, and `requirements` has {version}")
        agent = GraphAgent(AgentModel(), [AgentTool.of(tool) for tool in source["tools"]], source["instructions"])
        graph = self._modules.resolve(source["reference"])(agent)
        graph = graph.compile() if isinstance(graph, StateGraph) else graph
        if not isinstance(graph, CompiledStateGraph):
            raise TypeError(f"the function must return a LangGraph graph, and not {type(graph).__name__}")
        if "messages" not in graph.channels:
            raise TypeError("the graph's state must have `messages`")
        if graph.checkpointer:
            raise TypeError("the graph can't have a checkpointer: agentsd stores the conversation")
        built = self._built[source["key"]] = _Built(source, graph, frozenset(_last_nodes(graph)))
        return built


def _new_messages(state: Any, given: set[str | None]) -> list[GraphMessage]:
    """The messages that the graph has added, and its last one. One without an id goes by its place."""
    messages = convert_to_messages(state)
    return [
        from_langchain(each) | {"id": each.id or str(index)}
        for index, each in enumerate(messages)
        if each.id not in given or index == len(messages) - 1
    ]


def _last_nodes(graph: Compiled) -> Iterator[tuple[str, ...]]:
    """The nodes after which the graph can only end or run tools. What the model says in any other is not the answer."""
    builder, subgraphs = graph.builder, dict(graph.get_subgraphs())
    for name, node in builder.nodes.items():
        branches = builder.branches.get(name, {}).values()
        if any(branch.ends is None for branch in branches):
            continue
        targets = {end for start, end in builder.edges if start == name} | set(node.ends or ())
        targets |= {end for branch in branches for end in (branch.ends or {}).values()}
        tool_nodes = {each for each in targets - {END} if isinstance(builder.nodes[each].runnable, ToolNode)}
        allowed = {END, *tool_nodes, *([name] if tool_nodes else [])}  # `create_agent` loops where a call is answered.
        if END not in targets or targets - allowed:
            continue
        if isinstance(inner := subgraphs.get(name), CompiledStateGraph):
            yield from ((name, *path) for path in _last_nodes(inner))
        else:
            yield (name,)
