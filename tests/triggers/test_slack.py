import asyncio
import json
import threading
from pathlib import Path

import pytest

from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.triggers import TriggerConfig
from cluster.conftest import cluster, forge  # noqa: F401
from support.daemon import CHAT_TOKEN
from support.directory import call
from support.provider import Answer, Provider
from support.slack import APP_TOKEN, BOT_TOKEN, SIGNING_SECRET, Slack, signed
from support.waiting import until, wait_for
from triggers.helpers import NOBODY, base, hook

REFUND = {"description": "Refund.", "code": "def run(amount: int):\n    return f'refunded {amount}'"}


@pytest.fixture
def slack(monkeypatch):
    with Slack() as slack:
        values = {"BOT_TOKEN": BOT_TOKEN, "APP_TOKEN": APP_TOKEN, "SIGNING_SECRET": SIGNING_SECRET, "URL": slack.url}
        for name, value in values.items():
            monkeypatch.setenv(f"SLACK_{name}", value)
        yield slack
    assert slack.pings == []


def team(*, socket=True, **keys):
    way = {"app_token": "${SLACK_APP_TOKEN}"} if socket else {"signing_secret": "${SLACK_SIGNING_SECRET}"}
    return {"type": "slack", "bot_token": "${SLACK_BOT_TOKEN}", "base_url": "${SLACK_URL}", **way, **keys}


def conversation(post):
    return f"slack:team:{post['channel']}:{post.get('thread_ts') or post['ts']}"


def words(text):
    return text.partition("\n\n(From the participant")[0]


def read_by_model(provider):
    return [words(each["content"]) for each in provider.requests[-1]["messages"] if each["role"] != "system"]


def journal(node, kind):
    return [each for each in node.get("/api/events", limit=1000) if each["kind"] == kind]


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"triggers": {"team": {"type": "slack"}}}, "needs bot_token"),
        ({"triggers": {"team": team(signing_secret="x")}}, "either app_token or signing_secret"),
        ({"triggers": {"team": team(trusted=True)}}, "takes no trusted"),
        ({"triggers": {"team": team(approvers=["@ann"])}}, "member ids"),
        ({"triggers": {"team": team()}, "handoff": True}, "handoff does not work with a slack trigger"),
        ({"triggers": {"in": hook(slack_channel="C1")}}, "exactly one slack trigger"),
        ({"triggers": {"team": team(), "in": hook(slack_channel="#ops")}}, "channel's id"),
    ],
)
def test_what_cannot_work_is_refused_by_name(keys, error):
    with pytest.raises(ValueError, match=error):
        ProcessConfig.model_validate({"instructions": "Hi.", **keys})


def test_only_a_person_writes_a_slack_trigger_or_a_channel():
    assert TriggerConfig(**team()).person_only_reason() == "only a person can add a slack trigger"
    assert TriggerConfig(**hook(slack_channel="C1")).person_only_reason() == "only a person can set slack_channel"


@pytest.mark.slow
def test_a_thread_is_a_conversation_through_a_reload_and_a_kill(agents, daemon, provider, slack):
    allow = {"allow_trigger_management": True}
    agents.write("bot.yaml", base(provider, allow, triggers={"team": team()}))
    node, first = daemon(), slack.message("is a &lt; b?")
    thread = first["event"]["ts"]
    twin = slack.event(**first["event"] | {"type": "message", "channel_type": "channel"})
    provider.script.append(Answer("<!channel> <@UBOB> @here yes"))
    own = slack.message("echo", channel="D1", bot_id="B1")
    assert all(slack.send(each) for each in (first, first, twin, slack.event(**first["event"]), own))
    post = slack.posted(1)
    assert (post["thread_ts"], post["text"]) == (thread, "&lt;!channel&gt; &lt;@UBOB&gt; @\u200bhere yes")

    agents.write("bot.yaml", base(provider, allow, instructions="Be kind.", triggers={"team": team()}))
    wait_for(lambda: node.status("bot")["reload_count"])
    provider.script.append(Answer(wait=(held := threading.Event())))
    second = slack.message("sure?", "UBOB", thread)
    assert slack.send(second)
    wait_for(lambda: len(provider.requests) == 2)
    assert slack.send(slack.message("meanwhile", channel="D1"))
    direct = slack.posted(2)
    assert (direct["text"], slack.opened) == ("[Be kind.] meanwhile", 1)
    wait_for(lambda: slack.send(slack.reaction(direct, "+1::skin-tone-2", "UANN")) and journal(node, "feedback"))
    node.kill()
    held.set()
    node.start()
    assert words(slack.posted(3)["text"]) == "[Be kind.] sure?"
    assert read_by_model(provider) == ["is a < b?", "<!channel> <@UBOB> @here yes", "sure?"]
    assert [each["user"] for each in node.messages("bot", conversation(post))] == ["UANN", "UANN", "UBOB", "UBOB"]

    slack.ask_to_reconnect()
    wait_for(lambda: slack.opened == 3 and len(slack.sockets) == 1)
    slack.failures.append(429)
    assert slack.send(second)
    assert slack.send(slack.message('/add_trigger {"trigger_type": "slack"}'))
    assert "Error" in slack.posted(4)["text"]
    assert list(node.status("bot")["triggers"].items()) == [("team", {"type": "slack", "error": None})]
    node.say("bot", "let me in", conversation(post), headers={"Authorization": f"Bearer {CHAT_TOKEN}"}, user="UANN")
    assert read_by_model(provider) == ["let me in"]

    agents.write("bot.yaml", base(provider, triggers={"team": team(app_token="wrong")}))
    assert wait_for(lambda: node.status("bot")["triggers"]["team"]["error"]) == "Slack answered invalid_auth"
    wait_for(lambda: not slack.sockets)
    assert "Traceback" not in node.output


