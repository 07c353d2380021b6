"""Each limit of `budget`. The agents are strict unless they ask for their budget."""

import asyncio
import json
import threading

import pytest

from agentsd import Runtime
from agentsd.conversation.reply import Reply
from agentsd.errors import Overloaded
from governance.governed import PING, edit, journal, results
from support.directory import use
from support.provider import Answer
from support.waiting import until


def used(bot, counter):
    return bot.status()["budget"][counter]["used"]


async def test_concurrent_turns_take_exactly_the_runs_of_the_day(agents, serve):
    agents.write("bot.yaml", "budget: {max_runs_per_day: 5}\n")
    server = await serve()
    answers = await asyncio.gather(*(server.chat("hi", f"c{n}") for n in range(12)))
    assert sorted(each.status_code for each in answers) == [200] * 5 + [429] * 7
    assert all("max_runs_per_day (5)" in each.text for each in answers if each.status_code == 429)
    assert server.runtime["bot"].status()["conversation_messages"] == 10
    assert len(await journal(server.runtime, "turn_refused")) == 7


async def test_concurrent_turns_take_exactly_the_tool_calls_of_the_day(agents, start, provider):
    agents.write("bot.yaml", provider.model() + PING + "budget: {max_tool_calls_per_day: 7}\n")
    bot = (await start())["bot"]
    await asyncio.gather(*(bot.send("/ping\n/ping\n/ping", f"c{n}") for n in range(4)))
    answers = [text for n in range(4) for text in await results(bot, f"c{n}")]
    assert sum(not text.startswith("Error:") for text in answers) == used(bot, "tool_calls") == 7
    assert sum("max_tool_calls_per_day (7)" in text for text in answers) == 5


async def test_each_turn_has_its_own_tool_calls_and_still_answers(agents, start, provider):
    agents.write("bot.yaml", provider.model() + PING + "budget: {max_tool_calls_per_run: 2}\n")
    bot = (await start())["bot"]
    for conversation in "ab":
        assert isinstance(await bot.send("/ping\n/ping\n/ping", conversation), Reply)
        assert sum("max_tool_calls_per_run (2)" in text for text in await results(bot, conversation)) == 1
    assert used(bot, "tool_calls") == 4


async def test_spent_tokens_end_the_turn_and_refuse_the_next(agents, start, provider):
    agents.write("bot.yaml", provider.model() + PING + "budget: {max_tokens_per_day: 15}\n")
    bot = (await start())["bot"]
    assert [piece async for piece in bot.stream("hi")]
    for text in ("/ping", "hi"):
        with pytest.raises(Overloaded, match=r"max_tokens_per_day \(15\)"):
            await bot.send(text)
    assert (used(bot, "tokens"), used(bot, "runs"), len(provider.requests)) == (20, 2, 2)


async def test_a_call_that_its_client_abandons_is_charged_and_in_the_journal(agents, start, provider):
    agents.write("bot.yaml", provider.model() + "budget: {max_tokens_per_day: 1000}\n")
    runtime, held = await start(), threading.Event()
    provider.script.append(Answer("late", wait=held))
    turn = asyncio.create_task(runtime["bot"].send("word " * 80))
    await until(lambda: provider.requests)
    turn.cancel()
    await asyncio.wait([turn])
    held.set()
    assert used(runtime["bot"], "tokens") >= 100
    assert [each["message"] for each in await journal(runtime, "turn_failed")] == ["the turn was cancelled"]


async def test_spending_outlives_restart_rename_and_edit_but_not_the_day(agents, start, monkeypatch):
    monkeypatch.setattr("agentsd.store.spending.today", lambda: "2030-01-01")
    agents.write("old.yaml", "budget: {max_runs_per_day: 1}\n")
    async with Runtime(agents.path) as runtime:
        await runtime["old"].send("hi")
    runtime = await start()
    await runtime.rename("old", "bot")
    bot = runtime["bot"]
    with pytest.raises(Overloaded):
        await bot.send("hi")
    await edit(agents, bot, "budget: {max_runs_per_day: 2}\n")
    await bot.send("hi")
    with pytest.raises(Overloaded):
        await bot.send("hi")
    monkeypatch.setattr("agentsd.store.spending.today", lambda: "2030-01-02")
    await bot.send("hi")
    assert used(bot, "runs") == 1


async def test_a_lowered_limit_binds_the_turn_in_progress(agents, start, provider):
    agents.write("bot.yaml", provider.model() + PING)
    bot, held = (await start())["bot"], threading.Event()
    provider.script.append(Answer(calls=[("ping", {})], wait=held))
    turn = asyncio.create_task(bot.send("hi"))
    await until(lambda: provider.requests)
    await edit(agents, bot, provider.model() + PING + "budget: {max_tool_calls_per_day: 0}\n")
    held.set()
    assert "max_tool_calls_per_day (0)" in (await turn).text


async def test_check_budget_is_free_and_needs_open_mode_and_a_budget(agents, start):
    budget = "budget: {max_tool_calls_per_run: 0, max_runs_per_day: 9}\n"
    agents.write("bot.yaml", "execution_mode: open\n" + budget)
    agents.write("strict.yaml", "budget: {max_runs_per_day: 9}\n")
    agents.write("unlimited.yaml", "execution_mode: open\n")
    runtime = await start()
    report = json.loads(await use(runtime["bot"], "check_budget"))
    assert (report["runs"], report["tool_calls"]) == ({"used": 1, "limit": 9}, {"used": 0, "limit": None})
    for name in ("strict", "unlimited"):
        assert (await use(runtime[name], "check_budget")).startswith("Error: there is no tool")
