"""A turn that pauses for the user's confirmation or her client's tool, and what resumes or ends it."""

import asyncio
import json

import pytest
from sqlalchemy import select

from agentsd.conversation.message import ToolCall
from agentsd.models import answers
from agentsd.store.tables import rollout_turns
from support.daemon import CHAT_TOKEN, TOKEN
from support.directory import call
from support.internals import run_checks, store_of
from support.provider import DIALECTS, Answer, Provider, tool_names
from support.waiting import until
from web.shop import CANCEL, FILE, FUNCTIONS, OPEN, TRACK, Customer, Shop, events_in, said, text_of

ANN = {"id": "ann", "account": "acct-ann"}


async def test_the_turn_pauses_and_her_answer_resumes_it_once(open_for, shop, provider):
    ann = await open_for()
    provider.script.append(Answer("One moment.", [("cancel_order", {"order": "7", "account": "acct-bob"})]))
    paused = await ann.say("Cancel it")
    [asked] = paused["waiting"]
    assert (text_of(paused), asked["arguments"], len(provider.requests)) == ("One moment.", {"order": 7}, 1)
    assert not await ann.server.runtime["bot"].calls()
    assert (await ann.server.http.post(f"/api/calls/{asked['id']}/approve")).status_code == 409

    first, second = await asyncio.gather(ann.confirm(asked["id"]), ann.confirm(asked["id"]))
    assert sorted([first.status_code, second.status_code]) == [200, 409] and shop.cancelled == ["acct-ann 7"]
    assert [role for role, _ in shop.prompt] == ["user", "assistant", "tool"]
    retried = await ann.confirm(asked["id"], headers={"X-Stainless-Retry-Count": "1"})
    assert (text_of(retried), retried.json()["id"]) == ("Done: is cancelled.", paused["id"])
    assert len(provider.requests) == 2 and (await ann.confirm(asked["id"], False)).status_code == 409
    [decided] = (await ann.server.http.get("/api/calls?decided=true")).json()
    assert (decided["by"], decided["outcome"]) == ("the user", "ok")


async def test_a_new_message_declines_and_so_does_an_edit(open_for, shop):
    ann = await open_for()
    asked = await ann.asked()
    assert "waiting" not in await ann.say("yes")
    assert "declined by the user" in shop.prompt[2][1] and (await ann.confirm(asked)).status_code == 409
    [request] = [each for each in events_in(await ann.ai_sdk(said(CANCEL))) if "approvalId" in each]
    await ann.ai_sdk(said("Keep it"), messageId="m1")
    assert (await ann.confirm(request["approvalId"])).status_code == 409 and not shop.cancelled
    assert [each["content"] for each in (await ann.seen())["messages"]][-2:] == ["Keep it", "You said Keep it"]


async def test_the_model_is_called_once_all_that_waits_is_answered(open_for, shop, provider):
    ann = await open_for()
    paused = await ann.say(f'{CANCEL}\n/cancel_order {{"order": 8}}\n{OPEN}\n{TRACK}', tools=FUNCTIONS)
    [choice], (one, other) = paused["choices"], sorted(paused["waiting"], key=lambda it: it["arguments"]["order"])
    [own] = choice["message"]["tool_calls"]
    assert (choice["finish_reason"], own["function"]["name"]) == ("tool_calls", "open_page")
    assert (await ann.confirm(other["id"], False)).json()["waiting"] == [one]
    assert (await ann.say([{"role": "tool", "tool_call_id": own["id"], "content": "it is open"}]))["waiting"] == [one]
    assert len(provider.requests) == 1 and "waiting" not in (await ann.confirm(one["id"], tools=FUNCTIONS)).json()
    results = [text for role, text in shop.prompt if role == "tool"]
    assert (
        results[0] == "order 7 is cancelled" and "declined" in results[1] and results[2:] == ["it is open", "in Leeds"]
    )
    assert "open_page" in tool_names(provider.requests[-1])


