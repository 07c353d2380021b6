"""Connections through reloads, rollbacks, failures and the stop."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from agentsd import Runtime
from mcp_servers.kit import Program, base, becomes, rejected, servers
from support.changing import OVERLAY, rewritten, serving
from support.directory import use
from support.internals import roll_back, settings_of
from support.waiting import until

FOR_EVER = 1000


@pytest.mark.slow
async def test_many_reloads_keep_the_server_and_leak_nothing(agents, start, program, tmp_path, soak):
    broken, small = Program(tmp_path / "broken"), program.config()
    (broken / "broken").touch()
    agents.write("bot.yaml", base(small=small))
    bot = (await start(settle_seconds=0.001))["bot"]
    await becomes(bot, "small", "up")
    pid, counts = await use(bot, "pid"), []
    for index in range(100 if soak else 30):
        extra = {3: broken.config(), 5: program.config(prefix=True), 7: {"comand": "x"}}.get(index % 10)
        agents.write("next.tmp", base(f"Take {index}.", small=small, **({"extra": extra} if extra else {})))
        (agents / "next.tmp").replace(agents / "bot.yaml")
        await (rejected(bot) if index % 10 in (3, 7) else serving(bot, f"Take {index}."))
        counts.append(len(list(Path("/dev/fd").iterdir())))
    await until(lambda: program.running() == [int(pid)] and not broken.running())
    await until(lambda: len(list(Path("/dev/fd").iterdir())) <= max(counts[:10]))
    assert await use(bot, "pid") == pid


@pytest.mark.parametrize("removed", ["other", "called"])
async def test_a_call_finishes_whichever_server_is_removed(agents, launch, program, tmp_path, removed):
    programs = {"called": program, "other": Program(tmp_path / "other")}
    both = {name: each.config(prefix=True) for name, each in programs.items()}
    bot = await launch(base(**both))
    await until(lambda: {it["state"] for it in servers(bot).values()} == {"up"})
    turn = asyncio.create_task(use(bot, "called_wait"))
    await until((program / "waiting").exists)
    del both[removed]
    agents.write("bot.yaml", base("New.", **both))
    await serving(bot, "New.")
    assert program.running()
    (program / "go").touch()
    assert await turn == "ran wait"
    await until(lambda: not programs[removed].running())


async def test_a_server_that_refuses_probes_during_a_call_is_left_to_finish(launch, web):
    bot = await launch(base(small={"url": web.url}))
    await becomes(bot, "small", "up")
    turn = asyncio.create_task(use(bot, "wait"))
    await until((web.place / "waiting").exists)
    (web.place / "busy").touch()
    before = len(web.requests)
    await until(lambda: len(web.requests) > before + 3)
    assert servers(bot)["small"]["state"] == "up"
    (web.place / "go").touch()
    assert await turn == "ran wait"


async def test_a_rollback_applies_whole_while_a_server_is_down(agents, launch, program):
    (program / "broken").touch()
    bot = await launch(base(small=program.config()))
    await becomes(bot, "small", "down")
    await rewritten(bot, "Be wordy.")
    await bot.rollback()
    assert bot.config.instructions == "Be terse." and not (agents / OVERLAY).exists()
    assert servers(bot)["small"]["state"] == "down"
    (program / "broken").unlink()
    await becomes(bot, "small", "up")
    assert await use(bot, "echo") == "ran echo"


async def test_a_new_unreachable_server_rejects_the_edit_until_it_is_there(agents, launch, web, clock):
    bot, web.status = await launch(), 401
    head = agents.head()
    agents.write("bot.yaml", base("New.", small={"url": web.url}))
    error = await rejected(bot)
    assert (error["file"], error["line"]) == ("bot.yaml", 5) and "HTTP 401" in error["message"]
    assert (agents.head(), bot.config.instructions, servers(bot)) == (head, "Be terse.", {})
    web.status = None
    clock.advance(2)
    await serving(bot, "New.")
    assert bot.status()["error"] is None and agents.head() != head


async def test_a_missing_program_is_named(agents, launch):
    bot = await launch()
    agents.write("bot.yaml", base(small={"command": "./absent"}))
    assert "No such file or directory: './absent'" in (await rejected(bot))["message"]
    agents.write("bot.yaml", base(small={"command": "absent -y server"}))
    await until(lambda: "its arguments go in args" in bot.status()["error"]["message"])


async def test_a_server_that_never_answers_is_rejected_and_ended(agents, launch, program):
    bot = await launch(mcp_connect_seconds=0.2)
    agents.write("bot.yaml", base(small=program.config(traits="mute")))
    assert "did not answer in time" in (await rejected(bot))["message"]
    await until(lambda: not program.running())


async def test_a_hanging_server_holds_up_no_rollback_and_no_later_edit(agents, start, program):
    agents.write("bot.yaml", base())
    runtime = await start(mcp_connect_seconds=FOR_EVER)
    bot = runtime["bot"]
    await rewritten(bot, "Be wordy.")
    agents.write("bot.yaml", base(small=program.config(traits="mute")))
    await until(program.running)
    await asyncio.wait_for(roll_back(runtime), 30)
    assert (bot.config.instructions, servers(bot)) == ("Be terse.", {})
    agents.write("bot.yaml", base("Mended."))
    await serving(bot, "Mended.")
    await until(lambda: not program.running())


@pytest.mark.parametrize("idle", [True, False], ids=["idle", "in a call"])
async def test_a_server_that_dies_shows_as_down_and_comes_back(agents, launch, program, idle):
    bot = await launch(base(small=program.config()), mcp_probe_seconds=0.1 if idle else FOR_EVER)
    await becomes(bot, "small", "up")
    pid = await use(bot, "pid")
    (program / "broken").touch()
    if idle:
        os.kill(int(pid), signal.SIGKILL)
    else:
        assert "outcome is unknown" in await use(bot, "die")
    await becomes(bot, "small", "down")
    assert "is down, so the call was not made" in await use(bot, "echo")
    agents.write("bot.yaml", base("Narrower.", small=program.config(tools=["pid"])))
    await serving(bot, "Narrower.")
    (program / "broken").unlink()
    assert (await becomes(bot, "small", "up"))["error"] is None
    assert int(await use(bot, "pid")) != int(pid)


async def test_a_server_that_freezes_shows_as_down_and_comes_back(launch, web):
    bot = await launch(base(small={"url": web.url}))
    await becomes(bot, "small", "up")
    settings = settings_of(bot)
    object.__setattr__(settings, "mcp_connect_seconds", 0.1)
    web.frozen = True
    assert "did not answer in time" in (await becomes(bot, "small", "down"))["error"]
    object.__setattr__(settings, "mcp_connect_seconds", 30)
    web.frozen = False
    await becomes(bot, "small", "up")


@pytest.mark.slow
async def test_the_stop_leaves_no_process_and_waits_for_no_frozen_server(agents, program, web):
    agents.write("bot.yaml", base(small=program.config(traits="lingering"), web={"url": web.url}))
    async with (
        asyncio.timeout(90),
        Runtime(agents.path, mcp_probe_seconds=0.1, mcp_connect_seconds=FOR_EVER) as runtime,
    ):
        await becomes(runtime["bot"], "small", "up")
        await becomes(runtime["bot"], "web", "up")
        web.frozen, before = True, len(web.requests)
        await until(lambda: len(web.requests) > before)
    assert not program.running()
