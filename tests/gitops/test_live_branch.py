"""Who may write what to the live branch, and what happens when several do at once."""

import asyncio

import pytest

from support import internals
from support.changing import OVERLAY, base, rebuilds, rewrite, rewritten
from support.internals import reload, roll_back, syncer_of
from support.waiting import until

LIVE = "agentsd/live"
PEOPLE_ONLY = '#!/bin/sh\nread old new ref\ntest "$(git log -1 --format=%cn $new)" = Operator\n'


async def sync(*runtimes):
    for runtime in runtimes:
        await internals.sync(runtime)


def on_live(forge, *command):
    forge.check_out(LIVE)
    forge.person.git(*command)
    forge.person.git("push", "--quiet", "origin", f"HEAD:{LIVE}")


@pytest.mark.parametrize("branch", [LIVE, "main"])
@pytest.mark.slow
async def test_two_daemons_and_a_person_push_at_once_and_no_commit_is_lost(forge, follow, branch):
    forge.bare.git("config", "receive.denyNonFastForwards", "true")
    forge.push({"bot.yaml": base(), "other.yaml": base()})
    one, two = await follow(push_branch=branch), await follow(push_branch=branch)
    await sync(one, two)
    hook = forge.bare.write("hooks/pre-receive", PEOPLE_ONLY)
    hook.chmod(0o755)
    commits = await asyncio.gather(rewritten(one["bot"], "One."), rewritten(two["other"], "Two."))
    await until(lambda: all(syncer_of(each).status()["unpushed"] == 1 for each in (one, two)))
    commits.append(forge.push({"README.md": "By hand."}))
    hook.unlink()
    await asyncio.gather(sync(one), sync(two))
    await sync(one, two, one)

    assert set(commits) <= set(forge.bare.git("rev-list", branch).split())
    assert forge.read("README.md", branch) == "By hand."
    new = await follow(push_branch=branch)
    for runtime in (one, two, new):
        agents = runtime["bot"], runtime["other"]
        await until(lambda agents=agents: [each.config.instructions for each in agents] == ["One.", "Two."])
        assert [rebuilds(each) for each in agents] == [1, 1]
        assert syncer_of(runtime).status()["unpushed"] == 0
    for name in ("bot", "other"):
        assert (await roll_back(new, name, last=True)).changed


@pytest.mark.slow
async def test_deployments_share_no_overlay_even_if_a_person_merges_their_branches(forge, follow):
    forge.push({"bot.yaml": base()})
    production, staging = await follow(), await follow(push_branch="staging")
    await rewritten(staging["bot"], "Staged.")
    await sync(staging, production)
    assert "Staged." in forge.read(OVERLAY, "staging")
    on_live(forge, "merge", "--no-ff", "--no-edit", "origin/staging")
    await sync(production)
    assert (production["bot"].config.instructions, forge.read(OVERLAY)) == ("Be terse.", "")


async def test_without_pushing_the_remote_is_untouched_and_the_clone_keeps_self_changes(forge, follow):
    forge.push({"bot.yaml": base()})
    runtime = await follow(push=False)
    await rewritten(runtime["bot"], "Mine.")
    forge.push({"bot.yaml": base() + "description: New.\n"})
    clone = runtime["bot"].directory
    await runtime.stop()
    runtime = await follow(clone, push=False)
    await until(lambda: runtime["bot"].config.description == "New.")
    assert runtime["bot"].config.instructions == "Mine."
    assert forge.bare.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


@pytest.mark.slow
async def test_a_person_can_not_bring_back_what_was_rolled_back_or_set_a_pin(forge, follow):
    old = forge.push({"bot.yaml": base("Old.")})
    forge.push({"bot.yaml": base()})
    runtime = await follow()
    change = await rewritten(runtime["bot"], "Bad.")
    rollback = (await roll_back(runtime)).commit
    for command in (("revert", "--no-edit", rollback), ("cherry-pick", change)):
        await sync(runtime)
        on_live(forge, *command)
        await sync(runtime)
        assert (runtime["bot"].config.instructions, forge.read(OVERLAY)) == ("Be terse.", "")
    await runtime.stop()

    pin = f'{{"commit": "{old}", "instead_of": {{"bot.yml": null}}}}'
    forge.push({"overlays/bot.pin": pin, "extra.yaml": base()}, branch=LIVE)
    on_live(forge, "cherry-pick", change)
    new = await follow()
    assert (list(new), new["bot"].config.instructions, rebuilds(new["bot"])) == (["bot"], "Be terse.", 2)
    assert "rolled back" in await rewrite(new["bot"], "Bad.")


async def test_a_new_machine_follows_an_undo_but_no_step_forward_from_there(forge, follow):
    forge.push({"bot.yaml": base()})
    runtime = await follow()
    one, two, _ = [await rewritten(runtime["bot"], text) for text in ("One.", "Two.", "Three.")]
    await sync(runtime)
    await runtime.stop()
    forge.push({OVERLAY: forge.read(OVERLAY, one) + "\n"}, branch=LIVE)
    new = await follow()
    assert (new["bot"].config.instructions, rebuilds(new["bot"])) == ("One.", 4)
    await sync(new)
    forge.push({OVERLAY: forge.read(OVERLAY, two) + "\n"}, branch=LIVE)
    await sync(new)
    assert "One." in forge.read(OVERLAY)


async def test_files_edited_in_the_clone_never_go_live(forge, follow):
    forge.push({"bot.yaml": base()})
    runtime = await follow()
    bot = runtime["bot"]
    (bot.directory / "overlays").mkdir(exist_ok=True)
    for name, text in {"bot.yaml": base("Edited."), "extra.yaml": base(), OVERLAY: "instructions: Mine.\n"}.items():
        (bot.directory / name).write_text(text)
    await reload(runtime, "bot")
    await sync(runtime)
    assert (list(runtime), bot.config.instructions) == (["bot"], "Be terse.")
    await rewritten(bot, "Be kind.")
    await sync(runtime)
    assert forge.bare.git("diff", "--name-only", "main", LIVE) == OVERLAY
