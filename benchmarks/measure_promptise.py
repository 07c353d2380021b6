"""agentsd beside promptise, both as libraries, each in a process of its own that times its own calls.

Much of promptise's self-change goes into loading the CA bundle, so both also run with a bundle of one certificate.
"""

import asyncio
import contextlib
import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import certifi
from harness import TEXT, compared
from peers import environment, installed

HERE = Path(__file__).parent
SERVERS = {"sums": {"command": sys.executable, "args": [str(HERE / "stdio_server.py")]}}


class Side:
    """A running `drive_NAME.py`."""

    def __init__(self, bench, process):
        self._bench, self._process = bench, process

    async def call(self, method, **arguments):
        self._process.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
        line = await asyncio.wait_for(self._process.stdout.readline(), 120)
        assert line, "the driver has ended"
        return float(line)

    async def start(self, history=10, servers=None, **options):
        """The name of a new agent in a new directory. The model echoes `TEXT`, so all answers are of one length."""
        directory = tempfile.mkdtemp(dir=self._bench.directory.parent)
        shape = {"instructions": TEXT, "history": history, "servers": servers or {}}
        await self.call("start", agent=directory, directory=directory, **shape, **options)
        return directory


@contextlib.asynccontextmanager
async def running(bench, name, variables):
    python, pipe = sys.executable if name == "agentsd" else installed(name), asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        python, HERE / f"drive_{name}.py", stdin=pipe, stdout=pipe, env=variables
    )
    try:
        yield Side(bench, process)
    except BaseException:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        raise
    finally:
        process.stdin.close()
        await process.wait()


def one_certificate(bench):
    end, path = "-----END CERTIFICATE-----\n", bench.directory.with_name("one.pem")
    path.write_text(certifi.contents().partition(end)[0] + end)
    return {"SSL_CERT_FILE": str(path)}


async def measure(bench):
    installed("promptise")
    chat, responses = bench, bench.speaking("responses")
    for bench, setting, signatures, sizes in (
        (chat, "as installed", {}, (10, 200)),
        (chat, "one certificate", one_certificate(chat), (200,)),
        (responses, "Responses", {}, (10, 200)),
    ):
        variables, suffix = environment(bench) | signatures, f"promptise, {setting}"
        async with running(bench, "agentsd", variables) as ours, running(bench, "promptise", variables) as theirs:
            for size in sizes:
                turn, journalled, plain, bare = await turns(bench, ours, theirs, size)
                name, long = f"turn at {size} messages", size == 200
                yield compared(f"{name} / {suffix}, with its journal", turn, journalled, 0.6 if long else None)
                yield compared(f"{name} / {suffix}, no journal", turn, plain)
                if not signatures:
                    api = ", Responses" if bench is responses else ""
                    yield compared(f"{name} / bare SDK call{api}", turn, bare, 1.5 if long else None)
            yield compared(
                f"self-change / {suffix}", *await changes(bench, ours, theirs, 30), None if signatures else 0.3
            )
            samples = await changes(bench, ours, theirs, 8, SERVERS)
            yield compared(f"self-change with a stdio MCP server / {suffix}", *samples, 0.02)
        sides = (partial(first_answer, bench, name, variables) for name in ("agentsd", "promptise"))
        yield compared(f"start to first answer / {suffix}", *await bench.rounds(5, *sides), 0.8)


async def turns(bench, ours, theirs, size):
    """agentsd, promptise with and without its journal, and the SDK sending agentsd's request."""

    async def filled(side, text, **options):
        agent = await side.start(size, **options)
        for _ in range(size):
            await side.call("turn", agent=agent, text=text)
        return partial(checked, side, "turn", agent=agent, text=text)

    async def checked(side, method, _run, **arguments):
        since = time.monotonic()
        taken = await side.call(method, **arguments)
        bench.verify(since, TEXT, size)
        return taken

    journalled, plain = await filled(theirs, TEXT, journal=True), await filled(theirs, TEXT)
    # promptise wraps each question in a long notice. agentsd is asked the wrapped one, to send as many bytes.
    turn = await filled(ours, bench.last_call()[1]["messages"][-1]["content"])
    bare = partial(checked, ours, "bare_call", request=bench.last_call()[1])
    return await bench.rounds(100, turn, journalled, plain, bare)


async def changes(bench, ours, theirs, count, servers=None):
    async def change(side, agent, run):
        await asyncio.sleep(0.1)  # For whatever the other side still does after its own change.
        since, text = time.monotonic(), f"Self-change {run}."
        taken = await side.call("change", agent=agent, instructions=text)
        await side.call("turn", agent=agent, text="Hello.")
        tools = [tool["function"]["name"] for tool in bench.verify(since, text)["tools"]]
        assert not servers or "add" in tools, tools
        return taken

    sides = [partial(change, side, await side.start(servers=servers)) for side in (ours, theirs)]
    return await bench.rounds(count, *sides)


async def first_answer(bench, name, variables, _run):
    """agentsd's time includes making its repository and first commit. The runs that are dropped compile bytecode."""
    began = time.monotonic()
    async with running(bench, name, variables) as side:
        await side.call("turn", agent=await side.start(), text="Hello.")
        taken = (time.monotonic() - began) * 1000
    bench.verify(began, TEXT, 0)
    return taken
