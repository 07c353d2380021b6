"""promptise as a library. It runs in promptise's own environment."""

import asyncio

from driver import drive
from promptise.runtime import AgentProcess, ProcessConfig, TriggerEvent
from promptise.runtime.hooks import HookEvent

# Open by default. Shut, as agentsd's are, so that promptise has no more tools to build and send.
GATES = ("allow_tool_creation", "allow_mcp_connect", "allow_trigger_management", "allow_memory_management")


class Promptise:
    def __init__(self, stack):
        self._stack, self._agents, self._completed = stack, {}, asyncio.Queue()

    async def start(self, agent, directory, instructions, history, servers, journal=False):
        config = ProcessConfig(
            model="openai:instant",
            instructions=instructions,
            context={"conversation_max_messages": history},
            execution_mode="open",
            open_mode={"allow_identity_change": True, **dict.fromkeys(GATES, False)},
            servers=servers,
            journal={"level": "checkpoint" if journal else "none", "path": directory},
        )
        process = AgentProcess(name="bot", config=config)

        @process.hooks.on(HookEvent.TASK_COMPLETED)
        async def completed(context):
            self._completed.put_nowait(context.data)

        self._agents[agent] = await self._stack.enter_async_context(process)

    async def turn(self, agent, text):
        await self._agents[agent].inject(TriggerEvent(trigger_id="bench", trigger_type="manual", payload=text))
        outcome = await self._completed.get()
        assert not outcome["error"], outcome

    async def change(self, agent, instructions):
        outcome = await self._agents[agent].set_dynamic_instructions(instructions)
        assert outcome == "Rebuild successful", outcome


if __name__ == "__main__":
    asyncio.run(drive(Promptise))
