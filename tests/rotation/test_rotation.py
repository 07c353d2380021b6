"""A key that changes in `.env` or in a mounted secret reaches whatever uses it, with no commit and no failure."""

import asyncio
import hashlib
import json
import logging

import pytest

from mcp_servers.kit import Program
from rotation.kit import NEW, OLD, QUICK, demand_key, key_in_use, listen, rotated, traffic
from support.directory import call, use
from support.forge import Forge
from support.internals import handle_of, inbox_is_empty, sync
from support.provider import Answer
from support.waiting import until, wait_for

DIGEST_TOOL = """
import hashlib

def digest(key: str) -> str:
    "Tells which key it got."
    return f"{hashlib.sha256(key.encode()).hexdigest()} {key}"
"""

PEEK_TOOL = """
import os

def peek() -> str:
    "Tells what its variables are."
    return os.environ["REGION"] + os.environ["ZONE"]
"""


def digest(key):
    return hashlib.sha256(key.encode()).hexdigest()


def server_at(web, login):
    settings = {"url": web.url, "headers": {"Authorization": f"Bearer {login.reference}"}}
    return f"mcp_servers: {json.dumps({'web': settings})}\n"


def hook(login, **more):
    return f"triggers: {json.dumps({'hook': {'type': 'webhook', 'secret': login.reference, **more}})}\n"


def deliver(server, key):
    return server.http.post("/hooks/bot/hook", content="Hi", headers={"Authorization": f"Bearer {key}"})


async def test_a_key_rotates_under_traffic_and_is_never_shown(agents, serve, provider, web, login, caplog):
    caplog.set_level(logging.INFO)
    valid = demand_key(provider, OLD, NEW)
    agents.write("digests.py", DIGEST_TOOL)
    tool = "tools: {digest: {file: 'digests.py:digest'}}\n"
    secret = f"secrets: {json.dumps({'login': {'value': login.reference, 'tools': ['digest']}})}\n"
    agents.write(
        "bot.yaml", provider.model(api_key=login.reference) + server_at(web, login) + hook(login) + tool + secret
    )
    server = await serve(**QUICK)
    bot, events, head = server.runtime["bot"], listen(server.runtime), agents.head()

    async def ask_server(number):
        assert await use(bot, "echo", f"mcp-{number}", text="up") == "up"

    async def ask_tool(number):
        return await use(bot, "digest", f"tool-{number}", key="{{secret:login}}")

    async def send_hook(_):
        assert (await deliver(server, OLD)).status_code == 202
        await until(lambda: inbox_is_empty(server.runtime))

    async with traffic(ask_server, ask_tool, send_hook) as results:
        login.set(NEW)
        [event] = await rotated(events)
        valid.remove(OLD)

    assert (event.message, event.commit, agents.head()) == (f"uses the new {login.name}", head, head)
    assert set(filter(None, results)) == {f"{digest(OLD)} [secret]", f"{digest(NEW)} [secret]"}
    calls = [each.headers["Authorization"] for each in web.requests if each.message.get("method") == "tools/call"]
    assert (calls[0], calls[-1]) == (f"Bearer {OLD}", f"Bearer {NEW}")
    assert (await deliver(server, NEW)).status_code == 202
    assert await use(bot, "echo", text=f"{OLD}+{NEW}") == "[secret]+[secret]"
    assert not [event for event in events if event.kind.endswith(("failed", "down"))]
    journal = (await server.http.get("/api/events", params={"limit": 1000})).text
    assert "rotated" in journal
    shown = f"{journal} {bot.status()} {caplog.text} {agents.all_objects()} {results}"
    assert OLD not in shown and NEW not in shown


async def test_a_refused_call_is_made_again_with_a_key_that_nobody_has_noticed_yet(agents, start, provider, login):
    valid = demand_key(provider, OLD)
    agents.write("bot.yaml", provider.model(api_key=login.reference))
    bot = (await start(settle_seconds=0.01, rescan_seconds=60))["bot"]
    login.set(NEW)
    valid.symmetric_difference_update({OLD, NEW})
    assert await key_in_use(bot, provider) == NEW
    valid.clear()
    with pytest.raises(Exception, match=r"provided: \[secret\]"):
        await bot.send("Hello")


async def test_a_webhook_takes_the_new_secret_at_once_and_the_old_for_five_minutes(agents, serve, login, clock):
    agents.write("bot.yaml", hook(login))
    server = await serve(settle_seconds=0.01, rescan_seconds=60)
    assert (await deliver(server, NEW)).status_code == 401
    login.set(NEW)
    assert [(await deliver(server, key)).status_code for key in (NEW, OLD, "other")] == [202, 202, 401]
    clock.advance(301)
    assert [(await deliver(server, key)).status_code for key in (NEW, OLD)] == [202, 401]


