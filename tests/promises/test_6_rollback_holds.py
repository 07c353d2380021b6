"""Promise 6: rollback holds."""

import pytest

from agentsd.changes import operations
from agentsd.errors import Refusal
from support.changing import DONE, OVERLAY, base, landed, rebuilds, rewrite, rewritten, serving, stick
from support.directory import OPEN, Directory, modify
from support.internals import roll_back
from support.provider import system_prompt
from support.waiting import until


@pytest.fixture(autouse=True)
def no_wait_for_locks(clock):
    clock.skip_pauses(operations)


@pytest.fixture
async def runtime(agents, start):
    agents.write("bot.yaml", OPEN)
    return await start()


@pytest.fixture
def bot(runtime):
    return runtime["bot"]


async def test_the_agent_is_told_and_may_not_repeat_what_was_undone(agents, start, provider):
    agents.write("bot.yaml", provider.model() + OPEN)
    runtime = await start()
    bot = runtime["bot"]
    await rewritten(bot, "Be curt.")
    changed = (await bot.send(modify("Be rude."))).commit
    assert "rolled back" not in system_prompt(provider.requests[-1])

    await roll_back(runtime)
    assert agents.git("rev-parse", "HEAD^") == changed
    for repeat in ("Be rude.", " Be  rude.\n", "Be curt."):
        assert "Error: this very change was rolled back" in (await bot.send(modify(repeat))).text
    assert "an operator rolled back" in system_prompt(provider.requests[-1])
    assert provider.requests[-1]["messages"][1]["content"] == modify("Be rude.")
    assert DONE in (await bot.send(modify("Be kind."))).text


async def test_taking_an_override_out_is_not_repeated_either(runtime, bot):
    await rewritten(bot, "Be kind.", "Be terse.")
    await roll_back(runtime, last=True)
    assert "an operator rolled back" in (await bot.send("Hello.")).text
    assert "rolled back" in await rewrite(bot, "Be terse.")


@pytest.mark.parametrize("committed", [False, True])
async def test_it_works_while_the_base_file_is_broken_and_outlasts_a_restart(agents, runtime, bot, start, committed):
    await rewritten(bot, "Be rude.")
    agents.write("bot.yaml", "oops: [")
    if committed:
        agents.commit()

    assert (await roll_back(runtime)).changed
    assert bot.config.instructions == "Be terse." and agents.read("bot.yaml") == "oops: ["
    await runtime.stop()
    bot = (await start())["bot"]
    assert bot.config.instructions == "Be terse." and bot.status()["error"]["file"] == "bot.yaml"

    agents.write("bot.yaml", OPEN)
    await until(lambda: not bot.status()["error"])
    assert "rolled back" in await rewrite(bot, "Be rude.")


async def test_it_mends_a_broken_overlay_and_keeps_its_bytes(agents, runtime, bot):
    await rewritten(bot, "Be rude.")
    agents.write(OVERLAY, "instructions: [unfinished")

    [note] = (await roll_back(runtime)).notes
    await until(lambda: not bot.status()["error"])
    assert bot.config.instructions == "Be terse."
    assert agents.git("show", f"{note.split()[-1]}:{OVERLAY}") == "instructions: [unfinished"


async def test_it_starts_an_agent_that_only_its_overlay_kept_down(agents, start):
    agents.write("bot.yaml", OPEN)
    agents.write(OVERLAY, "instructions: [")
    bot = (await start())["bot"]
    assert bot.status()["state"] == "failed"

    assert await bot.rollback(force=True) == DONE
    await until(lambda: not bot.status()["error"])
    assert "Be terse." in (await bot.send("Hello.")).text


async def test_a_rollback_that_git_can_not_write_changes_nothing(agents, runtime, bot):
    original = agents.head()
    agents.write("bot.yaml", base("Edited."))
    await serving(bot, "Edited.")
    head = await rewritten(bot, "Be rude.")
    index = agents / ".git/index"
    intact = index.read_bytes()
    index.write_bytes(b"not an index" * 20)

    with pytest.raises(Refusal, match="could not commit"):
        await roll_back(runtime, to=original)
    index.write_bytes(intact)
    assert (bot.config.instructions, rebuilds(bot), agents.head()) == ("Be rude.", 1, head)
    assert agents.git("status", "--porcelain") == ""


