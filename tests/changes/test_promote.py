"""Promote folds the overlay into the files that people write."""

import pytest

from support.directory import OPEN, Directory, modify
from support.waiting import until

DONE = "Rebuild successful"
COMMENTED = "# Night shift\nmodel:   ${NOBODY_SET_THIS:-echo}\n\n" + OPEN.replace("terse.", "terse.  # agreed")
FROM_FILE = OPEN.replace("instructions: Be terse.", "instructions_file: prompt.md")


@pytest.fixture
def changed(agents, start):
    async def changed(base, text="Be kind.", directory=agents, **settings):
        directory.write("bot.yaml", base)
        bot = (await start(directory, **settings))["bot"]
        await bot.send(modify(text))
        assert bot.config.instructions == text
        return bot

    return changed


async def test_one_commit_moves_the_overlay_into_the_base_file_and_keeps_its_layout(agents, changed):
    bot = await changed(COMMENTED)
    before, messages = agents.head(), await bot.messages()
    assert await bot.promote() == DONE
    assert agents.read("bot.yaml") == COMMENTED.replace("terse", "kind")
    assert agents.git("diff", "--name-status", before, "HEAD").split() == ["M", "bot.yaml", "D", "overlays/bot.yaml"]
    assert (agents.git("rev-parse", "HEAD~"), agents.trailers()["Action"]) == (before, "promote")
    assert agents.git("status", "--porcelain") == ""
    assert (bot.status()["commit"], bot.status()["rebuild_count"]) == (agents.head(), 0)
    assert await bot.messages() == messages

    assert "nothing to roll back" in await bot.rollback()
    assert "nothing to promote" in await bot.promote()
    assert bot.config.instructions == "Be kind."


async def test_the_agent_can_change_itself_again_and_roll_back_to_what_was_promoted(changed):
    bot = await changed(OPEN)
    await bot.promote()
    await bot.send(modify("Be loud."))
    assert bot.config.instructions == "Be loud."
    assert await bot.rollback() == DONE
    assert bot.config.instructions == "Be kind."


@pytest.mark.parametrize("text", ["One.\nTwo.\n", "One.\r\nTwo.\r\n"])
async def test_an_instructions_file_takes_the_text_in_its_own_encoding(agents, changed, text):
    agents.write("prompt.md", "Be terse.\r\n".encode("utf-8-sig"))
    bot = await changed(FROM_FILE, text)
    assert await bot.promote() == DONE
    assert (agents / "prompt.md").read_bytes() == "One.\r\nTwo.\r\n".encode("utf-8-sig")
    assert agents.read("bot.yaml") == FROM_FILE


@pytest.mark.parametrize(
    ("base", "settings", "cause"),
    [
        (FROM_FILE, {}, "prompt.md also holds the instructions of other"),
        (OPEN.replace("Be terse.", "&text Be terse.\ndescription: *text"), {}, "by hand"),
        (f"{OPEN}# {'note ' * 70}\n", {"max_file_bytes": 500}, "limit of 500 bytes"),
    ],
    ids=["shared file", "anchor", "size limit"],
)
async def test_a_promote_that_would_change_or_break_something_else_is_refused(agents, changed, base, settings, cause):
    agents.write("prompt.md", "Be terse.")
    agents.write("other.yaml", FROM_FILE)
    bot = await changed(base, "Be kind. " * 20, **settings)
    before = agents.head()
    answer = await bot.promote()
    assert answer.startswith("Error:")
    assert cause in answer
    assert (agents.head(), agents.git("status", "--porcelain")) == (before, "")


async def test_a_broken_base_file_is_not_overwritten(agents, changed):
    bot = await changed(OPEN)
    agents.write("bot.yaml", OPEN + "half: [\n")
    await until(lambda: bot.status()["error"])
    assert "mend the files of bot first" in await bot.promote()
    assert agents.read("bot.yaml").endswith("half: [\n")


async def test_a_promote_waits_for_git(agents, changed):
    bot = await changed(OPEN)
    agents.git("checkout", "--quiet", "--detach")
    assert (await bot.promote()).startswith("Error: git is busy")
    agents.git("checkout", "--quiet", "-")
    assert await bot.promote() == DONE


async def test_in_a_larger_repository_what_the_user_staged_stays_staged(changed, tmp_path):
    project = Directory(tmp_path / "project").init()
    project.commit()
    project.write("notes.txt", "mine")
    project.git("add", "notes.txt")
    bot = await changed(OPEN, directory=Directory(project / "agents.d"))
    assert await bot.promote() == DONE
    assert project.git("status", "--porcelain") == "A  notes.txt"
    assert "Be kind." in project.git("show", "HEAD:agents.d/bot.yaml")
