"""What it costs that agents' Python runs in workers. It reads proportional memory (PSS), and so needs Linux."""

import asyncio
import contextlib
import json
import random
import socket
import sys
import time
from functools import partial
from unittest import mock

import aiohttp
import psutil
from harness import Result, compared, timed
from measure_files import new_repository, saved_until_live
from peers import environment, installed
from served import family, proportional_mebibytes, served

from agentsd import Runtime
from agentsd.agent.current import CURRENT_TURN, TurnInfo

AGENTS, RELOADS = 100, 500
PAUSE = 0.02  # between the turns that look for an edit
ADDERS = """
def plain(a: int, b: int):
    return a + b

async def awaited(a: int, b: int):
    return a + b
"""
TOOL = "def version():\n    return {!r}\n"
# It answers with its version and the number of messages that it was given.
GRAPH = """
from langgraph.graph import START, MessagesState, StateGraph

def answer(state):
    return {{"messages": [("assistant", f"{} {{len(state['messages'])}}")]}}

graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()

def build(agent):
    return graph
"""


async def measure(bench):
    for part in (calls, tool_edits, graph_edits, sharing, reloads):
        async for result in part(bench, new_repository(bench.directory / part.__name__)):
            yield result


def write(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


async def calls(bench, directory):
    """The calls alone, since a whole turn varies by more than the difference."""
    sources = {"file": "tools/adders.py", "import": "adders"}
    write(directory, {"tools/adders.py": ADDERS})
    for key, source in sources.items():
        tools = {name: {key: f"{source}:{name}"} for name in ("plain", "awaited")}
        write(directory, {f"by-{key}.yaml": f"tools: {json.dumps(tools)}\n"})
    with mock.patch.object(sys, "path", [*sys.path, str(directory / "tools")]):
        async with Runtime(directory) as runtime:

            async def call(agent, name, run):
                tool = runtime[agent]._handle.stable_revision.resources.tools[name]
                CURRENT_TURN.set(TurnInfo(agent, None, "default", "0" * 40, str(run)))
                await asyncio.sleep(0.005)  # A call finds its worker asleep.
                with timed(took := []):
                    result = await tool.run({"a": run, "b": 1})
                assert int(result) == run + 1
                return took[0]

            assert [bool(runtime[f"by-{key}"].status()["worker"]) for key in sources] == [True, False]
            for tool, label in (("plain", "a plain"), ("awaited", "an async")):
                there, here = await bench.rounds(500, *(partial(call, f"by-{key}", tool) for key in sources))
                more = [one - other for one, other in zip(there, here, strict=True)]
                yield Result(f"a call of {label} tool in a worker, more than in process", more, 1)


async def tool_edits(bench, directory):
    agent = "instructions_file: prompt.md\ntools: {version: {file: 'tools/version.py:version'}}\n"
    write(directory, {"tools/version.py": TOOL.format("first"), "prompt.md": "First.", "bot.yaml": agent})
    async with Runtime(directory) as runtime:

        async def edit_tool(run):
            took = await saved_until_live(runtime, directory / "tools/version.py", TOOL.format(f"code {run}"), 1)
            assert (await runtime["bot"].send("/version")).text.endswith(f"code {run}")
            return took

        def edit_prompt(run):
            return saved_until_live(runtime, directory / "prompt.md", f"Edit {run}.", 1)

        tools, prompts = await bench.rounds(20, edit_tool, edit_prompt)
    yield compared("a Python tool's edit until live, over a prompt's", tools, prompts, 3)


async def graph_edits(bench, directory):
    theirs = bench.directory.with_name("langgraph")
    for each in (directory, theirs):
        write(each, {"graphs/own.py": GRAPH.format("first")})
    write(directory, {"bot.yaml": "graph: graphs/own.py:build\nconversation_max_messages: 1000\n"})
    async with langgraph_dev(bench, theirs) as peer, served(directory) as daemon:
        connection, pauses = await daemon.connect(), random.Random(0)

        async def our_conversation(run):
            return partial(connection.say, "Hello.", f"c{run}")

        async def edit(folder, conversation, run):
            """From a save until the new code has answered, and a usual turn, and 100 if the conversation was kept."""
            say = await conversation(run)
            await say()
            with timed(usual := []):
                assert (await say()).split()[1] == "3"
            await asyncio.sleep(pauses.uniform(1, 1.2))  # Uneven, so that saves do not fall into step with a watcher.
            with timed(took := []):
                write(folder, {"graphs/own.py": GRAPH.format(f"edit-{run}")})
                async with asyncio.timeout(120):
                    while not (reply := await say()).startswith(f"edit-{run} "):
                        await asyncio.sleep(PAUSE)
            return took[0], usual[0], 100 * (int(reply.split()[1]) >= 5)

        sides = partial(edit, directory, our_conversation), partial(edit, theirs, peer.conversation)
        times, turns, kept = zip(*(zip(*own, strict=True) for own in await bench.rounds(10, *sides)), strict=True)
    yield compared("a graph's edit until its first answer / langgraph dev", *times, 1)
    yield compared("a turn of that graph without an edit / langgraph dev", *turns)
    ours, others = ([sum(each) / len(each)] for each in kept)
    yield Result("conversations kept over a graph's edit", ours, 100, "%", more_is_better=True)
    yield Result("the same under langgraph dev", others, unit="%")


class LangGraph:
    def __init__(self, http):
        self._http = http

    async def conversation(self, _run):
        """A function that takes a turn in a new thread."""
        async with self._http.post("/threads", json={}, raise_for_status=True) as response:
            return partial(self._say, (await response.json())["thread_id"])

    async def _say(self, thread):
        """The reply, which is empty while the server restarts. A thread that it has lost is begun again."""
        body = {"assistant_id": "bot", "input": {"messages": [["user", "Hello."]]}, "if_not_exists": "create"}
        with contextlib.suppress(aiohttp.ClientError, KeyError):
            async with self._http.post(f"/threads/{thread}/runs/wait", json=body) as response:
                return (await response.json())["messages"][-1]["content"]
        return ""

    async def is_ready(self):
        with contextlib.suppress(aiohttp.ClientError):
            async with self._http.get("/ok") as response:
                return response.ok
        return False


@contextlib.asynccontextmanager
async def langgraph_dev(bench, directory):
    write(
        directory, {"langgraph.json": json.dumps({"dependencies": ["."], "graphs": {"bot": "./graphs/own.py:graph"}})}
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = (installed("langgraph").with_name("langgraph"), "dev", "--no-browser", "--host=127.0.0.1")
    log = directory.with_suffix(".log")
    with log.open("w") as output:
        process = await asyncio.create_subprocess_exec(
            *command, f"--port={port}", cwd=directory, stdout=output, stderr=output, env=environment(bench)
        )
    try:
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http:
            peer = LangGraph(http)
            async with asyncio.timeout(180):
                while not await peer.is_ready():
                    assert process.returncode is None, "langgraph dev has ended"
                    await asyncio.sleep(0.1)
            yield peer
    except Exception as error:
        error.add_note(f"langgraph dev printed:\n{log.read_text()[-3000:]}")
        raise
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def sharing(_bench, directory):
    same, same_memory = await fleet(new_repository(directory / "same"), ["one"] * AGENTS)
    _, memory = await fleet(new_repository(directory / "different"), [f"code{number}" for number in range(AGENTS)])
    yield Result(f"{AGENTS} agents with the same code: workers", [same], 1, "")
    yield Result(f"{AGENTS} agents with the same code: memory of all processes", [same_memory], unit=" MiB")
    yield Result(f"{AGENTS} agents with different code: memory of all processes", [memory], unit=" MiB")


async def fleet(directory, versions):
    """The workers and the memory of a daemon with an agent for each of `versions`, after a call each."""
    for number, version in enumerate(versions):
        agent = f"tools: {{version: {{file: '{version}/tool.py:version'}}}}\n"
        write(directory, {f"{version}/tool.py": TOOL.format(version), f"a{number}.yaml": agent})
    async with served(directory) as daemon:
        connection = await daemon.connect()
        for number, version in enumerate(versions):
            assert (await connection.say("/version", agent=f"a{number}")).endswith(version)
        workers = {each["worker"]["pid"] for each in json.loads(await connection.ask("GET", "/api/agents"))}
        assert workers == {each.pid for each in psutil.Process(min(workers)).parent().children()}
        return len(workers), sum(map(proportional_mebibytes, family(daemon.pid)))


async def reloads(bench, directory):
    """Each reload edits a graph and a tool, and is followed by a turn. A fifth as many come first, to fill caches."""
    count = max(5, round(RELOADS * bench.scale))

    def save(version):
        write(directory, {"code/own.py": GRAPH.format(version) + TOOL.format(version)})

    save("first")
    write(directory, {"bot.yaml": "graph: code/own.py:build\ntools: {version: {file: 'code/own.py:version'}}\n"})
    async with served(directory) as daemon:
        connection = await daemon.connect()

        async def after(numbers):
            for number in numbers:
                save(f"edit-{number}")
                await asyncio.wait_for(daemon.printed("bot: reload"), 60)
                assert (await connection.say("Hello.")).startswith(f"edit-{number} ")
            worker = json.loads(await connection.ask("GET", "/api/agents/bot"))["worker"]["pid"]
            return await at_rest(psutil.Process(daemon.pid), psutil.Process(worker).parent())

        before, later = await after(range(-count // 5, 0)), await after(range(count))
    for name, was in before.items():
        if name.endswith("memory"):
            yield Result(
                f"{count} reloads: growth of {name}, from {was:.0f} MiB", [100 * (later[name] / was - 1)], 5, "%"
            )
        else:
            yield Result(f"{count} reloads: growth of {name}, from {was}", [later[name] - was], 0, "")


async def at_rest(daemon, fork_server):
    """The least of several looks, since the last worker takes a moment to end, and git runs now and then."""
    looks, until = [], time.monotonic() + 3
    while time.monotonic() < until:
        looks.append({"the processes": len(family(daemon.pid))})
        for name, process in (("the daemon's", daemon), ("the fork server's", fork_server)):
            looks[-1][f"{name} memory"] = process.memory_info().rss / 2**20
            looks[-1][f"{name} descriptors"] = process.num_fds()
        await asyncio.sleep(0.2)
    return {name: min(look[name] for look in looks) for name in looks[0]}
