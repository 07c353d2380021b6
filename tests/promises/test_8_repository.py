"""Promise 8: the repository stays the user's."""

import pytest

from changes.live import OPEN_BOT, base, blocked, changes, looked, rewrites_itself, serves, touched
from support.waiting import until


@pytest.fixture(autouse=True)
def committed(agents):
    agents.init().write("bot.yaml", OPEN_BOT)
    agents.write("staged.txt", "old\n")
    agents.write("edited.txt", "old\n")
    agents.commit()


async def change_in_every_way(agents, runtime):
    agents.write("bot.yaml", OPEN_BOT.replace("Be terse.", "Edited."))
    await serves(runtime, "Edited.")
    assert await rewrites_itself(runtime, "Mine.") == "Rebuild successful"
    assert await runtime["bot"].rollback() == "Rebuild successful"


async def test_what_the_user_has_staged_or_edited_stays_so(agents, start):
    agents.write("staged.txt", "staged\n")
    agents.write("overlays/notes.txt", "staged\n")
    agents.git("add", "--all")
    agents.write("staged.txt", "and edited again\n")
    agents.write("edited.txt", "edited\n")
    agents.write("untracked.txt", "new\n")
    before = changes(agents), agents.git("diff"), agents.git("diff", "--cached")
    await change_in_every_way(agents, await start())
    assert (changes(agents), agents.git("diff"), agents.git("diff", "--cached")) == before
    assert [touched(agents, f"HEAD~{n}") for n in (2, 1, 0)] == [["bot.yaml"], *[["overlays/bot.yaml"]] * 2]
    assert agents.git("log", "-3", "--format=%an").splitlines() == ["Operator", "bot (agent)", "Operator"]
    agents.git("fsck", "--strict")


async def test_no_hook_is_run_and_nothing_is_signed(agents, start, tmp_path):
    for hook in ("pre-commit", "commit-msg", "post-commit", "reference-transaction", "post-index-change"):
        agents.write(f".git/hooks/{hook}", f"#!/bin/sh\necho {hook} >> {tmp_path}/ran\nexit 1\n").chmod(0o755)
    agents.git("config", "commit.gpgSign", "true")
    await change_in_every_way(agents, await start())
    assert not (tmp_path / "ran").exists()


async def test_commits_are_made_where_git_has_no_identity(agents, start, tmp_path):
    (tmp_path / "gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    await change_in_every_way(agents, await start())
    assert agents.git("log", "-3", "--format=%an").splitlines() == ["agentsd", "bot (agent)", "agentsd"]


@pytest.mark.parametrize("by", ["autocrlf", "attribute"])
async def test_line_ends_that_git_converts_are_no_edit_and_are_committed_as_git_would(agents, start, by):
    if by == "autocrlf":
        agents.git("config", "core.autocrlf", "true")
    else:
        agents.write(".git/info/attributes", "*.yaml text eol=crlf\n")
    (agents / "bot.yaml").unlink()
    agents.git("checkout", "bot.yaml")
    head, runtime = agents.head(), await start()
    assert runtime["bot"].status()["commit"] == agents.head() == head

    agents.write("bot.yaml", (agents / "bot.yaml").read_bytes().replace(b"Be terse.", b"Edited."))
    edit = await serves(runtime, "Edited.")
    assert (changes(agents), agents.git("diff", "--numstat", head, edit)) == ([], "1\t1\tbot.yaml")
    assert await rewrites_itself(runtime, "Mine.") == "Rebuild successful"
    assert (changes(agents), runtime["bot"].status()["commit"]) == ([], agents.head())

    await runtime.stop()
    serving = agents.head()
    agents.commit("unrelated")
    assert await serves(await start(), "Mine.") == serving


async def test_an_executable_file_leaves_the_status_clean(agents, start):
    agents.write("new.yaml", base("New.")).chmod(0o755)
    await start()
    assert (touched(agents), changes(agents)) == (["new.yaml"], [])


@pytest.mark.parametrize("lock", ["index.lock", "refs/heads/main.lock"])
async def test_a_stale_lock_is_left_alone_and_the_waiting_edit_goes_on_after_it(agents, start, lock):
    runtime, head = await start(), agents.head()
    file = agents.write(f".git/{lock}", "")
    agents.write("bot.yaml", OPEN_BOT.replace("Be terse.", "Waited."))
    await blocked(runtime, lock)
    await looked(runtime)
    assert (await runtime["bot"].send("Hello")).commit == agents.head() == head
    file.unlink()
    assert await serves(runtime, "Waited.") == agents.head()
    await until(lambda: runtime["bot"].status()["blocked"] is None)


async def test_an_edit_that_met_a_lock_does_not_wait_for_the_next_rescan(agents, start):
    runtime = await start(rescan_seconds=3600, file_events=False)
    file = agents.write(".git/index.lock", "")
    agents.write("bot.yaml", base("Waited."))
    await looked(runtime)
    file.unlink()
    await serves(runtime, "Waited.")


@pytest.mark.parametrize(("command", "why"), [("checkout --detach", "detached"), ("bisect start", "a bisect")])
async def test_a_self_change_is_refused_while_git_is_stuck(agents, start, command, why):
    runtime, head = await start(), agents.head()
    agents.git(*command.split())
    result = await rewrites_itself(runtime, "Mine.")
    assert result.startswith("Error:") and why in result
    await blocked(runtime, why)
    assert (agents.head(), changes(agents), runtime["bot"].status()["rebuild_count"]) == (head, [], 0)
