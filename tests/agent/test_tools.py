"""`import:` tools, and calls that go wrong."""

import asyncio
import sys
import threading
from pathlib import Path

import pytest

from agent.sample_tools import holds, release, section
from agentsd.util.threads import Pool
from support.directory import call, use
from support.provider import Answer
from support.waiting import until


async def result(process, provider, message):
    """What the model is told."""
    await process.send(message)
    last = provider.requests[-1]["messages"][-1]
    assert last["role"] == "tool"
    return last["content"]


async def test_every_kind_of_function_and_langchain_tool_is_described_and_run(bot, provider):
    kinds = ["add", "add_later", "add_decorated", "add_langchain", "add_langchain_later", "adder"]
    process = await bot(tools=kinds)
    assert {kind: await result(process, provider, call(kind, a=2, b=3)) for kind in kinds} == dict.fromkeys(kinds, "5")
    offered = {tool["function"]["name"]: tool["function"] for tool in provider.requests[0]["tools"]}
    assert {name: tool["parameters"]["required"] for name, tool in offered.items()} == {k: ["a", "b"] for k in kinds}
    assert offered["add"]["description"] == "Add two numbers."


async def test_whatever_a_tool_raises_is_a_result_for_the_model(bot, provider):
    causes = {
        "fails": "ValueError: no such account",
        "exits": "exit(3)",
        "exits_later": "exit(3)",
        "parses_flags": "exit(2)",
        "exits_in_a_task": "exit(3)",
        "exits_in_a_task_group": "TaskGroup",
        "interrupts": "KeyboardInterrupt",
        "aborts": "Abort",
        "runs_dry": "StopIteration",
        "times_out_itself": "the pager is slow",
        "awaits_the_cancelled": "was cancelled",
    }
    process = await bot(tools=causes)
    for name, cause in causes.items():
        told = await result(process, provider, call(name))
        assert told.startswith("Error:") and cause in told


@pytest.mark.slow
def test_no_exit_in_a_tool_ends_the_daemon(agents, daemon):
    agents.write("bot.yaml", section("parses_flags", "exits_in_a_callback"))
    running = daemon(env={"PYTHONPATH": str(Path(__file__).parents[1])})
    assert "exit(2)" in running.say("bot", call("parses_flags"))
    assert "scheduled" in running.say("bot", call("exits_in_a_callback"))
    assert running.stop() == 0 and "a callback failed: the code called exit(3)" in running.output


async def test_a_listener_that_raises_is_logged_and_changes_no_result(bot, provider, caplog):
    process, heard = await bot(tools=["add"]), []
    process.events.subscribe(lambda event: 1 / 0)
    process.events.subscribe(lambda event: sys.exit(1))
    process.events.subscribe(lambda event: heard.append(event.kind))
    assert await result(process, provider, call("add", a=2, b=3)) == "5"
    assert heard == ["tool_call", "turn"] and "ZeroDivisionError" in caplog.text


@pytest.fixture
def room_for_threads(monkeypatch):
    """`room_for_threads(name, count)` has the system refuse any more threads of that name, as under `ulimit -v`."""
    room, start = {}, threading.Thread.start

    def start_if_there_is_room(thread):
        name = thread.name.partition("_")[0]
        if room.get(name) == 0:
            raise RuntimeError("can't start new thread")
        if name in room:
            room[name] -= 1
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_if_there_is_room)
    return room.__setitem__


async def test_a_call_for_which_no_thread_can_start_waits_or_does_not_run(bot, provider, room_for_threads):
    process = await bot(tools=["hold"])
    room_for_threads("agentsd-tool", 0)
    assert "did not run" in await result(process, provider, call("hold"))
    room_for_threads("agentsd-tool", 2)
    turns = [asyncio.create_task(use(process, "hold", f"c{number}")) for number in range(5)]
    await until(lambda: holds() == 2 and len(provider.requests) == 7)
    release()
    assert (await asyncio.gather(*turns), holds()) == (["released"] * 5, 5)


