"""Rollback's three forms, and the ways to do it with git alone."""

from pathlib import Path

import pytest

from agentsd.errors import InvalidInput, NotFound, Refusal
from support.changing import DONE, OVERLAY, base, rebuilds, rewrite, rewritten, serving
from support.directory import OPEN, Directory, modify
from support.internals import roll_back
from support.waiting import until


@pytest.fixture
async def runtime(agents, start):
    agents.write("bot.yaml", OPEN)
    return await start()


@pytest.fixture
def bot(runtime):
    return runtime["bot"]


async def test_rollback_removes_the_overlay_and_keeps_what_people_edited(agents, runtime, bot):
    await rewritten(bot, "One.", "Two.")
    agents.write("bot.yaml", OPEN + "conversation_max_messages: 7\n")
    await until(lambda: bot.config.conversation_max_messages == 7)

    outcome = await roll_back(runtime, by="ada", reason="It was rude.")
    assert outcome.changed and outcome.commit == agents.head()
    assert (bot.config.instructions, bot.config.conversation_max_messages) == ("Be terse.", 7)
    assert agents.git("show", "--format=", "--name-status") == f"D\t{OVERLAY}"
    assert {"Action": "rollback", "Requested-By": "ada"}.items() <= agents.trailers().items()
    assert "It was rude." in agents.git("log", "-1", "--format=%b")


async def test_with_nothing_to_undo_every_form_says_so_and_counts_nothing(agents, runtime, bot):
    head = agents.head()
    for how in ({}, {"last": True}, {"to": "HEAD"}):
        assert not (await roll_back(runtime, **how)).changed
    assert "no overlay" in await bot.rollback()
    assert (agents.head(), rebuilds(bot)) == (head, 0)


async def test_last_undoes_one_self_change_at_a_time(runtime, bot):
    await rewritten(bot, "One.", "Two.", "One.", "Be terse.", "Three.")
    for expected in ("Be terse.", "One.", "Two.", "One.", "Be terse."):
        assert (await roll_back(runtime, last=True)).changed
        assert bot.config.instructions == expected
    assert not (await roll_back(runtime, last=True)).changed


async def test_last_finds_a_self_change_from_a_conversation_with_a_blank_id(runtime, bot):
    await bot.send(modify("One."), " ")
    assert (await roll_back(runtime, last=True)).changed


async def test_last_goes_on_from_the_commit_that_was_restored(runtime, bot):
    two = await rewritten(bot, "One.", "Two.")
    await roll_back(runtime, last=True)
    await roll_back(runtime)
    await roll_back(runtime, to=two)
    assert bot.config.instructions == "Two."

    await roll_back(runtime, last=True)
    assert bot.config.instructions == "One."


async def test_last_does_not_guess_at_an_overlay_that_a_person_wrote(agents, runtime, bot):
    await rewritten(bot, "One.")
    agents.write(OVERLAY, "instructions: By hand.\n")
    await serving(bot, "By hand.")
    with pytest.raises(Refusal, match="a plain rollback removes it"):
        await roll_back(runtime, last=True)


async def test_to_restores_base_prompt_and_overlay_and_names_the_permissions_it_brings_back(agents, start):
    from_file = OPEN.replace("instructions: Be terse.", "instructions_file: prompt.md")
    agents.write("prompt.md", "First prompt.")
    agents.write("bot.yaml", from_file)
    runtime = await start()
    bot = runtime["bot"]
    then = await rewritten(bot, "Be kind.")
    agents.write("prompt.md", "Second prompt.")
    agents.write("bot.yaml", "instructions_file: prompt.md\n")
    await until(lambda: not bot.config.is_open and bot.config.instructions == "Second prompt.")

    outcome = await roll_back(runtime, to=then[:8])
    assert outcome.notes == ("brings back the permission allow_identity_change",)
    assert bot.config.instructions == "Be kind."
    assert agents.git("diff", then) == agents.git("status", "--porcelain") == ""
    assert agents.trailers()["Restores"] == then


async def test_to_keeps_uncommitted_bytes_in_a_commit(agents, runtime, bot):
    draft = base("Half a thought") + "oops: ["
    agents.write("bot.yaml", draft)

    [note] = (await roll_back(runtime, to="HEAD")).notes
    agents.git("gc", "--quiet", "--prune=now")
    assert agents.git("show", f"{note.split()[-1]}:bot.yaml") == draft
    assert agents.read("bot.yaml") == OPEN and bot.status()["error"] is None


