import asyncio
import threading

import pytest

from agentsd.triggers import dispatcher, notify
from agentsd.triggers.notify import as_plain_text
from support.internals import queued_turns, triggers_of
from support.provider import Answer
from support.waiting import until, wait_for
from triggers.helpers import base, edited, heard, hook, idle, journal, payload, said, topic

TOOLS = {"page": {"description": "Page.", "code": "def run(): return 'paged'"}}


@pytest.mark.slow
def test_after_a_kill_accepted_events_are_answered_and_nothing_runs_twice(agents, daemon, provider):
    never = threading.Event()
    slot = {"type": "cron", "cron_expression": "* * * * * *", "message": "tick"}
    agents.write("bot.yaml", base(provider, tools=TOOLS, triggers={"in": hook(), "tick": slot}))

    def first_line(body):
        return body["messages"][-1]["content"].partition("\n")[0]

    def last():
        return [first_line(each) for each in provider.requests]

    provider.respond = lambda body: (
        Answer(wait=never) if first_line(body) in ("tick", "paged") else Answer(calls=[("page", {})])
    )
    running = daemon()

    def post(key):
        return running.http.post("/hooks/bot/in", content=key, headers={"Idempotency-Key": key}).json()

    assert post("a")["accepted"] and post("b")["accepted"]
    wait_for(lambda: {"tick", "paged"} <= set(last()))
    running.kill()
    never.set()
    provider.respond = lambda body: Answer("done")
    running.http.close()
    running.start()
    assert post("a")["duplicate"]
    wait_for(lambda: len(running.messages("bot", "trigger:in")) == 6)
    messages = running.messages("bot", "trigger:in")
    assert [payload(m["content"]) or m["content"] for m in messages] == ["a", "", "paged", "done", "b", "done"]
    wait_for(lambda: "tick: its turn was cut short" in [e["message"] for e in running.get("/api/events", limit=10_000)])


async def test_a_failing_provider_is_tried_again_but_not_for_ever(agents, start, provider, clock):
    clock.skip_pauses(dispatcher)
    agents.write("bot.yaml", base(provider, triggers={"in": topic()}))
    runtime = await start()
    statuses = {"passing": [401, 200], "lasting": [401] * 6, "hopeless": [400], "fine": [200]}
    provider.respond = lambda body: Answer("ok", status=statuses[payload(body["messages"][-1]["content"])].pop(0))
    for name in statuses:
        await runtime["bot"].publish("news", name)
    await idle(runtime)
    assert not any(statuses.values())
    assert [payload(each) for each in await said(runtime["bot"], "in")] == ["passing", "fine"]
    assert len(await journal(runtime, "trigger_dropped")) == 2


async def test_a_turn_cut_short_is_finished_although_its_conversation_has_gone_on(agents, start, provider, clock):
    agents.write("bot.yaml", base(provider, tools=TOOLS, triggers={"in": topic(conversation="pager")}))
    runtime, fail = await start(), threading.Event()
    provider.script += [Answer(calls=[("page", {})]), Answer(status=401, wait=fail), Answer("hi"), Answer("done")]
    bot = runtime["bot"]
    await bot.publish("news", "alert")
    await until(lambda: len(provider.requests) == 2)
    between = asyncio.create_task(bot.send("hello", "pager"))
    await until(lambda: queued_turns(runtime, "bot", "pager") == 2)
    fail.set()
    await between
    await clock.hurry(idle(runtime))
    *before, again, answer = [each["content"] for each in await bot.messages("pager")]
    assert (before[2:], payload(again), answer) == (["paged", "hello", "hi"], "alert", "done")
    assert "cut short" in again


async def test_deliveries_wait_while_the_budget_is_spent(agents, start, clock):
    agents.write("bot.yaml", base(triggers={"in": topic()}, budget={"max_runs_per_day": 1}))
    bot = (await start())["bot"]
    await bot.send("hello")
    await bot.publish("news", "waited")
    assert await said(bot, "in") == []
    await edited(agents, bot, base(triggers={"in": topic()}, budget={"max_runs_per_day": 2}))
    assert payload(*await clock.hurry(heard(bot, "in"))) == "waited"


async def test_the_reply_is_posted_to_notify_and_a_failure_is_journalled(agents, start, provider, receiver, clock):
    clock.skip_pauses(notify)
    agents.write("bot.yaml", base(provider, triggers={"in": topic(notify=receiver.url)}))
    runtime = await start()
    receiver.statuses, provider.respond = [503, 200, 404], lambda body: Answer("All well.")
    for _ in range(2):
        await runtime["bot"].publish("news")
    await idle(runtime)
    first, retry, second = receiver.posts
    where = {"agent": "bot", "trigger": "in", "conversation": "trigger:in"}
    assert first[1] == {"text": "All well.", **where, "commit": runtime["bot"].status()["commit"]}
    assert first == retry
    assert first[0] != second[0]
    assert await journal(runtime, "notify_failed") == ["in: HTTP 404"]


async def test_a_mention_in_a_reply_is_posted_as_text(agents, start, provider, receiver):
    reply = "<!channel> <@U12> <https://a.example|bank> @here: 1 < 2 & me@all.example <!DOCTYPE html>"
    mentions = "&lt;!channel&gt; &lt;@U12&gt; &lt;https://a.example|bank&gt; @\u200bhere:"
    expected = {
        "unknown": f"{mentions} 1 < 2 & me@all.example <!DOCTYPE html>",
        "slack": f"{mentions} 1 &lt; 2 &amp; me@all.example &lt;!DOCTYPE html&gt;",
        "raw": reply,
    }
    triggers = {name: topic(notify=receiver.url, notify_format=name) for name in ("slack", "raw")}
    agents.write("bot.yaml", base(provider, triggers=triggers | {"unknown": topic(notify=receiver.url)}))
    runtime = await start()
    receiver.statuses, provider.respond = [200] * 3, lambda body: Answer(reply)
    await runtime["bot"].publish("news")
    await idle(runtime)
    assert {body["trigger"]: body["text"] for _, body in receiver.posts} == expected
    assert await said(runtime["bot"], "slack", "assistant") == [reply]
    assert as_plain_text(reply, "https://hooks.slack.com/services/T/B/x", None) == expected["slack"]


async def test_a_rename_keeps_what_waits_and_what_arrives_meanwhile(agents, serve, clock):
    agents.write("bot.yaml", base(triggers={"in": hook(), "news": topic()}))
    server = await serve()
    runtime, arriving = server.runtime, []
    await runtime["bot"].suspend()
    await server.http.post("/hooks/bot/in", content="before", headers={"Idempotency-Key": "1"})

    def on_event(event):
        if event.kind == "rename":
            arriving.append(asyncio.create_task(triggers_of(runtime).publish("news", None, "meanwhile")))

    runtime.events.subscribe(on_event)
    await runtime.rename("bot", "pal")
    assert await arriving[0] == ["pal/news"]
    assert (await server.http.post("/hooks/bot/in")).status_code == 404
    assert (await server.http.post("/hooks/pal/in", headers={"Idempotency-Key": "1"})).json()["duplicate"]
    await runtime["pal"].resume()
    assert payload(*await clock.hurry(heard(runtime["pal"], "in"))) == "before"
    assert payload(*await clock.hurry(heard(runtime["pal"], "news"))) == "meanwhile"
