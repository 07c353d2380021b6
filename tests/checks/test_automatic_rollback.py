"""`health.on_failure: rollback`."""

import asyncio
import threading

import pytest

from agentsd.errors import TurnError
from support.changing import OVERLAY, base, rewritten
from support.provider import Answer
from support.waiting import until

HEALTH = "health: {on_failure: rollback, max_consecutive_failures: 2, max_repeated_tool_calls: 2}\n"


@pytest.fixture
def changed(agents, provider, start):
    async def changed(**settings):
        agents.write("bot.yaml", base() + provider.model(max_retries=0) + HEALTH)
        agents.init().commit()
        bot = (await start(**settings))["bot"]
        await rewritten(bot, "Fine.", "Bad.")
        provider.respond = lambda _: Answer("prompt refused", status=400)
        return bot

    return changed


async def fail(bot, times=1, conversation="default"):
    for _ in range(times):
        with pytest.raises(TurnError):
            await bot.send("hi", conversation)


def standing(bot):
    return bot.config.instructions, bool(bot.status()["suspended"])


async def test_failures_undo_the_last_self_change_with_evidence_and_further_ones_suspend(agents, changed):
    bot = await changed()
    bad = agents.head()
    await fail(bot)
    assert standing(bot) == ("Bad.", False)
    await fail(bot)
    assert standing(bot) == ("Fine.", False)
    author, message = agents.git("log", "-1", "--format=%an%n%B").split("\n", 1)
    assert (author, agents.trailers()["Reverts"], agents.trailers()["Requested-By"]) == ("agentsd", bad, "health")
    assert f"On {bad[:12]}, 2 turns in a row failed" in message
    assert "prompt refused" in message
    await fail(bot, 2)
    assert standing(bot) == ("Fine.", True)


async def test_one_loop_is_enough(agents, changed, provider):
    bot = await changed()
    provider.respond = lambda _: Answer(calls=[("look", {})])
    await fail(bot)
    assert standing(bot) == ("Fine.", False)
    assert "look was called 3 times" in agents.git("log", "-1", "--format=%b")


async def test_an_outage_undoes_nothing(changed, provider):
    bot = await changed()
    for answer in (*(Answer(status=status) for status in (401, 429, 500, 503)), Answer("half", cut=True)):
        provider.respond = lambda _, answer=answer: answer
        await fail(bot, 2)
    assert standing(bot) == ("Bad.", False)


@pytest.mark.parametrize("commit_edits", [True, False])
async def test_after_a_persons_edit_the_agent_is_suspended_instead(agents, changed, commit_edits):
    bot = await changed(commit_edits=commit_edits)
    agents.write("bot.yaml", agents.read("bot.yaml") + "conversation_max_messages: 20\n")
    await until(lambda: bot.config.conversation_max_messages == 20)
    await fail(bot, 2)
    assert standing(bot) == ("Bad.", True)


async def test_a_self_change_on_top_of_an_uncommitted_edit_is_undone(agents, changed):
    bot = await changed(commit_edits=False)
    agents.write("bot.yaml", agents.read("bot.yaml") + "conversation_max_messages: 20\n")
    await until(lambda: bot.config.conversation_max_messages == 20)
    await rewritten(bot, "Worse.")
    await fail(bot, 2)
    assert standing(bot) == ("Bad.", False)


async def test_an_overlay_that_a_person_is_editing_is_left_alone(agents, changed):
    bot = await changed()
    agents.write(OVERLAY, "instructions: [")
    await until(lambda: bot.status()["error"])
    await fail(bot, 2)
    assert (standing(bot), agents.read(OVERLAY)) == (("Bad.", True), "instructions: [")


async def test_many_turns_that_fail_together_undo_one_change(agents, changed, provider):
    bot, together = await changed(), threading.Event()
    bad = agents.head()
    provider.respond = lambda _: Answer(status=400, wait=together)
    turns = asyncio.gather(*(fail(bot, conversation=f"c{number}") for number in range(8)))
    await until(lambda: len(provider.requests) == 8)
    together.set()
    await turns
    assert standing(bot) == ("Fine.", False)
    assert len(agents.subjects(f"{bad}..")) == 1
