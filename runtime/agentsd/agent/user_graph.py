"""An agent's own LangGraph graph: the function that makes it, and what is known of the result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.graph import END, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode

from agentsd.agent.graph_adapters import AgentModel, AgentTool
from agentsd.tools.python.packages import PythonPackage
from agentsd.tools.tool import Tool

Compiled = CompiledStateGraph[Any, Any, Any, Any]


@dataclass(frozen=True)
class GraphAgent:
    """What the function that makes a graph is given."""

    model: BaseChatModel
    tools: list[BaseTool]
    instructions: str


@dataclass(eq=False)
class BuiltGraph:
    """A compiled graph, and which of its model calls may be streamed to the client."""

    graph: Compiled
    tool_names: frozenset[str]
    last_nodes: frozenset[tuple[str, ...]]  # each by its path through the subgraphs
    # Calls in those nodes whose text turned out not to be the answer, by node and by their number in it.
    chatter: set[tuple[tuple[str, ...], int]] = field(default_factory=set)


@dataclass(eq=False)
class UserGraph:
    """The graph of one revision. It is built again only if an MCP server's tools change."""

    _function: Callable[[GraphAgent], Any]
    package: PythonPackage
    _instructions: str
    _meta_tools: Sequence[Tool]
    _seconds: float
    _built: tuple[object, BuiltGraph] | None = None

    async def compiled(self, tools: Mapping[str, Tool]) -> BuiltGraph:
        """The graph for these tools. Raises `LoadError`."""
        wires = [tool.wire for tool in tools.values()]
        if self._built is None or self._built[0] != wires:
            work = partial(self._build, [*tools.values(), *self._meta_tools])
            self._built = wires, await self.package.load(work, self._seconds)
        return self._built[1]

    def _build(self, tools: list[Tool]) -> BuiltGraph:
        graph = self._function(GraphAgent(AgentModel(), [AgentTool.of(tool) for tool in tools], self._instructions))
        graph = graph.compile() if isinstance(graph, StateGraph) else graph
        if not isinstance(graph, CompiledStateGraph):
            raise TypeError(f"the function must return a LangGraph graph, and not {type(graph).__name__}")
        if "messages" not in graph.channels:
            raise TypeError("the graph's state must have `messages`")
        if graph.checkpointer:
            raise TypeError("the graph can't have a checkpointer: agentsd stores the conversation")
        return BuiltGraph(graph, frozenset(tool.name for tool in tools), frozenset(_last_nodes(graph)))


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