@pytest.mark.parametrize("change", ["approver: operator", "approver: user, expires_after: 0.01"])
async def test_it_goes_stale_and_expires_like_any_call(open_for, shop, save, change):
    expires = "expires" in change
    ann = await open_for(file=FILE.replace("approver: user", change) if expires else FILE)
    asked = await ann.asked()
    await save(ann.server.runtime, shop.files(file=FILE.replace("approver: user", change)))
    refused = await ann.confirm(asked)
    assert (refused.status_code, refused.json()["error"]["code"]) == (409, "stale")
    [reply] = (await ann.seen(after=4, wait=20))["messages"]
    assert reply["content"] == ("Done: not decided." if expires else "Done: changed since.")
    assert reply["parts"][0]["state"] == "declined" and not shop.cancelled


@pytest.mark.slow
async def test_a_spent_budget_leaves_it_undecided(open_for, shop):
    ann = await open_for("budget: {per_user: {max_runs_per_day: 1}}\n")
    asked = await ann.asked()
    assert (await ann.confirm(asked)).status_code == 429 and (await ann.seen())["waiting"] and not shop.cancelled
    assert [(await send(said("Hi"))).status_code for send in (ann.ai_sdk, ann.ag_ui)] == [429, 429]


@pytest.mark.slow
async def test_a_failure_after_her_yes_does_not_run_it_again(open_for, shop, provider, clock):
    ann = await open_for()
    asked = await ann.asked()
    provider.script.append(Answer("Quetzal is down", status=500))
    failed = await ann.confirm(asked)
    assert failed.status_code == 502 and "Quetzal" not in failed.text
    clock.advance(31)
    await until(lambda: len(provider.requests) == 3)
    assert shop.prompt[-1] == ("tool", "order 7 is cancelled") and len(shop.cancelled) == 1


@pytest.mark.slow
async def test_an_operators_outcome_comes_later_and_leaves_her_answers_open(open_for, shop):
    ann = await open_for()
    paused = await ann.say(f'/refund {{"euros": 5}}\n{CANCEL}\n{OPEN}', tools=FUNCTIONS)
    bot, now = ann.server.runtime["bot"], await ann.seen()
    later = asyncio.create_task(ann.seen(after=now["after"], wait=30))
    await bot.approve_call((await bot.calls())[0]["id"])
    assert [each["content"] for each in (await later)["messages"]] == ["Done: refunded."]
    assert len((await later)["waiting"]) == 2
    result = {"role": "tool", "tool_call_id": paused["choices"][0]["message"]["tool_calls"][0]["id"], "content": "open"}
    await ann.say([result])
    assert "your earlier call of open_page" in shop.prompt[-1][1]
    assert text_of(await ann.confirm(paused["waiting"][0]["id"])) == "Done: is cancelled."
    parts = [part for each in (await ann.seen())["messages"] for part in each["parts"] if part["type"] == "tool"]
    assert (
        [each["state"] for each in parts[:2]] == ["done"] * 2 and len(parts) == 3 and not (await ann.seen())["waiting"]
    )


@pytest.mark.slow
async def test_a_delegates_confirmation_reaches_her(agents, shop, serve):
    shop.write_as_a_delegate(agents)
    ann = await Customer.named(await serve(), "ann", agents=["bot"])
    first = await ann.asked(call("ask_orders", message=CANCEL))
    await ann.say("Wait")
    assert "declined by the user" in shop.prompt[-1][1] and (await ann.confirm(first)).status_code == 409
    events = events_in(await ann.ag_ui(said(call("ask_orders", message=CANCEL))))
    [interrupt] = events[-1]["outcome"]["interrupts"]
    assert [each["toolCallName"] for each in events if "toolCallName" in each] == ["ask_orders", "cancel_order"]
    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": True}]
    events = events_in(await ann.ag_ui(said(call("ask_orders", message=CANCEL)), run="run-2", resume=resume))
    assert "".join(each["delta"] for each in events if each["type"] == "TEXT_MESSAGE_CONTENT") == "Done: is cancelled."
    assert shop.cancelled == ["acct-ann 7"] and not (await ann.seen())["waiting"]


