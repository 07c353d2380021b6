"""A request without a conversation runs its tool once, though its retry reaches another process."""

import contextlib
import json
import sqlite3
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from cluster.nodes import Cluster
from support.daemon import TOKEN
from support.directory import call
from support.forge import Forge
from support.provider import Answer, by_default
from support.waiting import wait_for
from turns.tools import refunds, section

RETRY, FIRST = ({"X-Stainless-Retry-Count": count} for count in "10")
SHOP = """
def refund(order: str, log: str) -> str:
    'Pay an order back.'
    with open(log, "a") as file:
        print(order, file=file)
    return f"refunded {order}"
"""
TOOLS = "tools: {refund: {file: 'shop.py:refund'}}\n"
LATER = "UPDATE tool_marks SET expires = expires {} WHERE state = 'failed' RETURNING 1"
STUBBORN_GRAPH = """
import contextlib
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from shop import refund

def work(state):
    for _ in range(2):
        with contextlib.suppress(Exception):
            return {"messages": [("assistant", tool(refund).invoke({"order": "A1", "log": LOG}))]}
    return {"messages": [("assistant", "It did not work.")]}

graph = StateGraph(MessagesState).add_node(work).add_edge(START, "work").compile()
"""


def refund(order):
    return call("refund", order=order, log=str(Path("refunds").absolute()))


def is_refused(response):
    error = response.json()["error"]
    said = (response.status_code, error["code"], response.headers["x-should-retry"])
    return said == (409, "already_tried", "false") and "may have run" in error["message"]


def marks_in(agents):
    [database] = agents.path.glob(".git/agentsd/*/state.db")
    with contextlib.closing(sqlite3.connect(database, timeout=60)) as db:
        return db.execute("SELECT * FROM tool_marks").fetchall()


@pytest.mark.slow
def test_a_retry_after_a_kill_is_refused_and_leaves_no_words(agents, daemon, provider, held):
    agents.write("shop.py", SHOP)
    agents.write("bot.yaml", provider.model(max_retries=0) + TOOLS)
    running, words = daemon(), refund("order-88213")

    def send(text, headers=None):
        return running.post_chat("bot", text, None, headers, user="ann")

    assert send("Hello", RETRY).status_code == 200 and not marks_in(agents)
    provider.respond = lambda body: Answer(wait=held) if body["messages"][-1]["role"] == "tool" else by_default(body)
    with ThreadPoolExecutor() as pool:
        pool.submit(send, words)
        wait_for(refunds)
        running.kill()
    provider.respond = by_default
    running.start()
    assert all(is_refused(send(words, headers)) for headers in (RETRY, RETRY, FIRST, None))
    assert refunds() == ["order-88213"]
    assert not any(b"88213" in file.read_bytes() for file in agents.path.glob(".git/agentsd/*/state.db*"))

    assert send(words, {"Idempotency-Key": "anew"}).status_code == 200 and len(refunds()) == 2
    assert len(marks_in(agents)) == 2
    running.http.delete("/api/users/ann").raise_for_status()
    assert not marks_in(agents)


@pytest.mark.slow
async def test_a_mark_ends_and_a_tool_that_only_reads_leaves_none(agents, serve, provider, clock):
    agents.write("help/returns.md", "# Returns\n\nWithin 30 days.\n")
    agents.write("bot.yaml", provider.model() + section("refund") + "knowledge: help\n")
    first = await serve()
    assert "30 days" in (await first.chat(call("search_knowledge", query="returns"), None)).text
    assert not marks_in(agents)
    for order in ("A1", "B2"):
        await first.chat(call("refund", order=order), None)
    await first.runtime.stop()
    server = await serve()
    assert is_refused(await server.chat(call("refund", order="A1"), None, headers=RETRY))
    clock.advance(901)
    await server.chat(call("refund", order="A1"), None, headers=RETRY)
    assert refunds() == ["A1", "B2", "A1"] and len(marks_in(agents)) == 1


