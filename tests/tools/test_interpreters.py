"""What code can and can't do, in the sandbox and outside it."""

import asyncio
import json
import os
import re
import signal
from pathlib import Path

import pytest

from agentsd import Settings
from agentsd.meta_tools.tools import CREATE_TOOL
from agentsd.telemetry.events import Events
from agentsd.tools.code.sandbox import Sandbox
from agentsd.tools.code.unsandboxed import Unsandboxed
from agentsd.tools.python.workers.pool import Code, Workers
from agentsd.tools.tool import ToolError
from support.waiting import PATIENCE, until
from tools.making import body

LIMIT = 1000
SETTINGS = {"max_code_output_chars": LIMIT, "max_code_memory_bytes": 16 * 1024 * 1024}
on_linux = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="reads /proc")


@pytest.fixture
async def sandbox():
    sandbox = Sandbox(Settings(**SETTINGS))
    yield sandbox
    await sandbox.close()


@pytest.fixture
async def unsandboxed(tmp_path):
    workers = Workers(Settings(**SETTINGS), tmp_path, Events())
    yield Unsandboxed(workers.worker(Code((), None, {})))
    await workers.close()


@pytest.fixture(params=["sandbox", "unsandboxed"])
def either(request, sandbox, unsandboxed):
    return sandbox if request.param == "sandbox" else unsandboxed


async def run(interpreter, code, seconds=PATIENCE, **arguments):
    try:
        return await interpreter.call(code, json.dumps(arguments), seconds)
    except ToolError as error:
        return f"Error: {error}"


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


@pytest.mark.parametrize(
    ("code", "result"),
    [
        (body("print('ignored')\nreturn {'é': [0, None]}"), '{"é": [0, null]}'),
        (body("print('é' * 999)"), "é" * 999 + "\n"),
        (body("return {(1, 2): 3}"), "{(1, 2): 3}"),
        (body("import datetime\nreturn [datetime.date(2020, 1, 2)]"), '["2020-01-02"]'),
        ("import asyncio\nasync def run():\n    await asyncio.sleep(0)\n    return 0", "0"),
        ("def run(): return __name__\nif __name__ == '__main__':\n    1 / 0", "tool"),
        ("_limit = _arguments = 1\ndef run(): return 'whole'", "whole"),
        (body("x = 0\nreturn 1 / x"), "Error: ZeroDivisionError: division by zero (line 3 of the code)"),
    ],
    ids=["json", "printed", "not json", "date", "async", "main block", "own globals", "error"],
)
async def test_both_interpreters_give_the_same_result(either, code, result):
    assert await run(either, code) == result


@pytest.mark.parametrize("text", ["return 'x' * 1001", "while True: print('x' * 100)", "print('x' * 1001)\nreturn 1"])
async def test_too_much_output_is_an_error(either, text):
    assert (
        await run(either, body(text), 1000) == "Error: the code's output is larger than the limit of 1,000 characters"
    )


