"""Whatever an agent's Python does, it hurts only the calls of its own worker."""

import asyncio
import contextlib
import logging
import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from agentsd.errors import TurnError
from fleet.graphs import PREBUILT, one_node
from support.directory import call, use
from support.internals import roll_back
from support.processes import is_running, worker_of
from support.waiting import until, wait_for

ACT = "tools: {act: {file: '%s/main.py:act', timeout: %s}}\n"
UNKNOWN = "outcome is unknown"


def acting(*lines, kind="def"):
    body = "".join(f"    {line}\n" for line in lines)
    return f"import asyncio, ctypes, os, re, subprocess, time\nKEPT = []\n{kind} act():\n{body}"


WELL = acting("return 'well'")
FAULTS = {
    "exits": (acting("os._exit(3)"), "exited with status 3"),
    "segfaults": (acting("ctypes.string_at(0)"), "was killed by SIGSEGV"),
    "spins": (acting("while True: pass"), "did not stop"),
    "spins with the lock": (acting("re.match('(a+)+$', 'a' * 64 + '!')"), "did not stop"),
    "spins in a thread": (acting("await asyncio.to_thread(exec, 'while 1: pass')", kind="async def"), "did not stop"),
    "blocks its loop": (acting("time.sleep(600)", kind="async def"), "did not stop"),
    "leaks": (acting("KEPT.append(b'x' * 400_000_000)", "time.sleep(600)"), "outgrew AGENTSD_MAX_WORKER_MEMORY_BYTES"),
    "forks and exits": (acting("os.fork() or time.sleep(600)", "os._exit(1)"), "exited with status 1"),
    "closes its files": (acting("os.closerange(3, 1000)", "os.kill(os.getpid(), 19)"), ""),
    "kills its group": (acting("os.killpg(0, 9)"), "was killed by SIGKILL"),
}


def members_of(group):
    return [each.pid for each in psutil.process_iter() if is_running(each.pid) and group_of(each.pid) == group]


def group_of(pid):
    with contextlib.suppress(ProcessLookupError):
        return os.getpgid(pid)


@pytest.fixture
def two_agents(agents):
    for name in ("bot", "other"):
        agents.write(f"{name}.yaml", ACT % (name, 60))
        agents.write(f"{name}/main.py", WELL)


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_ends_only_its_workers_calls_and_a_rollback_mends_it(agents, two_agents, start, save, fault):
    source, cause = FAULTS[fault]
    runtime, events = await start(max_worker_memory_bytes=380_000_000), []
    bot, other, good = runtime["bot"], runtime["other"], agents.head()
    runtime.events.subscribe(events.append)
    await save(
        runtime, {"bot/main.py": source, "bot.yaml": ACT % ("bot", 0.5 if cause in ("did not stop", "") else 60)}
    )
    faulty, healthy = worker_of(bot), worker_of(other)

    calls = asyncio.gather(*(use(bot, "act", f"talk-{number}") for number in range(3)))
    answers = [await use(other, "act")]
    while not calls.done():
        answers.append(await use(other, "act", f"talk-{len(answers)}"))
    assert all(UNKNOWN in result for result in await calls)
    assert set(answers) == {"well"} and other.status()["worker"] == {
        "pid": healthy,
        "failures": 0,
        "last_failure": None,
    }
    await until(lambda: not members_of(faulty))
    assert cause in bot.status()["worker"]["last_failure"]
    assert {event.agent for event in events if event.kind == "worker_failed"} == {"bot"}

    await roll_back(runtime, "bot", to=good)
    assert await use(bot, "act") == "well"


