"""`file:` tools are part of the revision."""

import asyncio
import gc
import sys
import tracemalloc

import psutil
import pytest

from support.directory import use
from support.internals import change_setting, roll_back
from support.processes import is_running, worker_of
from support.waiting import until

BASE = "tools: {version: {file: 'tools/main.py:version'}}\n"
MAIN = """\
from . import helpers

def version():
    \"""Says which code runs.\"""
    from .deep import late
    return f"{NUMBER} {helpers.NUMBER} {late.NUMBER}"

NUMBER = %d
"""


def code(number):
    constant = f"NUMBER = {number}\n"
    return {"tools/main.py": MAIN % number, "tools/helpers.py": constant, "tools/deep/late.py": constant}


@pytest.fixture
def first(agents):
    for path, text in {"bot.yaml": BASE, **code(1)}.items():
        agents.write(path, text)


async def test_an_edit_goes_live_is_blamed_and_rolls_back(agents, first, serve, save):
    server = await serve()
    runtime, old = server.runtime, agents.head()
    bot = runtime["bot"]
    assert await use(bot, "version") == "1 1 1"
    await save(runtime, {"tools/helpers.py": "NUMBER = 2\n", "tools/new.py": ""})
    assert (await use(bot, "version"), agents.subjects()[0]) == ("1 2 1", "bot: edit tools/helpers.py, tools/new.py")
    assert (
        "-NUMBER = 1\n+NUMBER = 2" in (await server.http.get(f"/api/agents/bot/commits/{agents.head()}")).json()["diff"]
    )
    blamed = {each["field"]: each["commit"] for each in (await server.http.get("/api/agents/bot/blame")).json()}
    assert (blamed["tools/helpers.py"], blamed["tools/main.py"]) == (agents.head(), old)

    await roll_back(runtime, to=old)
    assert (await use(bot, "version"), (agents / "tools/new.py").exists()) == ("1 1 1", False)
    await save(runtime, {"tools/extra.py": "X = 1\n"})
    await save(runtime, {"tools/extra.py": None})
    assert agents.git("status", "--porcelain", "--ignored") == "" and "extra" not in agents.git("ls-files")
    worker = worker_of(bot)
    await runtime.stop()
    assert not is_running(worker)


@pytest.mark.parametrize(
    ("path", "text", "line", "cause"),
    [
        ("tools/deep/late.py", "\ndef broken(:\n", 2, "SyntaxError"),
        ("tools/helpers.py", "\nimport not_installed\n", 2, "No module named 'not_installed'"),
        ("tools/helpers.py", "\nraise SystemExit(3)\n", 2, "SystemExit"),
        ("tools/helpers.py", "\nwhile True: pass\n", 2, "did not finish in 0.5 seconds"),
        ("tools/helpers.py", "import time\ntime.sleep(2)\n", 2, "did not finish in 0.5 seconds"),
    ],
)
@pytest.mark.slow
async def test_bad_code_is_rejected_with_its_line_across_a_restart(agents, first, start, save, path, text, line, cause):
    runtime = await start()
    good = agents.head()
    change_setting(runtime, "import_timeout", 0.5)
    await save(runtime, {path: text})
    for _ in range(2):
        error = runtime["bot"].status()["error"]
        assert (error["file"], error["line"]) == (path, line) and cause in error["message"]
        assert (await use(runtime["bot"], "version"), agents.head()) == ("1 1 1", good)
        await runtime.stop()
        runtime = await start(import_timeout=0.5)
    server = psutil.Process(worker_of(runtime["bot"])).parent()
    await until(lambda: len(server.children()) == 1)  # The import that spins has gone with its worker.


async def test_a_missing_name_or_file_points_at_the_yaml(agents, first, start, save):
    runtime = await start()
    for reference, cause in (("main.py:versoin", "did you mean 'version'"), ("gone.py:version", "does not exist")):
        await save(runtime, {"bot.yaml": "\n" + BASE.replace("main.py:version", reference)})
        error = runtime["bot"].status()["error"]
        assert (error["file"], error["line"]) == ("bot.yaml", 2) and cause in error["message"]


