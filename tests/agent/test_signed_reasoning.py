"""A provider that signs its reasoning against the prompt, the tools and all that came before."""

import pytest

from agent.sample_tools import section
from agentsd import Runtime
from agentsd.conversation.message import Message, ToolCall
from support.directory import OPEN, call, modify
from support.internals import store_of
from support.provider import Answer, Provider, by_default
from support.waiting import until


def thoughts_seen(signer):
    """How many thinking blocks each request has had, since this was last asked."""
    contents = [[message["content"] for message in body["messages"]] for body in signer.raw]
    signer.raw.clear()
    blocks = [[block for content in each if isinstance(content, list) for block in content] for each in contents]
    return [sum(block["type"] == "thinking" for block in each) for each in blocks]


@pytest.fixture
def signer():
    with Provider("anthropic") as signer:
        signer.respond = lambda body: answer if (answer := by_default(body)).calls else Answer("Done.")
        yield signer
    assert not signer.refused


@pytest.mark.parametrize("streaming", [False, True])
async def test_blocks_go_back_until_the_prompt_or_the_tools_change(agents, start, signer, streaming):
    agents.write("bot.yaml", signer.model() + OPEN + section("add"))
    process = (await start())["bot"]

    async def thoughts_sent(text):
        reply = "".join([p async for p in process.stream(text)]) if streaming else (await process.send(text)).text
        assert reply == "Done."
        return thoughts_seen(signer)

    assert await thoughts_sent(call("add", a=1, b=2)) == [0, 1]
    assert await thoughts_sent(modify("Be kind.")) == [2, 0]
    assert await thoughts_sent("Hello.") == [1]
    assert await process.rollback() == "Rebuild successful"
    assert await thoughts_sent("Hello.") == [0]
    agents.write("bot.yaml", signer.model() + OPEN + section("add", "subtract"))
    await until(lambda: "subtract" in process.config.tools)
    assert await thoughts_sent("Hello.") == [0]
    process.context["shift"] = "night"
    assert await thoughts_sent("Hello.") == [0]
    assert await thoughts_sent("Hello.") == [1]


async def test_blocks_outlive_a_restart_but_not_a_move_of_the_window(agents, signer):
    agents.write("bot.yaml", signer.model() + "conversation_max_messages: 4\n")
    for _ in range(2):
        async with Runtime(agents.path) as runtime:
            await runtime["bot"].send("Go on.")
            if len(signer.raw) > 1:
                await runtime["bot"].send("Go on.")
    assert thoughts_seen(signer) == [0, 1, 0]


async def test_blocks_that_the_first_release_stored_open_and_their_messages_go_without_them(agents, start, signer):
    agents.write("bot.yaml", signer.model() + section("add"))
    runtime = await start()
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "old"}
    signed = {
        "against": "0123456789abcdef",
        "content": [thinking, {"type": "tool_use", "id": "toolu_1", "name": "add"}],
    }
    stored = [
        Message("user", "Add."),
        Message("assistant", "Let me see.", (ToolCall("toolu_1", "add", '{"a": 2, "b": 3}'),), signed=signed),
        Message("tool", "5", tool_call_id="toolu_1"),
        Message("assistant", "It is 5.", signed=signed | {"content": [thinking, {"type": "text", "text": "It is 5."}]}),
    ]
    await store_of(runtime).conversations.append("bot", "default", stored)
    assert (await runtime["bot"].send("Go on.")).text == "Done."
    assert [each["content"] for each in signer.requests[0]["messages"]] == [*(m.content for m in stored), "Go on."]
    assert thoughts_seen(signer) == [0]
