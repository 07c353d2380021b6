"""A turn gives the same events on one daemon, through a cluster's queue, and from an agent's own graph."""

import asyncio
import contextlib
import json
from dataclasses import MISSING, fields, replace

import pytest

from agentsd import Runtime, TurnError
from agentsd.conversation.image import Image
from agentsd.conversation.message import Message, ToolCall
from agentsd.conversation.request import ClientPlace, Origin, RetryHints, TurnRequest
from agentsd.conversation.user import User
from cluster.nodes import Cluster
from fleet.graphs import PREBUILT, one_node
from support.forge import Forge
from support.provider import Answer
from support.waiting import wait_for

LONG = '"é' * 6000  # It takes several of a cluster's notes.
SHOP = """\
tools:
  repeat: {code: "def run(text: str, times: int, customer: str): return text * times"}
  fail: {code: "def run(): raise ValueError('out of stock')"}
  refund: {code: "def run(order: int): return 'refunded'"}
tool_rules:
  repeat: {bind: {customer: user.id}}
  refund: {approval: true}
"""
GRAPH = "graph: graphs/main.py:build\n"


async def gives_each_kind_of_event(bot, provider):
    provider.script += [
        Answer("Looking.", calls=[("repeat", {"text": '"é', "times": 6000})]),
        Answer(calls=[("fail", {})]),
        Answer(calls=[("refund", {"order": 7})]),
        Answer("It waits for approval.", finish="length"),
    ]
    *events, end = [event async for event in bot.stream_events("Refund order 7.", "order", user="ann")]

    assert [each.number for each in (*events, end)] == [*range(1, len(events) + 2)]
    stored, [waiting] = await bot.messages("order"), await bot.calls()
    assert {each.commit for each in (*events, end)} == {stored[-1]["commit"]}
    assert (end.type, end.finish, end.reply.cut_off) == ("end", "length", True)
    assert (end.reply.text, end.reply.id) == (stored[-1]["content"], stored[-1]["turn"])
    assert end.reply.usage.output_tokens > 0

    repeat, fail, refund = (each["tool_call_id"] for each in stored if each["role"] == "tool")
    assert "out of stock" in stored[4]["content"]
    assert with_texts_joined(events) == [
        "Looking.",
        ("tool_began", repeat, "repeat", {"text": '"é', "times": 6000}),
        ("tool_ended", repeat, "repeat", LONG, "ok"),
        ("tool_began", fail, "fail", {}),
        ("tool_ended", fail, "fail", stored[4]["content"], "error"),
        ("tool_began", refund, "refund", {"order": 7}),
        ("call_waits", refund, "refund", waiting["id"]),
        "\n\nIt waits for approval.",
    ]
    assert sum(each.type == "text" for each in events) > 2


def with_texts_joined(events):
    found = []
    for event in events:
        if event.type != "text":
            found.append(
                (event.type, *(getattr(event, each.name) for each in fields(event)[2:] if each.default is MISSING))
            )
        else:
            found.append((found.pop() if found and isinstance(found[-1], str) else "") + event.text)
    return found


async def test_on_one_daemon(agents, start, provider):
    agents.write("bot.yaml", provider.model() + SHOP)
    await gives_each_kind_of_event((await start())["bot"], provider)


async def test_from_a_graph(agents, start, provider):
    agents.write("graphs/main.py", PREBUILT)
    agents.write("bot.yaml", provider.model() + SHOP + GRAPH)
    await gives_each_kind_of_event((await start())["bot"], provider)


