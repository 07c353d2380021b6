"""A call's one life: it is converted, ruled, waits, is paid for, starts, and has an outcome that stays on record."""

import asyncio
import json
import threading

import pytest

from mcp_servers.kit import SECRET, Program, becomes, steer
from support.daemon import TOKEN
from support.directory import call
from support.provider import Answer
from support.waiting import until
from users.shop import CODE, files_with, refund, refunds

RULE = "    approval: amount_eur > 100\n"
VALIDATED = """
from decimal import Decimal
from typing import Annotated
from pydantic import AfterValidator, BaseModel, Field

class Options(BaseModel):
    force: bool = False

def pay(
    amount: Decimal,
    to: Annotated[str, AfterValidator(str.strip)],
    options: Options,
    fee: Annotated[float, AfterValidator(lambda euros: 100 * euros)] = 0,
    key: str = "",
) -> str:
    return f"paid {amount} to [{to}], fee {fee}, force {options.force}, a key of {len(key)}"
"""
UPDATES = """
import os
from pydantic import BaseModel, Field

UNSET = object()

class Changes(BaseModel):
    name: str = ""
    active: bool = True
    sender: str = Field("", validation_alias="from")
    day: str = Field(default_factory=lambda: os.environ["DAY"])

def update(changes: Changes, limit: float = float("inf"), note=UNSET) -> str:
    return f"{sorted(changes.model_fields_set)} {changes.day} {changes.sender} {limit} {note is UNSET}"

def ping() -> str:
    return "pong"
"""


async def decided(server):
    return (await server.http.get("/api/calls?decided=true")).json()


async def kinds(server):
    return [each["kind"] for each in (await server.http.get("/api/events", params={"limit": 1000})).json()]


async def decide(server, verb="approve", **body):
    waiting = (await server.http.get("/api/calls")).json()[0]
    return (await server.http.post(f"/api/calls/{waiting['id']}/{verb}", json=body)).json()


async def test_the_rule_the_approver_and_a_python_tool_see_what_its_validators_give(agents, start, monkeypatch):
    monkeypatch.setenv("PAY_KEY", SECRET)
    rule = {"pay": {"approval": "amount > 100 or to == 'root' or options['force'] or fee > 500"}}
    secrets = {"key": {"value": "${PAY_KEY}", "tools": ["pay"]}}
    agents.write("tools/pay.py", VALIDATED)
    agents.write(
        "bot.yaml", json.dumps({"tools": {"pay": {"file": "tools/pay.py:pay"}}, "tool_rules": rule, "secrets": secrets})
    )
    bot = (await start())["bot"]
    usual = {"amount": "99.50", "to": "ann", "options": {}, "key": "{{secret:key}}"}

    async def pay(**more):
        return (await bot.send(call("pay", **usual | more))).text

    assert f"paid 99.50 to [ann], fee 200.0, force False, a key of {len(SECRET)}" in await pay(fee=2)
    assert "not finite" in await pay(fee="nan")
    for more in ({"fee": 6}, {"amount": "100.01"}, {"to": " root "}, {"options": {"force": "yes"}}):
        assert "Pending approval" in await pay(**more)
    waiting = (await bot.calls())[0]
    assert waiting["arguments"] == usual | {"amount": 99.5, "fee": 600, "options": {"force": False}}
    await bot.approve_call(waiting["id"])
    assert "fee 600.0" in (await bot.messages())[-1]["content"]


