"""`instructions_file` names a file that can be versioned with the agent."""

import pytest

from config.loading import load, refusal
from support.waiting import until

BASE = "model: echo\ninstructions_file: {}\n"


@pytest.mark.parametrize("written", ["prompts/a.md", "./prompts//a.md", "prompts\\a.md", "other/../prompts/a.md"])
def test_a_path_starts_at_the_directory(written):
    assert load(BASE.format(written), {"prompts/a.md": "no: {x} ${y}"}).config.instructions == "no: {x} ${y}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encoding_and_line_ends_do_not_reach_the_model(encoding):
    assert load(BASE.format("a.md"), {"a.md": "Ä\r\nb\r\n".encode(encoding)}).config.instructions == "Ä\nb\n"


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        *((path, "stays inside") for path in ("../a.md", "/a.md", "~/a.md", "a/../../a.md", "''")),
        *((path, ".env") for path in (".env", "a/.ENV.local", "prod.env", ".git/config")),
        *((path, "overlay") for path in ("overlays/bot.yaml", "Overlays/bot.yaml")),
        ("a.md\xa0", "no-break space"),
        ("missing.md", "missing.md does not exist"),
        ("blank.md", "blank.md is empty"),
        ("a.md\ninstructions: Be terse.", "not both"),
    ],
)
def test_a_file_that_will_not_do_is_refused_at_its_line(written, cause):
    error = refusal(BASE.format(written), {"a.md": "Be kind.", "blank.md": " \n"})
    assert cause in error.message
    assert (error.file, error.line) == ("bot.yaml", 2)


async def test_links_and_ignored_files_are_held_to_the_same_rules(agents, start, tmp_path):
    (tmp_path / "outside.md").write_text("Outside text.")
    agents.write(".env", "NOTE=Private text.\n")
    agents.write(".gitignore", "ignored.md\n")
    agents.write("ignored.md", "Ignored text.")
    (agents / "outside.md").symlink_to(tmp_path / "outside.md")
    (agents / "private.md").symlink_to(".env")
    for name in ("ignored", "outside", "private"):
        agents.write(f"{name}.yaml", BASE.format(f"{name}.md"))
    runtime = await start()
    assert {each["name"]: each["state"] for each in runtime.status()} == dict.fromkeys(runtime, "failed")
    assert "git-ignored" in runtime["ignored"].status()["error"]["message"]
    assert b" text." not in agents.all_objects()


async def test_the_file_is_watched_and_committed_with_the_agent(agents, start):
    agents.write("bot.yaml", BASE.format("prompts/a.md"))
    bot = (await start())["bot"]
    assert "does not exist" in bot.status()["error"]["message"]
    for text in ("Be terse.", "Be kind."):
        agents.write("prompts/a.md", text)
        await until(lambda text=text: bot.status()["commit"] and bot.config.instructions == text)
        assert agents.git("show", f"{bot.status()['commit']}:prompts/a.md") == text