@pytest.mark.parametrize("runs_on", ["this node", "another node"])
@pytest.mark.slow
async def test_through_a_clusters_queue(postgres, provider, tmp_path, monkeypatch, runs_on):
    with contextlib.closing(Cluster(postgres, Forge(tmp_path), provider, tmp_path)) as cluster:
        files = {"bot.yaml": provider.model(api_key="${MODEL_KEY}") + SHOP}
        if runs_on == "this node":
            monkeypatch.setenv("MODEL_KEY", "a-key-for-the-model")
            cluster.forge.push(files)
        else:  # Only that node can build the agent.
            [other] = await asyncio.to_thread(cluster.start, files, cluster.nodes[:1], MODEL_KEY="a-key-for-the-model")
        async with Runtime(tmp_path / "here", follow=cluster.forge.url, database_url=cluster.url) as runtime:
            if runs_on == "another node":
                await asyncio.to_thread(wait_for, lambda: any(each["unbuilt"] for each in other.get("/api/nodes")))
                monkeypatch.setattr(
                    "agentsd.cluster.event_relay.EventReceiver.finish", lambda *_: None
                )  # by notes alone
            await gives_each_kind_of_event(runtime["bot"], provider)


async def test_what_a_graph_writes_comes_in_its_place_as_json_and_without_secrets(agents, start, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "s3cret-value-123")
    node = one_node(
        "import datetime, os, langgraph.config",
        "write = langgraph.config.get_stream_writer()",
        "write({'day': datetime.date(2026, 1, 2), 'seen': (os.environ['SHOP_TOKEN'],)})",
        "await tools['fail'].ainvoke({})",
        "write('done')",
        "return {'messages': [('ai', 'Sorry.')]}",
    )
    nested = "inner = build\ndef build(agent):\n"
    nested += "    return StateGraph(MessagesState).add_node('inner', inner(agent)).add_edge(START, 'inner')\n"
    agents.write("graphs/main.py", node + nested)
    agents.write("bot.yaml", SHOP + GRAPH + "secrets: {shop: {value: '${SHOP_TOKEN}', tools: [fail]}}\n")
    events = [event async for event in (await start())["bot"].stream_events("Hello.")]
    assert [each.type for each in events] == ["graph_event", "tool_began", "tool_ended", "graph_event", "text", "end"]
    assert (events[0].data, events[3].data) == ({"day": "2026-01-02", "seen": ["[secret]"]}, "done")


ODD_VALUES = {
    "cycle": "[a value that can't be given as JSON]",
    "Unprintable()": "[a value that can't be given as JSON]",
    "[float('nan'), float('inf'), 1.5]": [None, None, 1.5],
    "{'\\ud800': 'a\\ud800'}": {"\ufffd": "a\ufffd"},
    "{os.environ['SHOP_TOKEN']: 1, 2: None}": {"[secret]": 1, "2": None},
    "b'\\xff'": "_w==",
    "itertools.count()": "count(0)",
}


async def test_nothing_that_a_graph_writes_fails_its_turn(agents, start, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "s3cret-value-123")
    node = one_node(
        "import itertools, os, langgraph.config",
        "write = langgraph.config.get_stream_writer()",
        "cycle = []; cycle += [cycle, cycle]",
        "class Unprintable: __str__ = None",
        *(f"write({each})" for each in ODD_VALUES),
        "write(state['messages'][-1])",
        "return {'messages': [('ai', 'Done.')]}",
    )
    agents.write("graphs/main.py", node)
    agents.write("bot.yaml", SHOP + GRAPH + "secrets: {shop: {value: '${SHOP_TOKEN}', tools: [fail]}}\n")
    *odd, message, _, end = [event async for event in (await start())["bot"].stream_events("Hello.")]
    assert [each.data for each in odd] == [*ODD_VALUES.values()]
    assert (message.data["content"], end.reply.text) == ("Hello.", "Done.")


