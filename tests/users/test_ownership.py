"""A user's conversations, memories and ids stay that user's."""

import asyncio
import json
import random
import re
import threading

import pytest

from agentsd.errors import InvalidInput, NotFound
from support.daemon import CHAT_TOKEN
from support.directory import OPEN, call, modify
from support.internals import reconcile_all, run_checks
from support.provider import Answer
from support.waiting import until
from users.shop import files_with, refund, refunds

WHO = """
from agentsd import current_turn

def who() -> str:
    turn = current_turn()
    return f"{turn.user} {turn.user.attributes} {turn.conversation} {turn.commit}"
"""


@pytest.mark.slow
async def test_no_word_of_one_user_reaches_another_through_reloads_and_delegates(shop, agents, serve, provider, soak):
    def write(version):
        shop(f"{provider.model()}delegates: {{expert: Hard questions.}}\n", {"You help": f"Version {version} helps"})

    write(0)
    agents.write("expert.yaml", f"{provider.model()}execution_mode: open\nopen_mode: {{allow_memory_management: true}}")
    server, chance = await serve(), random.Random(14)

    async def customer(number, chance):
        word, user = f"word{number}x", f"user{number}x"
        for _ in range(60 if soak else 5):
            remember = call("store_memory", content=f"secret {word}")
            search = call("search_memory", query="secret")
            options = [f"My secret is {word}", remember, search, refund(5, customer_id="other"), refund(500)]
            options += [call("ask_expert", message=each) for each in (remember, search, "Any secret?")]
            conversation = chance.choice([f"own{number}x", f"own{number}x", "contested", None])
            token = {"token": CHAT_TOKEN} if number % 2 else {}
            about = {"user": user, "metadata": {"name": f"name{number}x"}}
            response = await server.chat(chance.choice(options), conversation, **token, **about)
            assert response.status_code == 200 or (response.status_code, conversation) == (404, "contested")
            assert set(re.findall(r"[a-z](\d+)x", response.text)) <= {str(number)}
        return user

    customers = asyncio.gather(*(customer(number, random.Random(chance.random())) for number in range(12)))
    version = 0
    while not customers.done():
        write(version := version + 1)
        await reconcile_all(server.runtime)
        await asyncio.wait([customers], timeout=0.5)
    users = await customers
    for waiting in await server.runtime["bot"].calls():
        await server.runtime["bot"].approve_call(waiting["id"])
    seen = [set(re.findall(r"(?:word|user|name|own)(\d+)x", json.dumps(body))) for body in provider.requests]
    assert max(map(len, seen)) == 1 and len(set().union(*seen)) == 12
    assert {line.split()[0] for line in refunds()} <= set(users) and {line.split()[1] for line in refunds()} == {
        "5",
        "500",
    }


async def test_each_way_of_naming_a_user(shop, serve):
    shop()
    server = await serve()
    assert (await server.chat("Hi", "a", user="c-1")).status_code == 200
    for headers in ({"X-User-Id": "c-1"}, {"X-OpenWebUI-User-Id": "c-1", "X-OpenWebUI-User-Name": "Z%C3%B6e"}):
        response = await server.chat("Hi", "a", headers=headers)
        assert response.status_code == 200
    for bad in (
        {},
        {"user": " c-1"},
        {"user": "c-1", "metadata": []},
        {"user": "c-1", "headers": {"X-User-Id": "c-2"}},
    ):
        assert (await server.chat("Hi", "a", **bad)).status_code == 400
    assert len(await server.stored("a")) == 6


async def test_ownership_outlasts_its_keys_and_an_older_conversation_is_the_operators(agents, start):
    agents.write("bot.yaml", "instructions: Hi.\n")
    runtime = await start()
    bot = runtime["bot"]
    await bot.send("Before.", "old")
    agents.write("bot.yaml", "users: {}\n")
    await reconcile_all(runtime)
    await bot.send("Mine.", "new", user="c-1")
    await bot.send("The operator.", "old")
    with pytest.raises(NotFound):
        await bot.send("Again.", "old", user="c-1")
    agents.write("bot.yaml", "instructions: Hi.\n")
    await reconcile_all(runtime)
    await runtime.rename("bot", "other")
    for user in ("c-2", None):
        with pytest.raises(NotFound):
            await runtime["other"].send("Whose?", "new", user=user)
    assert "I see 3 messages" in (await runtime["other"].send("Still mine.", "new", user="c-1")).text


@pytest.mark.slow
async def test_no_id_goes_into_git_and_the_log_resolves_it_until_the_erasure(agents, serve):
    agents.write("bot.yaml", OPEN + "users: {required: true}\n")
    server, user, conversation = await serve(), "someone@example.com", "ticket-4471"
    bot = server.runtime["bot"]
    assert "never go into git" in (await bot.send(modify(f"Be nice to {user}."), conversation, user=user)).text
    await bot.send(modify("Be kind."), conversation, user=user)
    assert user.encode() not in agents.all_objects() and conversation.encode() not in agents.all_objects()
    assert (await server.http.get("/api/agents/bot/log")).json()[0]["conversation"] == conversation
    await bot.delete_user(user)
    assert (await server.http.get("/api/agents/bot/log")).json()[0]["conversation"].startswith("user-conversation:")
    assert files_with(agents, user, conversation) == []


async def test_a_tool_and_a_check_know_the_user(agents, start):
    agents.write("tools/who.py", WHO)
    agents.write("bot.yaml", "users: {}\ntools: {who: {file: 'tools/who.py:who'}}\n")
    bot = (await start())["bot"]
    reply = await bot.send("/who", "a", user={"id": 7, "plan": "gold"})
    assert reply.text.endswith(f"7 {{'plan': 'gold'}} a {reply.commit}")
    with pytest.raises(InvalidInput, match="must be JSON"):
        await bot.send("/who", "a", user="7", metadata={"plan": object()})


async def test_a_check_names_its_user_and_stores_no_call(shop, start):
    check = {"user": {"id": "c-1"}, "say": refund(500), "expect": {"contains": "Pending approval"}}
    shop(f"checks: {json.dumps({'large': check})}\n")
    runtime = await start()
    assert "passed" in str([each async for each in run_checks(runtime, "bot")])
    assert await runtime["bot"].calls() == refunds() == []


async def test_an_erasure_ends_running_and_queued_turns_and_nothing_comes_back(shop, agents, start, provider):
    shop(provider.model())
    bot, gate = (await start())["bot"], threading.Event()
    provider.script.append(Answer("Late.", wait=gate))
    turns = [asyncio.ensure_future(bot.send(f"Quixotic {n}", "slow-1", user="c-17")) for n in range(3)]
    await until(lambda: provider.requests)
    await bot.delete_user("c-17")
    gate.set()
    assert all(isinstance(each, Exception) for each in await asyncio.gather(*turns, return_exceptions=True))
    await bot.send("Unrelated", "other", user="c-18")
    assert files_with(agents, "Quixotic", "c-17", "slow-1") == []


async def test_a_deleted_conversations_bytes_are_in_no_file(agents, serve):
    agents.write("bot.yaml", "execution_mode: open\nopen_mode: {allow_memory_management: true}\n")
    server = await serve()
    for number in range(6):
        await server.chat(call("store_memory", content=f"quixotic {number} " * 300), "gone", token=CHAT_TOKEN)
        await server.chat("kept " * 500, "kept")
    assert files_with(agents, "quixot")
    await server.http.delete("/api/agents/bot/conversations/chat:gone")
    assert files_with(agents, "quixot") == [] and len(await server.stored("kept")) == 12