async def test_a_servers_tool_and_sandboxed_code_get_the_values_that_the_rule_saw(agents, start, tmp_path):
    program = Program(tmp_path / "program")
    properties = {
        "dry_run": {"type": "boolean", "default": False},
        "ids": {"type": "array", "items": {"$ref": "#/$defs/id"}},
    }
    schema = {
        "type": "object",
        "properties": properties,
        "$defs": {"id": {"anyOf": [{"type": "integer"}, {"type": "null"}]}},
    }
    steer(program, "pages", [{"tools": [{"name": "wipe", "inputSchema": schema}]}])
    code = {"code": "def run(dry_run: bool = False, ids: list = []):\n    return {'dry_run': dry_run, 'ids': ids}"}
    rules = {name: {"approval": "not dry_run or 42 in ids"} for name in ("wipe", "local")}
    agents.write(
        "bot.yaml", json.dumps({"mcp_servers": {"s": program.config()}, "tools": {"local": code}, "tool_rules": rules})
    )
    bot = (await start())["bot"]
    await becomes(bot, "s", "up")
    for tool in ("wipe", "local"):
        for arguments in ({"dry_run": "false", "ids": []}, {"dry_run": None, "ids": []}, {"dry_run": 1, "ids": "[42]"}):
            assert "Pending approval" in (await bot.send(call(tool, **arguments))).text
        assert (await bot.send(call(tool, dry_run="True", ids="[7]"))).text.endswith('{"dry_run": true, "ids": [7]}')
        assert "must be of type boolean" in (await bot.send(call(tool, dry_run="perhaps"))).text
    assert "Pending approval" in (await bot.send(call("wipe", dry_run=True, ids=["42"]))).text
    assert "dryRun" not in (await bot.send(call("wipe", dry_run=True, dryRun=False, ids=[]))).text
    assert [each["arguments"] for each in await bot.calls()][:2] == [
        {"dry_run": False, "ids": []},
        {"dry_run": True, "ids": [42]},
    ]


async def test_only_a_call_that_runs_is_counted_and_each_shows_its_outcome_in_the_order_of_decision(
    shop, agents, serve
):
    shop(edits={"max_runs_per_day: 200": "max_tool_calls_per_day: 2"})
    agents.write("payments/refunds.py", CODE.replace("    with open", "    assert amount_eur != 666\n    with open"))
    server = await serve()
    for amount in (500, 666, 700):
        await server.chat(refund(amount), user="ann")
    first, second, third = [each["id"] for each in await server.runtime["bot"].calls()]
    for path in (f"{third}/reject", f"{second}/approve", f"{first}/approve"):
        await server.http.post(f"/api/calls/{path}")
    listed = await decided(server)
    assert [(each["id"], each["outcome"]) for each in listed] == [(third, None), (second, "error"), (first, "ok")]
    assert sorted(each["decided"] for each in listed) == [each["decided"] for each in listed]
    assert [each for each in await kinds(server) if each.startswith("tool_")] == ["tool_failed", "tool_call"]


async def test_who_decided_is_a_notice_in_the_conversation_and_outlives_it(shop, agents, serve, cli):
    shop()
    server = await serve()
    await server.chat(refund(4471), "order", user="ann-1")
    await decide(server, by="the lead")
    notice = (await server.runtime["bot"].messages("order"))[-2]
    assert (notice["decision"]["by"], notice["decision"]["outcome"]) == ("the lead", "ok")
    assert "the lead" not in notice["content"]
    assert "approved by the lead at" in (await asyncio.to_thread(cli, "conversations", "show", "bot", "order")).out

    await server.chat(refund(5582), "order", user="ann-1")
    await server.http.delete("/api/agents/bot/conversations/order")
    [kept] = await decided(server)
    assert (kept["by"], kept["decided"], kept["outcome"]) == ("the lead", notice["decision"]["decided"], "ok")
    await server.runtime.delete_user("ann-1")
    assert await decided(server) == [kept | {"user": None, "conversation": ""}]
    assert files_with(agents / ".git", "ann-1", "Refunded 4471", ": 4471", ": 5582") == []


async def test_a_call_of_a_suspended_agent_waits_quietly(shop, serve, cli, monkeypatch, clock):
    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)
    shop()
    server = await serve()
    bot = server.runtime["bot"]
    await server.chat(refund(500), user="ann")
    await bot.suspend("an audit")
    assert (await decide(server))["notes"] == ["it has not run yet: bot is suspended: an audit"]
    before = await kinds(server)
    assert "it has not run: bot is suspended" in (await asyncio.to_thread(cli, "calls")).out
    await clock.hurry(asyncio.sleep(10))  # It looks five times meanwhile.
    assert await kinds(server) == before and before.count("call_blocked") == 1
    await bot.resume()
    await clock.hurry(until(refunds))


