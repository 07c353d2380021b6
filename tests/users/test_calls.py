"""Tool rules, and the calls that wait for a person."""

import asyncio
import json

import pytest

from agentsd import AgentsdError, Runtime
from fleet.graphs import PREBUILT
from mcp_servers.kit import Program, becomes
from support.directory import call, modify
from support.internals import reconcile_all
from support.waiting import until, wait_for
from users.shop import CODE, refund, refunds

RULE = "    approval: amount_eur > 100\n"


async def held(bot, amount=500):
    assert "Pending approval" in (await bot.send(refund(amount), "a", user="c-1")).text
    return (await bot.calls())[-1]["id"]


async def told(bot):
    return (await bot.messages("a"))[-2]["content"]


async def test_the_model_is_not_shown_a_bound_argument_and_a_missing_value_fails(shop, start, provider):
    shop(provider.model(), {"user.id": "user.account"})
    bot = (await start())["bot"]
    assert "needs user.account" in (await bot.send(refund(5, customer_id="c-9"), "a", user="c-1")).text
    await bot.send(refund(5), "a", user="c-1", metadata={"account": "A-1"})
    assert refunds() == ["A-1 5"] and "customer_id" not in json.dumps(provider.requests[-1]["tools"])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("  refund:\n    bind", "  refnud:\n    bind", "there is no tool 'refnud'"),
        ("{customer_id:", "{customer:", "no argument 'customer'"),
        ("amount_eur >", "amount >", "no argument 'amount'"),
        ("> 100", "> > 100", "no Python expression"),
        ("user.id", "customer.id", "must be user.id"),
        ("{max_runs_per_day: 200}", "{max_cost_per_day: 1}\nmodel: ollama:unknown", "needs the price"),
    ],
)
async def test_a_rule_that_can_have_no_effect_rejects_the_file(shop, start, old, new, cause):
    shop(edits={old: new})
    error = (await start())["bot"].status()["error"]
    assert cause in error["message"] and error["line"] > 1


async def test_an_error_in_the_expression_means_yes(shop, start):
    shop(edits={"> 100": "> 100 or user.plan != 'gold'"})
    bot = (await start())["bot"]
    await bot.send(refund(5), "a", user={"id": "c-1", "plan": "gold"})
    await held(bot, 6)
    assert (
        "invalid arguments: amount_eur"
        in (await bot.send(refund("lots"), "a", user={"id": "c-1", "plan": "gold"})).text
    )
    assert refunds() == ["c-1 5"]


@pytest.mark.slow
async def test_a_call_outlives_a_reload_a_rename_and_a_backup_and_its_reply_is_posted(shop, agents, cli, receiver):
    shop(edits={RULE: f"{RULE}    notify: {receiver.url}\n"})
    receiver.statuses = [200]
    async with Runtime(agents.path) as runtime:
        waiting = await held(runtime["bot"])
        assert await held(runtime["bot"]) == waiting
        agents.write("bot.yaml", agents.read("bot.yaml").replace("You help", "You assist"))
        await reconcile_all(runtime)
        await runtime.rename("bot", "shop")
    for command in (["backup", "saved.tar.gz"], ["restore", "saved.tar.gz", "--dir", "restored"]):
        assert not (await asyncio.to_thread(cli, *command)).code
    approved = await asyncio.to_thread(cli, "calls", "approve", waiting, "--dir", "restored")
    assert "at the next start" in approved.out and refunds() == []
    async with Runtime("restored"):
        [(key, body)] = await until(lambda: receiver.posts)
    assert (key, body["user"], body["state"], refunds()) == (f"call:{waiting}", "c-1", "approved", ["c-1 500"])
    assert "Refunded 500" in body["text"]


@pytest.mark.slow
async def test_a_rejected_a_stale_and_an_expired_call_never_run(shop, agents, start):
    shop()
    runtime = await start()
    bot = runtime["bot"]
    await bot.reject_call(rejected := await held(bot), "Too much.")
    assert "was rejected by a person, and has not run. The reason: Too much." in await told(bot)
    with pytest.raises(AgentsdError, match="rejected already"):
        await bot.approve_call(rejected)

    stale = await held(bot)
    agents.write("payments/refunds.py", CODE.replace("amount_eur, file", "2 * amount_eur, file"))
    await reconcile_all(runtime)
    with pytest.raises(AgentsdError, match="its tool has changed"):
        await bot.approve_call(stale)

    shop(edits={RULE: f"{RULE}    expires_after: 0.2\n"})
    await reconcile_all(runtime)
    await bot.send(refund(700), "a", user="c-1")

    async def has_expired():
        return "was not decided in time" in await told(bot)

    await until(has_expired)
    assert refunds() == await bot.calls() == []


async def test_a_trigger_hears_of_a_call_and_one_without_a_conversation_fails(shop, serve):
    shop("triggers: {lead: {type: event, event: call_pending}}\n")
    server = await serve(max_waiting_calls=1)
    bot = server.runtime["bot"]
    assert "a conversation to answer in" in (await server.chat(refund(500), None, user="c-1")).text
    waiting = await held(bot)
    said = (await until(lambda: bot.messages("trigger:lead")))[0]["content"]
    assert waiting in said and "c-1" not in said and "amount" not in said
    assert "which is the limit" in (await bot.send(refund(501), "a", user="c-1")).text


@pytest.mark.slow
async def test_rules_hold_in_a_users_graph_for_mcp_and_for_meta_tools(shop, agents, start, tmp_path):
    agents.write("graphs/own.py", PREBUILT)
    rules = "  echo: {approval: true}\n  modify_instructions: {approval: true}\n  gone: {approval: true}\n"
    servers = json.dumps({"small": Program(tmp_path / "program").config()})
    more = f"graph: graphs/own.py:build\nmcp_servers: {servers}\n"
    shop(more, {RULE: RULE + rules, "{allow_memory": "{allow_identity_change: true, allow_memory"})
    bot = (await start())["bot"]
    await becomes(bot, "small", "up")
    assert ["no tool 'gone'" in each["message"] for each in bot.status()["warnings"]] == [True]
    result = {"content": [{"type": "text", "text": "From the server."}]}
    for said, outcome in [
        (refund(500), "Refunded"),
        (call("echo", result=result), "From the"),
        (modify("New."), "Rebuild"),
    ]:
        assert "Pending approval" in (await bot.send(said, "a", user="c-1")).text
        await bot.approve_call((await bot.calls())[0]["id"])
        assert outcome in await told(bot)
    assert (refunds(), bot.config.instructions) == (["c-1 500"], "New.")


@pytest.mark.slow
def test_a_kill_while_an_approved_call_runs_never_runs_it_again(shop, agents, daemon):
    shop()
    kills_the_daemon = "    __import__('psutil').Process().parents()[1].kill(); __import__('time').sleep(60)\n"
    agents.write("payments/refunds.py", CODE.replace('    return f"', kills_the_daemon + '    return f"'))
    node = daemon()
    node.say("bot", refund(500), "a", user="c-1")
    assert node.command("calls", "approve", node.get("/api/calls")[0]["id"]).returncode
    node.kill()
    node.start()
    wait_for(lambda: "unknown" in node.messages("bot", "a")[-1]["content"])
    assert refunds() == ["c-1 500"]
