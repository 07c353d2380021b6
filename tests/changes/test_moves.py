"""When the agents or a clone move, the state follows, or the start is refused with the cause."""

import asyncio
import shutil

import pytest

from agentsd import Runtime
from agentsd.approvals.person import Person
from agentsd.errors import Unavailable
from support.changing import base, rewrite, rewritten
from support.directory import Directory
from support.forge import Forge
from support.internals import approvals_of, reload, roll_back


async def talk(directory, **settings):
    """Adds a turn, and returns how many the conversation has."""
    async with Runtime(directory, **settings) as runtime:
        await runtime["bot"].send("Hello.")
        return len(await runtime["bot"].messages()) // 2


@pytest.fixture
def project(tmp_path):
    project = Directory(tmp_path / "project").init()
    project.write("agents.d/bot.yaml", base())
    project.commit()
    return project


@pytest.mark.parametrize("how", ["git mv", "mv"])
async def test_the_state_follows_a_directory_within_its_repository(project, cli, how):
    async with Runtime(project / "agents.d") as runtime:
        await runtime["bot"].send("Hello.")
        await rewritten(runtime["bot"], "Be kind.")
    if how == "mv":
        (project / "agents.d").rename(project / "agents")
    else:
        project.git("mv", "agents.d", "agents")
        project.commit()
    for command in (["conversations", "list"], ["users", "delete", "ann"], ["backup"], ["status"]):
        done = await asyncio.to_thread(cli, *command, "--dir", project / "agents")
        assert "their state follows at the next" in done.out + done.err and bool(done.code) == (command != ["status"])

    async with Runtime(project / "agents") as runtime:
        assert "Be kind.\nI see 3 messages" in (await runtime["bot"].send("Hello.")).text
        await rewritten(runtime["bot"], "Be brief.")
        await roll_back(runtime)
    (project / "agents").rename(project / "agents.d")
    assert await talk(project / "agents.d") == 3


async def test_it_follows_a_whole_repository_and_from_the_root_into_a_folder(agents, tmp_path):
    agents.write("bot.yaml", base())
    assert await talk(agents) == 1
    moved = Directory(agents.path.rename(tmp_path / "moved"))
    assert await talk(moved) == 2
    (moved / "agents").mkdir()
    moved.git("mv", "bot.yaml", "agents")
    assert await talk(moved / "agents") == 3


@pytest.mark.slow
async def test_a_copy_and_other_agents_begin_empty_and_two_origins_are_refused(project):
    assert await talk(project / "agents.d") == 1
    shutil.copytree(project / "agents.d", project / "staging")
    assert await talk(project / "staging") == 1
    shutil.rmtree(project / "staging")
    (project / "agents.d").rename(project / "agents")
    project.write("other/helper.yaml", base())
    async with Runtime(project / "other") as runtime:
        assert await runtime["helper"].messages() == []
    with pytest.raises(Unavailable, match="several places") as refused:
        await talk(project / "agents")
    Directory(str(refused.value).partition("create the folder ")[2])
    assert await talk(project / "agents") == 1


async def test_the_old_folder_may_be_named_as_the_state_directory(project):
    assert await talk(project / "agents.d") == 1
    [state] = (file.parent for file in project.path.glob(".git/agentsd/*/state.db"))
    project.git("mv", "agents.d", "agents")
    assert [await talk(project / "agents", state_dir=state) for _ in range(2)] == [2, 3]


@pytest.mark.slow
async def test_a_start_is_refused_while_something_is_open_at_the_old_place(project):
    def write(instructions, rollout="rollout: {steps: [10]}\n", folder="agents.d"):
        project.write(f"{folder}/tried.yaml", f"instructions: {instructions}\n{rollout}")

    async def refusal():
        (project / "agents.d").rename(project / "agents")
        with pytest.raises(Unavailable) as refused:
            await talk(project / "agents")
        (project / "agents").rename(project / "agents.d")
        return str(refused.value)

    write("Be old.")
    project.write("agents.d/bot.yaml", base() + "  require_approval: true\n")
    project.commit()
    async with Runtime(project / "agents.d") as runtime:
        await runtime["bot"].send("Hello.")
        await rewrite(runtime["bot"], "Be bold.")
        write("Be new.")
        await reload(runtime, "tried")
        [proposal] = runtime["bot"].status()["proposals"]
    cause = await refusal()
    assert "tried has `rollout`" in cause and f"the proposal {proposal} of bot waits" in cause

    write("Be old.", rollout="")
    async with Runtime(project / "agents.d") as runtime:
        await approvals_of(runtime).reject(proposal, Person("Maria"), "No.")
        assert "still runs" in await refusal()
    (project / "agents.d").rename(project / "agents")
    async with Runtime(project / "agents") as runtime:
        assert len(await runtime["bot"].messages()) == 2
        assert "rejected" in await rewrite(runtime["bot"], "Be bold.")
        write("Be old.", folder="agents")
        await reload(runtime, "tried")
    async with Runtime(project / "agents") as runtime:
        assert "Be old." in (await runtime["tried"].send("Hello.")).text


async def test_it_follows_a_clone_that_moves_or_is_made_again_for_another_path(tmp_path):
    forge = Forge(tmp_path)
    forge.push({"agents.d/bot.yaml": base(), "agents/bot.yaml": base()})
    following = {"follow": forge.url, "path": "agents.d", "push": False}
    assert await talk(tmp_path / "clone", **following) == 1
    moved = (tmp_path / "clone").rename(tmp_path / "moved")
    assert await talk(moved, **following) == 2
    assert await talk(shutil.copytree(moved, tmp_path / "copy"), **following) == 1
    shutil.rmtree(moved)
    assert await talk(moved, **following | {"path": "agents"}) == 3

    (moved / ".git/agentsd/clone").unlink()  # as in a clone that an earlier release made
    with pytest.raises(Unavailable, match="If the clone was moved"):
        await talk(moved.rename(tmp_path / "again"), **following | {"path": "agents"})