async def test_the_outcome_of_a_delegates_call_reaches_the_users_conversation(shop, agents, serve, receiver):
    shop(edits={RULE: f"{RULE}    notify: {receiver.url}\n"})
    agents.write("desk.yaml", "delegates: {middle: Everything.}\n")
    agents.write("middle.yaml", "delegates: {bot: Refunds.}\n")
    receiver.statuses = [200]
    server = await serve()
    await server.chat(call("ask_middle", message=call("ask_bot", message=refund(500))), "a", model="desk", user="ann")
    await decide(server, by="the lead")
    notice, reply = (await server.runtime["desk"].messages("a"))[-2:]
    assert (notice["decision"]["agent"], notice["decision"]["by"]) == ("bot", "the lead")
    [(_, body)] = receiver.posts
    assert (body["agent"], body["conversation"], body["outcome"], refunds()) == ("desk", "a", "ok", ["ann 500"])
    assert "Refunded 500" in reply["content"] and "Refunded 500" in body["text"]


@pytest.mark.parametrize("asker", ["approval", "trigger"])
async def test_a_stopped_turn_stays_stopped(shop, serve, provider, clock, asker):
    shop(provider.model() + "triggers: {news: {type: event, topic: news}}\n")
    server, gate = await serve(), threading.Event()
    await server.chat(refund(500), user="ann")
    provider.script.append(Answer("Late.", wait=gate))
    asking = asyncio.ensure_future(decide(server) if asker == "approval" else server.runtime["bot"].publish("news"))
    await until(lambda: len(provider.requests) == 3)
    conversation = "default" if asker == "approval" else "trigger:news"
    assert (await server.http.post("/api/agents/bot/stop", json={"conversation": conversation})).json()["changed"]
    await asking
    await clock.hurry(asyncio.sleep(10))  # Two retries would have been due.
    gate.set()
    assert len(provider.requests) == 3


async def test_a_tool_that_a_clash_of_names_renames_keeps_its_rule(agents, start, tmp_path):
    servers = {name: Program(tmp_path / name).config() for name in ("one", "two")}
    agents.write("bot.yaml", json.dumps({"mcp_servers": servers, "tool_rules": {"echo": {"approval": True}}}))
    bot = (await start())["bot"]
    for name in servers:
        await becomes(bot, name, "up")
    assert "Pending approval" in (await bot.send(call("one_echo", text="Hello"))).text


async def test_an_outcome_is_still_posted_if_the_user_speaks_before_its_turn_is_retried(
    shop, serve, provider, receiver, clock
):
    shop(provider.model(max_retries=0), edits={RULE: f"{RULE}    notify: {receiver.url}\n"})
    receiver.statuses, server, usual = [200], await serve(), provider.respond
    await server.chat(refund(500), user="ann")
    provider.respond = lambda body: usual(body) if "Any news?" in json.dumps(body) else Answer(status=500)
    await decide(server)
    await server.chat("Any news?", user="ann")
    await clock.hurry(until(lambda: receiver.posts))
    assert (receiver.posts[0][1]["outcome"], refunds()) == ("ok", ["ann 500"])


@pytest.mark.filterwarnings("ignore:Default value")
async def test_a_rule_sets_no_field_that_the_model_left_out_unless_its_default_has_moved(agents, start, monkeypatch):
    monkeypatch.setenv("DAY", "Monday")
    agents.write("tools/updates.py", UPDATES)
    agents.write(
        "bot.yaml", "tools: {update: {file: 'tools/updates.py:update'}}\ntool_rules: {update: {approval: true}}\n"
    )
    bot = (await start())["bot"]
    for day, ending in (("Monday", "['name', 'sender'] Monday me inf True"), ("Tuesday", "] Monday me inf True")):
        await bot.send(call("update", changes={"name": "Ann", "from": "me"}))
        monkeypatch.setenv("DAY", day)
        await bot.approve_call((await bot.calls())[0]["id"])
        assert ending in (await bot.messages())[-2]["content"]


async def test_a_blocked_call_stays_listed_whatever_is_decided_after_it(agents, serve, cli, monkeypatch):
    monkeypatch.setattr("agentsd.approvals.calls._DECIDED_SHOWN", 1)
    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)
    agents.write("tools/updates.py", UPDATES)
    agents.write("bot.yaml", "tools: {ping: {file: 'tools/updates.py:ping'}}\ntool_rules: {ping: {approval: true}}\n")
    server = await serve()
    for conversation in "ab":
        await server.chat("/ping", conversation)
    await server.runtime["bot"].suspend("an audit")
    for verb in ("approve", "reject"):
        await decide(server, verb)
    assert "it has not run: bot is suspended" in (await asyncio.to_thread(cli, "calls")).out
