"""Who may speak in a conversation, and how an erasure follows a user's words to where they were copied."""

import asyncio
import json

import pytest

from agentsd.errors import NotFound
from support.daemon import CHAT_TOKEN
from support.directory import OPEN, call, modify
from support.internals import missions_judged, reconcile_all, store_of
from support.provider import Answer
from support.waiting import until
from users.shop import files_with, refund, refunds, screenshot

SHARED = "users: {shared: true}\nexecution_mode: open\nopen_mode: {allow_memory_management: true}\n"
LEARNS = OPEN + "  allow_feedback_review: true\n  allow_memory_management: true\n  require_approval: true\n"
CART = """
from langchain_core.runnables import RunnableConfig

def cart(config: RunnableConfig) -> str:
    return "{user_id} in {thread_id}".format(**config["configurable"])
"""


async def test_a_conversation_without_an_owner_goes_to_the_next_user_unless_it_is_a_triggers(agents, start):
    agents.write("bot.yaml", "triggers: {news: {type: event, topic: news, conversation: desk}}\n")
    runtime = await start()
    bot = runtime["bot"]
    await bot.send("Before I signed in.", "visit")
    assert "I see 3 messages" in (await bot.send("Now I have.", "visit", user="ann")).text
    await bot.publish("news", "Hello")
    await until(lambda: bot.messages("desk"))
    agents.write("bot.yaml", "instructions: The trigger is gone.\n")
    await reconcile_all(runtime)
    for conversation in ("visit", "desk", "trigger:other", "delegate:1"):
        with pytest.raises(NotFound):
            await bot.send("Mine?", conversation, user="bob")
    await bot.delete_user("ann")
    assert await bot.messages("visit") == []


async def test_a_child_has_its_parents_rules_for_users_and_budgets(agents, serve):
    rules = "users: {required: true}\nbudget: {per_user: {max_runs_per_day: 1}}\n"
    agents.write("bot.yaml", rules + "processes: {scribe: {instructions: Write.}}\n")
    server = await serve()
    asked = [("a", {}), ("a", {"user": "ann"}), ("a", {"user": "bob"}), ("b", {"user": "ann"})]
    answers = [await server.chat("Hi", name, CHAT_TOKEN, model="bot.scribe", **who) for name, who in asked]
    assert [each.status_code for each in answers] == [400, 200, 404, 429]


async def test_a_langchain_tool_is_told_the_user_and_the_thread(agents, start):
    agents.write("tools/cart.py", CART)
    agents.write("bot.yaml", "tools: {cart: {file: 'tools/cart.py:cart'}}\n")
    assert (await (await start())["bot"].send("/cart", "a", user="ann")).text.endswith("ann in a")


async def test_a_shared_conversation_knows_its_speakers_and_recalls_nobodys_own_memory(agents, serve, provider):
    agents.write("bot.yaml", provider.model() + SHARED.replace("shared: true", ""))
    server = await serve()
    bot = server.runtime["bot"]
    await bot.send(call("store_memory", content="address Quixote Lane"), "own", user="ann")
    agents.write("bot.yaml", provider.model() + SHARED)
    await reconcile_all(server.runtime)

    replies = [await bot.send("My address?", "team", user=user) for user in ("ann", "bob")]
    asked = [each["content"] for each in provider.requests[-1]["messages"] if each["role"] == "user"]
    assert "Quixote" not in json.dumps(provider.requests[-2:]) and len(set(asked)) == 2
    assert [each["user"] for each in await bot.messages("team")] == ["ann", "ann", "bob", "bob"]
    assert [each["id"] for each in (await server.http.get("/api/users?query=bob")).json()] == ["bob"]
    await bot.feedback(replies[0], 0, user="ann")
    for refused in (bot.feedback(replies[0], 0, user="bob"), bot.send("Hi", "own", user="bob")):
        with pytest.raises(NotFound):
            await refused

    agents.write("bot.yaml", provider.model())
    await reconcile_all(server.runtime)
    await bot.send("I am still in.", "team", user="bob")
    with pytest.raises(NotFound):
        await bot.send("May I?", "team", user="eve")


async def test_an_erasure_takes_her_turns_out_of_a_shared_conversation_with_what_repeats_them(agents, start, provider):
    agents.write("bot.yaml", provider.model() + SHARED + "delegates: {expert: Hard questions.}\n")
    agents.write("expert.yaml", provider.model())
    runtime = await start()
    bot = runtime["bot"]
    await bot.send("Bob begins.", "team", user="bob-2")
    reply = await bot.send([*screenshot(b"Quixote"), {"type": "text", "text": "Quixote Lane 4"}], "team", user="ann-1")
    await bot.feedback(reply, 0, "Not Quixote!", user="ann-1")
    await bot.send(call("ask_expert", message="Where is Quixote Lane?"), "team", user="ann-1")
    provider.script += [Answer(calls=[("store_memory", {"content": "She is in Quixote Lane"})]), Answer("Noted.")]
    await bot.send("Note her address.", "team", user="bob-2")
    await bot.send("Unrelated.", "team", user="bob-2")
    await bot.search_conversations("Quixote")
    exported = (await bot.export_user("ann-1"))["conversations"]
    assert "Quixote" in json.dumps(exported) and "Bob" not in json.dumps(exported)

    await bot.delete_user("ann-1")
    assert files_with(agents, "uixot", "ann-1") == []
    await bot.send("Going on.", "team", user="bob-2")
    seen = [each["content"].split("\n")[0] for each in provider.requests[-1]["messages"] if each["role"] != "system"]
    erased = "[erased with a user's data]"
    assert seen == [
        "Bob begins.",
        "[] Bob begins.",
        "Note her address.",
        erased,
        "Unrelated.",
        "[] Unrelated.",
        "Going on.",
    ]
    assert [each["id"] for each in await bot.search_conversations("Unrelated")] == ["team"]
    await bot.send("I stay.", "team", user="eve")
    await bot.delete_user("bob-2")
    assert files_with(agents, "bob-2", "Unrelated") == []


