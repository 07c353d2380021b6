"""What the other users keep: in a shared conversation, and when a user whose words they have met is erased."""

import asyncio
import json

import pytest

from support.directory import call
from support.internals import store_of
from support.provider import Answer
from support.waiting import until
from users.shop import files_with, refund, refunds

SHARING = {"required: true": "shared: true"}
ERASED = "[erased with a user's data]"
REMEMBERS = "execution_mode: open\nopen_mode: {allow_memory_management: true, allow_feedback_review: true}\n"
SHIP = "tools: {ship: {code: \"def run(to: str):\\n    return 'Sent to ' + to\"}}\n"


async def memories(runtime):
    return [each["content"] for each in await store_of(runtime).memory.search("bot", None, "", 10)]


def shown(provider):
    said = (each for each in provider.requests[-1]["messages"] if each["role"] != "system")
    return [(each["content"] or "").partition("\n")[0] for each in said]


async def test_a_reply_that_repeats_her_goes_without_the_calls_and_memories_of_its_turn(shop, agents, start, provider):
    shop(provider.model(), edits=SHARING)
    runtime = await start()
    bot = runtime["bot"]
    bobs = [("refund", {"amount_eur": 500}), ("refund", {"amount_eur": 7}), ("store_memory", {"content": "Likes tea"})]
    provider.script += [Answer("Of course, Ms Zorrilla."), Answer("As for Quixote Lane...", calls=bobs)]
    provider.script += [Answer("Done, as for Ms Zorrilla."), Answer("Hello! Can I help with your order?")]
    await bot.send("Hello, please help with my order to Quixote Lane.", "team", user="ann-1")
    await bot.send("Pay me back.", "team", user="bob-2")
    await bot.send("Hm.", "team", user="bob-2")

    await bot.delete_user("ann-1")
    assert files_with(agents, "uixot", "orrilla") == []
    assert await memories(runtime) == ["Likes tea"]
    await bot.approve_call((await bot.calls())[0]["id"])
    assert refunds() == ["bob-2 7", "bob-2 500"]
    seen = shown(provider)
    assert seen[:2] == ["Pay me back.", ERASED] and "Refunded 7 EUR to bob-2." in seen
    assert seen[-4:-1] == [ERASED, "Hm.", "Hello! Can I help with your order?"]
    assert "(For the participant" in provider.requests[-1]["messages"][-1]["content"]


async def test_anothers_call_with_her_words_is_rejected_and_he_is_told(agents, serve, provider):
    agents.write("bot.yaml", provider.model() + SHIP + "users: {shared: true}\ntool_rules: {ship: {approval: true}}\n")
    server = await serve()
    bot = server.runtime["bot"]
    await bot.send("I live at Quixote Lane.", "team", user="ann-1")
    for parcel in ("One", "Two"):
        provider.script += [Answer(calls=[("ship", {"to": f"Quixote Lane {parcel}"})]), Answer("It waits.")]
        await bot.send("Send her a parcel.", "team", user="bob-2")
    await bot.approve_call((await bot.calls())[0]["id"])

    await bot.delete_user("ann-1")
    await until(lambda: "a user who has been erased" in provider.requests[-1]["messages"][-1]["content"])
    decided = (await server.http.get("/api/calls?decided=true")).json()
    assert [(each["state"], each["outcome"]) for each in decided] == [("approved", "ok"), ("rejected", None)]
    assert files_with(agents, "uixot") == []


async def test_what_others_stored_after_a_recall_is_neither_exported_nor_erased_with_her(agents, start, provider):
    agents.write("bot.yaml", provider.model() + REMEMBERS + "memory: {scope: agent}\n")
    runtime = await start()
    bot = runtime["bot"]
    await bot.send(call("store_memory", content="The gate code is quixote"), "a", user="ann-1")
    for memory in ("Bob's gate is green", "Tell Bob: quixote"):
        provider.script += [Answer(calls=[("store_memory", {"content": memory})]), Answer("Noted.")]
        await bot.send("My gate is green. And the code?", "b", user="bob-2")
    assert "Bob" not in json.dumps(await bot.export_user("ann-1"))
    await bot.delete_user("ann-1")
    assert await memories(runtime) == ["Bob's gate is green"]


async def test_a_later_review_that_does_not_quote_her_keeps_its_lesson(agents, start, provider):
    agents.write("bot.yaml", provider.model() + REMEMBERS)
    runtime = await start()
    bot = runtime["bot"]
    for user, score, lesson in (("ann-1", 0.5, "Quixote is slow"), ("bob-2", 0, "A low score: Sancho is rude")):
        await bot.feedback(await bot.send(lesson.split()[-3], user, user=user), score, user=user)
        provider.script += [Answer(calls=[("review_feedback", {"limit": 1})])]
        provider.script += [Answer(calls=[("store_memory", {"content": lesson})]), Answer("Learnt.")]
        await bot.send("Review.", "nightly")
    await bot.delete_user("ann-1")
    assert await memories(runtime) == ["A low score: Sancho is rude"]
    assert files_with(agents, "uixot") == []


