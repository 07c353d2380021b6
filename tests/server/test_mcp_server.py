"""`POST /mcp`, with the real MCP client."""

import asyncio
import contextlib
import json
import subprocess
import sys
import threading

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from support.daemon import CHAT_TOKEN, TOKEN
from support.directory import OPEN, call, modify
from support.internals import reconcile_all
from support.provider import Answer
from support.waiting import until

SHOP = """\
users: {}
tools: {refund: {file: "shop.py:refund"}}
tool_rules: {refund: {approval: true, approver: user}}
handoff: true
"""
ACCEPT = {"Accept": "application/json, text/event-stream"}
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@contextlib.asynccontextmanager
async def connected(server, token=CHAT_TOKEN, mode="auto", user=None):
    headers = {"Authorization": f"Bearer {token}", **({"X-User-Id": user} if user else {})}
    async with (
        httpx2.AsyncClient(headers=headers, verify=False, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


async def ask(client, message, conversation=None, agent="bot"):
    return await client.call_tool(f"ask_{agent}", {"message": message, "conversation": conversation})


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


def asking(**arguments):
    return PING | {"method": "tools/call", "params": {"name": "ask_bot", "arguments": arguments}}


@pytest.fixture
async def server(agents, serve):
    agents.write("bot.yaml", OPEN + "description: Knows the shop.\n")
    return await serve()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_lists_and_asks_and_sees_a_new_agent_without_reconnecting(agents, server, mode):
    async with connected(server, mode=mode) as client:
        [tool] = (await client.list_tools()).tools
        assert (tool.name, tool.description) == ("ask_bot", "Ask the agent bot. Knows the shop.")
        assert [*tool.input_schema["properties"]] == ["message", "conversation"]
        assert tool.input_schema["required"] == ["message"]
        first, second = [await ask(client, "Hello", "c") for _ in range(2)]
        assert await server.stored("chat:c") == ["Hello", first.content[0].text, "Hello", second.content[0].text]
        assert not (await ask(client, "Alone")).is_error
        assert len((await server.http.get("/api/agents/bot/conversations")).json()) == 1
        agents.write("new.yaml", "instructions: Hi.\n")
        await reconcile_all(server.runtime)
        assert await names(client) == ["ask_bot", "ask_new"]
        assert not (await ask(client, "Hello", agent="new")).is_error


@pytest.mark.slow
async def test_a_turn_has_the_rights_and_the_conversations_of_its_token(agents, server):
    before = agents.head()
    async with connected(server) as client:
        await ask(client, modify("New."), "c")
    assert agents.head() == before
    async with connected(server, TOKEN) as client:
        await ask(client, modify("New."), "c")
        assert "belong to the chat token" in (await ask(client, "Hi", "chat:c")).content[0].text
    assert agents.head() != before


@pytest.mark.slow
async def test_a_limited_token_lists_and_asks_only_its_agents(agents, serve):
    for name in ("bot", "other"):
        agents.write(f"{name}.yaml", OPEN)
    server = await serve()
    made = await server.http.post("/api/tokens", json={"name": "one", "role": "chat", "agents": ["bot"]})
    async with connected(server, made.json()["token"]) as client:
        assert await names(client) == ["ask_bot"]
        for agent in ("other", "absent"):
            with pytest.raises(MCPError, match="not for the agent"):
                await ask(client, "Hi", agent=agent)


@pytest.mark.slow
async def test_a_users_token_is_that_user_with_her_budget(agents, serve):
    agents.write("bot.yaml", "users: {}\nbudget: {per_user: {max_runs_per_day: 1}}\n")
    server = await serve()
    token = (await server.http.post("/v1/user_tokens", json={"user": "ann"})).json()["token"]
    async with connected(server, token, user="bob") as ann, connected(server, user="bob") as bob:
        assert not (await ask(ann, "Mine", "c")).is_error
        spent = await ask(ann, "Again", "c")
        assert spent.is_error and "max_runs_per_day" in spent.content[0].text
        assert not (await ask(bob, "His", "c")).is_error
    assert (await server.stored("chat:c"))[::2] == ["His"]
    hers = await server.http.get("/v1/agents/bot/conversations/c", headers={"Authorization": f"Bearer {token}"})
    assert "Mine" in hers.text and "His" not in hers.text


@pytest.mark.slow
async def test_a_confirmation_waits_for_the_user_and_a_hand_off_is_said(agents, serve):
    agents.write("shop.py", 'def refund(order: str) -> str:\n    """Refunds."""\n    return "refunded " + order\n')
    agents.write("bot.yaml", SHOP)
    server = await serve()
    async with connected(server, user="ann") as client:
        result = await ask(client, call("refund", order="7"), "c")
        [waiting] = result.meta["agentsd/reply"]["waiting"]
        assert not result.is_error and f"POST /v1/calls/{waiting['id']}" in result.content[-1].text
        assert "refunded 7" not in await server.stored("chat:c")
        headers = {"Authorization": f"Bearer {CHAT_TOKEN}", "X-User-Id": "ann"}
        await server.http.post(f"/v1/calls/{waiting['id']}", json={"approved": True}, headers=headers)
        assert "refunded 7" in await server.stored("chat:c")
        await ask(client, call("hand_off", reason="Late."), "c")
        result = await ask(client, "Anyone?", "c")
        assert result.meta["agentsd/reply"]["handed_off"] and "A person has" in result.content[0].text
        assert "Anyone?" in await server.stored("chat:c")


@pytest.mark.slow
async def test_a_stored_turn_outlives_its_client_and_a_user_is_not_told_a_failures_cause(agents, serve, provider):
    agents.write("bot.yaml", provider.model() + "users: {}\n")
    server = await serve()
    held = threading.Event()
    provider.script.extend([Answer("Late.", wait=held), Answer(status=400)])
    body, headers = asking(message="Hi", conversation="c"), ACCEPT | {"X-User-Id": "bob"}
    leaving = asyncio.create_task(server.http.post("/mcp", json=body, headers=headers))
    await until(lambda: provider.requests)
    leaving.cancel()
    await asyncio.wait([leaving])
    held.set()

    async def is_answered():
        return "Late." in await server.stored("c")

    await until(is_answered)
    token = (await server.http.post("/v1/user_tokens", json={"user": "ann"})).json()["token"]
    async with connected(server, token) as client:
        result = await ask(client, "Hi")
    assert result.is_error and result.content[0].text == "provider_error: the agent could not answer just now"


@pytest.mark.slow
async def test_bad_input_gets_its_cause(server):
    async with connected(server) as client:
        for arguments, cause in (
            ({}, "message"),
            ({"message": 7}, "message"),
            ({"message": " "}, "empty"),
            ({"message": "Hi", "conversaton": "c"}, "conversaton"),
            ({"message": "Hi", "conversation": "c" * 5000}, "conversation"),
        ):
            result = await client.call_tool("ask_bot", arguments)
            assert result.is_error and cause in result.content[0].text
        for name in ("bot", "ask_absent"):
            with pytest.raises(MCPError, match=name.removeprefix("ask_")):
                await client.call_tool(name, {"message": "Hi"})
    headers = ACCEPT | {"Content-Type": "application/json"}
    assert (await server.http.post("/mcp", content="{", headers=headers)).json()["error"]["code"] == -32700
    assert (await server.http.post("/mcp", json=asking(message="x" * 2**22), headers=ACCEPT)).status_code == 413
    half_an_emoji = await server.http.post("/mcp", content=json.dumps(asking(message="a\ud83d")), headers=headers)
    assert half_an_emoji.status_code < 500 and half_an_emoji.json()["jsonrpc"] == "2.0"


@pytest.mark.slow
async def test_the_handshake_a_ping_and_the_check_of_the_origin(agents, serve):
    server = await serve(allowed_origins="https://shop.example")

    async def post(body, **headers):
        return await server.http.post("/mcp", json=body, headers=ACCEPT | headers)

    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    result = (await post(PING | {"method": "initialize", "params": hello})).json()["result"]
    assert result["serverInfo"]["name"] == "agentsd" and "tools" in result["capabilities"]
    assert (await post({"jsonrpc": "2.0", "method": "notifications/initialized"})).status_code == 202
    assert (await post(PING)).json() == {"jsonrpc": "2.0", "id": 1, "result": {}}
    assert (await server.http.get("/mcp")).status_code == 405
    for origin, status in {
        server.url: 200,
        "https://shop.example": 200,
        "http://a.example": 403,
        "http://[": 403,
    }.items():
        assert (await post(PING, Origin=origin)).status_code == status


@pytest.mark.slow
def test_the_library_is_imported_only_on_first_use():
    code = "import sys, agentsd.server.listener; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.slow
async def test_no_error_names_a_header_for_the_argument_conversation(agents, serve):
    agents.write("bot.yaml", SHOP)
    agents.write("shop.py", 'def refund(euros: int) -> str:\n    "Pay back."\n')
    server = await serve()
    async with connected(server, user="ann") as ann, connected(server, user="bob") as bob:
        await ask(ann, "Hi", "c")
        answers = [await ask(ann, call("refund", euros=5)), await ask(bob, "Hi", "c")]
    unstored, taken = (each.content[0].text for each in answers)
    assert "a conversation id" in unstored and "another id" in taken and "X-Conv" not in unstored + taken