@pytest.mark.slow
async def test_a_reply_is_posted_to_the_new_address(agents, serve, receiver, login):
    login.set("http://127.0.0.1:1/never-asked")
    agents.write("bot.yaml", f"triggers: {json.dumps({'hook': {'type': 'webhook', 'notify': login.reference}})}")
    server = await serve(**QUICK)
    events = listen(server.runtime)
    receiver.statuses = [200]
    login.set(receiver.url)
    await rotated(events)
    await server.http.post("/hooks/bot/hook", content="Hi")
    await until(lambda: receiver.posts)


async def test_both_sides_and_children_get_the_key_and_other_agents_are_left_alone(agents, start, provider, login):
    rest = "rollout: {steps: [50]}\nprocesses: {kid: {instructions: Small.}}\n" + provider.model(
        api_key=login.reference
    )
    agents.write("bot.yaml", "instructions: Stable.\n" + rest)
    agents.write("other.yaml", provider.model(api_key="fixed"))
    runtime = await start(**QUICK)
    bot, events, other = runtime["bot"], listen(runtime), handle_of(runtime, "other").revision
    agents.write("bot.yaml", "instructions: Candidate.\n" + rest)
    await until(lambda: bot.status()["rollout"])
    sides, head = bot.sides(), agents.head()
    login.set(NEW)
    assert [event.agent for event in await rotated(events)] == ["bot"]
    replies = await asyncio.gather(
        *(bot.send("Hi", f"c{number}") for number in range(24)), runtime["bot.kid"].send("Hi")
    )
    assert {reply.text for reply in replies} == {"[Stable.] Hi", "[Candidate.] Hi", "[Small.] Hi"}
    assert {each["Authorization"] for each in provider.headers} == {f"Bearer {NEW}"}
    assert (bot.sides(), agents.head()) == (sides, head)
    assert handle_of(runtime, "other").revision is other


@pytest.mark.slow
async def test_a_providers_usual_variable_reaches_a_fallback(agents, start, provider, tmp_path):
    (tmp_path / ".env").write_text(f"OPENAI_API_KEY={OLD}\n")
    spare = {"name": "openai:spare", "base_url": provider.url}
    first = {"name": "openai:first", "base_url": provider.url, "api_key": "fixed", "max_retries": 0}
    agents.write("bot.yaml", f"model: {json.dumps(first | {'fallbacks': [spare]})}")
    provider.respond = lambda body: Answer(status=503) if body["model"] == "first" else Answer("Hi")
    runtime = await start(**QUICK)
    events = listen(runtime)
    (tmp_path / ".env").write_text(f"OPENAI_API_KEY={NEW}\n")
    await rotated(events)
    assert await key_in_use(runtime["bot"], provider) == NEW


@pytest.mark.slow
async def test_a_call_under_way_ends_on_the_old_program(agents, start, login, tmp_path):
    program = Program(tmp_path / "program")
    agents.write("bot.yaml", f"mcp_servers: {json.dumps({'own': program.config(env={'API_TOKEN': login.reference})})}")
    runtime = await start(**QUICK)
    bot, events, [first] = runtime["bot"], listen(runtime), program.running()
    waiting = asyncio.create_task(use(bot, "wait", "slow"))
    await until((program / "waiting").exists)
    login.set(NEW)
    await rotated(events)
    second = int(await use(bot, "pid"))
    assert sorted(program.running()) == sorted([first, second])
    (program / "go").touch()
    assert await waiting == "ran wait"
    await until(lambda: program.running() == [second])


@pytest.mark.slow
async def test_a_server_that_refuses_the_new_key_keeps_its_old_connection_through_edits(agents, start, login, tmp_path):
    program = Program(tmp_path / "program")
    base = f"mcp_servers: {json.dumps({'own': program.config(env={'API_TOKEN': login.reference})})}\n"
    base += "execution_mode: open\n"
    agents.write("bot.yaml", base)
    runtime = await start(**QUICK)
    bot, events, first = runtime["bot"], listen(runtime), await use(runtime["bot"], "pid")
    commit = bot.status()["commit"]
    (program / "broken").touch()
    login.set(NEW)
    [error] = await until(lambda: bot.status()["rotation_errors"])
    assert login.name in error and "no luck with [secret]" in error
    agents.write("bot.yaml", base + "instructions: Edited.\n")
    await until(lambda: bot.config.instructions == "Edited.")
    assert await use(bot, "pid") == first and bot.status()["rotation_errors"]
    await bot.rollback(to=commit)
    assert await use(bot, "pid") == first and bot.config.instructions != "Edited."
    assert sum(event.kind == "rotation_failed" for event in events) == 1
    (program / "broken").unlink()
    await until(lambda: not bot.status()["rotation_errors"] and not bot.status()["error"])
    assert await use(bot, "pid") != first


