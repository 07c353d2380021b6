"""A return to stable behaviour reaches everyone at once, and a rollback releases nothing that has not been stable."""

import asyncio

import pytest

from support.crowd import PLACES, code, file, promised
from support.directory import modify
from support.repetition import first_is_quick

EVERYWHERE = first_is_quick(PLACES)


async def finished(shop, files):
    commit = await shop.edit(files, commit=True)
    await shop.bot.finish_rollout()
    return commit


def tools(shop):
    sides = shop.bot.sides()
    return [list(sides[side]["config"]["tools"]) for side in ("stable", "candidate") if sides[side]]


@pytest.mark.parametrize("place", EVERYWHERE)
async def test_a_revert_reaches_everyone_and_its_own_revert_is_rolled_out(open_shop, place):
    shop = await open_shop(file("Good."), place)
    bad = await finished(shop, file("Bad."))
    await shop.move_to_a_fresh_clone()
    revert = await shop.revert(bad)
    assert await shop.heard() == {"Good."}
    await shop.move_to_a_fresh_clone()
    await shop.revert(revert)
    assert await shop.heard() == {"Good.", "Bad."}


@pytest.mark.slow
async def test_a_revert_beside_other_changes_takes_only_its_own_change_from_everyone(open_shop, cli):
    def files(text, **tools):
        return {"bot.yaml": file([{"file": "prompt.md"}], tools=tools), "prompt.md": text}

    shop = await open_shop(files("Good."), "follow")
    bad = await finished(shop, files("Bad."))
    await finished(shop, files("Bad.", one=code(1)))
    await shop.edit(files("Bad.", one=code(1), two=code(2)))
    shop.person.git("fetch", "--quiet", "origin")
    shop.person.write("prompt.md", "Good.")
    planned = (await asyncio.to_thread(cli, "plan", "--dir", shop.person.path)).out
    assert "everyone gets that at once" in planned
    shop.person.git("checkout", "--quiet", ".")
    await shop.revert(bad)
    assert await shop.heard() == {"Good."} and tools(shop) == [["one"], ["one", "two"]]
    await shop.restart()
    await shop.bot.abort_rollout()
    assert await shop.heard() == {"Good."} and tools(shop) == [["one"]]


@pytest.mark.slow
async def test_a_revert_in_one_push_with_another_edit(open_shop):
    shop = await open_shop(file("Old."), "follow")
    bad = await finished(shop, file("Old.", tools={"bad": code(1)}))
    await shop.settle()
    await shop.close()
    shop.path = shop.folder / "new-machine"
    await shop.revert(bad, {"bot.yaml": file("New.")})
    assert await shop.heard() == {"Old.", "New."} and tools(shop) == [[], []]


@pytest.mark.slow
async def test_a_rename_is_no_revert_of_what_it_renames(open_shop):
    shop = await open_shop(file("Same."))
    await finished(shop, file("Same.", tools={"old": code(1)}))
    await shop.edit(file("Same.", tools={"new": code(1)}))
    await shop.edit(file("Same.", tools={"new": code(1)}, budget={}))
    await shop.restart()
    assert tools(shop) == [["old"], ["new"]]


@pytest.mark.slow
async def test_what_served_before_the_key_rollout_has_been_stable(open_shop):
    shop = await open_shop(file("Good.", rollout=None))
    await shop.edit(file("Bad.", rollout=None))
    await shop.edit(file("Bad."))
    await shop.edit(file("Good."))
    assert await shop.heard() == {"Good."}


@pytest.mark.slow
async def test_what_was_rolled_back_is_rolled_out_when_it_returns_and_so_is_an_agents_return(open_shop):
    shop = await open_shop(file("Good."))
    await finished(shop, file("Bad."))
    await shop.bot.rollback(to=shop.first)
    await shop.edit(file("Bad."))
    assert await shop.heard() == {"Good.", "Bad."}
    await shop.bot.finish_rollout()
    await shop.bot.send(modify("Good."))
    assert await shop.heard() == {"Good.", "Bad."}


@pytest.mark.parametrize("place", EVERYWHERE)
async def test_a_rollback_to_a_commit_gives_it_only_if_it_has_been_stable(open_shop, place):
    shop = await open_shop(file("First."), place)
    commits = {"First.": await shop.edit(file("Dropped."))}
    commits["Second."] = await shop.edit(file("Second."))
    await shop.bot.finish_rollout()
    await finished(shop, file("Third."))
    commits["Third."] = await shop.edit(file("Running."))
    for stable, commit in reversed(commits.items()):
        preview = await shop.bot.preview_rollback(to=commit)
        assert promised(preview["sides"]) == {stable}
        assert any("never been stable" in note for note in preview["notes"]) == (stable != "Second.")
        assert await shop.bot.rollback(to=commit) == "Rebuild successful"
        await shop.restart()
        assert await shop.heard() == {stable}


@pytest.mark.slow
async def test_no_rollback_of_the_overlay_uncovers_a_text_that_nobody_had(open_shop):
    shop = await open_shop(file("Good."))
    await shop.edit(file("Untried."))
    for text in ("Kept.", None, "Replaced.", "Last.", None):
        await (shop.bot.send(modify(text)) if text else shop.bot.finish_rollout())
    preview = await shop.bot.preview_rollback(last=True)
    await shop.bot.rollback(last=True)
    assert await shop.heard() == promised(preview["sides"]) == {"Kept."}
    await shop.move_to_a_fresh_clone()
    preview = await shop.bot.preview_rollback()
    await shop.bot.rollback()
    assert await shop.heard() == promised(preview["sides"]) == {"Good.", "Untried."}


@pytest.mark.slow
async def test_a_revert_of_a_self_change_releases_no_other(open_shop):
    shop = await open_shop(file("Base."))
    for text in ("One.", "Two."):
        await shop.bot.send(modify(text))
        change = shop.person.head()
        await shop.bot.finish_rollout()
    await shop.edit(file("Base.", tools={"add": code(1)}))
    await shop.revert(change)
    assert await shop.heard() == {"One."} and tools(shop) == [[], ["add"]]


async def test_a_promotion_waits_for_the_verdict_and_its_merge_changes_nothing_for_the_stable_side(open_shop):
    shop = await open_shop(file("Base."), "follow")
    await shop.bot.send(modify("Mine."))
    assert "being rolled out" in await shop.bot.promote()
    assert "promote" not in shop.forge.bare.git("branch")
    await shop.bot.finish_rollout()
    await shop.edit(file("Mine.", tools={"add": code(1)}))
    assert await shop.heard() == {"Mine."} and tools(shop) == [[], ["add"]]


@pytest.mark.slow
async def test_a_revert_of_one_of_two_commits_that_became_stable_together_reaches_everyone(open_shop):
    parts = file([{"file": "one.md"}, {"file": "two.md"}])
    shop = await open_shop({"bot.yaml": parts, "one.md": "Good.", "two.md": "Old."}, "follow")
    bad = await shop.edit({"one.md": "Bad."})
    await shop.edit({"two.md": "New."})
    await shop.bot.finish_rollout()
    await shop.revert(bad)
    assert await shop.heard() == {"Good. New."}


async def test_a_rollback_to_the_followed_branch_by_its_name_ends_a_pin(open_shop):
    shop = await open_shop(file("One.", rollout=None), "follow")
    await shop.edit(file("Two.", rollout=None))
    await shop.bot.rollback(to=shop.first)
    await shop.bot.rollback(to="main")
    assert await shop.heard() == {"Two."} and not shop.bot.status()["pinned"]