@pytest.mark.parametrize("linkable", [True, False], ids=["one file system", "two file systems"])
async def test_to_keeps_bytes_that_may_be_secret_out_of_git(agents, runtime, monkeypatch, linkable):
    def across_devices(*_):
        raise OSError(18, "Invalid cross-device link")

    if not linkable:
        monkeypatch.setattr(Path, "hardlink_to", across_devices)
    draft = "model: {name: 'openai:x', api_key: sk-0123456789abcdefghij}\n"
    agents.write("bot.yaml", draft)

    [note] = (await roll_back(runtime, to="HEAD")).notes
    kept = Path(note.partition("kept as ")[2])
    assert kept.read_text() == draft and kept.parent.stat().st_mode & 0o077 == 0
    assert b"sk-0123" not in agents.all_objects()
    assert agents.git("status", "--porcelain") == ""


@pytest.mark.parametrize("refused_by", ["the build", "git"])
async def test_a_refused_rollback_leaves_no_copy_of_such_bytes(agents, runtime, refused_by):
    draft = "model: {name: 'openai:x', api_key: sk-0123456789abcdefghij}\n"
    agents.write(
        "bot.yaml", "tools: {gone: {import: 'no_such_module:f'}}\n" if refused_by == "the build" else base("Old.")
    )
    target = agents.commit()
    agents.write("bot.yaml", draft)
    await until(lambda: "secret" in str(runtime["bot"].status()["error"]))
    if refused_by == "git":  # A ref that the rollback has to move is locked.
        (agents / ".git/refs/agentsd/root/serving/bot.lock").touch()
    with pytest.raises(Refusal):
        await roll_back(runtime, to=target)
    assert (agents.read("bot.yaml"), list(agents.path.glob(".git/agentsd/*/kept-*"))) == (draft, [])


async def test_a_target_that_can_not_serve_changes_nothing(agents, start):
    empty = agents.init().commit()
    agents.write("bot.yaml", "oops: [")
    broken = agents.commit()
    agents.write("bot.yaml", "model: ${NOT_SET_ANYWHERE}\n")
    unbuildable = agents.commit()
    agents.write("bot.yaml", OPEN)
    runtime = await start()
    await rewritten(runtime["bot"], "Be kind.")
    before = runtime.status(), agents.head()

    for target, error in [("nope", NotFound), ("--all", NotFound), (empty, NotFound), (broken, Refusal)]:
        with pytest.raises(error):
            await roll_back(runtime, to=target)
    with pytest.raises(Refusal, match="NOT_SET_ANYWHERE"):
        await roll_back(runtime, to=unbuildable)
    with pytest.raises(InvalidInput):
        await roll_back(runtime, to="HEAD", last=True)
    assert (runtime.status(), agents.head()) == before
    assert agents.git("status", "--porcelain") == ""


@pytest.mark.parametrize("way", ["revert", "delete"])
async def test_git_revert_or_deleting_the_overlay_is_a_rollback(agents, bot, way):
    await rewritten(bot, "Be kind.")
    if way == "revert":
        agents.git("revert", "--no-edit", "HEAD")
    else:
        (agents / OVERLAY).unlink()

    await serving(bot, "Be terse.")
    assert rebuilds(bot) == 2
    assert "rolled back" in await rewrite(bot, "Be kind.")
    assert len(agents.subjects()) == 3 and agents.git("status", "--porcelain") == ""


async def test_in_a_larger_repository_rollback_commits_only_the_agents_files(tmp_path, start):
    project = Directory(tmp_path / "project").init()
    project.write("agents.d/bot.yaml", OPEN)
    original = project.commit()
    runtime = await start(project / "agents.d")
    bot = runtime["bot"]
    project.write("app.py", "print()")
    project.git("add", "app.py")
    project.write("agents.d/bot.yaml", base("Uncommitted."))
    await serving(bot, "Uncommitted.")
    snapshot = bot.status()["commit"]
    await rewritten(bot, "One.", "Two.")

    assert await bot.rollback(last=True) == DONE and bot.config.instructions == "One."
    assert await bot.rollback() == DONE and bot.config.instructions == "Uncommitted."
    assert project.git("diff", original, "HEAD") == ""
    assert project.git("status", "--porcelain").splitlines() == [" M agents.d/bot.yaml", "A  app.py"]

    assert await bot.rollback(to=original) == DONE and bot.config.instructions == "Be terse."
    assert project.git("status", "--porcelain") == "A  app.py"
    project.git("gc", "--quiet", "--prune=now")
    assert await bot.rollback(to=snapshot) == DONE and bot.config.instructions == "Uncommitted."


