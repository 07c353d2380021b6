"""Promise 3: what runs is a commit."""

import asyncio
import threading

from agent.sample_tools import holds, release, section
from support.directory import OPEN, call, modify
from support.provider import Answer, system_prompt
from support.waiting import until


async def commits(process):
    return [message["commit"] for message in await process.messages()]


async def edit(agents, process, text):
    """Returns the commit that serves it."""
    before = process.status()["commit"]
    agents.write("bot.yaml", text)
    await until(lambda: process.status()["commit"] != before)
    return process.status()["commit"]


async def test_tool_calls_run_on_the_revision_that_asked_and_the_next_call_uses_the_newest(agents, provider, start):
    agents.write("bot.yaml", provider.model() + section(work="add") + "instructions: Old.\n")
    bot, edited = (await start())["bot"], threading.Event()
    old, work = bot.status()["commit"], [("work", {"a": 5, "b": 3})]
    provider.script += [Answer(calls=work, wait=edited), Answer(calls=work)]
    turn = asyncio.create_task(bot.send("Work."))
    await until(lambda: provider.requests)
    new = await edit(agents, bot, provider.model() + section(work="subtract") + "instructions: New.\n")
    edited.set()
    assert (await turn).commit == new
    assert [system_prompt(body) for body in provider.requests] == ["Old.", "New.", "New."]
    assert [message["content"] for message in await bot.messages() if message["role"] == "tool"] == ["8", "2"]
    assert await commits(bot) == [old] * 3 + [new] * 3


async def test_a_tool_that_is_removed_while_it_runs_finishes(agents, provider, start):
    agents.write("bot.yaml", provider.model() + section("hold"))
    bot = (await start())["bot"]
    turn = asyncio.create_task(bot.send(call("hold")))
    await until(holds)
    await edit(agents, bot, provider.model() + "instructions: New.\n")
    release()
    assert (await turn).text == "[New.] released"
    assert "tools" not in provider.requests[-1]


async def test_a_self_change_serves_within_its_own_turn_and_each_piece_names_its_commit(agents, provider, start):
    agents.write("bot.yaml", provider.model() + OPEN)
    bot = (await start())["bot"]
    old = agents.head()
    provider.script.append(Answer("Changing.", calls=[("modify_instructions", {"new_instructions": "Be kind."})]))
    first, *rest = [piece async for piece in bot.stream(modify("Be kind."))]
    assert (first, first.commit) == ("Changing.", old)
    assert "".join(rest).strip() == "[Be kind.] Rebuild successful"
    assert {piece.commit for piece in rest} == {agents.head()} != {old}
    assert await commits(bot) == [old, old, old, agents.head()]


async def test_under_a_stream_of_edits_each_reply_names_the_commit_that_holds_its_prompt(agents, provider, start):
    agents.write("bot.yaml", provider.model() + "instructions: v0\n")
    bot, replies, editing = (await start())["bot"], set(), True

    async def talk(conversation):
        while editing:
            reply = await bot.send("?", conversation)
            replies.add((reply.commit, reply.text))

    await bot.send("?")
    talkers = asyncio.gather(*map(talk, "abc"))
    for version in range(1, 5):
        commit = await edit(agents, bot, provider.model() + f"instructions: v{version}\n")
        await until(lambda commit=commit: commit in dict(replies))
    editing = False
    await talkers
    assert len(replies) >= 4
    for commit, text in replies:
        assert text == f"[{agents.git('show', f'{commit}:bot.yaml').rpartition(' ')[2]}] ?"