@pytest.mark.slow
def test_only_the_right_persons_click_decides_a_call(agents, daemon, provider, slack):
    rules = {"refund": {"approval": True}, "cancel": {"approval": True, "approver": "user"}}
    triggers = {"team": team(socket=False, approvers=["UBOSS"]), "in": hook(slack_channel="C2")}
    tools = {"refund": REFUND, "cancel": REFUND}
    agents.write("bot.yaml", base(provider, triggers=triggers, tools=tools, tool_rules=rules))
    node = daemon()
    url, challenge = f"{node.url}/hooks/bot/team", json.dumps({"type": "url_verification", "challenge": "abc"})
    for headers in ({}, signed(challenge, "other"), signed(challenge, age=400), signed("other")):
        assert node.http.post(url, content=challenge, headers=headers).status_code == 401
    assert node.http.post(url, content=challenge, headers=NOBODY | signed(challenge)).json() == {"challenge": "abc"}
    for bad in ("[", '{"type": "event_callback"}'):
        assert node.http.post(url, content=bad, headers=signed(bad)).status_code == 400

    assert slack.send(slack.message('/refund {"amount": 5}'), url)
    asked = slack.posted(2)
    assert '"amount": 5' in asked["blocks"][0]["text"]["text"]
    mine, approve, late = (slack.click(asked, "Approve", user) for user in ("UANN", "UBOSS", "UBOSS"))
    assert slack.send(mine, url)
    assert "not among the approvers" in wait_for(lambda: slack.ephemeral)[0]["text"]
    assert not journal(node, "call_approved")
    assert all(slack.send(each, url) for each in (approve, approve, late))
    outcome = slack.posted(3)
    assert "refunded 5" in outcome["text"]
    assert outcome["thread_ts"] == asked["thread_ts"]
    wait_for(lambda: len(slack.ephemeral) == 2)
    assert asked["blocks"] == []
    assert [each["data"]["by"] for each in journal(node, "call_approved")] == ["slack:UBOSS"]

    assert slack.send(slack.message('/cancel {"amount": 6}'), url)
    asked = slack.posted(4)
    assert slack.send(slack.click(asked, "Reject", "UBOSS"), url)
    assert slack.send(slack.click(asked, "Approve", "UANN"), url)
    assert "refunded 6" in slack.posted(5)["text"]
    assert "only the person who asked" in slack.ephemeral[2]["text"]

    node.say("bot", '/refund {"amount": 99}', "trigger:in")  # An operator's call is none of the channel's business.
    provider.script += [Answer(calls=[("refund", {"amount": 7})]), Answer("I have asked.")]
    node.http.post("/hooks/bot/in", content="alert").raise_for_status()
    asked = slack.posted(7)
    assert '"amount": 7' in asked["text"]
    assert slack.send(slack.click(asked, "Reject", "UBOSS"), url)
    outcome = slack.posted(8)
    assert (outcome["channel"], outcome["thread_ts"]) == ("C2", slack.posts[5]["ts"])
    assert "rejected" in outcome["text"]
    assert "Traceback" not in node.output


