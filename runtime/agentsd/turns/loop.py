"""The built-in loop: call the model, call the tools that it asks for, and round again.

It is one LangGraph graph for all agents that have none of their own. It has no checkpointer: the message log is the
durable state, and a checkpointer's would grow with its square.
"""

import asyncio
import operator
from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command

from agentsd.conversation.message import Message, ToolCall, still_waiting
from agentsd.models.window import paired
from agentsd.turns.context import TurnContext
from agentsd.turns.model_call import ask_model, make_prompt, window_of, with_schema
from agentsd.turns.tool_call import run_tool


class TurnState(TypedDict):
    """The messages of this turn so far."""

    messages: Annotated[list[Message], operator.add]


async def call_model(state: TurnState, runtime: Runtime[TurnContext]) -> Command[Literal["tools", "__end__"]]:
    """Asks the newest revision's model, and stores its answer. The turn ends with one that calls no tool.

    It pauses instead while a call waits for the user.
    """
    context = runtime.context
    agent, turn = context.agent, state["messages"]
    if still_waiting(turn):
        pause = await context.store(Message("assistant", "", finish="waiting"))
        return Command(update={"messages": [pause]}, goto="__end__")
    agent.take_newest_revision()
    window, tools = await window_of(context, turn), list(agent.shown_tools.values())
    prompt = make_prompt(context, agent.revision.config.instructions, window, tools, len(paired(turn)))
    answer = await ask_model(context, with_schema(context, prompt))
    if agent.output_schema is None:
        context.end_text(answer)
    elif answer.is_answer:
        context.stream(answer.content)
    stored = await context.store(answer)
    return Command(update={"messages": [stored]}, goto="tools" if stored.tool_calls else "__end__")


async def call_tools(state: TurnState, runtime: Runtime[TurnContext]) -> TurnState:
    """Runs the calls side by side, on the revision that asked for them. Each result is stored as it comes."""
    context = runtime.context
    context.ran_tools = True

    async def answer(call: ToolCall) -> Message:
        return await context.store(await run_tool(context, call))

    tasks = [asyncio.create_task(answer(call)) for call in state["messages"][-1].tool_calls]
    await asyncio.gather(*tasks, return_exceptions=True)  # One that can't be stored cuts no other short.
    return {"messages": [task.result() for task in tasks]}


_builder = StateGraph(TurnState, context_schema=TurnContext)
_builder.add_node("model", call_model)
_builder.add_node("tools", call_tools)
_builder.add_edge(START, "model")
_builder.add_edge("tools", "model")
_GRAPH = _builder.compile(checkpointer=False)  # None would borrow the checkpointer of a graph that calls us.


async def run_loop(context: TurnContext, messages: Sequence[Message]) -> Message:
    """Runs the loop from the turn's `messages` so far, and returns the answer."""
    steps = 2 * context.settings.max_model_calls + 3
    state = await _GRAPH.ainvoke({"messages": list(messages)}, {"recursion_limit": steps}, context=context)
    answer: Message = state["messages"][-1]
    return answer
