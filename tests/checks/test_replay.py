"""`replay`: a real conversation under another revision."""

import asyncio
import json

import pytest

from agentsd import Runtime
from support.changing import base
from support.directory import call, modify
from support.provider import Answer, tool_names
from turns.test_photos import parts, photo, seen


@pytest.fixture
def old(agents, provider):
    tools = "tools: {mkdir: {import: 'os:makedirs'}}\n"
    agents.init().write("bot.yaml", base("Old.") + provider.model(max_retries=0) + tools)
    commit = agents.commit()
    agents.write("bot.yaml", agents.read("bot.yaml").replace("Old.", "New."))
    agents.commit()
    return commit


async def replay(server, **body):
    response = await server.http.post("/api/agents/bot/replay", json={"conversation": "c"} | body)
    assert response.status_code == 200, response.text
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")][1:]


async def test_tools_answer_as_recorded_and_nothing_happens_again(agents, old, provider, serve, tmp_path):
    server = await serve()
    bot, made = server.runtime["bot"], tmp_path / "made"
    await bot.send(call("mkdir", name=str(made)), "c")
    await bot.send(modify("Mine."), "c")
    made.rmdir()
    offered, before = tool_names(provider.requests[0]), (agents.head(), await bot.messages("c"))
    turns = await replay(server, at=old)
    results = [message["content"] for message in before[1] if message["role"] == "tool"]
    assert [turn["replayed"]["reply"] for turn in turns] == [f"[Old.] {result}" for result in results]
    assert [turn["real"]["tools"] for turn in turns] == [["mkdir"], ["modify_instructions"]]
    assert tool_names(provider.requests[-1]) == offered
    provider.script.append(Answer(calls=[("mkdir", {"name": str(made / "other")})]))
    [turn] = await replay(server, at=old, limit=1)
    assert "does not run in a rehearsal" in turn["replayed"]["reply"]
    assert not made.exists()
    assert (agents.head(), await bot.messages("c"), bot.config.instructions) == (*before, "Mine.")


async def test_the_model_sees_the_photos_again(old, provider, serve):
    server, photos = await serve(), [photo(1, 100), photo(2, 100)]
    for each in photos:
        await server.runtime["bot"].send(parts(each), "c")
    provider.requests.clear()
    assert [turn["replayed"]["error"] for turn in await replay(server, at=old)] == [None, None]
    assert seen(provider) == photos


async def test_a_turn_without_an_answer_is_shown_and_an_outage_ends_the_replay(old, provider, serve):
    server = await serve()
    for text in ("one", "two"):
        await server.runtime["bot"].send(text, "c")
    provider.script.append(Answer(status=503))
    [event] = await replay(server, at=old)
    assert "error" in event
    usual = provider.respond
    provider.respond = lambda body: (
        usual(body) if body["messages"][-1]["content"] == "two" else Answer(calls=[("mkdir", {"name": "x"})])
    )
    first, second = (turn["replayed"] for turn in await replay(server, at=old))
    assert (first["reply"], bool(first["error"]), second["reply"]) == (None, True, "[Old.] two")
    for body, status in [({"conversation": "nope"}, 404), ({"conversation": "c", "at": "nope"}, 404), ({}, 400)]:
        assert (await server.http.post("/api/agents/bot/replay", json=body)).status_code == status


async def test_the_replies_stand_side_by_side_without_a_daemon(agents, old, cli):
    async with Runtime(agents.path) as runtime:
        await runtime["bot"].send("hello", "c")
    done = await asyncio.to_thread(cli, "replay", "bot", "c", "--at", old, "--dir", agents.path)
    assert done.code == 0, done.err
    assert " ".join(done.out.split()).endswith(f"| replayed, at {old[:7]} [New.] hello | [Old.] hello")