async def test_the_sandbox_has_no_files_network_or_environment(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIN", "private")
    file, new = tmp_path / "notes.txt", tmp_path / "new.txt"
    file.write_text("private")
    for text in (
        f"return open({str(file)!r}).read()",
        f"from pathlib import Path\nPath({str(new)!r}).write_text('x')",
        "import os\nreturn os.environ['PLAIN']",
        "import os\nreturn os.getenv('PLAIN')",
        *(f"import {name}" for name in ("socket", "urllib.request", "http.client", "subprocess", "ctypes")),
    ):
        result = await run(sandbox, body(text))
        assert result.startswith("Error: ") and "private" not in result, text
    assert not new.exists()


@pytest.mark.parametrize(
    ("text", "seconds", "cause"),
    [
        ("while True: pass", 0.1, "TimeoutError"),
        ("import time\ntime.sleep(3600)", PATIENCE, "sleep limit"),
        ("import time\nwhile True: time.sleep(0.02)", 0.1, "TimeoutError"),
        ("return 'x' * 10**10", PATIENCE, "MemoryError"),
        ("kept = []\nwhile True: kept.append('x' * 100_000 + str(len(kept)))", PATIENCE, "MemoryError"),
        ("return run()", PATIENCE, "RecursionError"),
    ],
)
async def test_code_past_a_limit_gives_an_error_and_the_next_call_works(sandbox, text, seconds, cause):
    assert cause in await run(sandbox, body(text), seconds)
    assert await run(sandbox, body("return 1")) == "1"


async def test_a_call_keeps_nothing_for_the_next(sandbox):
    code = "seen = []\ndef run():\n    seen.append(1)\n    return len(seen)"
    assert [await run(sandbox, code), await run(sandbox, code)] == ["1", "1"]
    assert "NameError" in await run(sandbox, body("return seen"))


async def test_what_create_tool_says_of_the_sandbox_is_true(sandbox):
    has, lacks = re.search(r"can import (.*)\. It lacks (.*)\.", CREATE_TOOL.description).groups()
    statements = {
        "`yield`": body("yield 1"),
        "`del`": body("x = [1]\ndel x[0]"),
        "`@property`": "class A:\n    @property\n    def x(self): pass\ndef run(): pass",
    }
    for name in re.split(", | and ", has):
        await sandbox.check(body(f"import {name}"), PATIENCE)
    for name in re.split(", | and ", lacks):
        with pytest.raises(ToolError, match=r"No module named|not yet support"):
            await sandbox.check(statements.get(name) or body(f"import {name}"), PATIENCE)


async def test_the_check_tries_the_imports_that_a_call_needs_and_no_others(sandbox):
    with pytest.raises(ToolError, match="nope"):
        await sandbox.check(body("from math import nope"), PATIENCE)
    await sandbox.check(body("try:\n    import numpy\nexcept ImportError:\n    1 / 0"), PATIENCE)
    await sandbox.check("def run(): pass\nif __name__ == '__main__':\n    import argparse", PATIENCE)


async def worker_of(sandbox):
    async with (await sandbox._workers()).checkout() as session:
        return session.worker_pid


@on_linux
async def test_a_worker_that_is_killed_costs_only_the_call_that_it_ran(sandbox):
    idle = await worker_of(sandbox)
    os.kill(idle, signal.SIGKILL)
    await until(lambda: state(idle) == "Z")
    assert await run(sandbox, body("return 1")) == "1"

    busy = await worker_of(sandbox)
    await until(lambda: state(busy) == "S")
    call = asyncio.create_task(run(sandbox, body("while True: pass"), 100))
    began = ticks(busy)
    await until(lambda: ticks(busy) > began + 2)
    os.kill(busy, signal.SIGKILL)
    assert (await call).startswith("Error: ")
    assert await run(sandbox, body("return 1")) == "1"


def ticks(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11])


@on_linux
async def test_a_cancelled_call_stops_its_worker(sandbox):
    pid = await worker_of(sandbox)
    call, began = asyncio.create_task(run(sandbox, body("while True: pass"), 100)), ticks(pid)
    await until(lambda: ticks(pid) > began + 2)
    call.cancel()
    await until(lambda: state(pid) == "Z")


async def test_full_python_has_the_directory_and_its_modules_but_no_variables(unsandboxed, tmp_path, monkeypatch):
    monkeypatch.setenv("PAGER_TOKEN", "a-value-for-this-test")
    (tmp_path / "notes.txt").write_text("read")
    code = (
        "from __future__ import annotations\nimport dataclasses, os, uuid\n"
        "@dataclasses.dataclass\nclass Note:\n    text: str\n"
        "def run(): return [Note(open('notes.txt').read()).text, os.getenv('PAGER_TOKEN'), 'PATH' in os.environ]"
    )
    assert json.loads(await run(unsandboxed, code)) == ["read", None, True]


async def test_full_python_that_hangs_or_exits_gives_an_error(unsandboxed):
    assert "limit of 0.2 seconds" in await run(unsandboxed, body("while True: pass"), 0.2)
    assert "without a result" in await run(unsandboxed, body("import os\nos._exit(1)"))
    assert "SystemExit: 3" in await run(unsandboxed, body("raise SystemExit(3)"))


@on_linux
@pytest.mark.parametrize("cancelled", [False, True])
async def test_what_full_python_starts_ends_with_the_call(unsandboxed, tmp_path, cancelled):
    text = "import subprocess, pathlib\nchild = subprocess.Popen(['sleep', '100'])\n"
    text += "pathlib.Path('pid').write_text(str(child.pid))\n" + "child.wait()" * cancelled
    call, file = asyncio.create_task(run(unsandboxed, body(text), 100)), tmp_path / "pid"
    pid = await until(lambda: file.exists() and file.read_text())
    if cancelled:
        call.cancel()
    await asyncio.wait([call])
    await until(lambda: state(pid) == "Z")