async def test_an_erasure_follows_a_review_into_its_conversation_memory_and_proposals(agents, start, provider, cli):
    trigger = "triggers: {nightly: {type: event, topic: night, trusted: true}}\n"
    agents.write("bot.yaml", provider.model() + LEARNS + trigger)
    runtime = await start()
    bot = runtime["bot"]
    await bot.feedback(await bot.send("I live at Quixote Lane.", "a", user="ann-1"), 0, user="ann-1")
    learning = [("store_memory", {"content": "Quixote Lane is hard to find"})]
    nights = [
        [Answer(calls=[("review_feedback", {})]), Answer(calls=learning), Answer("Done with Quixote Lane.")],
        [Answer(calls=[("modify_instructions", {"new_instructions": "Mind Quixote Lane."})]), Answer("Asked.")],
        [Answer(calls=[("modify_instructions", {"new_instructions": "Avoid Quixote Lane."})]), Answer("Asked.")],
        [Answer("A quiet night.")],
    ]
    for number, answers in enumerate(nights, 1):
        provider.script += answers
        await bot.publish("night")

        async def has_ended(number=number):
            said = await bot.messages("trigger:nightly")
            return sum(each["role"] == "assistant" and "tool_calls" not in each for each in said) == number

        await until(has_ended)
    await bot.reject((await bot.proposals())[0]["id"], "It names Quixote Lane.")
    assert "Quixote" in (await bot.send("What is hard to find?", "the-operators")).text
    with pytest.raises(NotFound):
        await bot.send("May I?", "the-operators", user="bob-2")

    await bot.delete_user("ann-1")
    assert await bot.proposals() == [] and (await bot.messages("trigger:nightly"))[-1]["content"] == "A quiet night."
    assert not (await asyncio.to_thread(cli, "backup", "saved.tar.gz")).code
    assert not (await asyncio.to_thread(cli, "restore", "saved.tar.gz", "--dir", "restored")).code
    agents.git("gc", "--quiet", "--prune=now")
    for directory in (agents, type(agents)("restored")):
        assert files_with(directory, "uixot", "ann-1") == [] and b"Quixote" not in directory.all_objects()
    assert "a person has rejected this very change" in (await bot.send(modify("Mind Quixote Lane."))).text


async def test_a_memory_for_everyone_goes_with_its_user_even_after_her_conversation(agents, serve):
    agents.write("bot.yaml", SHARED.replace("users: {shared: true}", "memory: {scope: agent}"))
    server = await serve()
    await server.chat(call("store_memory", content="The gate code is quixote"), "a", user="ann-1")
    assert "quixote" in (await server.chat("The gate code?", "b", user="bob-2")).text
    await server.http.delete("/api/agents/bot/conversations/a")
    await server.runtime.rename("bot", "other")
    await server.runtime.delete_user("ann-1")
    assert files_with(agents, "quixot", "ann-1") == []
    assert (await server.runtime["other"].messages("b"))[0]["content"] == "The gate code?"


async def test_no_visitor_is_judged_and_an_erasure_drops_a_reason_about_her(agents, serve, provider):
    agents.write("bot.yaml", provider.model() + "mission: {objective: Help., evaluate_every: 1}\n")
    server = await serve()
    bot = server.runtime["bot"]
    provider.script += [Answer("Hello."), Answer("NO. She only said Quixote.")]
    await bot.send("Quixote", "a")
    await until(lambda: "Quixote" in (bot.status()["mission"]["reason"] or ""))
    await bot.send("The mission is met.", "a", user="ann-1")
    await server.chat("The mission is met.", "b", CHAT_TOKEN)
    await missions_judged(server.runtime)
    assert bot.status()["mission"]["turns"] == 1
    await bot.delete_user("ann-1")
    assert files_with(agents, "Quixote") == []


async def test_two_users_of_a_shared_conversation_have_their_own_calls(shop, start):
    shop(edits={"required: true": "shared: true", "    bind: {customer_id: user.id}\n": ""})
    runtime = await start()
    bot = runtime["bot"]
    for user in ("ann", "bob"):
        await bot.send(refund(500, customer_id="team"), "team", user=user)
    await bot.delete_user("ann")
    [waiting] = await bot.calls()
    await bot.approve_call(waiting["id"])
    assert (waiting["user"], refunds()) == ("bob", ["team 500"])
    assert await store_of(runtime).attributions.turns_of("ann") == set()
