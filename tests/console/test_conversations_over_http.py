"""The routes that find, describe and stop conversations, on SQLite and on a cluster's node."""

import asyncio
import threading

import pytest

from support.daemon import CHAT_TOKEN
from support.directory import call
from support.forge import Forge
from support.internals import store_of
from support.provider import Answer
from support.repetition import first_is_quick
from support.waiting import until

BOT = "/api/agents/bot"
HANGING_TOOL = '''
import asyncio


async def hang() -> str:
    """Never returns."""
    await asyncio.Event().wait()
'''


@pytest.fixture(params=first_is_quick(["sqlite", "postgresql"]))
async def server(request, agents, provider, serve, tmp_path):
    more = "users: {}\ntools: {hang: {file: 'slow.py:hang'}}\ndelegates: {helper: Helps.}\n"
    files = {"bot.yaml": provider.model() + more, "helper.yaml": provider.model(), "slow.py": HANGING_TOOL}
    if request.param == "sqlite":
        for path, text in files.items():
            agents.write(path, text)
        return await serve()
    forge = Forge(tmp_path / "forge")
    forge.push(files)
    return await serve(follow=forge.url, database_url=request.getfixturevalue("postgres").new_database())


async def listed(server, path, field="id", **parameters):
    response = (await server.http.get(path, params=parameters)).raise_for_status()
    return [entry[field] for entry in response.json()], int(response.headers["X-Total-Count"])


async def read(server, conversation, agent="bot"):
    parameters = {"id": conversation, "allow_empty": True}
    return (await server.http.get(f"/api/agents/{agent}/conversations/", params=parameters)).raise_for_status().json()


async def unanswered(server):
    found = (await server.http.get(f"{BOT}/unanswered")).raise_for_status().json()
    return [(each["id"], each["running_seconds"] is not None, each["user"]) for each in found]


async def stop(server, conversation, agent="bot"):
    response = await server.http.post(f"/api/agents/{agent}/stop", json={"conversation": conversation})
    return response.raise_for_status().json()["changed"]


async def test_conversations_are_found_described_and_stopped(server, provider):
    """One scenario, because a cluster's node is slow to start."""
    await conversations_are_found_by_half_a_word_and_by_rating(server)
    await memories_and_users_are_paged_and_searched(server)
    await a_conversation_names_its_delegates_and_keeps_derived_keys_to_itself(server)
    await a_hanging_model_and_a_hanging_tool_are_stopped(server, provider)
    await the_caller_of_a_stopped_delegate_goes_on(server, provider)
    await a_failed_first_turn_is_listed_until_it_is_answered_or_erased(server, provider)


async def conversations_are_found_by_half_a_word_and_by_rating(server):
    path = f"{BOT}/conversations"
    text = "My billing and shipping cancellation for 88213"
    reply = await server.chat(text, "first", user="ann", token=CHAT_TOKEN)
    await server.chat("Hello", "..", user="Bob_1")
    await server.chat("Hello again", "ticket-77")

    assert await listed(server, path, limit=1, offset=1) == ([".."], 3)
    assert await listed(server, path, offset=9) == ([], 3)
    assert await listed(server, path, "preview") == (["Hello again", "Hello", text], 3)
    for word in ("billing", "shipping", "cancellation", "88213"):
        for length in range(3, len(word) + 1):
            assert await listed(server, path, query=word[:length], prefix=True) == (["chat:first"], 1), word[:length]
    assert await listed(server, path, query="882") == ([], 0)
    assert await listed(server, path, query="hel", prefix=True, limit=1) == ([".."], 2)
    for query, found in {"ket-7": ["ticket-77"], "bob_": [".."], "%": [], "\0": [], '"*': []}.items():
        assert await listed(server, path, query=query, prefix=True) == (found, len(found)), query

    rating = {"id": reply.json()["id"], "score": 0, "comment": "Wrong", "user": "ann"}
    as_chat = {"Authorization": f"Bearer {CHAT_TOKEN}"}
    (await server.http.post("/v1/feedback", json=rating, headers=as_chat)).raise_for_status()
    (await server.http.post("/v1/feedback", json={"id": rating["id"], "score": 1})).raise_for_status()
    assert await listed(server, path, "lowest_score", rated="bad") == ([0], 1)
    assert await listed(server, path, rated="bad", query="hello") == ([], 0)
    ratings = (await read(server, "chat:first"))["feedback"]
    assert [(each["by"], each["score"], each["comment"]) for each in ratings] == [("user", 0, "Wrong"), ("you", 1, "")]


