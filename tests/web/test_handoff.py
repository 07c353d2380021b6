"""A person takes a conversation, answers in it, and hands it back."""

import asyncio
import json

import pytest

from agentsd.customers.conversations import end_of_wait
from cluster.conftest import cluster, forge  # noqa: F401
from support.directory import call
from support.provider import tool_names
from web.shop import Customer, bearer, events_in, said, token_request

ASK = call("hand_off", reason="She is upset.")


async def test_the_model_is_not_called_meanwhile_and_then_knows_what_was_promised(open_for, shop, provider):
    ann = await open_for("budget: {per_user: {max_runs_per_day: 1}}\n")
    http, runtime = ann.server.http, ann.server.runtime
    await ann.say(ASK)
    [waiting] = (await http.get("/api/handoffs")).json()
    assert (waiting["user"], waiting["reason"], waiting["person"]) == ("ann", "She is upset.", None)
    assert (await ann.say("Anyone?"))["handed_off"]
    assert events_in(await ann.ai_sdk(said("Hello?")))[-1]["messageMetadata"]["handed_off"]
    assert len(provider.requests) == 2

    sam = bearer((await http.post("/api/tokens", json={"name": "Sam", "role": "approver"})).json()["token"])
    later = asyncio.create_task(ann.seen(after=(await ann.seen())["after"], wait=30))
    where = {"conversation": waiting["id"]}
    await http.post("/api/agents/bot/take_over", json=where, headers=sam)
    assert (await later)["handoff"] == {"person": "Sam"}
    later = asyncio.create_task(ann.seen(after=(await later)["after"], wait=30))
    await http.post("/api/agents/bot/reply", json={**where, "text": "You get a voucher.", "by": "Eve"}, headers=sam)
    assert [(each["name"], each["content"]) for each in (await later)["messages"]] == [("Sam", "You get a voucher.")]

    await runtime.rename("bot", "shop")
    assert (await runtime["shop"].handoffs())[0]["person"] == "Sam"
    await runtime.rename("shop", "bot")
    await http.post("/api/agents/bot/hand_back", json=where, headers=sam)
    assert (await ann.seen(after=(await later)["after"], wait=300))["handoff"] is None
    assert (await ann.server.chat("So?", "c", ann.token)).status_code == 429


@pytest.mark.slow
async def test_no_edit_takes_back_what_a_person_heard_or_said(agents, shop, start, serve):
    shop.write(agents)
    server = await serve()
    bot, history = server.runtime["bot"], [said("Hi"), {"role": "assistant", "content": "You said Hi"}]
    await server.chat("Hi")
    await bot.take_over("default", "Sam")
    await server.chat([*history, said("It broke")])
    await server.chat([*history, said("It broke"), said("Badly")])
    await bot.reply_as("Sam", "You get a voucher.")
    await bot.hand_back()
    await server.chat([*history, said("What do I get?")])
    prompt = json.dumps(shop.prompt)
    assert [prompt.count(each) for each in ("It broke", "Badly", "Written by Sam", "You get a voucher.")] == [1] * 4


@pytest.mark.slow
async def test_a_delegate_hands_off_her_conversation_and_an_erasure_ends_it(agents, shop, serve, provider):
    shop.write_as_a_delegate(agents)
    ann = await Customer.named(await serve(), "ann")
    await ann.say(call("ask_orders", message=ASK))
    assert "hand_off" not in tool_names(provider.requests[0]) and (await ann.say("Well?"))["handed_off"]
    now = await ann.seen()
    later = asyncio.create_task(ann.get(after=now["after"], wait=30))
    await ann.server.http.delete("/api/users/ann")
    assert (await later).is_error and (await ann.server.http.get("/api/handoffs")).json() == []


@pytest.mark.slow
def test_from_the_command_line_without_a_daemon(agents, shop, cli):
    shop.write(agents)

    def run(*arguments):
        return cli(*arguments, "--dir", agents.path)

    run("chat", "bot", ASK)
    assert "bot default (waits" in run("handoffs").out and "a person has" in run("chat", "bot", "Hi").out
    assert run("handoffs", "reply", "bot", "unknown", "Hello").code == 1
    assert "replied as Sam" in run("handoffs", "reply", "bot", "default", "Hello", "--as", "Sam").out
    assert not run("handoffs", "back", "bot", "default").code and run("chat", "bot", "Hi").out == "You said Hi\n"
    shown = run("conversations", "show", "bot", "default").out
    assert "Sam (a person)\n  Hello\n" in shown and "handed_off" not in shown and "now at" not in shown


@pytest.mark.slow
async def test_in_a_cluster_a_reply_on_one_node_wakes_a_page_on_another(shop, cluster):  # noqa: F811
    first, second = cluster.start(shop.files(), cluster.nodes[:2])
    ann = bearer(first.http.post("/v1/user_tokens", json=token_request("ann")).json()["token"])
    first.post_chat("bot", ASK, "c", headers=ann)
    assert second.post_chat("bot", "Anyone?", "c", headers=ann).json()["handed_off"]
    where = {"conversation": second.get("/api/handoffs")[0]["id"], "by": "Sam"}
    second.http.post("/api/agents/bot/take_over", json=where).raise_for_status()
    path = "/v1/agents/bot/conversations/c"
    query = {"after": first.http.get(path, headers=ann).json()["after"], "wait": 50}
    later = asyncio.create_task(asyncio.to_thread(first.http.get, path, params=query, headers=ann))
    await asyncio.sleep(0.3)
    second.http.post("/api/agents/bot/reply", json={**where, "text": "Here."}).raise_for_status()
    assert (await later).json()["messages"][0]["content"] == "Here."
    assert [each["id"] for each in second.http.get("/v1/agents/bot/conversations", headers=ann).json()] == ["c"]


@pytest.mark.slow
async def test_she_can_leave_only_so_many_messages_until_the_person_replies(open_for):
    ann = await open_for()
    bot = ann.server.runtime["bot"]
    await ann.say(ASK)
    await ann.say([said(f"Hello {number}") for number in range(48)])
    answers = [await ann.server.chat(f"Anyone {number}?", "c", ann.token) for number in range(3)]
    assert [each.status_code for each in answers] == [200, 200, 429] and "50 messages" in answers[-1].text
    [waiting] = await bot.handoffs()
    await bot.reply_as("Sam", "Here I am.", waiting["id"])
    assert (await ann.say("At last."))["handed_off"] and "Anyone 2" not in json.dumps(await ann.seen())


def test_long_waits_end_together_and_never_late_and_short_ones_on_time():
    assert {end_of_wait(1000 + tenths / 10, 55) for tenths in range(10)} == {1055}
    assert end_of_wait(1000.25, 2.5) == 1002.75
