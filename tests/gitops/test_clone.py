"""The clone is the daemon's own, is disposable, and leads nowhere else."""

import shutil

import pytest

from agentsd.errors import InvalidInput, Unavailable
from agentsd.settings import Settings
from support.changing import base, rewritten, serving
from support.directory import Directory


async def test_no_link_or_path_in_a_repository_reads_a_file_outside_it(forge, follow, tmp_path):
    outside, person = Directory(tmp_path / "outside"), forge.person
    outside.write("bot.yaml", "version: 1\ninstructions: Outside.\n")
    links = {
        "linked.yaml": outside.write("base.yaml", "instructions: Outside.\n"),
        "prompt.md": "../outside/base.yaml",
        "prompts": outside.path,
        "overlays": outside.path,
        ".env": outside.write("env", "AGENTSD_MAX_MODEL_CALLS=1\n"),
    }
    for name, target in links.items():
        (person / name).symlink_to(target)
    paths = ("prompt.md", "prompts/base.yaml", "../outside/base.yaml", outside / "base.yaml", ".git/config")
    files = {f"by-path-{n}.yaml": f"instructions_file: {path}\n" for n, path in enumerate(paths)}
    forge.push(files | {"bot.yaml": base()})
    runtime = await follow(tmp_path / "clone")
    for name in ("linked", *(file.removesuffix(".yaml") for file in files)):
        assert (runtime[name].status()["state"], bool(runtime[name].status()["error"])) == ("failed", True)
    assert runtime["bot"].config.instructions == "Be terse."
    await rewritten(runtime["bot"], "Be kind.")
    assert "Outside." in outside.read("bot.yaml")
    assert not any(path.is_symlink() for path in (tmp_path / "clone").iterdir())
    assert b"Outside." not in Directory(tmp_path / "clone").all_objects()


async def test_a_path_must_be_a_real_folder_of_the_repository(forge, follow, agents):
    agents.write("bot.yaml", base())
    (forge.person / "team").symlink_to(agents)
    forge.push({})
    with pytest.raises(Unavailable, match="has no folder team"):
        await follow(path="team")
    for path in ("../agents.d", "team/../..", str(agents.path), ".git"):
        with pytest.raises(InvalidInput, match="inside the repository"):
            await follow(path=path)


async def test_a_repositorys_env_file_sets_nothing_even_from_inside_the_clone(forge, follow, tmp_path, monkeypatch):
    forge.push({"bot.yaml": base(), ".env": "AGENTSD_PORT=1\n"})
    await (await follow(tmp_path / "clone")).stop()
    for place in (tmp_path, tmp_path / "clone"):
        monkeypatch.chdir(place)
        settings = Settings.load(dir=tmp_path / "clone")
        assert (settings.port, settings.follow.get_secret_value()) == (8417, forge.url)


async def test_a_directory_with_other_files_or_another_repository_is_refused_and_untouched(forge, follow, agents):
    forge.push({"bot.yaml": base()})
    agents.write("notes.txt", "Mine.")
    for directory in (agents, forge.person, Directory(agents / "empty").init()):
        before = {path: path.stat().st_mtime_ns for path in directory.path.rglob("*")}
        with pytest.raises(InvalidInput, match="holds other files"):
            await follow(directory.path)
        assert {path: path.stat().st_mtime_ns for path in directory.path.rglob("*")} == before


async def test_conversations_and_self_changes_outlive_a_deleted_clone(forge, follow, tmp_path):
    forge.push({"bot.yaml": base()})
    runtime = await follow(tmp_path / "clone")
    await runtime["bot"].send("Remember me.")
    await rewritten(runtime["bot"], "Be kind.")
    await runtime.stop()
    shutil.rmtree(tmp_path / "clone")
    (tmp_path / "clone/.git/agentsd").mkdir(parents=True)  # All that a start had made when it was cut short.
    bot = (await follow(tmp_path / "clone"))["bot"]
    assert (bot.config.instructions, (await bot.messages("default"))[0]["content"]) == ("Be kind.", "Remember me.")


async def test_a_commit_dated_past_the_year_9999_is_deployed(forge, follow, monkeypatch):
    monkeypatch.setenv("GIT_AUTHOR_DATE", "@999999999999 +0000")
    forge.push({"bot.yaml": base("From afar.")})
    await serving((await follow())["bot"], "From afar.")