async def test_a_nodes_own_call_shows_no_secret_and_a_result_has_its_calls_name(agents, start, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "s3cret-value-123")
    node = one_node(
        "import os",
        "from langchain_core.messages import AIMessage, ToolMessage",
        "await tools['repeat'].ainvoke({'text': os.environ['SHOP_TOKEN'], 'times': 1})",
        "call = AIMessage('', tool_calls=[{'name': 'own', 'args': {}, 'id': 'one'}])",
        "return {'messages': [call, ToolMessage('Found.', tool_call_id='one'), ('ai', 'Done.')]}",
    )
    agents.write("graphs/main.py", node)
    agents.write("bot.yaml", SHOP + GRAPH + "secrets: {shop: {value: '${SHOP_TOKEN}', tools: [fail]}}\n")
    events = [event async for event in (await start())["bot"].stream_events("Hello.", user="ann")]
    assert events[0].arguments == {"text": "[secret]", "times": 1}
    assert with_texts_joined(events[2:4]) == [
        ("tool_began", "one", "own", {}),
        ("tool_ended", "one", "own", "Found.", "ok"),
    ]


async def test_a_subgraphs_state_need_not_be_a_dict(agents, start):
    node = one_node(
        "from langgraph.func import entrypoint",
        "async def double(number): return 2 * number",
        "return {'messages': [('ai', str(await entrypoint()(double).ainvoke(21)))]}",
    )
    agents.write("graphs/main.py", node)
    agents.write("bot.yaml", GRAPH)
    assert (await (await start())["bot"].send("Hello.")).text == "42"


async def test_arguments_that_are_nested_too_deeply_to_copy_fail_no_turn(agents, start, provider):
    agents.write("bot.yaml", provider.model() + SHOP)
    bot, deep = (await start())["bot"], json.loads("[" * 600 + "]" * 600)
    provider.script += [Answer(calls=[("missing", {"deep": deep})]), Answer("Sorry.")] * 2
    assert (await bot.send("Hello.", "one")).text == "Sorry."
    assert [event async for event in bot.stream_events("Hello.", "two")][-1].reply.text == "Sorry."


async def test_a_turn_that_fails_gives_what_happened_and_then_its_error(agents, start, provider):
    agents.write("bot.yaml", provider.model(max_retries=0) + SHOP)
    provider.script += [Answer(calls=[("fail", {})]), Answer(status=500)]
    kinds = []
    with pytest.raises(TurnError):
        async for event in (await start())["bot"].stream_events("Hello."):
            kinds.append(event.type)
    assert kinds == ["tool_began", "tool_ended"]


def test_a_request_is_the_same_after_the_queue_in_each_of_its_fields():
    image = Image.from_base64("R0lGODlh")
    called = Message("assistant", "", (ToolCall("1", "add", '{"a": 1}'),))
    request = TurnRequest(
        messages=[Message("user", "One.", images=(image,)), Message("user", "Two.", note="It is Monday.")],
        conversation="order",
        history=[Message("user", "Before.", images=(image,)), called, Message("tool", "1", tool_call_id="1")],
        origin=Origin.CHAT,
        user=User("ann", {"plan": "pro"}),
        id="turn",
        key="key",
        retry_hints=RetryHints("fingerprint", 1.5, True),
        asked=2.5,
        use_tools=False,
        output_schema={"type": "object"},
        wants_candidate=True,
        wants_stable=True,
        depth=1,
        call="call",
        is_from_browser=True,
        place=ClientPlace("new", "last", True),
        client_tools=[{"name": "add"}],
        results={"1": "2"},
        resumes=True,
        continued=[called],
    )
    assert [each.name for each in fields(request) if getattr(request, each.name) == each.default] == []

    def timeless(it):
        parts = {
            key: [replace(each, created=0) for each in vars(it)[key]] for key in ("messages", "history", "continued")
        }
        return replace(it, **parts), it.user.attributes, [each.data for each in it.images]

    assert timeless(TurnRequest.from_json(json.loads(json.dumps(request.as_json())))) == timeless(request)


def test_a_request_that_the_first_release_queued_is_read():
    job = {
        "texts": ["Hello."],
        "conversation": "order",
        "origin": "chat",
        "use_tools": True,
        "id": "a",
        "key": "turn:a",
    }
    request = TurnRequest.from_json(job)
    assert (request.messages[0].content, request.origin, request.key, request.user) == (
        "Hello.",
        "chat",
        "turn:a",
        None,
    )
