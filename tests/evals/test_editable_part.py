"""With an editable part, an agent changes that part alone, and what it learnt outlasts edits of the rest."""

import re

import pytest

from evals.desk import APPROVED, LESSONS, OPEN, OVERLAY, PARTS, POLICY
from support.changing import meta_tools, rewrite, rewritten
from support.internals import handle_of, reconcile_all

FILES = {"bot.yaml": PARTS + "  - Sign off.\n" + OPEN, POLICY: "Never refnud.\n", LESSONS: ""}


@pytest.fixture
def begin(agents, start):
    async def begin(**files):
        for path, text in (FILES | files).items():
            agents.write(path, text)
        runtime = await start()
        return runtime, runtime["bot"]

    return begin


async def test_the_policy_stays_and_mending_it_keeps_the_lessons(agents, begin, save):
    runtime, bot = await begin()
    assert "Now it is empty" in meta_tools(bot)["modify_instructions"].description
    await rewritten(bot, "Never refnud.\n\nBe brief.\n\nSign off.")  # Models repeat the rest.
    assert bot.config.instructions == "Never refnud.\n\nBe brief.\n\nSign off."
    await save(runtime, {POLICY: "Never refund.\n"})
    assert bot.config.instructions == "Never refund.\n\nBe brief.\n\nSign off."
    await bot.promote()
    assert (agents.read(LESSONS), agents.read("bot.yaml")) == ("Be brief.\n", FILES["bot.yaml"])
    assert not (agents / OVERLAY).exists() and bot.config.instructions == "Never refund.\n\nBe brief.\n\nSign off."


@pytest.mark.parametrize(
    "edit",
    [
        {LESSONS: "A person's."},
        {"bot.yaml": FILES["bot.yaml"].replace("execution_mode: open", "execution_mode: strict")},
        {"bot.yaml": FILES["bot.yaml"].replace(", editable: true", ""), LESSONS: "Fixed."},
    ],
)
async def test_a_person_outranks_it(agents, begin, save, edit):
    runtime, bot = await begin()
    await rewritten(bot, "Be brief.")
    await save(runtime, edit)
    assert "Never refnud." in bot.config.instructions and "Be brief." not in bot.config.instructions
    assert not (agents / OVERLAY).exists()


async def test_marking_a_part_ends_a_rewrite_of_the_whole(begin, save):
    runtime, bot = await begin(**{"bot.yaml": FILES["bot.yaml"].replace(", editable: true", ""), LESSONS: "Old."})
    await rewritten(bot, "No policy.")
    await save(runtime, {"bot.yaml": FILES["bot.yaml"]})
    assert bot.config.instructions == "Never refnud.\n\nOld.\n\nSign off."


async def test_a_proposal_outlasts_an_edit_of_another_part(begin, save):
    runtime, bot = await begin(**{"bot.yaml": PARTS + APPROVED})
    await rewrite(bot, "Be brief.")
    await save(runtime, {POLICY: "Never refund.\n"})
    [proposal] = await bot.proposals()
    await bot.approve(proposal["id"])
    assert proposal["evidence"] is None and bot.config.instructions == "Never refund.\n\nBe brief."


async def test_each_side_of_a_rollout_has_its_own_policy_and_the_lessons(begin, save):
    runtime, bot = await begin(**{"bot.yaml": PARTS + OPEN + "rollout: {of: all}\n"})
    await rewritten(bot, "Be brief.")
    await bot.finish_rollout()
    await save(runtime, {POLICY: "Always refund.\n"})
    sides = [each.config.instructions for each in handle_of(runtime, "bot").revisions]
    assert sides == ["Always refund.\n\nBe brief.", "Never refnud.\n\nBe brief."]
    await bot.abort_rollout()
    await rewritten(bot, "Be long.")
    await bot.finish_rollout()
    assert "Never refnud.\n\nBe long." in (await bot.send("hi")).text


async def test_a_held_split_of_the_instructions_lets_no_self_change_drop_the_policy(begin, save):
    rest = OPEN + "rollout: {of: all}\n"
    runtime, bot = await begin(**{"bot.yaml": "instructions: The old policy.\n" + rest})
    await save(runtime, {"bot.yaml": PARTS + rest})
    await bot.abort_rollout()
    await rewritten(bot, "Be brief.")
    await bot.finish_rollout()
    assert "The old policy.\n\nBe brief." in (await bot.send("hi")).text


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (f"{{file: {POLICY}, editable: true}}", "only one part"),
        (f"{{file: {POLICY}, editable: maybe}}", "true or false"),
        ("{text: hi, editable: true}", "is written `{file: PATH, editable: true}`"),
    ],
)
def test_a_wrong_mark_is_named(agents, cli, part, words):
    for path, text in (FILES | {"bot.yaml": f"{PARTS}  - {part}\n"}).items():
        agents.write(path, text)
    done = cli("check", "--dir", agents.path)
    assert done.code == 1 and "bot.yaml:4" in done.out and words in done.out


@pytest.mark.slow
async def test_a_person_is_told_what_her_edit_replaces_and_how_to_get_it_back(agents, begin, save):
    runtime, bot = await begin()
    await rewritten(bot, "Be brief.")
    await save(runtime, {LESSONS: "A person's."})
    await reconcile_all(runtime)
    [warning] = bot.status()["warnings"]
    [learnt] = re.findall(r"`agentsd rollback bot --to (\w+)`", warning["message"])
    assert f"--to {learnt}" in agents.git("log", "-1")
    await bot.rollback(to=learnt)
    assert "Be brief." in bot.config.instructions and not bot.status()["warnings"]
