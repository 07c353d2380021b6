"""The wall time of the commands that run no agent, with no daemon, on a history of 21 commits."""

import subprocess
import sys

from harness import Result, measured, timed

from agentsd import Runtime
from agentsd.meta_tools import create_meta_tools


async def measure(bench):
    bench.save()
    async with Runtime(bench.directory) as runtime:
        for version in range(20):
            modify = next(tool for tool in create_meta_tools(runtime["bot"]) if tool.name == "modify_instructions")
            await modify.ainvoke({"new_instructions": f"Version {version}."})
        assert runtime["bot"].status()["rebuild_count"] == 20
    for name in ("status", "check", "log"):
        command, samples = [sys.executable, "-m", "agentsd", name, "--dir", bench.directory], []
        for _ in bench.runs(7):
            with timed(samples):
                subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        yield Result(f"agentsd {name}", measured(samples), 1000)