async def test_a_worker_that_has_failed_is_replaced_at_the_next_call(agents, two_agents, start):
    agents.write("bot/main.py", acting("KEPT.append(1)", "return len(KEPT) if len(KEPT) < 3 else os._exit(1)"))
    bot = (await start())["bot"]
    results = [await use(bot, "act") for _ in range(4)]
    assert results[:2] == ["1", "2"] and UNKNOWN in results[2] and results[3] == "1"
    psutil.Process(worker_of(bot)).parent().kill()
    await until(lambda: bot.status()["worker"]["failures"] == 2)
    assert await use(bot, "act") == "1"


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_a_fork_that_returns_answers_nothing_and_harms_nothing(agents, two_agents, start, kind):
    agents.write("bot/main.py", acting("child = os.fork()", "return child and os.waitpid(child, 0)[1] + 7", kind=kind))
    bot = (await start())["bot"]
    assert [await use(bot, "act") for _ in range(3)] == ["7"] * 3 and bot.status()["worker"]["failures"] == 0


async def test_a_stuck_call_lets_its_workers_other_calls_finish(agents, start, tmp_path):
    agents.write("bot.yaml", "tools: {hang: {file: 'main.py:hang', timeout: 0.1}, act: {file: 'main.py:act'}}\n")
    waits = acting("open('began', 'w')", "while not os.path.exists('go'): time.sleep(0.01)", "return os.getpid()")
    agents.write("main.py", waits + "def hang(): time.sleep(600)\n")
    bot = (await start())["bot"]
    first, slow = worker_of(bot), asyncio.create_task(use(bot, "act", "slow"))
    await until((tmp_path / "began").exists)
    assert UNKNOWN in await use(bot, "hang")
    (tmp_path / "go").touch()
    assert await slow == str(first) != await use(bot, "act")
    await until(lambda: not is_running(first))


async def test_a_call_whose_turn_is_stopped_runs_to_its_end(agents, two_agents, serve, tmp_path):
    agents.write("bot/main.py", acting("open('began', 'w')", "time.sleep(1.2)", "open('paid', 'w')"))
    server = await serve()
    bot = server.runtime["bot"]
    turn = asyncio.create_task(bot.send("/act"))
    await until((tmp_path / "began").exists)
    (await server.http.post("/api/agents/bot/stop", json={"conversation": "default"})).raise_for_status()
    await asyncio.gather(turn, return_exceptions=True)
    await until((tmp_path / "paid").exists)
    assert bot.status()["worker"]["failures"] == 0


@pytest.mark.slow
async def test_a_node_that_blocks_for_ever_hurts_only_its_version(agents, start, save):
    for name in ("bot", "other"):
        agents.write(f"{name}.yaml", f"graph: {name}/main.py:build\n")
        agents.write(f"{name}/main.py", PREBUILT)
    runtime = await start(tool_timeout=1)
    good = agents.head()
    await save(runtime, {"bot/main.py": one_node("__import__('time').sleep(600)")})
    blocked, turn = worker_of(runtime["bot"]), asyncio.create_task(runtime["bot"].send("Hi."))
    assert "Hi." in (await runtime["other"].send("Hi.")).text
    await roll_back(runtime, "bot", to=good)
    assert "Hi." in (await runtime["bot"].send("Hi.", "second")).text
    with pytest.raises(TurnError, match="without calling the model"):
        await turn
    await until(lambda: not is_running(blocked))


async def test_a_node_may_block_on_a_tool_of_its_own_worker_and_catch_the_runtimes_errors(agents, start):
    catches = (
        "try: [agent.model.invoke('Hi.') for _ in range(9)]",
        "except agentsd.TurnError as error: text += ' enough'",
    )
    node = one_node("import agentsd; text = tools['act'].invoke({})", *catches, "return {'messages': [('ai', text)]}")
    agents.write("bot.yaml", "graph: bot/main.py:build\n" + ACT % ("bot", 60))
    agents.write("bot/main.py", WELL + node)
    assert (await (await start(max_model_calls=3))["bot"].send("Hi.")).text == "well enough"


async def test_agents_with_the_same_code_share_a_worker_whose_registries_begin_empty(agents, start, save):
    counts = "from prometheus_client import Counter\nCALLS = Counter('calls', 'Calls.')\n"
    counts += acting("CALLS.inc(%d)", "return int(CALLS.collect()[0].samples[0].value)")
    agents.write("shop/main.py", counts % 1)
    for name in ("bot", "other"):
        agents.write(f"{name}.yaml", ACT % ("shop", 60))
    runtime = await start()
    assert [await use(runtime[name], "act") for name in ("bot", "other")] == ["1", "2"]
    await save(runtime, {"bot.yaml": "instructions: New.\n" + ACT % ("shop", 60)})
    assert await use(runtime["bot"], "act") == "3"
    await save(runtime, {"shop/main.py": counts % 10})
    assert await use(runtime["bot"], "act") == "10"


