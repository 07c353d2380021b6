"""Which repository a directory uses, and what becomes of edits there."""

import shutil

import pytest

from agentsd.errors import Unavailable
from changes.live import BROKEN, OPEN_BOT, base, blocked, changes, rewrites_itself, serves, serves_commit, touched
from support.directory import Directory
from support.waiting import until


@pytest.fixture
def project(tmp_path):
    project = Directory(tmp_path / "project").init()
    project.write("app.py", "print()\n")
    project.write("agents.d/bot.yaml", OPEN_BOT)
    project.commit("first")
    return project


@pytest.fixture
def agents(project):
    return Directory(project / "agents.d")


async def test_inside_a_larger_repository_edits_are_snapshots_until_the_user_commits(project, agents, start):
    runtime, snapshots = await start(), {}
    for text in ("One.", "Two."):
        agents.write("bot.yaml", base(text))
        snapshots[text] = await serves(runtime, text)
    assert (project.subjects(), changes(project)) == (["first"], [" M agents.d/bot.yaml"])
    assert not (agents / ".git").exists()

    await serves_commit(runtime, project.commit("mine"))
    assert runtime["bot"].status()["reload_count"] == 2
    for text, commit in snapshots.items():
        assert text in project.git("show", f"{commit}:agents.d/bot.yaml")
        assert project.git("for-each-ref", "--contains", commit, "refs/agentsd/")


async def test_a_snapshot_is_the_last_good_revision_after_a_restart(agents, start):
    agents.write("bot.yaml", base("Uncommitted."))
    first = await start()
    snapshot = first["bot"].status()["commit"]
    await first.stop()
    agents.write("bot.yaml", BROKEN)
    assert await serves(await start(), "Uncommitted.") == snapshot


async def test_a_self_change_commits_the_overlay_and_not_the_users_edit(project, agents, start):
    agents.write("bot.yaml", OPEN_BOT + "conversation_max_messages: 7\n")
    runtime = await start()
    assert await rewrites_itself(runtime, "Mine.") == "Rebuild successful"
    assert (touched(project), changes(project)) == (["agents.d/overlays/bot.yaml"], [" M agents.d/bot.yaml"])
    commit = runtime["bot"].status()["commit"]
    assert "7" in project.git("show", f"{commit}:agents.d/bot.yaml")
    assert "Mine." in project.git("show", f"{commit}:agents.d/overlays/bot.yaml")


async def test_commit_edits_commits_inside_a_larger_repository(project, agents, start):
    runtime = await start(commit_edits=True)
    agents.write("bot.yaml", base("Committed."))
    assert await serves(runtime, "Committed.") == project.head()
    assert (touched(project), changes(project)) == (["agents.d/bot.yaml"], [])


async def test_without_commit_edits_a_repository_of_its_own_gets_only_snapshots(tmp_path, start):
    own = Directory(tmp_path / "own")
    own.write("bot.yaml", base("One."))
    runtime = await start(own, commit_edits=False)
    own.write("bot.yaml", base("Two."))
    assert "Two." in own.git("show", f"{await serves(runtime, 'Two.')}:bot.yaml")
    assert (own.git("branch"), changes(own)) == ("", ["?? bot.yaml"])


@pytest.mark.parametrize("pattern", ["local/", "local/*"])
async def test_an_ignored_directory_gets_a_repository_of_its_own(project, start, pattern):
    project.write(".gitignore", pattern + "\n")
    head, local = project.commit(), Directory(project / "local")
    local.write("bot.yaml", base("Local."))
    local.write(".env", "NAME=value\n")
    await start(local)
    assert (local.subjects(), changes(local)) == (["bot: add agent"], [])
    assert (project.head(), changes(project), project.git("for-each-ref", "refs/agentsd/")) == (head, [], "")


async def test_a_repository_with_other_object_ids_is_refused_by_name(tmp_path, start):
    other = Directory(tmp_path / "other")
    other.git("init", "--object-format=sha256")
    with pytest.raises(Unavailable, match="sha256"):
        await start(other)


async def test_work_trees_of_one_repository_run_side_by_side(project, agents, start, tmp_path):
    project.git("worktree", "add", "-b", "topic", tmp_path / "topic")
    topic = Directory(tmp_path / "topic")
    here, there = await start(), await start(topic / "agents.d")
    assert await rewrites_itself(there, "There.") == "Rebuild successful"
    assert there["bot"].status()["commit"] == project.git("rev-parse", "topic")
    assert (project.subjects(), changes(project), changes(topic)) == (["first"], [], [])
    assert (here["bot"].config.instructions, await here["bot"].messages()) == ("Be terse.", [])


async def test_agents_go_on_serving_while_their_directory_is_gone(project, agents, start):
    runtime = await start()
    agents.path.rename(project / "away")
    await blocked(runtime, "No such file")
    assert "Be terse." in (await runtime["bot"].send("Hello")).text
    shutil.rmtree(project / "away")
    agents.write("bot.yaml", base("Back."))
    await serves(runtime, "Back.")
    await until(lambda: runtime["bot"].status()["blocked"] is None)
