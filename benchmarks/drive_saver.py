"""Plain LangGraph with its SQLite saver. It runs in that peer's own environment."""

import asyncio
from pathlib import Path

import cart_graph
from driver import drive
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


class Saver:
    def __init__(self, stack):
        self._stack, self._graphs = stack, {}

    async def start_graph(self, directory, graph, is_async=False, durability=None):
        file = str(Path(directory, "state.db"))
        if is_async:
            saver = await self._stack.enter_async_context(AsyncSqliteSaver.from_conn_string(file))
            await saver.setup()
        else:
            saver = self._stack.enter_context(SqliteSaver.from_conn_string(file))
            saver.setup()
        self._graphs[directory] = getattr(cart_graph, graph).compile(checkpointer=saver), is_async, durability

    async def graph_turn(self, directory, conversation, text, expected):
        graph, is_async, durability = self._graphs[directory]
        arguments = {"messages": [("user", text)]}, {"configurable": {"thread_id": conversation}}
        if is_async:
            state = await graph.ainvoke(*arguments, durability=durability)
        else:
            state = graph.invoke(*arguments, durability=durability)
        assert expected in state["messages"][-1].text, state["messages"][-1]


if __name__ == "__main__":
    asyncio.run(drive(Saver))
