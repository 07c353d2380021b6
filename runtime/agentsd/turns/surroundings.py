"""Answers what a tool with injected arguments asks of its turn: the messages, the context and the store."""

import asyncio
from concurrent.futures import Future
from typing import Any

from agentsd.conversation.events import GraphEvent
from agentsd.tools.tool import Surroundings
from agentsd.turns.context import TurnContext
from agentsd.turns.model_call import window_of
from agentsd.turns.user_graph.messages import GraphMessages
from agentsd.turns.user_graph.store import use_store


def surroundings_of(context: TurnContext, call_id: str, key: str) -> Surroundings:
    """The turn as one call of a tool reaches it, from any thread."""
    loop = asyncio.get_running_loop()

    def ask(kind: str, body: Any) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(
            use_store(context, body) if kind == "store" else _runtime(context), loop
        )

    def emit(data: Any) -> None:
        context.emit(GraphEvent, context.event_data(data, otherwise=None))

    def write_event(data: Any) -> None:
        emit(data) if asyncio._get_running_loop() is loop else loop.call_soon_threadsafe(emit, data)

    return Surroundings(call_id, ask, write_event, key=key, loop=loop)


async def _runtime(context: TurnContext) -> list[Any]:
    """The window up to the message that has the call, and `graph_context`."""
    window = await window_of(context, context.so_far)
    while window[-1].role == "tool":
        window.pop()
    return [GraphMessages().from_log(window), dict(context.agent.revision.resources.graph_context)]
