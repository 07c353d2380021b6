"""Finds the nodes of a graph whose model calls may stream: those after which it can only end or run tools."""

from collections.abc import Iterator
from typing import Any

from langgraph.graph import END, START
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

# These run after the model, and leave its text as it is.
_AFTER_MODEL = tuple(f"{each}Middleware" for each in ("HumanInTheLoop", "TodoList", "ToolCallLimit", "ModelCallLimit"))


def last_nodes(graph: object) -> Iterator[tuple[str, ...]]:
    """Each by its path through the subgraphs. What a model says in any other node is not the answer."""
    if not isinstance(graph, CompiledStateGraph):
        return
    nodes, subgraphs = graph.builder.nodes, dict(graph.get_subgraphs())
    has_unseen_edges = nodes.keys() - {each for name in (START, *nodes) for each in _targets(graph, name) or ()}
    for name, node in nodes.items():
        is_subgraph = isinstance(node.runnable, Pregel)  # It leaves for another node only from a tool, as in a swarm.
        targets = _targets(graph, name, with_commands=not is_subgraph)
        if targets == set() and (is_subgraph or not has_unseen_edges):
            targets = {END}
        if targets is None or END not in (targets := _past_middleware(graph, targets)):
            continue
        tool_nodes = {each for each in targets - {END} if isinstance(nodes[each].runnable, ToolNode)}
        # `create_agent` goes back to its model where a call is answered.
        back = {each for each in targets if tool_nodes and (each == name or each.endswith(".before_model"))}
        if targets - {END} - tool_nodes - back:
            continue
        if isinstance(inner := subgraphs.get(name), CompiledStateGraph):
            yield from ((name, *path) for path in last_nodes(inner))
        else:
            yield (name,)


def _targets(
    graph: CompiledStateGraph[Any, Any, Any, Any], name: str, *, with_commands: bool = True
) -> set[str] | None:
    """Where a node may lead. None if a branch does not say."""
    builder = graph.builder
    branches = builder.branches.get(name, {}).values()
    if any(branch.ends is None for branch in branches):
        return None
    targets = {end for start, end in builder.edges if start == name}
    targets |= {end for starts, end in builder.waiting_edges if name in starts}
    targets |= {end for branch in branches for end in (branch.ends or {}).values()}
    return targets | set(builder.nodes[name].ends or () if with_commands and name != START else ())


def _past_middleware(graph: CompiledStateGraph[Any, Any, Any, Any], targets: set[str]) -> set[str]:
    passed: set[str] = set()
    while name := next((it for it in targets if it.startswith(_AFTER_MODEL) and it.endswith(".after_model")), None):
        passed.add(name)
        targets = (targets | (_targets(graph, name) or set())) - passed
    return targets