async def test_an_agent_that_lacked_a_value_starts_once_it_is_there(agents, start, provider, login):
    login.file.resolve().unlink()
    agents.write("bot.yaml", provider.model(api_key=login.reference))
    bot = (await start(**QUICK))["bot"]
    assert bot.status()["state"] == "failed" and login.name in bot.status()["error"]["message"]
    login.set(NEW)
    await until(lambda: bot.status()["state"] == "running" and not bot.status()["error"])
    assert await key_in_use(bot, provider) == NEW


@pytest.mark.slow
async def test_a_following_daemon_takes_a_key_late_and_rotates_it(start, provider, login, tmp_path):
    forge = Forge(tmp_path)
    login.file.resolve().unlink()
    forge.push({"bot.yaml": provider.model(api_key="fixed")})
    runtime = await start(tmp_path / "clone", follow=forge.url, interval=3600, **QUICK)
    bot, events = runtime["bot"], listen(runtime)
    commit = forge.push({"bot.yaml": provider.model(api_key=login.reference)})
    await sync(runtime)
    assert login.name in bot.status()["error"]["message"]
    login.set(OLD)
    await until(lambda: not bot.status()["error"] and bot.status()["sync"]["applied"] == commit)
    await sync(runtime)
    tip = forge.tip()
    login.set(NEW)
    await rotated(events)
    await sync(runtime)
    assert (await key_in_use(bot, provider), forge.tip()) == (NEW, tip)


@pytest.mark.slow
def test_the_daemon_rotates_what_it_has_exported_and_names_a_changed_setting(agents, daemon, provider):
    agents.write("peek.py", PEEK_TOOL)
    agents.write(".env", f"LOGIN={OLD}\nREGION=north\nZONE=1\nAGENTSD_MAX_IMAGES=3\n")
    agents.write("bot.yaml", provider.model(api_key="${LOGIN}") + "tools: {peek: {import: 'peek:peek'}}")
    running = daemon(env={"ZONE": "9"})
    agents.write(".env", f"LOGIN={NEW}\nREGION=south\nZONE=2\nAGENTSD_MAX_IMAGES=4\n")
    wait_for(lambda: "uses the new LOGIN" in running.output)
    assert running.say("bot", call("peek")).endswith("south9")
    assert provider.headers[-1]["Authorization"] == f"Bearer {NEW}"
    (agents / ".env").write_text("")
    wait_for(lambda: running.status("bot")["rotation_errors"])
    shown = running.command("status").stdout
    assert "restart needed: AGENTSD_MAX_IMAGES has changed" in shown and ".env is empty" in shown
    assert OLD not in shown + running.output and NEW not in shown + running.output


@pytest.mark.slow
def test_a_deleted_variable_leaves_the_daemon_and_its_workers_but_not_a_revision_that_needs_it(agents, daemon):
    agents.write("peek.py", PEEK_TOOL.replace('os.environ["ZONE"]', 'os.environ.get("ZONE", "-")'))
    agents.write(".env", f"LOGIN={OLD}\nREGION=north\nZONE=1\n")
    agents.write("bot.yaml", "triggers: {hook: {type: webhook, secret: 'a-${LOGIN}'}}")
    agents.write("inside.yaml", "tools: {peek: {import: 'peek:peek'}}")
    agents.write("worker.yaml", "tools: {peek: {file: 'peek.py:peek'}}")
    running = daemon()
    agents.write(".env", "REGION=north\n'NO=NAME'=1\n")
    wait_for(lambda: all(running.say(name, call("peek")).endswith("north-") for name in ("inside", "worker")))
    assert "LOGIN is not set" in wait_for(lambda: running.status("bot")["rotation_errors"])[0]
    assert [deliver(running, key).status_code for key in ("a-", f"a-{OLD}")] == [401, 202]


@pytest.mark.slow
async def test_a_file_tool_finds_the_rotated_key_among_its_variables(agents, start):
    agents.write("peek.py", PEEK_TOOL)
    agents.write(".env", "REGION=north\nZONE=1\n")
    agents.write("bot.yaml", "tools: {peek: {file: 'peek.py:peek'}}")
    runtime = await start(**QUICK)
    bot, events = runtime["bot"], listen(runtime)
    async with traffic(lambda number: use(bot, "peek", f"c{number}")) as results:
        agents.write(".env", "REGION=south\nZONE=2\nAGENTSD_MAX_IMAGES=4\n")
        [event] = await rotated(events)
    assert event.message == "uses the new REGION, ZONE"
    assert (set(results), results[-1]) == ({"north1", "south2"}, "south2")