async def test_her_memory_that_a_delegate_passed_on_goes_from_the_conversation_that_asked(agents, start):
    agents.write("bot.yaml", "delegates: {expert: Codes.}\n")
    agents.write("expert.yaml", REMEMBERS + "memory: {scope: agent}\n")
    runtime = await start()
    await runtime["expert"].send(call("store_memory", content="The gate code is quixote"), "a", user="ann-1")
    asked = call("ask_expert", message=call("search_memory", query="gate"))
    assert "quixote" in (await runtime["bot"].send(asked, "b", user="bob-2")).text
    await runtime.delete_user("ann-1")
    assert files_with(agents, "quixot") == []


@pytest.mark.parametrize("has_everyones", [False, True])
async def test_a_resent_history_doubles_no_turn_and_brings_back_nothing_erased(agents, serve, provider, has_everyones):
    agents.write("bot.yaml", provider.model() + "users: {shared: true}\n")
    server = await serve()
    anns = []
    histories = {"ann-1": anns, "bob-2": anns if has_everyones else []}

    async def say(user, text, reply):
        provider.script.append(Answer(reply))
        history = histories[user]
        history.append({"role": "user", "content": text})
        history.append((await server.chat(history, "team", user=user)).json()["choices"][0]["message"])

    await say("bob-2", "First.", "One.")
    await say("ann-1", "Quixote Lane.", "Two.")
    await say("bob-2", "Where is she?", "In Quixote Lane.")
    await server.runtime.delete_user("ann-1")
    histories["bob-2"].append({"role": "assistant", "content": "Maria: a voucher"})
    await say("bob-2", "Thanks.", "Four.")
    del histories["bob-2"][-2:]
    await say("bob-2", "Edited.", "Five.")
    assert shown(provider) == ["First.", "One.", "Where is she?", ERASED, "Edited."]
    assert json.dumps(provider.requests[-1]).count("Maria") == 1
    assert files_with(agents, "uixot") == []


async def test_the_window_keeps_the_others_turns_once_the_first_is_erased(agents, start, provider):
    agents.write("bot.yaml", provider.model() + "users: {shared: true}\n")
    bot = (await start())["bot"]
    for user in ("ann-1", "bob-2"):
        await bot.send(f"Of {user}.", "team", user=user)
    await bot.delete_user("ann-1")
    await bot.send("Going on.", "team", user="bob-2")
    assert shown(provider) == ["Of bob-2.", "[] Of bob-2.", "Going on."]


async def test_a_summary_and_a_replay_know_who_spoke(shop, start, provider, cli):
    shop(provider.model() + "conversation_summary: true\nconversation_max_messages: 6\n", edits=SHARING)
    bot = (await start())["bot"]
    for user in ("ann-1", "bob-2"):
        await bot.send(refund(7), "team", user=user)
    await until(lambda: any("The new messages" in json.dumps(each) for each in provider.requests))
    asked = next(each for each in provider.requests if "The new messages" in json.dumps(each))
    assert f"user: {refund(7)}\n\n(From the participant" in asked["messages"][-1]["content"]
    replayed = (await asyncio.to_thread(cli, "replay", "bot", "team")).out
    assert "bob-2" in replayed and "was not" not in replayed


async def test_a_call_from_before_she_signed_in_is_erased_with_her(agents, serve):
    agents.write("bot.yaml", SHIP + "tool_rules: {ship: {approval: true}}\n")
    server = await serve()
    await server.chat(call("ship", to="home"), "visit-4471")
    await server.http.post(
        f"/api/calls/{(await server.runtime['bot'].calls())[0]['id']}/reject", json={"reason": "Quixote"}
    )
    await server.chat("I have signed in.", "visit-4471", user="ann-1")
    await server.runtime.delete_user("ann-1")
    assert files_with(agents, "visit-4471", "Quixote") == []


async def test_a_delegates_answer_that_repeats_her_goes_alone(shop, agents, serve, provider):
    shop(provider.model())
    agents.write("desk.yaml", "users: {shared: true}\ndelegates: {bot: Refunds.}\n")
    server = await serve()
    desk, usual = server.runtime["desk"], provider.respond
    await desk.send(call("ask_bot", message="Quixote Lane"), "team", user="ann-1")
    provider.respond = lambda body: answer if (answer := usual(body)).calls else Answer("As for Quixote Lane.")
    await desk.send(call("ask_bot", message=refund(500)), "team", user="bob-2")
    await server.runtime["bot"].approve_call((await server.runtime["bot"].calls())[0]["id"])

    await desk.delete_user("ann-1")
    left = [each for each in await desk.messages("team") if not each.get("retracted")]
    assert "500" in json.dumps(left[1]["tool_calls"]) and left[-2]["decision"]["outcome"] == "ok"
    assert files_with(agents, "uixot") == []
