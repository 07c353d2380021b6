"""`show`, History and Configuration say what each side gets, and never the newest files in its place."""

import asyncio

import pytest

from support.crowd import PLACES, file
from support.daemon import TOKEN
from support.directory import Directory, modify
from support.internals import reconcile_all

AGENT = "/api/agents/bot"


def changed(diff):
    return [line for line in diff.splitlines() if line.startswith(("+", "-"))]


@pytest.fixture
async def shop(agents, serve):
    agents.write("bot.yaml", file("Good."))
    server = await serve()

    async def get(path, **parameters):
        return (await server.http.get(AGENT + path, params=parameters)).raise_for_status().json()

    async def edit(text):
        agents.write("bot.yaml", text)
        await reconcile_all(server.runtime)
        return agents.head()

    server.get, server.edit, server.bot = get, edit, server.runtime["bot"]
    return server


async def test_each_route_and_show_name_the_side(shop, agents, cli, monkeypatch):
    async def show(*flags):
        return await asyncio.to_thread(cli, "show", "bot", "--no-defaults", *flags)

    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)
    first, _ = agents.head(), await shop.edit("# A line more.\n" + file("Bad."))
    texts = [(await shop.get("/config", **side))["instructions"] for side in ({}, {"side": "candidate"})]
    assert texts == ["Good.", "Bad."] and shop.bot.config.instructions == "Good."
    stable, candidate = (await show()).out.split("---\n")
    assert (
        "The stable side" in stable and "Good." in stable and "The candidate side" in candidate and "Bad." in candidate
    )

    await shop.bot.abort_rollout()
    assert await shop.get("/sides") == shop.bot.sides() and shop.bot.sides()["stable"]["commit"] == first
    assert (await shop.http.get(f"{AGENT}/config?side=candidate")).status_code == 404
    [field] = [each for each in await shop.get("/fields") if each["field"] == "instructions"]
    assert (field["text"], field["line"], field["commit"]) == ("Good.", 1, first)
    shown = (await show()).out
    assert "held since an abort: instructions" in shown and "Bad." not in shown
    assert (await show("--json", "--side", "files")).json()["instructions"] == "Bad."


async def test_without_a_daemon_show_and_status_keep_the_hold_through_an_edit(open_shop, cli):
    shop = await open_shop(file("Good."))
    await shop.edit(file("Bad."))
    await shop.bot.abort_rollout()
    await shop.close()
    shop.person.write("bot.yaml", file("Bad.", budget={}))
    shown, status = [await asyncio.to_thread(cli, each, "bot", "--dir", shop.path) for each in ("show", "status")]
    assert "Good." in shown.out and "budget" in shown.out and "Bad." not in shown.out
    assert "instructions: held as" in status.out


async def test_history_has_each_commits_effect_on_each_side(shop, agents):
    async def effect(commit):
        return changed((await shop.get(f"/commits/{commit}"))["diff"])

    good, bad = "instructions: Good.", "instructions: Bad."
    edit = await shop.edit(file("Bad."))
    assert await effect(edit) == ["--- before, candidate", "+++ after, candidate", f"-{good}", f"+{bad}"]
    assert [each["side"] for each in await shop.get("/log")] == ["candidate", "stable"]
    rule = await shop.edit(file("Bad.", description="New."))
    assert await effect(rule) == ["--- before", "+++ after", "+description: New."]
    assert [each["side"] for each in await shop.get("/log")] == [None, "candidate", "stable"]
    await shop.bot.abort_rollout()
    assert await effect(agents.head()) == ["--- before, candidate", "+++ after, candidate", f"-{bad}", f"+{good}"]
    assert [each["side"] for each in await shop.get("/log")] == [None, None, None, "stable"]
    await shop.bot.finish_rollout()
    assert await effect(agents.head()) == ["--- before", "+++ after", f"-{good}", f"+{bad}"]


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
async def test_the_candidate_stays_the_commit_that_began_the_rollout(open_shop, cli, place):
    shop = await open_shop(file("Good."), place)
    listed = []
    for text in (file("Bad."), file("Bad.", description="New.")):
        await shop.edit(text)
        entries = (await asyncio.to_thread(cli, "log", "bot", "--json", "--dir", shop.path)).json()
        listed += [each["commit"] for each in entries if each["side"] == "candidate"]
    assert listed == [listed[0]] * 2


