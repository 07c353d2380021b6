"""Promise 10: a user's words stay hers, whatever keys the file has, and an erasure finds them all."""

import json

from support.daemon import CHAT_TOKEN
from support.directory import call
from users.shop import files_with

REMEMBERS = "execution_mode: open\nopen_mode: {allow_memory_management: true}\n"


async def test_a_named_user_owns_her_words_on_an_agent_without_users(agents, serve):
    agents.write("bot.yaml", "instructions: Help.\n")
    server = await serve()
    await server.chat("I live at Quixote Lane 4.", "ticket-7", CHAT_TOKEN, user="ann-1")
    for other in ({"user": "bob-2"}, {"safety_identifier": "bob-2"}, {}):
        assert (await server.chat("What did I say?", "ticket-7", CHAT_TOKEN, **other)).status_code == 404
    assert (await server.chat("More.", "ticket-7", CHAT_TOKEN, safety_identifier="ann-1")).status_code == 200
    assert "Quixote" in (await server.http.get("/api/users/ann-1")).text
    assert (await server.http.delete("/api/users/ann-1")).json()["changed"]
    assert files_with(agents, "Quixote", "ann-1", "ticket-7") == []


async def test_memories_children_and_delegates_keep_users_apart(agents, serve, provider):
    more = "delegates: {expert: Hard questions.}\nprocesses: {scribe: {instructions: Write.}}\n"
    agents.write("bot.yaml", provider.model() + REMEMBERS + more)
    agents.write("expert.yaml", provider.model() + REMEMBERS)
    server = await serve()
    remember = call("store_memory", content="address Quixote Lane")
    for text, model in ((remember, "bot"), (call("ask_expert", message=remember), "bot"), ("Quixote", "bot.scribe")):
        assert (await server.chat(text, "a", model=model, user="ann-1")).status_code == 200
    assert "Quixote" in (await server.chat("My address?", "another", user="ann-1")).text

    provider.requests.clear()
    await server.chat("My address?", "b", user="bob-2")
    await server.chat(call("ask_expert", message="My address?"), "b", user="bob-2")
    assert (await server.chat("Hello", "a", model="bot.scribe", user="bob-2")).status_code == 404
    assert len(provider.requests) == 4 and "Quixote" not in json.dumps(provider.requests)
    await server.runtime.delete_user("ann-1")
    assert files_with(agents, "Quixote", "ann-1") == []
