"""`status` says in one sentence what serves, and why."""

import asyncio

import pytest

from support.crowd import file
from support.daemon import TOKEN
from support.directory import OPEN, modify
from support.internals import roll_back


def test_without_a_daemon_it_says_what_would_serve(agents, cli):
    agents.write("bot.yaml", OPEN)
    agents.write("broken.yaml", "modle: echo\n")
    lines = cli("status").out.splitlines()
    assert "bot: It is not running; once it is, everyone gets the files as they are now." in lines
    assert "broken: Nothing serves, because broken.yaml at line 1 has an error and no earlier version can run." in lines


@pytest.fixture
async def says(agents, serve, cli, monkeypatch):
    """`await says()` gives the sentence, which the command, the route and Python must agree on."""
    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)
    agents.write("bot.yaml", OPEN)
    server = await serve()

    async def says():
        sentence = server.runtime["bot"].status()["serving"]
        assert (await server.http.get("/api/agents/bot")).json()["serving"] == sentence
        assert f"bot: {sentence}" in (await asyncio.to_thread(cli, "status")).out.splitlines()
        return sentence

    says.runtime = server.runtime
    return says


@pytest.mark.slow
async def test_own_changes_a_rejected_file_and_a_suspension(says, agents, save):
    bot = says.runtime["bot"]
    assert await says() == f"Everyone gets version {agents.head()[:7]}, which is what its files say."
    await bot.send(modify("Be kind."))
    version, own = f"version {agents.head()[:7]}", "with the agent's own changes to instructions"
    assert await says() == f"Everyone gets {version}, which is what its files say {own}."
    await save(says.runtime, {"bot.yaml": "modle: echo\n"})
    rest = f"gets {version} {own}, because the latest edit was rejected for an error in bot.yaml at line 1."
    assert await says() == f"Everyone {rest}"
    await bot.suspend()
    assert await says() == f"It is suspended and answers nobody; once it is resumed, everyone {rest}"


@pytest.mark.slow
async def test_a_rollout_and_a_held_edit(says, agents, save):
    bot = says.runtime["bot"]
    await save(says.runtime, {"bot.yaml": file("Good.")})
    if bot.status()["rollout"]:
        await bot.finish_rollout()
    await save(says.runtime, {"bot.yaml": file("Bad.")})
    rollout = bot.status()["rollout"]
    stable = f"version {rollout['stable'][:7]}"
    assert await says() == (
        f"{rollout['percent']:g}% of customers get the new version {agents.head()[:7]} and the rest get {stable}, "
        "because the change is still being tried."
    )
    await bot.abort_rollout()
    why = "the edit of instructions was tried and stopped, so it is held back"
    assert await says() == f"Everyone gets {stable}, because {why}."


@pytest.mark.slow
async def test_a_pin(agents, start, save):
    agent = "instructions_file: shared.md\n"
    for path, text in {"bot.yaml": agent, "other.yaml": agent, "shared.md": "Good."}.items():
        agents.write(path, text)
    runtime = await start()
    good = agents.head()
    await save(runtime, {"shared.md": "Bad."})
    await roll_back(runtime, to=good)
    why = f"it was rolled back to {good[:7]} and stays there until its files change"
    assert runtime["bot"].status()["serving"] == f"Everyone gets version {agents.head()[:7]}, because {why}."
