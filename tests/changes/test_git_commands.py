"""Everyday git commands beside a live runtime: what they bring is loaded, and never committed again."""

import asyncio

import pytest

from changes.live import (
    BROKEN,
    OPEN_BOT,
    base,
    blocked,
    changes,
    looked,
    rejected,
    rewrites_itself,
    serves,
    serves_commit,
)
from support.directory import Directory
from support.waiting import until


@pytest.fixture
def history(agents):
    """`main` says One and then Two. `other` parts from One and says Other."""
    agents.init().write("bot.yaml", base("One."))
    one = agents.commit("one")
    agents.git("checkout", "-b", "other")
    agents.write("bot.yaml", base("Other."))
    other = agents.commit("other")
    agents.git("checkout", "main")
    agents.write("bot.yaml", base("Two."))
    return {"one": one, "other": other, "two": agents.commit("two")}


@pytest.fixture
async def runtime(history, start):
    return await start()


@pytest.fixture
def git(agents):
    """Git, while the runtime goes on running."""
    return lambda *arguments, **options: asyncio.to_thread(agents.git, *arguments, **options)


@pytest.mark.parametrize(
    ("command", "instructions", "subjects"),
    [
        ("checkout other", "Other.", ["other", "one"]),
        ("checkout --detach other", "Other.", ["other", "one"]),
        ("reset --hard HEAD~", "One.", ["one"]),
        ("revert --no-edit HEAD", "One.", ['Revert "two"', "two", "one"]),
        ("merge -X theirs -m merged other", "Other.", ["merged", "two", "one"]),
    ],
)
async def test_what_a_command_brings_serves_from_its_commit(agents, runtime, git, command, instructions, subjects):
    await git(*command.split())
    await serves(runtime, instructions)
    await serves_commit(runtime, agents.head())
    await looked(runtime)
    assert (agents.subjects("--first-parent"), changes(agents)) == (subjects, [])


@pytest.mark.parametrize("command", ["reset --keep HEAD~", "reset --merge HEAD~", "revert --no-edit HEAD"])
async def test_commands_that_trust_the_index_work_straight_after_our_commit(agents, runtime, git, command):
    agents.write("bot.yaml", base("Three."))
    await serves(runtime, "Three.")
    await git("diff-index", "--exit-code", "HEAD")
    await git(*command.split())
    await serves(runtime, "Two.")


@pytest.mark.parametrize("how", ["--ff-only", "--rebase"])
async def test_a_pull_is_loaded_and_not_committed_again(agents, runtime, git, tmp_path, how):
    agents.git("clone", "--quiet", ".", tmp_path / "theirs")
    theirs = Directory(tmp_path / "theirs")
    theirs.write("bot.yaml", base("Pulled."))
    theirs.commit("theirs")
    ours = ["mine: add agent"] if how == "--rebase" else []
    if ours:
        agents.write("mine.yaml", base("Mine."))
        await serves(runtime, "Mine.", "mine")
    await git("pull", how, theirs.path, "main")
    await serves(runtime, "Pulled.")
    await serves_commit(runtime, agents.head())
    await looked(runtime, "mine")
    assert (agents.subjects(), changes(agents)) == ([*ours, "theirs", "two", "one"], [])
    assert ("mine" in runtime) == bool(ours)


@pytest.mark.slow
async def test_a_checkout_starts_and_stops_the_agents_of_a_branch(agents, runtime, git):
    await git("checkout", "-b", "more")
    agents.write("extra.yaml", base("Extra."))
    commit = await serves(runtime, "Extra.", "extra")
    await git("checkout", "main")
    await until(lambda: "extra" not in runtime)
    assert agents.subjects() == ["two", "one"]
    await git("checkout", "more")
    await serves(runtime, "Extra.", "extra")
    await serves_commit(runtime, commit, "extra")
    assert agents.head() == commit


async def test_stash_and_pop_take_a_snapshot_out_and_put_it_back(agents, history, start, git):
    runtime = await start(commit_edits=False)
    agents.write("bot.yaml", base("Trying."))
    await serves(runtime, "Trying.")
    await git("stash")
    assert await serves(runtime, "Two.") == history["two"]
    await git("stash", "pop")
    await serves(runtime, "Trying.")
    assert (agents.head(), changes(agents)) == (history["two"], [" M bot.yaml"])


@pytest.mark.slow
async def test_stashing_a_broken_file_clears_the_error(agents, history, runtime, git):
    agents.write("bot.yaml", BROKEN)
    await rejected(runtime)
    await git("stash")
    await until(lambda: runtime["bot"].status()["error"] is None)
    await git("stash", "pop")
    await rejected(runtime)
    assert runtime["bot"].status()["commit"] == agents.head() == history["two"]


