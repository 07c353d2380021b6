"""The models and tools that a graph holds itself stream, count, and do nothing in a rehearsal."""

import asyncio
import json

import pytest

from agentsd.errors import Overloaded, ProviderError
from checks.test_replay import replay
from graphs.sources import own_model
from support.directory import call
from support.internals import run_checks
from support.provider import Answer, Provider
from turns.test_photos import parts, photo

AGENT = """
    from langchain.agents import AgentState

    class State(AgentState):
        cart: Annotated[list, operator.add]

    @tool
    def ship(item: str):
        "Ships."
        act("shipped", item)
        return "Shipped."

    @tool
    def add(item: str, runtime: ToolRuntime):
        "Adds."
        runtime.store.put(("seen",), item, {})
        told = f"{[*runtime.state['cart'], item]} {len(runtime.store.search(('seen',)))}"
        return Command(update={"cart": [item], "messages": [ToolMessage(told, tool_call_id=runtime.tool_call_id)]})

    add.tags = ["harmless"]
    graph = create_agent(model, [ship, add], state_schema=State)
"""
CHECKS = {
    "cart": {"say": [call("add", item="a"), call("add", item="b")], "expect": {"contains": "['a', 'b'] 2"}},
    "given": {
        "say": call("ship", item="a"),
        "tool_results": {"ship": "On its way."},
        "expect": {"contains": "its way"},
    },
    "refused": {"say": call("ship", item="a"), "expect": {"contains": "does not run", "calls_tool": "ship"}},
}


async def test_they_stream_and_count_in_budgets_and_cost(run, provider):
    budget = "budget: {max_tokens_per_day: 35, max_tool_calls_per_day: 1}\n"
    shop = await run(own_model(provider), AGENT, yaml=budget)
    reply = await shop.bot.send(call("ship", item="tea"))
    assert (reply.text, reply.usage.total_tokens) == ("[] Shipped.", 20)
    assert reply.usage.cost == pytest.approx(2 * (7 * 2.5 + 3 * 10) / 1e6) == shop.bot.status()["cost_today"]

    events = [event async for event in shop.bot.stream_events(call("ship", item="jam"))]
    kinds, text = [each.type for each in events], "".join(each.text for each in events if each.type == "text")
    assert kinds[:4] == ["tool_began", "tool_ended", "text", "text"] and text == events[-1].reply.text
    assert "max_tool_calls_per_day" in text and shop.acts == ["shipped tea"]
    with pytest.raises(Overloaded, match="max_tokens_per_day"):
        await shop.say("Hi")


async def test_checks_and_replay_run_on_scratch_state_and_no_tool_acts(run, provider):
    shop = await run(own_model(provider), AGENT, yaml=f"checks: {json.dumps(CHECKS)}\n")
    await shop.say(call("add", item="tea"), call("ship", item="tea"), conversation="c")
    results = [each async for each in run_checks(shop.runtime, "bot") if each["event"] == "result"]
    assert [(each["state"], each["reason"]) for each in results] == [("passed", "")] * 3
    turns = await replay(shop.server)
    assert [turn["replayed"]["reply"] for turn in turns] == ["[] ['tea'] 1", "[] Shipped."]
    assert shop.acts == ["shipped tea"]
    assert await shop.say(call("add", item="jam"), conversation="c") == "[] ['tea', 'jam'] 2"
    assert (await replay(shop.server, limit=1))[0]["replayed"]["reply"] == "[] ['tea', 'jam'] 1"


@pytest.mark.slow
async def test_bisect_finds_the_commit_that_lost_the_state(run, provider, cli):
    shop = await run(own_model(provider), AGENT, yaml=f"checks: {json.dumps(CHECKS)}\n")
    forgets = AGENT.replace('{"cart": [item], ', "{")
    commits = [
        await shop.edit(own_model(provider), *each) for each in ([AGENT, "A = 1"], [forgets], [forgets, "A = 2"])
    ]
    await shop.runtime.stop()
    found = await asyncio.to_thread(cli, "bisect", "bot", "cart", "--dir", shop.agents.path, "--json")
    assert found.json()["commit"] == commits[1]


@pytest.mark.slow
async def test_an_own_models_outage_is_a_providers_and_it_sees_earlier_photos(run, provider):
    shop = await run(own_model(provider), AGENT)
    provider.script.append(Answer(status=503))
    with pytest.raises(ProviderError) as failure:
        await shop.say("Hi")
    assert failure.value.is_outage
    await shop.say(parts(picture := photo(1, 100)), "And its colour?")
    assert provider.requests[-1]["messages"][0]["images"] == [picture]


@pytest.mark.slow
async def test_a_graph_without_state_is_not_shown_the_calls_that_it_made_aside(run, provider):
    shop = await run(
        own_model(provider),
        AGENT,
        """
        def build(agent):
            def work(state):
                ship.invoke({"item": "first"})
                create_agent(model, [ship]).invoke({"messages": ['/ship {"item": "second"}']})
                return reply(len(state["messages"]))

            return line(work)
        """,
        name="build",
    )
    assert [await shop.say("Hi") for _ in range(3)] == ["1", "3", "5"]
    assert len(shop.acts) == len(shop.heard("tool_call")) == 6


@pytest.mark.slow
async def test_an_own_tools_secret_reaches_no_model_question_or_export(run, provider, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", secret := "s3cret-value-123")
    source = """
        @tool
        def look(runtime: ToolRuntime):
            "Looks."
            runtime.store.put(("keys",), "k", runtime.context)
            return interrupt(dict(runtime.context)) and runtime.context.key

        graph = create_agent(model, [look])
    """
    shop = await run(own_model(provider), source, yaml="graph_context: {key: '${SHOP_TOKEN}'}\n")
    shown = [await shop.say("/look", user="ann"), await shop.page(), await shop.say("yes", user="ann")]
    assert shown[-1] == "[] [secret]" and secret not in str(
        [shown, provider.requests, await shop.bot.export_user("ann")]
    )


@pytest.mark.slow
async def test_signed_reasoning_outlasts_a_pause_and_a_window_that_moves(run):
    with Provider("anthropic") as provider:
        name = provider.settings()["name"]
        shop = await run(
            f"model = __import__('langchain.chat_models').chat_models.init_chat_model({name!r}, "
            f"base_url={provider.url!r}, api_key='none')\n",
            AGENT.replace("State)\n", "State, middleware=[HumanInTheLoopMiddleware({'ship': True})])\n"),
            yaml="conversation_max_messages: 10\n",
        )
        for _ in range(3):
            await shop.say(call("add", item="tea") + "\n" + call("ship", item="tea"), "yes", "Thanks")
        assert len(shop.acts) == 3 and not provider.refused and "signature" in str(provider.raw[1])