def test_so_does_the_runtimes_own_work(room_for_threads):
    ran, go = [], threading.Event()
    with Pool(4, "pool") as pool:
        room_for_threads("pool", 0)
        with pytest.raises(RuntimeError):
            pool.submit(ran.append, "refused")
        room_for_threads("pool", 1)
        pool.submit(ran.append, "first").result()
        futures = [pool.submit(go.wait), pool.submit(ran.append, "waited")]
        go.set()
    assert (ran, [future.result() for future in futures]) == (["first", "waited"], [True, None])


@pytest.mark.parametrize("name", ["hold", "hangs"])
async def test_a_tool_that_hangs_times_out(bot, provider, name):
    process = await bot(f"tools: {{slow: {{import: 'agent.sample_tools:{name}', timeout: 0.05}}}}")
    assert "slow timed out after 0.05 seconds" in await result(process, provider, call("slow"))


async def test_any_value_reaches_the_model_as_bounded_text_without_secrets(bot, provider, monkeypatch):
    monkeypatch.setenv("PAGER_TOKEN", "pager-secret-0123456789")
    process = await bot(tools=["give"], max_tool_result_chars=100)
    expected = {
        "nothing": "(no output)",
        "point": '{"x": 1}',
        "grid": "{(0, 1): 'é'}",
        "half": "\ufffd",
        "long": "x" * 100 + "\n[cut: 900 more characters]",
        "PAGER_TOKEN": "[secret]",
    }
    assert {what: await result(process, provider, call("give", what=what)) for what in expected} == expected


@pytest.mark.parametrize("streaming", [False, True])
async def test_a_malformed_call_is_not_run_and_does_not_spoil_the_history(bot, provider, streaming):
    process = await bot(tools=["add"])
    cases = [
        (Answer(calls=[("add", '{"a": 1, "b": 2')]), "not a JSON object"),
        (Answer(calls=[("add", '{"a": NaN, "b": 2}')]), "not a JSON object"),
        (Answer(calls=[("add", {"a": 1, "b": 2})], finish="length"), "not a JSON object"),
        (Answer(calls=[("add", {"a": "one"})]), "invalid arguments"),
        (Answer(calls=[("add", "")]), "invalid arguments"),
        (Answer(calls=[("adds", {})]), "did you mean 'add'?"),
        (Answer(calls=[("functions.add up", {})]), "no tool 'functions.add up'"),
    ]
    for answer, cause in cases:
        provider.script.append(answer)
        if streaming:
            assert [piece async for piece in process.stream("Add.")]
        else:
            await process.send("Add.")
        told = provider.requests[-1]["messages"][-1]["content"]
        assert told.startswith("Error:") and cause in told, answer
    assert (await process.messages())[1]["tool_calls"][0]["function"]["arguments"] == '{"a": 1, "b": 2'


async def test_arguments_that_are_no_object_are_refused_to_the_model(bot, provider):
    process = await bot(tools=["add"])
    provider.script.append(Answer(calls=[("add", "[1, 2]")]))
    await process.send("Add.")
    assert "not a JSON object" in provider.requests[-1]["messages"][-1]["content"]
    assert await result(process, provider, call("add", a=1, b=2)) == "3"


async def test_a_bad_import_is_named_with_its_line_and_holds_up_no_other_agent(agents, start, tmp_path, monkeypatch):
    monkeypatch.setenv("PAGER_TOKEN", "pager-secret-0123456789")
    (tmp_path / "quits.py").write_text("raise SystemExit(2)")
    (tmp_path / "blabs.py").write_text("import os\nraise ValueError(os.environ['PAGER_TOKEN'])")
    monkeypatch.syspath_prepend(tmp_path)
    causes = {
        "no_such_module:f": "PYTHONPATH",
        "agent.sample_tools:absent": "absent",
        "agent.sample_tools:Adder": "neither a function nor",
        "quits:f": "SystemExit",
        "blabs:f": "[secret]",
    }
    for index, target in enumerate(causes):
        agents.write(f"bad-{index}.yaml", f"tools:\n  lookup:\n    import: {target}\n")
    agents.write("good.yaml", section("add"))
    runtime = await start()
    for index, cause in enumerate(causes.values()):
        error = runtime[f"bad-{index}"].status()["error"]
        assert (error["file"], error["line"]) == (f"bad-{index}.yaml", 3)
        assert cause in error["message"]
    assert (await runtime["good"].send(call("add", a=2, b=3))).text.endswith("The last: 5")