@pytest.mark.parametrize(("how", "left"), [("--soft", "M  bot.yaml"), ("--mixed", " M bot.yaml")])
async def test_a_reset_that_keeps_the_files_is_not_undone(agents, history, runtime, start, git, how, left):
    await git("reset", how, "HEAD~")
    await looked(runtime)
    await runtime.stop()
    assert await serves(await start(), "Two.") == history["two"]
    assert (agents.head(), changes(agents)) == (history["one"], [left])


async def test_every_commit_that_served_outlives_amend_reset_and_gc(agents, runtime, git):
    agents.write("bot.yaml", base("Three."))
    served = await serves(runtime, "Three.")
    await git("commit", "--amend", "--message", "reworded")
    await looked(runtime)
    assert agents.subjects() == ["reworded", "two", "one"]
    await git("reset", "--hard", "other")
    await serves(runtime, "Other.")
    await serves_commit(runtime, agents.head())
    await git("reflog", "expire", "--expire=now", "--all")
    await git("gc", "--quiet", "--prune=now")
    assert "Three." in agents.git("show", f"{served}:bot.yaml")

    agents.write("bot.yaml", base("After gc."))
    assert await serves(runtime, "After gc.") == agents.head()
    agents.git("fsck", "--strict")


async def test_staged_files_go_live_and_wait_for_the_users_commit(agents, history, runtime, git):
    await git("checkout", "other", "--", "bot.yaml")
    assert await serves(runtime, "Other.") not in history.values()
    agents.write("bot.yaml", base("Refined."))
    await serves(runtime, "Refined.")
    assert (agents.head(), changes(agents)) == (history["two"], ["MM bot.yaml"])
    await git("commit", "--all", "--message", "mine")
    await serves_commit(runtime, agents.head())
    assert agents.subjects() == ["mine", "two", "one"]


async def test_an_edit_that_the_user_commits_while_it_is_built_is_not_committed_twice(
    agents, runtime, tmp_path, monkeypatch
):
    (tmp_path / "commits_on_import.py").write_text(
        "import subprocess\nsubprocess.run(['git', 'commit', '-am', 'mine'], cwd='agents.d')\ndef tool(): ...\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    agents.write("bot.yaml", base("Quick.") + "tools: {tool: {import: 'commits_on_import:tool'}}\n")
    assert await serves(runtime, "Quick.") == agents.head()
    assert agents.subjects() == ["mine", "two", "one"]


@pytest.mark.parametrize("operation", ["merge", "rebase"])
async def test_a_conflict_changes_nothing_until_it_is_resolved(agents, history, runtime, git, operation):
    await git(operation, "other", check=False)
    await blocked(runtime, f"a {operation} is in progress")
    agents.write("bot.yaml", base("Resolved."))
    await git("add", "bot.yaml")
    await looked(runtime)
    assert (await runtime["bot"].send("Still there?")).commit == history["two"]

    await git("-c", "core.editor=true", operation, "--continue")
    head = agents.head()
    await serves_commit(runtime, head)
    await until(lambda: runtime["bot"].status()["blocked"] is None)
    assert (runtime["bot"].config.instructions, agents.head(), changes(agents)) == ("Resolved.", head, [])


async def test_a_start_in_the_middle_of_a_merge_serves_the_last_good_revision(agents, history, runtime, start, git):
    await runtime.stop()
    await git("merge", "other", check=False)
    runtime = await start()
    assert (await runtime["bot"].send("Hello")).commit == history["two"]
    await git("merge", "--abort")
    await until(lambda: runtime["bot"].status()["blocked"] is None)
    assert (runtime["bot"].status()["error"], runtime["bot"].status()["reload_count"]) == (None, 0)


async def test_an_edit_on_a_detached_head_waits_for_a_branch(agents, history, runtime, git):
    await git("checkout", "--detach")
    agents.write("bot.yaml", base("Waiting."))
    await looked(runtime)
    await blocked(runtime, "detached")
    assert runtime["bot"].status()["commit"] == agents.head() == history["two"]
    await git("switch", "--create", "topic")
    assert await serves(runtime, "Waiting.") == agents.git("rev-parse", "topic")
    assert agents.git("rev-parse", "main") == history["two"]


async def test_git_clean_takes_neither_conversations_nor_the_overlay(agents, start, git):
    agents.write("bot.yaml", OPEN_BOT)
    runtime = await start()
    await rewrites_itself(runtime, "Mine.")
    said = await runtime["bot"].messages()
    await git("clean", "-ffdx")
    await runtime.stop()
    runtime = await start()
    assert (runtime["bot"].config.instructions, await runtime["bot"].messages()) == ("Mine.", said)
