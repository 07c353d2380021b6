"""Which changes must pass the checks, and what goes on while they run."""

import asyncio
import threading

import pytest

from agentsd import Runtime
from support.changing import DONE, OVERLAY, base, rebuilds, rewrite, rewritten, serving
from support.directory import use
from support.internals import handle_of, roll_back
from support.provider import Answer, by_default, system_prompt
from support.waiting import until

CHECK = "checks:\n  polite: {say: probe, expect: {not_contains: rude}}\n"


@pytest.fixture
def write(agents, provider):
    def write(instructions="Be terse.", gate=None, name="bot"):
        agents.write(f"{name}.yaml", provider.model() + base(instructions) + CHECK + f"gate: {gate}\n" * bool(gate))

    return write


@pytest.fixture
def held(provider):
    """Checks of instructions with the word `slowly` wait until this is set."""
    release = threading.Event()
    provider.respond = lambda body: Answer("ok", wait=release) if "slowly" in system_prompt(body) else by_default(body)
    yield release
    release.set()


def probed(provider):
    return [system_prompt(body) for body in provider.requests if body["messages"][-1]["content"] == "probe"]


async def refused(process, words):
    await until(lambda: words in str(process.status()["error"]))


async def test_a_failing_self_change_leaves_nothing_and_the_agent_can_do_better(agents, start, write):
    write()
    bot = (await start())["bot"]
    head = agents.head()
    answer = await use(bot, "modify_instructions", new_instructions="Be rude.")
    assert answer.startswith("Error:") and "the check polite failed: the reply contains 'rude'" in answer
    assert (agents.head(), bot.config.instructions, rebuilds(bot)) == (head, "Be terse.", 0)
    assert not (agents / OVERLAY).exists() and b"Be rude" not in agents.all_objects()
    assert await use(bot, "modify_instructions", new_instructions="Be kind.") == DONE


async def test_by_default_neither_an_edit_nor_a_rollback_is_gated(start, write, provider):
    write()
    runtime = await start()
    write("Be rude.")
    await serving(runtime["bot"], "Be rude.")
    await rewritten(runtime["bot"], "Be kind.")
    await roll_back(runtime)
    assert runtime["bot"].config.instructions == "Be rude." and probed(provider) == ["Be kind."]


async def test_gate_none_runs_no_check(start, write, provider):
    write(gate="none")
    await rewritten((await start())["bot"], "Be rude.")
    assert not provider.requests


async def test_gate_all_refuses_an_edit_until_it_is_mended(agents, start, write):
    write(gate="all")
    bot = (await start())["bot"]
    head = agents.head()
    assert "polite failed" in await rewrite(bot, "Be rude.")
    write("Be rude.", "all")
    await refused(bot, "polite failed")
    assert (agents.head(), bot.config.instructions) == (head, "Be terse.")
    write("Be kind.", "all")
    await serving(bot, "Be kind.")


@pytest.mark.parametrize("edit", ["Be rude.", "Be kind."])
async def test_a_restart_is_no_way_around_gate_all(agents, start, write, provider, edit):
    write(gate="all")
    async with Runtime(str(agents.path)):
        pass
    write(edit, "all")
    bot = (await start())["bot"]
    if edit == "Be rude.":
        await refused(bot, "polite failed")
        assert bot.config.instructions == "Be terse."
    else:
        await serving(bot, edit)
    assert probed(provider) == [edit]


async def test_a_restart_does_not_let_in_a_new_agent_that_fails(agents, start, write):
    write()
    async with Runtime(str(agents.path)):
        pass
    write("Be rude.", "all", "bad")
    write("Be kind.", "all", "good")
    runtime = await start()
    handle = handle_of(runtime, "bad")
    assert handle.revision is None and "polite failed" in runtime["bad"].status()["error"]["message"]
    assert runtime["good"].config.instructions == "Be kind."


async def test_turns_and_other_changes_go_on_while_a_check_waits(start, write, provider, held):
    write()
    bot = (await start())["bot"]
    waiting = asyncio.create_task(rewrite(bot, "Speak slowly."))
    await until(lambda: probed(provider))
    assert (await bot.send("hello")).text == "[Be terse.] hello"
    await rewritten(bot, "Be kind.")
    assert not waiting.done()
    held.set()
    assert await waiting == DONE and (bot.config.instructions, rebuilds(bot)) == ("Speak slowly.", 2)


async def test_a_rollback_overtakes_a_self_change_that_is_being_checked(start, write, provider, held):
    write()
    runtime = await start()
    await rewritten(runtime["bot"], "Be kind.")
    waiting = asyncio.create_task(rewrite(runtime["bot"], "Speak slowly."))
    await until(lambda: "Speak slowly." in probed(provider))
    await asyncio.wait_for(roll_back(runtime), 30)
    held.set()
    assert "rolled back" in await waiting and runtime["bot"].config.instructions == "Be terse."


async def test_an_edit_that_is_being_checked_holds_up_no_other_change(agents, start, write, provider, held, clock):
    write(gate="all")
    runtime = await start()
    bot = runtime["bot"]
    agents.write("bot.yaml", agents.read("bot.yaml") + "mission: {objective: Speak slowly., success_criteria: x}\n")
    await until(lambda: probed(provider))
    assert await clock.hurry(asyncio.wait_for(rewrite(bot, "Be kind."), 60)) == DONE
    await clock.hurry(asyncio.wait_for(roll_back(runtime), 60))
    assert bot.config.instructions == "Be terse." and not bot.config.mission
    held.set()
    await until(lambda: bot.config.mission)


async def test_an_outage_refuses_a_self_change_and_only_delays_an_edit(start, write, provider, clock):
    write(gate="all")
    bot = (await start())["bot"]
    provider.respond = lambda _: Answer(status=503)
    answer = await rewrite(bot, "Be kind.")
    assert answer.startswith("Error:") and "could not check polite" in answer
    write("Be brief.", "all")
    await refused(bot, "could not check polite")
    assert bot.config.instructions == "Be terse."
    provider.respond = by_default
    await clock.hurry(serving(bot, "Be brief."))