async def test_a_tool_knows_its_turn_has_the_variables_and_logs_through_the_daemon(agents, two_agents, start, caplog):
    caplog.set_level(logging.INFO, "shop")
    agents.write(".env", "SHOP_KEY=s3cret-value-123\n")
    logs = "__import__('logging').getLogger('shop').info('with %s', os.environ['SHOP_KEY'], extra={'order': 7})"
    turn = "turn = __import__('agentsd').current_turn()"
    agents.write("bot/main.py", acting(logs, turn, "return [turn.user.id, turn.user.attributes, turn.conversation]"))
    bot = (await start())["bot"]
    await bot.send("/act", "hers", user={"id": "ada", "plan": "gold"})
    assert (await bot.messages("hers"))[-2]["content"] == '["ada", {"plan": "gold"}, "hers"]'
    assert [(each.getMessage(), each.order) for each in caplog.records if each.name == "shop"] == [("with [secret]", 7)]


@pytest.mark.slow
async def test_a_new_worker_imports_outside_the_calls_timeout(agents, two_agents, start):
    agents.write("bot.yaml", ACT % ("bot", 0.3))
    agents.write("bot/main.py", WELL + "time.sleep(1.5)\n")
    bot = (await start())["bot"]
    psutil.Process(worker_of(bot)).kill()
    await until(lambda: not worker_of(bot))
    assert (await use(bot, "act"), bot.status()["worker"]["failures"]) == ("well", 1)


async def test_an_edit_that_names_a_fatal_file_leaves_the_worker_that_serves_alone(agents, two_agents, start, save):
    agents.write("bot/fatal.py", "import os\nos._exit(1)\n")
    runtime = await start()
    serving = worker_of(runtime["bot"])
    await save(runtime, {"other.yaml": "tools: {act: {file: 'bot/fatal.py:act'}}\n"})
    assert "exited with status 1" in runtime["other"].status()["error"]["message"]
    assert worker_of(runtime["bot"]) == serving


async def test_a_second_agent_may_join_code_that_can_be_loaded_only_once_at_a_time(agents, two_agents, start, save):
    locks = "import fcntl\nfcntl.flock(HELD := open('lock', 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
    agents.write("bot/main.py", locks + WELL)
    agents.write("bot/second.py", "from .main import act\n")
    runtime = await start()
    await save(runtime, {"other.yaml": "tools: {act: {file: 'bot/second.py:act'}}\n"})
    assert worker_of(runtime["other"]) == worker_of(runtime["bot"])


async def test_code_that_kills_its_worker_as_it_loads_is_rejected(agents, two_agents, start, save):
    runtime = await start()
    await save(runtime, {"bot/main.py": "import ctypes\nctypes.string_at(0)\n"})
    assert "its worker was killed by SIGSEGV while loading it" in runtime["bot"].status()["error"]["message"]
    assert await use(runtime["bot"], "act") == "well"


def test_no_worker_outlives_a_killed_daemon(agents, two_agents, daemon, tmp_path):
    starts = "subprocess.Popen(['sleep', '600'])", "open('began', 'w')"
    agents.write("bot/main.py", acting(*starts, "re.match('(a+)+$', 'a' * 64 + '!')"))
    running = daemon()
    with ThreadPoolExecutor() as pool:
        pool.submit(running.post_chat, "bot", call("act"))
        wait_for((tmp_path / "began").exists)
        started = [each.pid for each in psutil.Process(running.process.pid).children(recursive=True)]
        assert {running.status(name)["worker"]["pid"] for name in ("bot", "other")} < set(started)
        running.kill()
    wait_for(lambda: not any(map(is_running, started)))
