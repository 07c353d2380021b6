"""A tool that hangs, a visitor who misbehaves or a slow turn holds up nothing else."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agentsd.errors import ProviderError
from agentsd.governance import governor
from support.changing import DONE, rewrite
from support.daemon import CHAT_TOKEN, TOKEN
from support.directory import OPEN, call, modify, use
from support.provider import Answer, by_default
from support.waiting import until, wait_for
from turns.tools import release, section

TESTS = {"PYTHONPATH": str(Path(__file__).parents[1])}


async def test_tools_that_fill_the_default_pool_hold_up_no_change(agents, start, provider):
    agents.write("bot.yaml", provider.model() + section("blocks_in_a_thread"))
    agents.write("other.yaml", OPEN)
    runtime = await start()
    turn = asyncio.create_task(runtime["bot"].send("\n".join([call("blocks_in_a_thread")] * 40)))
    await until(lambda: runtime["bot"].messages())
    assert await rewrite(runtime["other"], "Be kind.") == DONE
    assert await runtime["other"].rollback() == DONE
    assert not turn.done()
    release()
    await turn


@pytest.mark.parametrize("tool", ["blocks", "will_not_stop"])
async def test_stuck_calls_end_their_turn_are_bounded_and_are_shown(agents, start, provider, clock, tool):
    agents.write("bot.yaml", provider.model() + section(tool, timeout=0.2))
    bot = (await start(max_stuck_calls=3))["bot"]
    turn = asyncio.create_task(bot.send("\n".join([call(tool)] * 20)))
    await until(lambda: turn.done() or bot.status()["stuck_calls"] == {tool: 20})
    clock.advance(1)  # the time that a cancelled call gets to clean up
    await turn
    assert sum("timed out" in message["content"] for message in (await bot.messages())[:-1]) == 20
    assert bot.status()["stuck_calls"] == {tool: 3 if tool == "blocks" else 20}
    assert sum(thread.name == "agentsd-tool" for thread in threading.enumerate()) <= 3
    assert "3 earlier calls are stuck" in await use(bot, tool)
    release()
    await until(lambda: not bot.status()["stuck_calls"])
    assert await use(bot, tool) == "released"


@pytest.mark.slow
def test_the_daemon_stops_once_in_its_time_whatever_hangs_and_says_so_in_json(agents, daemon, provider):
    agents.write("bot.yaml", provider.model() + section("blocks_in_a_thread", "will_not_stop", timeout=0.5))
    agents.write("slow.yaml", provider.model() + section("blocks"))
    running = daemon(env={**TESTS, "AGENTSD_SHUTDOWN_SECONDS": "0.5"})
    running.say("bot", "\n".join([call("blocks_in_a_thread")] * 10 + [call("will_not_stop")]))
    assert running.status("bot")["stuck_calls"] == {"blocks_in_a_thread": 10, "will_not_stop": 1}
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(running.post_chat, "slow", call("blocks"))
        wait_for(lambda: running.status("slow")["conversation_messages"])
        assert running.stop() == 0
    response = waiting.result()
    assert "stopped before the turn ended" in response.json()["error"]["message"]
    assert response.headers["x-should-retry"] == "false" and "Traceback" not in running.output


@pytest.mark.parametrize("on_failure", ["suspend", "rollback"])
@pytest.mark.slow
async def test_no_visitor_can_suspend_or_roll_back_an_agent(agents, serve, provider, on_failure):
    health = f"health: {{max_consecutive_failures: 2, on_failure: {on_failure}}}\n"
    agents.write("bot.yaml", provider.model(max_retries=0) + OPEN + health)
    server = await serve(max_model_calls=3)
    await server.chat(modify("Be kind."))
    loop = Answer(calls=[("list_capabilities", {})] * 6)
    endless = Answer(calls=[("list_capabilities", f"{{{number}") for number in range(6)])
    for number, answer in enumerate([loop, loop, endless, endless, Answer(status=403), Answer(status=400)]):
        provider.respond = lambda _, answer=answer: answer
        assert (await server.chat("hi", f"c{number}", CHAT_TOKEN)).is_error
    provider.respond = lambda _: Answer(status=500)
    for _ in range(3):
        assert (await server.chat("hi", "same", CHAT_TOKEN)).status_code == 502
    provider.respond = by_default
    assert "[Be kind.] hi" in (await server.chat("hi")).text


async def test_a_suspension_for_an_outage_ends_with_it_and_an_operators_does_not(agents, start, provider, clock):
    for name in ("bot", "audited"):
        agents.write(f"{name}.yaml", provider.model(max_retries=0) + "health: {max_consecutive_failures: 1}\n")
    runtime = await start()
    provider.respond = lambda _: Answer(status=503)
    for name in runtime:
        with pytest.raises(ProviderError):
            await runtime[name].send("hi")
    await runtime["audited"].suspend("audit")
    clock.skip_pauses(governor)
    clock.advance(5)  # The first pause has begun already.
    await until(lambda: len(provider.requests) > 5)
    assert runtime["bot"].status()["state"] == "suspended"
    provider.respond = by_default
    await until(lambda: runtime["bot"].status()["state"] == "running")
    assert runtime["audited"].status()["state"] == "suspended"


async def test_large_requests_in_flight_are_limited_and_small_ones_go_on(agents, serve, provider, held):
    agents.write("bot.yaml", provider.model())
    server = await serve(max_bytes_in_flight=700_000, room_timeout=0.05)
    provider.script += [Answer("ok", wait=held)] * 2
    large = [asyncio.create_task(server.chat("x" * 300_000, name)) for name in "ab"]
    await until(lambda: len(provider.requests) == 2)
    refused = await server.chat("x" * 300_000, "c")
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")

    async def in_chunks():
        yield json.dumps({"model": "bot", "messages": [{"role": "user", "content": "x" * 300_000}]}).encode()

    assert (await server.http.post("/v1/chat/completions", content=in_chunks())).status_code == 503
    assert (await server.chat("hi")).status_code == 200
    held.set()
    await asyncio.gather(*large)
    assert (await server.chat("x" * 300_000, "c", TOKEN)).status_code == 200


async def test_a_rename_behind_a_slow_turn_fails_no_request(agents, start, provider, held, clock):
    agents.write("old.yaml", provider.model())
    runtime = await start()
    old = runtime["old"]
    provider.script.append(Answer("Slow.", wait=held))
    slow = asyncio.create_task(old.send("hi", "slow"))
    await until(lambda: provider.requests)
    rename = asyncio.create_task(runtime.rename("old", "new"))
    for _ in range(3):
        await clock.hurry(old.send("hi"))
    assert not rename.done()
    held.set()
    await slow
    sent = 3
    while "old" in runtime:
        await old.send("hi")
        sent += 1
    await rename
    assert len(await runtime["new"].messages()) == 2 * sent
