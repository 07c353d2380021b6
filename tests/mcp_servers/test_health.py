"""Servers that hang, limit our requests, forget their sessions or want a sign-in."""

import asyncio
import socket
import time
from email.utils import formatdate

import pytest
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

from agentsd.tools.mcp.refusals import seconds_to_wait
from mcp_servers.kit import base, becomes, servers
from support.directory import use
from support.internals import change_setting
from support.waiting import until

NEVER = 1000


def lose_patience(bot, seconds):
    """Once it is connected, since on a busy machine that may take longer."""
    change_setting(bot, "mcp_connect_seconds", seconds)


async def test_a_server_that_hangs_while_calls_keep_coming_is_restarted(launch, program):
    bot = await launch(base(small=program.config(timeout=0.3)), mcp_probe_seconds=NEVER)
    await becomes(bot, "small", "up")
    [pid] = program.running()

    async def keep_calling(conversation):
        while servers(bot)["small"]["state"] == "up":
            await use(bot, "wait", conversation)

    lose_patience(bot, 0.1)
    await asyncio.gather(*map(keep_calling, "abc"))
    lose_patience(bot, 30)
    assert "did not answer in time" in servers(bot)["small"]["error"]
    (program / "go").touch()
    await becomes(bot, "small", "up")
    assert pid not in program.running()


async def test_a_server_that_is_busy_with_a_long_call_or_ignores_pings_is_left_alone(launch, program):
    bot = await launch(base(small=program.config()), mcp_probe_seconds=0.01)
    await becomes(bot, "small", "up")
    pid = await use(bot, "pid")
    turn = asyncio.create_task(use(bot, "wait"))
    await until((program / "waiting").exists)
    lose_patience(bot, 0.1)
    await asyncio.sleep(0.5)
    lose_patience(bot, 1)
    (program / "deaf").touch()
    (program / "go").touch()
    assert await turn == "ran wait"
    await use(bot, "grow")
    await until(lambda: "grown" in bot.status()["tools"])
    assert await use(bot, "pid") == pid


async def test_a_probe_is_a_ping_and_a_rate_limit_stops_all_requests_and_keeps_the_session(launch, web):
    bot = await launch(base(small={"url": web.url}))
    await becomes(bot, "small", "up")
    await until(lambda: "ping" in web.methods)
    web.refusal_headers, web.status = {"Retry-After": "60"}, 429
    assert "the call was not made: HTTP 429: the server asks to wait" in await use(bot, "echo")
    await asyncio.sleep(0.2)
    web.status, sent = None, len(web.requests)
    assert "HTTP 429" in await use(bot, "echo")
    await asyncio.sleep(0.4)
    assert (len(web.requests), servers(bot)["small"]["state"]) == (sent, "up")


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
@pytest.mark.slow
async def test_a_short_rate_limit_is_sat_out_at_the_start_and_in_a_call(launch, web, path):
    web.refusal_headers, web.status = {"Retry-After": "1"}, 429
    begun = time.monotonic()
    bot = await launch(base(small={"url": web.url + path}), mcp_probe_seconds=NEVER)
    assert "429" in (await becomes(bot, "small", "down"))["error"]
    web.status = None
    await becomes(bot, "small", "up")
    assert time.monotonic() - begun > 1
    web.refusal_headers, web.status = {"Retry-After": "0.5"}, 429
    assert "the call was not made: HTTP 429" in await use(bot, "echo")
    web.status = None
    if path == "/sse":  # That transport does not outlive a refusal.
        await until(lambda: web.methods.count("initialize") == 2 and servers(bot)["small"]["state"] == "up")
    assert await use(bot, "echo") == "ran echo"


def test_retry_after_is_read_in_each_form():
    def wait(given, status=429):
        return seconds_to_wait(status, {"retry-after": given})

    assert [wait(each) for each in ("60", "", "soon", "-1", "nan", "1e9")] == [60, 5, 5, 0, 0, 3600]
    assert 100 < wait(formatdate(time.time() + 120, usegmt=True)) <= 120
    assert (wait("60", 503), wait("", 503), wait("60", 500)) == (60, 0, 0)