async def test_a_traceback_shows_the_revisions_source_and_not_the_disks(agents, start, save, caplog):
    agents.write("bot.yaml", "tools: {fail: {file: 'top.py:fail'}}\n")
    agents.write("top.py", "def fail():\n    raise ValueError('as committed')  # the served line\n")
    runtime = await start()
    await save(runtime, {"top.py": "def fail(:\n    on_disk\n"})
    assert await use(runtime["bot"], "fail") == "Error: ValueError: as committed"
    assert '/top.py", line 2, in fail' in caplog.text and "# the served line" in caplog.text


async def test_a_call_that_outlasts_its_revision_keeps_its_code(agents, first, start, save, tmp_path):
    waits = "    import os, time; open('began', 'w')\n    while not os.path.exists('go'): time.sleep(0.01)\n"
    agents.write("tools/main.py", (MAIN % 1).replace("    from .deep", waits + "    from .deep"))
    runtime = await start()
    slow, old = asyncio.create_task(use(runtime["bot"], "version", "slow")), worker_of(runtime["bot"])
    await until((tmp_path / "began").exists)
    await save(runtime, code(2))
    assert await use(runtime["bot"], "version") == "2 2 2" and is_running(old)
    (tmp_path / "go").touch()
    assert await slow == "1 1 1"
    await until(lambda: not is_running(old))


async def test_an_import_tool_that_changed_on_disk_says_restart_needed(agents, serve, save, tmp_path, monkeypatch):
    module = tmp_path / "lib" / "changing_module.py"
    module.parent.mkdir()
    module.write_text("def old():\n    raise ValueError('old')\n")
    monkeypatch.syspath_prepend(module.parent)
    agents.write("bot.yaml", "tools: {old: {import: 'changing_module:old'}}\n")
    server = await serve()
    bot = server.runtime["bot"]
    assert (bot.status()["restart_needed"], await use(bot, "old")) == ([], "Error: ValueError: old")
    module.write_text("def new(): pass\n")
    await until(lambda: bot.status()["restart_needed"] == [str(module)])
    assert "restart needed" in await use(bot, "old")
    assert "restart needed" in (await server.http.get(f"/api/revisions/{agents.head()}")).json()["notes"][0]
    await save(server.runtime, {"bot.yaml": "tools: {new: {import: 'changing_module:new'}}\n"})
    assert "restart needed" in bot.status()["error"]["message"]


@pytest.mark.slow
async def test_reloads_under_traffic_fail_nothing_mix_nothing_and_leak_nothing(agents, first, start, save, soak):
    runtime, reloads, results = await start(settle_seconds=0.005), 500 if soak else 12, set()
    bot, going = runtime["bot"], True

    async def traffic(name):
        calls = 0
        while going:
            reply = await bot.send("/version", f"{name}-{calls // 20}")
            results.add(reply.text.rpartition("The last: ")[2])
            calls += 1
            await asyncio.sleep(0.02)
        return calls

    async def reload_under_traffic(numbers):
        nonlocal going
        going = True
        callers = [asyncio.create_task(traffic(f"{numbers[0]}-{caller}")) for caller in range(4)]
        for number in numbers:
            await save(runtime, code(number))
        going = False
        return sum(await asyncio.gather(*callers))

    calls = await reload_under_traffic(range(2, reloads // 2))
    await use(bot, "version")
    server = psutil.Process(worker_of(bot)).parent()
    await until(lambda: len(server.children()) == 1)
    descriptors = server.num_fds()
    calls += await reload_under_traffic(range(reloads // 2, reloads + 2))
    assert await use(bot, "version") == " ".join([str(reloads + 1)] * 3)
    assert [text for text in results if len(set(text.split())) != 1] == [] and len(results) > 2
    await until(lambda: (len(server.children()), server.num_fds()) == (1, descriptors))

    # Conversations grow under traffic, so memory is weighed without it.
    tracemalloc.start()
    # Python rebuilds its table of interned strings now and then. The first time would look like megabytes of growth.
    for number in range(1_000_000 if soak else 0):
        sys.intern(f"passing-{number}")
    sizes = []
    for batch in range(4 if soak else 0):
        for number in range(150):
            await save(runtime, code(1000 * (batch + 1) + number))
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    print(f"python reloads: {reloads} under {calls} calls; KiB after each 150 more: {[it // 1024 for it in sizes]}")
    if soak:
        assert sizes[-1] - sizes[-2] < 200 * 1024