async def memories_and_users_are_paged_and_searched(server):
    memory, path = store_of(server.runtime).memory, f"{BOT}/memories"
    for scope, content in (("", "Billing is monthly"), ("\x1fuser:ann", "Likes tea"), ("\x1fuser:.", "Likes milk")):
        await memory.store("bot", scope, content, [], 10)
    assert await listed(server, path, "content", limit=1, offset=2) == (["Billing is monthly"], 3)
    assert await listed(server, path, "content", query="billi", prefix=True) == (["Billing is monthly"], 1)
    assert await listed(server, path, "content", query="lik", prefix=True, limit=1) == (["Likes milk"], 2)

    assert await listed(server, "/api/users", limit=2) == ([".", "ann"], 3)
    [ann] = (await server.http.get("/api/users", params={"query": "AN"})).json()
    assert (ann["id"], ann["conversations"], ann["memories"]) == ("ann", 1, 1)
    overview = (await server.http.get("/api/users/ann", params={"brief": True})).json()
    assert (overview["conversations"][0]["id"], overview["memories"][0]["content"]) == ("chat:first", "Likes tea")
    (await server.http.delete("/api/users/", params={"id": "."})).raise_for_status()
    assert await listed(server, "/api/users") == (["ann", "Bob_1"], 2)


async def a_conversation_names_its_delegates_and_keeps_derived_keys_to_itself(server):
    await server.chat(call("ask_helper", message="Help"), "asks", headers={"Idempotency-Key": "mine"})
    await server.chat("Without a key", "asks")
    asks = await read(server, "asks")
    assert [message.get("idempotency_key") for message in asks["messages"]] == ["mine"] * 4 + [None] * 2
    [delegate] = asks["delegates"]
    assert (await read(server, delegate["id"], "helper"))["caller"] == {"agent": "bot", "id": "asks"}

    token = (await server.http.post("/api/tokens", json={"name": "lead", "role": "viewer", "agents": ["bot"]})).json()
    limited = await server.http.get(f"{BOT}/conversations/asks", headers={"Authorization": f"Bearer {token['token']}"})
    assert limited.json()["delegates"] == []
    assert (await server.http.get(f"{BOT}/conversations/none")).status_code == 404
    (await server.http.delete(f"{BOT}/conversations/", params={"id": ".."})).raise_for_status()
    assert (await read(server, ".."))["total"] == 0


async def a_hanging_model_and_a_hanging_tool_are_stopped(server, provider):
    assert not await stop(server, "slow")
    release = threading.Event()
    provider.script.append(Answer("Too late", wait=release))
    try:
        hanging = asyncio.create_task(server.chat("Hello?", "slow"))
        await until(lambda: not provider.script)
        assert (await read(server, "slow"))["running"]
        assert await unanswered(server) == [("slow", True, None)]
        assert await stop(server, "slow")
        stopped = await hanging
    finally:
        release.set()
    assert stopped.json()["error"]["message"] == "the turn was stopped"
    assert stopped.headers["x-should-retry"] == "false"

    hanging = asyncio.create_task(server.chat(call("hang"), "slow"))
    while not (await read(server, "slow"))["total"]:
        assert not hanging.done()
    waiting = asyncio.create_task(server.chat("Next", "slow"))
    assert await stop(server, "slow")
    assert ((await hanging).status_code, (await waiting).status_code) == (500, 200)
    assert not provider.refused
    assert "unknown" in (await read(server, "slow"))["messages"][2]["content"]


async def the_caller_of_a_stopped_delegate_goes_on(server, provider):
    [linked] = (await read(server, "asks"))["delegates"]
    release = threading.Event()
    provider.script += [Answer(calls=[("ask_helper", {"message": "More"})]), Answer("Too late", wait=release)]
    try:
        asking = asyncio.create_task(server.chat("Ask again", "asks"))
        await until(lambda: not provider.script)
        assert await stop(server, linked["id"], "helper")
        reply = (await asking).raise_for_status()
    finally:
        release.set()
    assert "was stopped" in reply.json()["choices"][0]["message"]["content"]


async def a_failed_first_turn_is_listed_until_it_is_answered_or_erased(server, provider):
    provider.script += [Answer("Refused", status=400)] * 2
    for user in ("eve", "max"):
        await server.chat("Hello?", f"of-{user}", user=user)
    assert await unanswered(server) == [("of-max", False, "max"), ("of-eve", False, "eve")]
    (await server.chat("Hello again?", "of-max", user="max")).raise_for_status()
    (await server.http.delete("/api/users/eve")).raise_for_status()
    assert await unanswered(server) == []
    (await server.http.delete(f"{BOT}/conversations/of-max")).raise_for_status()
    assert await unanswered(server) == []