@pytest.mark.slow
async def test_in_a_shared_conversation_only_she_answers(open_for, shop):
    server = (await open_for("users: {shared: true}\nconversation_max_messages: 8\n")).server
    backend = Customer(server, CHAT_TOKEN)
    asked = await backend.asked(user="ann", metadata={"account": "acct-ann"})
    await backend.say("Me too", user="bob")
    assert (await backend.confirm(asked, user="bob")).status_code == 404
    assert text_of(await backend.confirm(asked, user="ann")) == "Done: is cancelled."
    assert "Me too" not in json.dumps(await backend.seen(user="ann"))
    asked = await backend.asked(user="ann", metadata={"account": "acct-ann"})
    for user in ["bob"] * 9 + ["ann"]:
        await backend.say("No", user=user)
    assert (await backend.confirm(asked, user="ann")).status_code == 409


@pytest.mark.slow
async def test_under_a_rollout_it_resumes_on_the_side_that_asked(open_for, shop, save, provider):
    ann = await open_for("rollout: {of: all, steps: [1]}\n")
    await save(ann.server.runtime, shop.files("rollout: {of: all, steps: [1]}\n", instructions="Be warm."))
    operator, candidate = Customer(ann.server, TOKEN), {"X-Agentsd-Revision": "candidate"}
    events = events_in(await operator.ai_sdk(said(CANCEL), user=ANN["id"], metadata=ANN, headers=candidate))
    [request] = [each for each in events if "approvalId" in each]
    resumed = await operator.confirm(request["approvalId"], user="ann")
    assert resumed.json()["system_fingerprint"] == events[-1]["messageMetadata"]["commit"] and shop.cancelled


@pytest.mark.slow
async def test_a_rollout_counts_a_failure_after_her_yes(open_for, shop, save, provider):
    rollout = "rollout: {of: all, steps: [99], score_after: 0}\n"
    server = (await open_for(rollout)).server
    await save(server.runtime, shop.files(rollout, instructions="Be warm."))
    ann = await Customer.named(server, "ann")
    asked = await ann.asked()
    provider.script.append(Answer(status=400))
    assert (await ann.confirm(asked)).status_code == 502
    failures = select(rollout_turns.c.on_candidate).where(rollout_turns.c.outcome == "failed")
    assert await until(lambda: store_of(server.runtime).database.run(lambda db: db.scalars(failures).all())) == [True]


@pytest.mark.slow
async def test_calls_get_ids_of_their_own_where_a_provider_repeats_them(open_for, monkeypatch):
    monkeypatch.setattr(answers, "_tool_calls", lambda raw, _: tuple(ToolCall("call_0", *each[1:]) for each in raw))
    ann = await open_for()
    assert len({(await ann.say(CANCEL))["waiting"][0]["tool_call_id"] for _ in range(3)}) == 3


@pytest.mark.slow
async def test_in_a_check_she_confirms_and_her_page_answers(agents, shop, start):
    checks = {
        "cancels": {
            "say": [CANCEL],
            "user": ANN,
            "tool_results": {"cancel_order": "it is cancelled"},
            "expect": {"contains": "is cancelled"},
        },
        "opens": {"say": [OPEN], "tool_results": {"open_page": "it is open"}, "expect": {"contains": "it is open"}},
    }
    shop.write(agents, f"checks: {json.dumps(checks)}\n")
    results = [each async for each in run_checks(await start(), "bot") if each["event"] == "result"]
    assert [each["state"] for each in results] == ["passed"] * 2 and not shop.cancelled


async def test_a_clients_tool_works_without_a_conversation_and_only_if_it_is_listed(open_for, shop, provider):
    ann = await open_for()
    tools = [*FUNCTIONS, {"function": {"name": "wipe", "parameters": 3}}, {"function": {"name": "refund"}}, "odd"]
    message = (await ann.say(OPEN, None, tools=tools))["choices"][0]["message"]
    assert "wipe" not in tool_names(provider.requests[-1])
    history = [
        said(OPEN),
        message,
        {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "it is open"},
    ]
    assert text_of(await ann.say(history, None, tools=tools)) == "Done: it is open."
    message["tool_calls"][0]["function"]["name"] = "refund"
    assert (await ann.server.chat(history, None, ann.token, tools=tools)).status_code == 400
    await ann.say([*history, {"role": "assistant", "content": "Paid."}, said("Sure?")], None)
    assert "tool" not in dict(shop.prompt)
    bad = [{"function": {"name": "open_page", "parameters": {"properties": 3}}}]
    assert "no valid JSON Schema" in (await ann.server.chat("Hi", None, tools=bad)).text