@pytest.mark.slow
async def test_a_tool_that_a_graph_holds_runs_once_though_the_graph_swallows_errors(agents, serve, provider):
    agents.write("shop.py", SHOP)
    agents.write("flow.py", f"LOG = {json.dumps(str(Path('refunds').absolute()))}\n{STUBBORN_GRAPH}")
    agents.write("bot.yaml", provider.model() + "graph: flow.py:graph\n")
    first = await serve()
    for headers in (FIRST, RETRY):
        assert "refunded A1" in (await first.chat("Refund.", None, headers=headers)).text
    await first.runtime.stop()
    assert is_refused(await (await serve()).chat("Refund.", None, headers=RETRY))
    assert refunds() == ["A1"]


@pytest.mark.slow
def test_a_retry_on_another_node_runs_no_tool_and_a_new_request_does(postgres, provider, tmp_path, held):
    with contextlib.closing(Cluster(postgres, Forge(tmp_path), provider, tmp_path)) as cluster:
        files = {"shop.py": SHOP, "bot.yaml": provider.model(max_retries=0) + TOOLS}
        first, second = cluster.start(files, cluster.nodes[:2])

        def send(node, order, headers=None, user="ann", **body):
            return node.post_chat("bot", refund(order), None, headers, user=user, **body)

        @contextlib.contextmanager
        def after_its_tool(order, **body):
            """Sends a request to the first node, whose model holds back the answer during the block."""
            released = threading.Event()
            provider.script += [by_default({"messages": [{"role": "user", "content": refund(order)}]})]
            provider.script += [Answer("Refunded.", wait=released)]
            with ThreadPoolExecutor() as pool:
                try:
                    pool.submit(send, first, order, **body)
                    wait_for(lambda: not provider.script)
                    yield
                finally:
                    released.set()

        assert send(first, "answered").status_code == 200
        assert is_refused(send(second, "answered", RETRY))
        assert "refunded answered" in send(first, "answered", RETRY).text
        assert refunds() == ["answered"]
        assert send(second, "answered").status_code == 200  # The user has said the same again.

        with after_its_tool("running"):
            assert is_refused(send(second, "running", RETRY)) and is_refused(send(second, "running"))
        with after_its_tool("anonymous", user=None):
            assert send(second, "anonymous", user=None).status_code == 200  # It is another customer's.

        provider.script += [by_default({"messages": [{"role": "user", "content": refund("stopped")}]})]
        provider.script += [Answer("Refunded.", wait=held)]
        body = {"model": "bot", "messages": [{"role": "user", "content": refund("stopped")}], "user": "ann"}
        body["stream"] = True
        with first.http.stream("POST", "/v1/chat/completions", json=body):
            wait_for(lambda: not provider.script)
        wait_for(lambda: not cluster.query("SELECT 1 FROM tool_marks WHERE state = 'running'"))
        assert "already_tried" not in second.http.post("/v1/chat/completions", json=body).text

        provider.script += [by_default({"messages": [{"role": "user", "content": refund("failed")}]})]
        provider.script += [Answer(status=500)]
        assert send(first, "failed").status_code == 502
        cluster.query(LATER.format("+ 600"))  # However slow the machine is, the failure is fresh.
        assert is_refused(send(second, "failed"))
        cluster.query(LATER.format("- 611"))
        assert send(second, "failed").status_code == 200  # She has read the error, and asks again.

        send(first, "streamed", stream=True).raise_for_status()
        assert "already_tried" in send(second, "streamed", RETRY, stream=True).text

        def balance(request):
            """The SDK's first try reaches a node that dies after the tool, and its retry the other."""
            if request.headers["X-Stainless-Retry-Count"] != "0":
                request.url = request.url.copy_with(port=second.http.base_url.port)

        def dies_after_the_tool(body):
            if body["messages"][-1]["role"] == "tool":
                first.kill()
            return by_default(body)

        provider.respond, first.http.event_hooks["request"] = dies_after_the_tool, [balance]
        sdk = openai.OpenAI(base_url=f"{first.url}/v1", api_key=TOKEN, http_client=first.http)
        with pytest.raises(openai.ConflictError, match="may have run"):
            sdk.chat.completions.create(model="bot", messages=[{"role": "user", "content": refund("killed")}])
        twice = dict.fromkeys(["answered", "anonymous", "stopped", "failed"], 2)
        assert Counter(refunds()) == {**twice, "running": 1, "streamed": 1, "killed": 1}

        second.http.delete("/api/users/ann").raise_for_status()
        assert cluster.query('SELECT "user" FROM tool_marks') == [(None,)] * 2