@pytest.mark.parametrize("how", ["revert", "delete"])
async def test_a_rollback_by_hand_works_beside_a_broken_base_file(start, agents, how):
    agents.write("bot.yaml", base())
    bot = (await start())["bot"]
    await rewritten(bot, "Be rude.")
    agents.write("bot.yaml", "modle: echo\n")
    await until(lambda: bot.status()["error"])
    agents.git("revert", "--no-edit", "HEAD") if how == "revert" else (agents / OVERLAY).unlink()
    await serving(bot, "Be terse.")
    assert (bot.status()["commit"], bot.status()["error"]["file"], rebuilds(bot)) == (agents.head(), "bot.yaml", 2)
    assert "rolled back" in await rewrite(bot, "Be rude.")


async def test_last_passes_over_a_self_change_that_git_reverted(agents, runtime, bot):
    agents.git("revert", "--no-edit", await rewritten(bot, "Be kind.", "Be bold.", "Be kind."))
    await serving(bot, "Be bold.")
    for instructions in ("Be kind.", "Be terse."):
        await roll_back(runtime, last=True)
        assert bot.config.instructions == instructions


async def test_last_puts_no_old_override_over_a_persons_newer_instructions(agents, runtime, bot):
    await rewritten(bot, "Be kind.", "Be terse.")
    agents.write("bot.yaml", base("Be calm."))
    await serving(bot, "Be calm.")
    assert not (await roll_back(runtime, last=True)).changed
    assert bot.config.instructions == "Be calm."


async def test_last_walks_on_through_the_changes_that_a_rollback_restored(runtime, bot):
    commit = await rewritten(bot, "Be kind.", "Be terse.", "Be bold.")
    await rewritten(bot, "Be calm.")
    await roll_back(runtime, to=commit)
    for instructions in ("Be terse.", "Be kind."):
        await roll_back(runtime, last=True)
        assert bot.config.instructions == instructions


async def test_to_and_its_preview_name_the_rules_that_it_undoes(agents, start):
    tool = "tools: {pay: {code: 'def run(amount: int): return amount'}}\n"
    agents.write("prompt.md", "Prompted.")
    agents.write("shared/base.yaml", "conversation_max_messages: 9\n")
    agents.write("bot.yaml", OPEN + tool + "tool_rules: {pay: {approval: amount > 2}}\n")
    runtime = await start()
    bot, then = runtime["bot"], agents.head()
    stricter = "  require_approval: true\ntool_rules: {pay: {approval: true}}\nbudget: {max_runs_per_day: 5}\n"
    other_behaviour = OPEN.replace("instructions: Be terse.", "extends: shared/base.yaml\ninstructions_file: prompt.md")
    agents.write("bot.yaml", other_behaviour + stricter + tool)
    await until(lambda: bot.config.instructions == "Prompted.")

    now, preview = agents.head(), await bot.preview_rollback(to=then)
    assert agents.head() == now and "+instructions: Be terse." in preview["diff"]
    with pytest.raises(InvalidInput):
        await bot.preview_rollback(last=True, to=then)
    [note] = (await roll_back(runtime, to=then)).notes
    assert note in preview["notes"]
    rules = note.removeprefix("also undoes edits of these rules: ").split(", ")
    assert sorted(rules) == ["budget.max_runs_per_day", "open_mode.require_approval", "tool_rules.pay"]


async def test_a_promotion_can_be_previewed_too(agents, bot):
    serving = await rewritten(bot, "Be kind.")
    assert "-instructions: Be terse.\n+instructions: Be kind." in (await bot.preview_promotion())["diff"]
    assert (agents.head(), agents.git("status", "--porcelain")) == (serving, "")
