"""Graphs that other packages make: deepagents, a swarm, and LangChain's human in the loop."""

import json

import pytest

from graphs.sources import own_model
from support.directory import call
from support.internals import run_checks
from support.provider import Answer

REFUND = "@tool\ndef refund(amount: int):\n    'Refunds.'\n    act('refunded', amount)\n    return 'Refunded.'\n"


@pytest.mark.parametrize("tools", ["[refund]", "agent.tools"])
@pytest.mark.parametrize("mode", ["batched", "per_call"])
async def test_a_human_in_the_loop_approves_rejects_and_edits(run, provider, mode, tools):
    source = f"""
        def graph(agent):
            human = HumanInTheLoopMiddleware({{"refund": True}}, interrupt_mode="{mode}")
            return create_agent(model, {tools}, middleware=[human], checkpointer=InMemorySaver())
    """
    yaml = "tools: {refund: {file: 'shop/main.py:refund'}}\n"
    shop = await run(own_model(provider), REFUND, source, yaml=yaml)
    assert "refund" in await shop.say(call("refund", amount=1)) and shop.acts == []
    await shop.edit(own_model(provider), REFUND.replace("refunded", "paid back"), source)
    assert await shop.say("Yes, please.") == "[] Refunded."
    assert "Yes, but less." in await shop.say(call("refund", amount=2), "Yes, but less.")
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"amount": 4}}}
    assert "does not fit" in await shop.say(call("refund", amount=3), '{"type": "maybe"}')
    await shop.say(json.dumps(edit))
    assert shop.acts == ["refunded 1", "paid back 4"]

    assert len([piece async for piece in shop.bot.stream("Thanks a lot.")]) > 1
    assert [each["role"] for each in provider.requests[-1]["messages"]] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ] * 3 + ["user"]


@pytest.mark.slow
async def test_a_swarm_stays_with_the_agent_that_it_was_handed_to(run, provider):
    check = {"say": ["/transfer_to_bob", "Who?"], "expect": {"contains": "[Bob]"}}
    source = """
        from langgraph_swarm import create_handoff_tool, create_swarm

        members = [
            create_agent(model, [create_handoff_tool(agent_name=other)], system_prompt=name.title(), name=name)
            for name, other in (("ann", "bob"), ("bob", "ann"))
        ]
        graph = create_swarm(members, default_active_agent="ann").compile()
    """
    shop = await run(own_model(provider), source, yaml=f"checks: {json.dumps({'hand-off': check})}\n")
    assert [await shop.say(text) for text in ("Hi", "/transfer_to_bob")] == [
        "[Ann] Hi",
        "[Bob] Successfully transferred to bob",
    ]
    await shop.edit(own_model(provider), source.replace("name.title()", "name.title() + ']'"))
    pieces = [piece async for piece in shop.bot.stream("Who is it?")]
    assert "".join(pieces) == "[Bob]] Who is it?" and len(pieces) > 1 and await shop.state() == {"active_agent": "bob"}
    assert len(provider.requests[-1]["messages"]) == 8 == len(await shop.bot.messages())
    assert [each.get("state") async for each in run_checks(shop.runtime, "bot")] == [None, "passed"]


@pytest.mark.slow
async def test_a_deep_agent_keeps_its_files_and_its_subagent_can_ask(run, provider, tmp_path):
    write, read = call("write_file", file_path="/a.txt", content="Tea at five."), call("read_file", file_path="/a.txt")
    check = {"say": [write, read], "expect": {"contains": "Tea at five."}}
    source = """
        from deepagents import create_deep_agent

        graph = create_deep_agent(model, [refund], system_prompt="Help.", interrupt_on={"refund": True})
    """
    shop = await run(own_model(provider), REFUND, source, yaml=f"checks: {json.dumps({'files': check})}\n")
    await shop.say(write)
    await shop.edit(own_model(provider), REFUND, source, "LATER = True\n")
    assert "Tea at five." in await shop.say(read) and "/a.txt" in (await shop.state())["files"]
    asked = await shop.bot.send(call("task", description=call("refund", amount=1), subagent_type="general-purpose"))
    assert asked.paused and shop.acts == []
    assert (await shop.say("yes")).endswith("Refunded.") and shop.acts == ["refunded 1"]
    assert (await shop.say("Hi")).endswith("Hi")
    assert [each["role"] for each in provider.requests[-1]["messages"]].count("tool") == 3
    assert [each.get("state") async for each in run_checks(shop.runtime, "bot")] == [None, "passed"]

    on_disk = f"import deepagents.backends as it\ndisk = it.FilesystemBackend({str(tmp_path)!r}, virtual_mode=True)\n"
    await shop.edit(own_model(provider), REFUND, on_disk, source.replace("[refund],", "[refund], backend=disk,"))
    assert [each.get("state") async for each in run_checks(shop.runtime, "bot")] == [None, "failed"]
    assert not (tmp_path / "a.txt").exists()


@pytest.mark.slow
async def test_a_deep_agents_summary_stands_for_the_same_messages_once_the_window_has_moved(run, provider):
    source = """
        from deepagents import create_deep_agent
        from deepagents.backends import StateBackend
        from deepagents.middleware.summarization import SummarizationMiddleware

        summary = SummarizationMiddleware(model, backend=StateBackend(), trigger=("messages", 9), keep=("messages", 3))
        graph = create_deep_agent(model, system_prompt="Help.", middleware=[summary])
    """
    provider.respond = lambda body: Answer("Fine." if body.get("tools") else "IN SHORT")
    shop = await run(own_model(provider), source, yaml="conversation_max_messages: 10\n")
    await shop.say(*(f"turn {number}" for number in range(12)))
    prompts = [str(each["messages"]) for each in provider.requests if each.get("tools")]
    assert all(
        "IN SHORT" in each and f"turn {at - 1}" in each and f"turn {at}" in each
        for at, each in [*enumerate(prompts)][4:]
    )
    assert len(provider.requests) - len(prompts) == 3