async def test_from_python(agents, shop, start):
    shop.write(agents)
    bot, tools = (await start())["bot"], [{"name": "open_page"}]
    paused = await bot.send(f"{CANCEL}\n{OPEN}", user=ANN, tools=tools)
    ids = {each["kind"]: each["id"] for each in paused.waiting}
    await bot.send_results({ids["client_tool"]: {"open": True}}, user=ANN)
    assert (await bot.confirm(ids["confirmation"], True, user="ann")).id == paused.id
    assert shop.prompt[-1] == ("tool", '{"open": true}') and shop.cancelled
    assert len((await bot.messages_as_seen(user="ann"))["messages"]) == 2


@pytest.mark.slow
def test_from_the_command_line(agents, shop, cli):
    shop.write(agents, file=FILE.replace("user.account", "user.id"))
    chat = ("chat", "bot", "--dir", agents.path, "--user", "ann")
    shown = cli(*chat, CANCEL).out
    assert shown.startswith('cancel_order {"order": 7} waits for the user: --confirm ')
    assert cli(*chat, "--confirm", shown.split("--confirm ")[1][:12]).out == "Done: is cancelled.\n"


@pytest.mark.slow
async def test_a_triggers_call_goes_to_an_operator(open_for, provider):
    trigger = "triggers: {news: {type: event, topic: news}}\n"
    ann = await open_for(
        trigger, file=FILE.replace("refund: {approval: true", "refund: {approver: user, approval: true")
    )
    provider.script.append(Answer(calls=[("refund", {"euros": 5})]))
    await ann.server.runtime["bot"].publish("news")
    assert (await until(ann.server.runtime["bot"].calls))[0]["approver"] == "operator"


@pytest.mark.slow
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_every_provider_takes_a_resumed_turn_and_a_persons_reply(agents, start, tmp_path, dialect):
    with Provider(dialect) as provider:
        shop = Shop(provider, tmp_path / "ledger")
        shop.write(agents)
        bot = (await start())["bot"]
        await bot.send(CANCEL, user=ANN)
        [asked] = (await bot.send(CANCEL, user=ANN)).waiting
        assert (await bot.confirm(asked["id"], True, user="ann")).text == "Done: is cancelled."
        await bot.reply_as("Sam", "It is on us.")
        await bot.send("Thanks", user=ANN)
        await bot.send("Hello?", user=ANN)
        await bot.hand_back()
        assert (await bot.send("Bye", user=ANN)).text.endswith("Bye") and not provider.refused


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("tool_rules: {list_capabilities: {approver: user}}", "approver needs approval"),
        ("client_tools: [go]\ngraph: shop/main.py:graph", "client_tools do not work with a graph"),
        ("client_tools: [go]\ntool_rules: {go: {approval: true}}", "the client runs that tool"),
        ("client_tools: [go]\ntools: {go: {import: 'os:getcwd'}}", "needed for client_tools"),
    ],
)
def test_what_cannot_work_is_refused_by_name(agents, cli, more, words):
    agents.write("bot.yaml", more)
    done = cli("check", "--dir", agents.path)
    assert done.code == 1 and words in done.out + done.err


@pytest.mark.slow
async def test_a_client_that_drops_empty_replies_repeats_no_message_and_can_edit_one(open_for, shop):
    ann, history = await open_for(), [said("Hi"), {"role": "assistant", "content": "You said Hi"}]
    await ann.say("Hi")
    await ann.say([*history, said(TRACK + "\n" + CANCEL)])
    await ann.say([*history, said(CANCEL)])
    assert "waiting" not in await ann.say([*history, said(CANCEL), said("No")])
    assert [text for role, text in shop.prompt if role == "user"] == ["Hi", CANCEL, "No"]