@pytest.mark.parametrize("restart", [False, True], ids=["running on", "restarted"])
@pytest.mark.parametrize("how", ["lock", "merge", "detached"])
async def test_while_git_is_stuck_it_is_live_at_once_and_reaches_the_branch_later(agents, runtime, start, how, restart):
    head = await rewritten(runtime["bot"], "Be rude.")
    free = stick(agents, how)

    outcome = await roll_back(runtime)
    assert "reaches the branch" in outcome.notes[-1]
    assert agents.head() == head and agents.git("for-each-ref", "--points-at", outcome.commit, "refs/agentsd/")
    if restart:
        await runtime.stop()
        runtime = await start()
    bot = runtime["bot"]
    assert "Instructions: Be terse." in (await bot.send("Hello.")).text
    await until(lambda: bot.status()["blocked"])

    free()
    await landed(agents, bot)
    assert agents.git("rev-parse", "HEAD^") == head and agents.trailers()["Action"] == "rollback"
    assert not (agents / OVERLAY).exists() and agents.git("status", "--porcelain") == ""
    assert (bot.status()["commit"], rebuilds(bot)) == (agents.head(), 2)
    assert "rolled back" in await rewrite(bot, "Be rude.")


async def test_git_getting_stuck_in_the_middle_does_not_refuse_it(agents, runtime, bot, monkeypatch):
    await rewritten(bot, "Be rude.")
    plan = operations.plan_rollback

    def plan_and_get_stuck(*arguments):
        change = plan(*arguments)
        (agents / ".git/index.lock").touch()
        return change

    monkeypatch.setattr(operations, "plan_rollback", plan_and_get_stuck)
    assert (await roll_back(runtime)).changed and bot.config.instructions == "Be terse."


async def test_each_deferred_rollback_lands_once_and_in_order(tmp_path, start):
    project = Directory(tmp_path / "project").init()
    project.commit()
    project.write("agents.d/bot.yaml", OPEN)
    runtime = await start(project / "agents.d")
    bot = runtime["bot"]
    await rewritten(bot, "One.", "Two.", "Three.", "Four.")

    for count, expected in [(2, "Two."), (1, "One.")]:
        head, free = project.head(), stick(project, "lock")
        for _ in range(count):
            await roll_back(runtime, last=True)
        free()
        await landed(project, bot)
        assert bot.config.instructions == expected and expected in project.read(f"agents.d/{OVERLAY}")
        assert len(project.subjects(f"{head}..")) == count


async def test_a_deferred_restore_lands_whole_after_a_conflicted_merge_is_aborted(agents, start):
    agents.init().write("bot.yaml", OPEN)
    good = agents.commit()
    agents.git("checkout", "--quiet", "-b", "side")
    agents.write("bot.yaml", base("Theirs."))
    agents.commit()
    agents.git("checkout", "--quiet", "main")
    agents.write("bot.yaml", base("Bad."))
    agents.commit()
    runtime = await start()
    assert "CONFLICT" in agents.git("merge", "side", check=False)

    await roll_back(runtime, to=good)
    agents.git("merge", "--abort")
    await landed(agents, runtime["bot"])
    assert agents.read("bot.yaml") == OPEN and runtime["bot"].config.instructions == "Be terse."


async def test_a_deferred_restore_lands_whole_on_return_from_an_older_commit(agents, runtime, bot):
    good, branch = agents.head(), agents.git("branch", "--show-current")
    for text in ("Worse.", "Worst."):
        agents.write("bot.yaml", base(text))
        await serving(bot, text)
    agents.git("checkout", "--quiet", "HEAD^")
    await serving(bot, "Worse.")

    await roll_back(runtime, to=good)
    agents.git("checkout", "--quiet", branch)
    await landed(agents, bot)
    assert agents.read("bot.yaml") == OPEN and bot.config.instructions == "Be terse."


async def test_an_edit_made_after_a_deferred_restore_outranks_it(agents, runtime, bot):
    original = agents.head()
    await rewritten(bot, "Be rude.")
    free = stick(agents, "lock")
    await roll_back(runtime, to=original)

    agents.write("bot.yaml", OPEN + "description: Newer.\n")
    free()
    await until(lambda: bot.config.description == "Newer.")
    assert bot.config.instructions == "Be terse." and not (agents / OVERLAY).exists()