async def test_calls_in_an_expired_session_are_sent_again_in_a_new_one_and_run_once(agents, start, web):
    agents.write("bot.yaml", base(small={"url": web.url}))
    runtime, events = await start(mcp_probe_seconds=NEVER), []
    runtime.events.subscribe(events.append)
    bot = runtime["bot"]
    await becomes(bot, "small", "up")
    web.sessions.clear()
    assert await asyncio.gather(*(use(bot, "echo", each, text=each) for each in "abc")) == ["a", "b", "c"]
    assert (web.ran, len(web.sessions)) == (["echo"] * 3, 1)
    assert "mcp_down" not in {event.kind for event in events}
    web.status, calls = 500, web.methods.count("tools/call")
    assert (await use(bot, "echo")).startswith("Error: HTTP 500")
    await becomes(bot, "small", "down")
    assert web.methods.count("tools/call") == calls + 1


async def test_a_401_says_what_is_and_is_not_supported(launch, web):
    web.refusal_headers = {"WWW-Authenticate": f'Bearer resource_metadata="{web.url}/.well-known/resource"'}
    web.status = 401
    stale = {"url": web.url, "headers": {"Authorization": "Bearer old"}}
    bot = await launch(base(http={"url": web.url}, sse={"url": f"{web.url}/sse"}, stale=stale))
    for name in ("http", "sse"):
        error = (await becomes(bot, name, "down"))["error"]
        assert "asks for an OAuth sign-in" in error and "not supported" in error and "Bearer ${TOKEN}" in error
    assert "refused the credentials in headers" in (await becomes(bot, "stale", "down"))["error"]


async def test_a_url_gets_the_transport_that_its_server_speaks_unless_one_is_named(launch, web, new_web):
    old, new = web, new_web()
    old.sse_path, old.http_on_any_path, new.sse_path = "/events", False, "/nowhere"
    named = {"url": f"{old.url}/events", "type": "http"}
    bot = await launch(base(old={"url": f"{old.url}/events"}, new={"httpUrl": f"{new.url}/sse"}, named=named))
    await becomes(bot, "old", "up")
    await becomes(bot, "new", "up")
    assert "HTTP 405" in (await becomes(bot, "named", "down"))["error"]
    assert [await use(bot, "old_echo"), await use(bot, "new_echo")] == ["ran echo"] * 2


async def test_a_server_of_the_2026_protocol_is_probed_and_tells_of_new_tools(agents, launch):
    server, methods = MCPServer("modern", instructions="Add first.", log_level="ERROR"), []

    @server.tool()
    async def add(a: int, b: int, context: Context) -> int:
        server.add_tool(lambda: "new", name="grown")
        await context.notify_tools_changed()
        return a + b

    async def app(scope, receive, send):
        methods.append(dict(scope.get("headers", ())).get(b"mcp-method"))
        await served(scope, receive, send)

    served = server.streamable_http_app()
    http = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = asyncio.create_task(http.serve([listener]))
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            bot = await launch(base(sdk={"url": url}), mcp_probe_seconds=NEVER)
            await becomes(bot, "sdk", "up")
            await until(lambda: b"subscriptions/listen" in methods)
            assert await use(bot, "add", a=2, b=3) == "5"
            await until(lambda: "grown" in bot.status()["tools"])
            agents.write("bot.yaml", base(sdk={"url": url, "type": "http"}))
            change_setting(bot, "mcp_probe_seconds", 0.1)
            await until(lambda: methods.count(b"server/discover") > 3)
            assert servers(bot)["sdk"]["state"] == "up" and b"ping" not in methods
        finally:
            http.should_exit = True
            await running
    await becomes(bot, "sdk", "down")
