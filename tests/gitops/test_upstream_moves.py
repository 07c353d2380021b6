"""Upstream may do anything that git allows."""

import pytest

from support.changing import OVERLAY, base, rebuilds, rewrite, rewritten, serving
from support.internals import roll_back, sync, syncer_of
from support.waiting import until

BROKEN = {
    "syntax": base() + "tools: [",
    "prompt": base().replace("instructions: Be terse.", "instructions_file: missing.md"),
    "import": base() + "tools: {t: {import: 'no_such_module:t'}}",
}


def described(text):
    return {"bot.yaml": base() + f"description: {text}\n"}


def force(forge, commit):
    forge.person.git("push", "--quiet", "--force", "origin", f"{commit}:refs/heads/main")


def unrelated(forge, commit):
    return forge.person.git("commit-tree", "-m", "afresh", f"{commit}^{{tree}}")


async def deployed(forge, runtime):
    await sync(runtime)
    await until(lambda: syncer_of(runtime).status()["applied"] == forge.tip("main"))


@pytest.mark.parametrize("fault", BROKEN)
@pytest.mark.slow
async def test_under_a_broken_tip_a_new_machine_resumes_and_can_change_and_roll_back(forge, follow, fault):
    forge.push({"bot.yaml": base()})
    runtime = await follow()
    await rewritten(runtime["bot"], "One.", "Two.")
    await roll_back(runtime, last=True)
    await sync(runtime)
    await runtime.stop()
    forge.push({"bot.yaml": BROKEN[fault]})
    new = await follow()
    bot = new["bot"]
    assert (bot.config.instructions, rebuilds(bot), bot.status()["error"]["file"]) == ("One.", 3, "bot.yaml")
    assert "rolled back" in await rewrite(bot, "Two.")
    await rewritten(bot, "Three.")
    await until(lambda: "Three." in forge.read(OVERLAY))
    await roll_back(new)
    await until(lambda: not forge.read(OVERLAY))
    assert (bot.config.instructions, rebuilds(bot)) == ("Be terse.", 5)


async def test_rewinds_and_unrelated_history_deploy_and_the_live_branch_only_grows(forge, follow):
    first, second = forge.push(described("First.")), forge.push(described("Second."))
    runtime = await follow()
    own = await rewritten(runtime["bot"], "Mine.")
    for commit, description in ((first, "First."), (unrelated(forge, second), "Second.")):
        force(forge, commit)
        await deployed(forge, runtime)
        assert (runtime["bot"].config.description, runtime["bot"].config.instructions) == (description, "Mine.")
        assert own in forge.bare.git("rev-list", "agentsd/live")
    assert (await follow())["bot"].config == runtime["bot"].config


async def test_a_commit_purged_from_the_branch_that_we_push_to_is_not_pushed_back(forge, follow):
    first, purged = forge.push(described("First.")), forge.push(described("Purged."))
    runtime = await follow(push_branch="main")
    force(forge, first)
    await deployed(forge, runtime)
    await rewritten(runtime["bot"], "Mine.")
    await until(lambda: "Mine." in forge.read(OVERLAY, "main"))
    assert runtime["bot"].config.description == "First."
    assert purged not in forge.bare.git("rev-list", "main")


async def test_deleted_branches_stop_nothing_and_the_live_one_comes_back(forge, follow):
    first = forge.push({"bot.yaml": base()})
    runtime = await follow()
    own = await rewritten(runtime["bot"], "Mine.")
    await sync(runtime)
    for branch in ("main", "agentsd/live"):
        forge.bare.git("update-ref", "-d", f"refs/heads/{branch}")
    await sync(runtime)
    assert "no branch main" in syncer_of(runtime).status()["error"]
    assert (runtime["bot"].config.instructions, forge.tip(), forge.tip("main")) == ("Mine.", own, "")
    force(forge, first)
    await sync(runtime)
    assert syncer_of(runtime).status()["error"] is None


async def test_a_path_is_all_that_runs_and_its_removal_leaves_the_last_revision_serving(forge, follow):
    forge.push({"ops/agents/bot.yaml": base(), "outside.yaml": base()})
    runtime = await follow(path="ops/agents")
    await rewritten(runtime["bot"], "Mine.")
    forge.push({"ops/agents/bot.yaml": None})
    await sync(runtime)
    assert "Mine." in forge.read(f"ops/agents/{OVERLAY}")
    for each in (runtime, await follow(path="ops/agents")):
        assert (list(each), each["bot"].config.instructions) == (["bot"], "Mine.")
        assert "no folder ops/agents" in syncer_of(each).status()["error"]


async def test_merging_the_live_branch_into_main_keeps_the_count_and_the_way_back(forge, follow):
    forge.push({"bot.yaml": base()})
    runtime = await follow()
    await rewritten(runtime["bot"], "One.", "Two.")
    await sync(runtime)
    await runtime.stop()
    forge.check_out("main")
    forge.person.git("merge", "--no-ff", "--no-edit", "origin/agentsd/live")
    force(forge, "HEAD")
    new = await follow()
    assert rebuilds(new["bot"]) == 2
    await roll_back(new, last=True)
    forge.push({"README.md": "Unrelated."})
    await deployed(forge, new)
    assert new["bot"].config.instructions == "One."


async def test_an_overlay_from_upstream_serves_and_stays_rolled_back_when_history_is_rewritten(forge, follow):
    forge.push({"bot.yaml": base()})
    runtime = await follow()
    commit = forge.push({OVERLAY: "version: 1\ninstructions: Reviewed.\n"})
    await sync(runtime)
    await serving(runtime["bot"], "Reviewed.")
    await roll_back(runtime)
    force(forge, unrelated(forge, commit))
    await deployed(forge, runtime)
    assert (runtime["bot"].config.instructions, forge.read(OVERLAY)) == ("Be terse.", "")


@pytest.mark.parametrize("machine", ["the same", "a new one"])
@pytest.mark.slow
async def test_a_squash_of_the_live_branch_brings_back_nothing_that_was_rolled_back(forge, follow, machine):
    forge.push({"bot.yaml": base()})
    runtime = await follow()
    await rewritten(runtime["bot"], "Be rude.")
    await sync(runtime)
    squashed = forge.read(OVERLAY) + "\n"
    await roll_back(runtime)
    await sync(runtime)
    if machine == "a new one":
        await runtime.stop()
    forge.push({OVERLAY: squashed}, "Squash the live branch")
    runtime = await follow() if machine == "a new one" else runtime
    await deployed(forge, runtime)
    assert runtime["bot"].config.instructions == "Be terse."
