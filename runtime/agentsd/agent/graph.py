"""The one LangGraph graph. It serves every agent: each run brings its own `Loop` as context.

There is no checkpointer. The message log is the durable state, and a checkpointer's would grow with its square.
"""

from typing import TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime

from agentsd.agent.loop import Loop


class Run(TypedDict):
    loop: Loop


class State(TypedDict, total=False):
    answered: bool


async def _model(state: State, runtime: Runtime[Run]) -> State:
    await runtime.context["loop"].ask_model()
    return {"answered": runtime.context["loop"].reply is not None}


async def _tools(state: State, runtime: Runtime[Run]) -> State:
    await runtime.context["loop"].run_tools()
    return {}


async def _after_model(state: State) -> str:
    return END if state["answered"] else "tools"


_graph = StateGraph(State, context_schema=Run)
_graph.add_node("model", _model)
_graph.add_node("tools", _tools)
_graph.add_edge(START, "model")
_graph.add_conditional_edges("model", _after_model, ["tools", END])
_graph.add_edge("tools", "model")
# False, and not None, which would borrow the checkpointer of a graph that calls us.
GRAPH = _graph.compile(checkpointer=False)