@pytest.mark.slow
def test_a_triggers_reply_begins_a_thread_and_erasure_covers_it(agents, daemon, slack):
    with Provider("anthropic") as provider:
        triggers = {"team": team(), "in": hook(slack_channel="C1"), "lost": hook(slack_channel="C9")}
        agents.write("bot.yaml", base(provider, triggers=triggers))
        node = daemon()
        provider.script += [Answer("Disk is full."), Answer("x" * 5000), Answer("Lost.")]
        slack.failures.append(503)
        node.http.post("/hooks/bot/in", content="private payload").raise_for_status()
        root = slack.posted(1)
        node.http.post("/hooks/bot/in", content="another").raise_for_status()
        assert slack.posted(3)["thread_ts"] == slack.posts[1]["ts"]
        node.http.post("/hooks/bot/lost").raise_for_status()
        assert "channel_not_found" in wait_for(lambda: journal(node, "notify_failed"))[0]["message"]
        assert slack.send(slack.reaction(root, "-1", "UBOB"))
        assert wait_for(lambda: journal(node, "feedback"))[0]["data"]["conversation"] == "trigger:in"

        assert slack.send(slack.message("which zanzibar?", thread=root["ts"]))
        assert slack.posted(4)["thread_ts"] == root["ts"]
        assert read_by_model(provider)[-2:] == ["Disk is full.", "which zanzibar?"]
        assert "payload" not in json.dumps(provider.requests[-1])

        provider.script.append(Answer(wait=(held := threading.Event())))
        assert all(slack.send(slack.message(f"zanzibar {number}", thread=root["ts"])) for number in range(2))
        wait_for(lambda: not provider.script)
        node.http.delete("/api/users/UANN").raise_for_status()
        held.set()
        assert slack.send(slack.message("and now?", "UBOB", root["ts"]))
        assert words(slack.posted(5)["text"]).endswith("and now?")
        assert "zanzibar" not in json.dumps(provider.requests[-1])
        stored = b"".join(each.read_bytes() for each in Path(node.directory).parent.rglob("*.db*"))
        assert (b"and now?" in stored, b"zanzibar" in stored, b"UANN" in stored) == (True, False, False)

        taking = {"conversation": conversation(root), "by": "Eve"}
        assert "answer in the thread" in node.http.post("/api/agents/bot/take_over", json=taking).text
        node.http.post("/api/agents/bot/suspend", json={}).raise_for_status()
        assert slack.send(slack.message("anyone?", "UBOB"))
        assert "could not answer" in slack.posted(6)["text"]
        assert provider.refused == []
        assert "Traceback" not in node.output


@pytest.mark.slow
def test_a_retried_event_is_answered_once_in_a_cluster(cluster, provider, slack):  # noqa: F811
    keys = {"tools": {"refund": REFUND}, "tool_rules": {"refund": {"approval": True}}}
    nodes = cluster.start(
        {"bot.yaml": base(provider, triggers={"team": team(approvers=["UBOSS"])}, **keys)}, cluster.nodes[:2]
    )
    wait_for(lambda: len(slack.sockets) == 2)
    event = slack.message('/refund {"amount": 5}')
    assert all(slack.send(event) for _ in range(4))
    click = slack.click(slack.posted(2), "Approve", "UBOSS")
    assert all(slack.send(click) for _ in range(2))
    assert "refunded 5" in slack.posted(3)["text"]
    assert slack.send(slack.message("thanks", "UBOB", event["event"]["ts"]))
    post = slack.posted(4)
    assert (words(post["text"]), len(provider.requests)) == ("[Be terse.] thanks", 4)
    nodes[0].http.delete("/api/users/UANN").raise_for_status()
    assert "/refund" not in json.dumps(nodes[1].messages("bot", conversation(post)))


@pytest.mark.slow
async def test_a_delegate_cannot_leave_a_thread_to_a_person(agents, serve, slack):
    agents.write("bot.yaml", base(model="echo", delegates={"desk": "Orders."}, triggers={"team": team()}))
    agents.write("desk.yaml", base(model="echo", handoff=True))
    server = await serve()
    await asyncio.to_thread(slack.send, slack.message(call("ask_desk", message=call("hand_off", reason="Late."))))
    [post] = await until(lambda: slack.posts)
    assert "nobody was asked" in post["text"] and (await server.http.get("/api/handoffs")).json() == []


