"""agentsd as a library, with default settings, and the bare openai SDK beside it."""

import asyncio
import json
import os
import shutil
from pathlib import Path

from driver import drive

from agentsd import AgentProcess, ProcessConfig, Runtime
from agentsd.meta_tools import create_meta_tools


class Agentsd:
    def __init__(self, stack):
        self._stack, self._agents, self._modify, self._client = stack, {}, {}, None

    async def start(self, agent, directory, instructions, history, servers):
        options = {"use_responses_api": True} if "LC_OUTPUT_VERSION" in os.environ else {}
        config = ProcessConfig(
            model={"name": "openai:instant", "options": options},
            instructions=instructions,
            # A long window moves by a quarter at a time. At its shortest it is as long as the peer's.
            conversation_max_messages=history + 1 if history < 40 else history * 4 // 3 + 4,
            execution_mode="open",
            open_mode={"allow_identity_change": True},
            mcp_servers=servers,
        )
        self._agents[agent] = await self._stack.enter_async_context(AgentProcess("bot", config, Path(directory)))

    async def turn(self, agent, text):
        await self._agents[agent].send(text)

    async def change(self, agent, instructions):
        if agent not in self._modify:
            tools = {tool.name: tool for tool in create_meta_tools(self._agents[agent])}
            self._modify[agent] = tools["modify_instructions"]
        outcome = await self._modify[agent].ainvoke({"new_instructions": instructions})
        assert outcome == "Rebuild successful", outcome

    async def start_graph(self, directory, graph, **fields):
        shutil.copy(Path(__file__).with_name("cart_graph.py"), directory)
        Path(directory, "bot.yaml").write_text(json.dumps({"graph": f"cart_graph.py:{graph}", **fields}))
        self._agents[directory] = (await self._stack.enter_async_context(Runtime(Path(directory))))["bot"]

    async def graph_turn(self, directory, conversation, text, expected):
        reply = await self._agents[directory].send(text, conversation)
        assert expected in reply.text, reply.text

    async def bare_call(self, request):
        if not self._client:
            import openai

            client = openai.AsyncOpenAI(base_url=os.environ["OPENAI_BASE_URL"])
            self._client = await self._stack.enter_async_context(client)
        if "to_responses" in request:
            await self._client.responses.create(**request["to_responses"])
        else:
            await self._client.chat.completions.create(**request)


if __name__ == "__main__":
    asyncio.run(drive(Agentsd))
