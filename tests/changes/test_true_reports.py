"""What previews, the log, `wait` and `plan` say is what happens."""

import os
import shutil
from pathlib import Path

import pytest

from agentsd.errors import Refusal, Unavailable
from support.changing import OVERLAY, base, rewrite, rewritten, stick
from support.directory import OPEN
from support.forge import Forge
from support.internals import reconcile, reconcile_all, reload
from support.waiting import until

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12\n"


@pytest.mark.parametrize(
    ("draft", "note", "line"),
    [
        ("# Ask before changing.\n" + base(), "overwrites bot.yaml", "-# Ask before changing."),
        ("instructions: [half", "overwrites bot.yaml, which does not serve", "-instructions: [half"),
    ],
    ids=["a comment", "a rejected draft"],
)
async def test_a_rollbacks_preview_names_all_that_it_overwrites(agents, serve, draft, note, line):
    agents.write("bot.yaml", base())
    server = await serve()
    first = agents.head()
    agents.write("bot.yaml", draft)
    await reconcile_all(server.runtime)
    preview = (await server.http.post("/api/agents/bot/rollback", json={"to": first, "dry_run": True})).json()
    assert (preview["files"], preview["notes"]) == (["bot.yaml"], [note])
    assert line in preview["files_diff"].split("\n")


@pytest.mark.parametrize(("how", "cause"), [("lock", "index.lock"), ("detached", "detached")])
async def test_a_promotions_preview_says_why_git_is_stuck(agents, serve, how, cause):
    agents.write("bot.yaml", base())
    server = await serve()
    await rewritten(server.runtime["bot"], "Mine.")
    stick(agents, how)
    response = await server.http.post("/api/agents/bot/promote", json={"dry_run": True})
    assert (response.status_code, response.json()["error"]["code"]) == (409, "git_busy")
    assert cause in response.json()["error"]["message"]


async def test_an_edit_without_a_git_identity_is_a_persons(agents, serve):
    Path(os.environ["GIT_CONFIG_GLOBAL"]).write_text("[user]\nuseConfigOnly = true\n")
    agents.write("bot.yaml", base())
    [entry] = (await (await serve()).http.get("/api/agents/bot/log")).json()
    assert (entry["by"], entry["author"]) == ("person", "a person without a git identity")


async def test_an_agent_object_decides_only_its_own_proposals(agents, start):
    for name in ("bot", "other"):
        agents.write(f"{name}.yaml", base() + "  require_approval: true\n")
    runtime = await start()
    await rewrite(runtime["other"], "Mine.")
    [proposal] = await runtime["other"].proposals()
    assert "is of other, and not of bot" in await runtime["bot"].approve(proposal["id"])
    with pytest.raises(Refusal, match="is of other"):
        await runtime["bot"].reject(proposal["id"])
    assert (runtime["other"].config.instructions, await runtime["other"].proposals()) == ("Be terse.", [proposal])


@pytest.mark.parametrize("gone", [".git", ".git/agentsd/root"])
async def test_a_deleted_state_fails_turns_and_backups_and_lets_no_second_daemon_in(agents, serve, start, cli, gone):
    agents.write("bot.yaml", base())
    server = await serve()
    ask = {
        "json": {"model": "bot", "messages": [{"role": "user", "content": "Hi."}]},
        "headers": {"X-Conversation-Id": "a"},
    }
    assert (await server.http.post("/v1/chat/completions", **ask)).status_code == 200
    shutil.rmtree(agents / gone)
    for response in (await server.http.post("/v1/chat/completions", **ask), await server.http.get("/readyz")):
        assert response.status_code == 503 and "was deleted" in response.json()["error"]["message"]
    assert cli("backup", "--dir", agents.path).code == 1
    with pytest.raises(Unavailable, match="another agentsd still runs"):
        await start()


async def test_loose_objects_are_packed_in_the_background(agents, start, monkeypatch):
    monkeypatch.setattr("agentsd.app.repacker._CHANGES_BETWEEN_LOOKS", 10)
    monkeypatch.setattr("agentsd_watcher.packs._LOOSE_IN_ONE_FOLDER", 0)
    agents.write("bot.yaml", base())
    bot = (await start())["bot"]
    await rewritten(bot, *(f"Number {number}." for number in range(21)))
    await until(lambda: agents.git("count-objects").startswith("0 "))  # Until then, fsck would race with the pruning.
    await rewritten(bot, "After the packing.")
    assert agents.git("fsck", "--no-dangling") == "" and len(agents.subjects()) == 23


async def test_wait_and_log_say_where_a_partly_rejected_commit_serves(agents, serve, cli):
    agents.init().write("bot.yaml", base())
    agents.write("other.yaml", base())
    first = agents.commit()
    server = await serve(commit_edits=False)
    agents.write("bot.yaml", base("New."))
    agents.write("other.yaml", "broken: [")
    second = agents.commit()
    found = (await server.http.get(f"/api/revisions/{second}")).json()
    assert (found["state"], found["serves"]) == ("rejected", ["bot"])
    await reload(server.runtime, "bot")
    await until(lambda: server.runtime["bot"].status()["commit"] == second)
    for name, commit in (("bot", second), ("other", first)):
        log = (await server.http.get(f"/api/agents/{name}/log")).json()
        assert [each["commit"] for each in log if each["serving"]] == [commit]
    starred = [each["serves"] for each in cli("log", "--json", "--dir", agents.path).json() if each["serving"]]
    assert starred == [["bot"], ["other"]]


@pytest.mark.slow
async def test_plan_calls_a_promotion_folded_and_shows_a_shared_line_once(agents, start, cli):
    agents.write("bot.yaml", base())
    agents.write("tone.md", "Be kind.\n")
    for number in range(12):
        agents.write(f"a{number}.yaml", f"description: Number {number}.\ninstructions_file: tone.md\n")
    runtime = await start()
    await rewritten(runtime["bot"], "Mine.")
    await runtime.stop()
    agents.write("bot.yaml", base("Mine."))
    agents.write("tone.md", "Be brief.\n")
    out = cli("plan", "--dir", agents.path).out
    assert "folds the agent's own instructions into the base files" in out and "drops" not in out
    assert out.count("Be brief.") == 1 and "a0, a1, a10, a11, a2" in out


async def test_an_lfs_pointer_is_refused_by_name(start, tmp_path):
    forge = Forge(tmp_path / "forge")
    forge.push({"bot.yaml": "instructions_file: prompt.md\n", "prompt.md": LFS_POINTER})
    error = (await start(tmp_path / "clone", follow=forge.url))["bot"].status()["error"]
    assert error["file"] == "prompt.md" and "Git LFS pointer" in error["message"]


@pytest.mark.slow
async def test_a_rejection_does_not_undo_what_a_self_change_wrote_meanwhile(agents, start):
    agents.write("bot.yaml", OPEN)
    runtime = await start()
    for number in range(10):
        agents.write("bot.yaml", f"broken{number}: [")
        rejecting = reconcile(runtime, "bot")
        await rewritten(runtime["bot"], f"During {number}.")
        await rejecting
        await rewritten(runtime["bot"], f"After {number}.")
    assert "After 9." in agents.read(OVERLAY)
