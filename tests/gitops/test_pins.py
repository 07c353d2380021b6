"""`rollback --to` in a deployment."""

import pytest

from agentsd.errors import Refusal
from support.changing import base, rebuilds, rewritten, serving, stick
from support.directory import Directory
from support.internals import roll_back, sync
from support.waiting import until

PIN = "overlays/bot.pin"


@pytest.fixture
def good(forge):
    commit = forge.push({"bot.yaml": base("Good.")})
    forge.push({"bot.yaml": base("Bad.")})
    return commit


async def test_a_pin_holds_a_shared_prompt_for_its_agent_alone(forge, follow):
    agent = "instructions_file: shared.md\n"
    good = forge.push({"bot.yaml": agent, "other.yaml": agent, "shared.md": "Good."})
    forge.push({"shared.md": "Bad."})
    runtime = await follow()
    await roll_back(runtime, to=good)
    await sync(runtime)
    assert [runtime[name].config.instructions for name in ("bot", "other")] == ["Good.", "Bad."]
    forge.push({"shared.md": "Fixed."})
    await sync(runtime)
    await serving(runtime["bot"], "Fixed.")


@pytest.mark.parametrize("fault", ["tools: [", "tools: {t: {import: 'no_such_module:t'}}"], ids=["syntax", "import"])
async def test_a_broken_fix_does_not_let_the_bad_revision_back_on_a_new_machine(forge, follow, good, fault):
    runtime = await follow()
    await roll_back(runtime, to=good)
    forge.push({"bot.yaml": base("Fixed.") + fault})
    await sync(runtime)
    await until(lambda: runtime["bot"].status()["error"])
    for each in (runtime, await follow()):
        assert (each["bot"].config.instructions, rebuilds(each["bot"])) == ("Good.", 1)


@pytest.mark.slow
async def test_a_revert_upstream_ends_the_pin_so_the_same_files_can_be_deployed_again(forge, follow, good):
    runtime = await follow()
    await roll_back(runtime, to=good)
    await sync(runtime)
    forge.push({"bot.yaml": base("Good.")})
    await sync(runtime)
    await until(lambda: runtime["bot"].status()["pinned"] is None and not forge.read(PIN))
    forge.push({"bot.yaml": base("Bad.")})
    await sync(runtime)
    await serving(runtime["bot"], "Bad.")


async def test_a_pinned_agent_changes_and_rolls_back_and_only_an_operator_unpins_it(forge, follow, good):
    runtime = await follow()
    bot = runtime["bot"]
    await roll_back(runtime, to=good)
    await rewritten(bot, "One.", "Two.")
    await roll_back(runtime, last=True)
    await sync(runtime)
    forge.push({PIN: None}, branch="agentsd/live")
    await sync(runtime)
    assert (bot.config.instructions, bot.status()["pinned"], rebuilds(bot)) == ("One.", good, 4)
    await roll_back(runtime, to=forge.tip("main"))
    await sync(runtime)
    assert (bot.config.instructions, bot.status()["pinned"], forge.read(PIN)) == ("Bad.", None, "")


async def test_base_files_that_upstream_never_had_can_not_be_pinned(forge, follow, good):
    runtime = await follow()
    await sync(runtime)
    unreviewed = forge.push({"bot.yaml": base("Unreviewed.")}, branch="agentsd/live")
    await sync(runtime)
    with pytest.raises(Refusal, match="followed branch"):
        await roll_back(runtime, to=unreviewed)
    assert runtime["bot"].config.instructions == "Bad."


@pytest.mark.slow
async def test_a_pin_made_while_git_is_stuck_serves_at_once_and_is_pushed_later(forge, follow, good):
    runtime = await follow()
    await sync(runtime)
    free = stick(Directory(runtime["bot"].directory), "lock")
    await roll_back(runtime, to=good)
    await sync(runtime)
    assert (runtime["bot"].config.instructions, forge.read(PIN)) == ("Good.", "")
    free()
    await until(lambda: good in forge.read(PIN))
    assert (runtime["bot"].config.instructions, runtime["bot"].status()["pinned"]) == ("Good.", good)