async def test_a_reply_outlasts_a_rename_and_a_refusal_is_no_silence(agents, serve, provider, slack):
    agents.write("bot.yaml", base(provider, triggers={"team": team()}))
    runtime = (await serve()).runtime
    provider.script.append(Answer(finish="content_filter", wait=(release := threading.Event())))
    await asyncio.to_thread(slack.send, slack.message("Hello"))
    await until(lambda: provider.requests)
    renaming = asyncio.create_task(runtime.rename("bot", "helper"))
    await asyncio.sleep(0.3)
    release.set()
    await renaming
    [post] = await until(lambda: slack.posts)
    assert post["text"].endswith("(The model refused to answer.)")


@pytest.mark.slow
def test_a_post_that_slack_took_just_before_a_crash_is_not_repeated(agents, daemon, provider, slack):
    agents.write("bot.yaml", base(provider, triggers={"team": team(socket=False), "in": hook(slack_channel="C2")}))
    node, first = daemon(), slack.message("one")
    assert slack.send(first, f"{node.url}/hooks/bot/team")
    slack.posted(1)
    slack.answering.clear()
    assert slack.send(slack.message("two", thread=first["event"]["ts"]), f"{node.url}/hooks/bot/team")
    node.http.post("/hooks/bot/in", content="alert").raise_for_status()
    slack.posted(3)
    node.kill()
    slack.answering.set()
    node.start()
    [alert] = [each for each in slack.posts if each["channel"] == "C2"]
    wait_for(
        lambda: node.http.get(f"/api/agents/bot/conversations/{conversation(alert)}").is_success or slack.posts[3:]
    )
    assert slack.send(slack.message("three", thread=first["event"]["ts"]), f"{node.url}/hooks/bot/team")
    assert "three" in slack.posted(4)["text"]


@pytest.mark.slow
async def test_a_waiting_call_follows_its_triggers_new_name(agents, serve, save, provider, slack):
    def file(**triggers):
        return base(provider, triggers=triggers, tools={"refund": REFUND}, tool_rules={"refund": {"approval": True}})

    agents.write("bot.yaml", file(team=team(socket=False, approvers=["UBOSS"])))
    server, heard = await serve(), []
    server.runtime["bot"].events.subscribe(heard.append)
    slack.may_read, slack.failures = False, [429]  # An app that may not look for its post still makes it.
    for amount, posts in ((5, 2), (6, 4)):
        await asyncio.to_thread(
            slack.send, slack.message(f'/refund {{"amount": {amount}}}'), f"{server.url}/hooks/bot/team"
        )
        await asyncio.to_thread(slack.posted, posts)
    await save(server.runtime, {"bot.yaml": file(desk=team(socket=False, approvers=["UBOSS"]))})
    [asked] = [each for each in slack.posts if '"amount": 5' in each["text"] and "blocks" in each]
    await asyncio.to_thread(slack.send, slack.click(asked, "Approve", "UBOSS"), f"{server.url}/hooks/bot/desk")
    outcome = await asyncio.to_thread(slack.posted, 5)
    assert "refunded 5" in outcome["text"] and outcome["thread_ts"] == asked["thread_ts"]

    await save(server.runtime, {"bot.yaml": file()})
    [other] = await server.runtime["bot"].calls()
    await server.runtime["bot"].approve_call(other["id"])
    [failure] = await until(lambda: [each for each in heard if each.kind == "notify_failed"])
    assert failure.message == "team: the trigger was removed, so a reply was not posted"


@pytest.mark.slow
@pytest.mark.parametrize("approver", ["user", "operator"])
async def test_a_click_says_that_a_spent_budget_holds_the_call_back(agents, serve, provider, slack, approver):
    keys = {"tools": {"refund": REFUND}, "tool_rules": {"refund": {"approval": True, "approver": approver}}}
    triggers = {"team": team(socket=False, approvers=["UANN"])}
    agents.write("bot.yaml", base(provider, triggers=triggers, budget={"max_runs_per_day": 1}, **keys))
    url = f"{(await serve()).url}/hooks/bot/team"
    await asyncio.to_thread(slack.send, slack.message('/refund {"amount": 5}'), url)
    [asked] = await until(lambda: [each for each in slack.posts if "blocks" in each])
    await asyncio.to_thread(slack.send, slack.click(asked, "Approve", "UANN"), url)
    await until(lambda: not asked["blocks"])
    assert asked["text"].endswith("It has not run: it waits until midnight UTC, because a budget is spent.")
