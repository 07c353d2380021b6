"""The Python API, used as the manual shows it."""

from agentsd import AgentProcess, ExecutionMode, OpenModeConfig, ProcessConfig
from agentsd.meta_tools import create_meta_tools


def counts(process):
    status = process.status()
    return status["rebuild_count"], status["conversation_messages"]


async def test_a_self_change_and_a_rollback_keep_the_conversation_and_call_no_model(provider):
    config = ProcessConfig(
        model={"name": "openai:stand-in", "base_url": provider.url},
        instructions="Be terse.",
        execution_mode=ExecutionMode.OPEN,
        open_mode=OpenModeConfig(allow_identity_change=True, max_rebuilds=5),
    )
    async with AgentProcess(name="bot", config=config) as process:
        process._conversation_buffer.append({"role": "user", "content": "The account is 4471."})
        process._conversation_buffer.append({"role": "assistant", "content": "Noted."})
        assert counts(process) == (0, 2)

        tools = {tool.name: tool for tool in create_meta_tools(process)}
        assert await tools["modify_instructions"].ainvoke({"new_instructions": "Be kind."}) == "Rebuild successful"
        assert counts(process) == (1, 2)

        assert await process.rollback() == "Rebuild successful"
        assert counts(process) == (2, 2)
        assert provider.requests == []

        assert (await process.send("Which account?")).text.startswith("[Be terse.")
        assert provider.requests[0]["messages"][1]["content"] == "The account is 4471."