@pytest.mark.slow
async def test_a_late_decision_is_told_what_became_of_the_rollout(shop, agents):
    async def refusal(ending, seen):
        return (await shop.http.post(f"{AGENT}/rollout/{ending}", json={"expect": seen})).json()["error"]["message"]

    await shop.edit(file("Bad."))
    running = (await shop.get("/rollout"))["id"]
    await shop.bot.abort_rollout()
    assert await refusal("finish", running) == "it has been aborted meanwhile"
    assert "aborted already" in await refusal("abort", running)
    await shop.bot.finish_rollout()
    assert "although its rollout was aborted" in agents.git("log", "-1")
    assert "has ended meanwhile" in await refusal("finish", running)


@pytest.fixture
async def larger(tmp_path, serve):
    """A larger repository, in which an edit serves that is not committed."""
    agents = Directory(Directory(tmp_path / "project").init() / "agents.d")
    agents.write("bot.yaml", file("Committed.", rollout=None))
    agents.commit()
    server = await serve(directory=agents)
    agents.write("bot.yaml", file("Uncommitted.", rollout=None))
    await reconcile_all(server.runtime)
    server.agents = agents
    return server


async def test_a_self_change_beside_an_uncommitted_edit_is_one_entry_with_its_figures(larger):
    async def get(path):
        return (await larger.http.get(AGENT + path)).json()

    bot = larger.runtime["bot"]
    await bot.send(modify("Rated."), "maker")
    change, served = larger.agents.head(), bot.status()["commit"]
    for number in range(5):
        await bot.feedback(await bot.send("Hi", f"customer-{number}"), 0)
    log = await get("/log")
    assert [each["action"] for each in log] == ["modify_instructions", "edit", None] and log[0]["serving"]
    assert (await get(f"/commits/{served}"))["side"] == "stable"
    await bot.send(modify("Another."), "maker")
    assert [each["action"] for each in await get("/log")] == ["modify_instructions"] * 2 + ["edit", None]
    [stats] = [each for each in await get("/stats/by-change") if each["commit"] == change]
    assert (stats["feedback"]["count"], stats["served_as"]) == (5, [served])


async def test_a_change_that_commits_an_uncommitted_edit_says_so_beforehand(larger):
    bot, note = larger.runtime["bot"], "also commits your uncommitted edit of bot.yaml"
    committed = larger.agents.head()
    await bot.send(modify("Mine."))
    change = larger.agents.head()
    assert note in (await bot.preview_promotion())["notes"]
    larger.agents.write("bot.yaml", file("Later.", rollout=None))
    await reconcile_all(larger.runtime)
    assert note not in (await bot.preview_rollback(to=committed))["notes"]
    assert note in (await bot.preview_rollback(to=change))["notes"]
    assert note in (await larger.http.post(f"{AGENT}/rollback", json={"to": change})).json()["notes"]
    assert "Uncommitted." in larger.agents.git("show", "HEAD:./bot.yaml")


@pytest.mark.parametrize("drafts", [[], ["Draft."], ["Draft.", "One."]])
async def test_a_rollback_to_another_agents_commit_gives_what_served_then(open_shop, drafts):
    files = {"bot.yaml": file([{"file": "shared.md"}], rollout=None), "other.yaml": file("Other.", rollout=None)}
    shop = await open_shop(files | {"shared.md": "One."}, "larger")
    for text in drafts[:1]:
        await shop.edit({"shared.md": text})
    await shop.runtime["other"].send(modify("Mine."))
    others = shop.person.head()
    for text in drafts[1:]:
        assert await shop.edit({"shared.md": text}) == others
    await shop.edit({"shared.md": "Two."})
    await shop.bot.rollback(to=others)
    assert await shop.heard() == {["One.", *drafts][-1]}


async def test_the_log_keeps_a_verdict_through_a_rename(shop, agents):
    await shop.edit(file("Bad."))
    await shop.runtime["bot"].abort_rollout()
    aborted = agents.head()
    (await shop.http.post(f"{AGENT}/rename", json={"name": "desk"})).raise_for_status()
    assert aborted in [each["commit"] for each in (await shop.http.get("/api/agents/desk/log")).json()]


async def test_status_and_plan_say_how_a_hold_ends(open_shop, cli):
    shop = await open_shop(file("Good."))
    await shop.edit(file("Bad."))
    await shop.bot.abort_rollout()
    await shop.close()
    assert "undo the edit in the files" in (await asyncio.to_thread(cli, "status", "--dir", shop.path)).out
    shop.person.write("bot.yaml", file("Good."))
    assert "instructions: no longer held" in (await asyncio.to_thread(cli, "plan", "--dir", shop.path)).out
