"""`demo rollout`: simulated visitors abort a bad change, and finish a good one."""

import asyncio
import itertools
import random
import textwrap
import time
from pathlib import Path

from agentsd.cli.output import say
from agentsd.errors import AgentsdError
from agentsd.process import AgentProcess
from agentsd.rollouts.evidence import metric_lines

_FILE = """model: echo
instructions: {}
rollout: {{steps: [25, 50], min_conversations: 10, score_after: 0.5, tolerance: 0.1}}
"""
_PLEASED = {"Answer politely.": 0.75, "Answer rudely.": 0.15, "Answer politely, and offer more help.": 0.97}
_PATIENCE_SECONDS = 120


async def show_rollouts(directory: Path) -> None:
    """Runs the demo in an empty directory."""
    first, bad, good = _PLEASED
    file, chance, numbers = directory / "shop.yaml", random.Random(1), itertools.count(1)
    file.write_text(_FILE.format(first))
    say("The model is echo, and the visitors are simulated: each rates its reply at random, by these chances.")
    for instructions, share in _PLEASED.items():
        say(f"  {share:.0%} are pleased by: {instructions}")

    async with AgentProcess("shop", directory=directory) as agent:

        async def visit() -> None:
            reply = await agent.send("Where is my order?", f"simulated-visitor-{next(numbers)}")
            pleased = next(share for text, share in _PLEASED.items() if f"Instructions: {text}\n" in reply.text)
            await agent.feedback(reply, float(chance.random() < pleased))

        for _ in range(10):
            await visit()
        for instructions in (bad, good):
            say(f"\nA person saves the instructions: {instructions}", bold=True)
            file.write_text(_FILE.format(instructions))
            deadline, percent, count = time.monotonic() + _PATIENCE_SECONDS, None, 0
            while not agent.status()["rollout"] and time.monotonic() < deadline:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            while rollout := agent.status()["rollout"]:
                if time.monotonic() > deadline:
                    raise AgentsdError("there was no verdict in time: " + "; ".join(metric_lines(rollout["metrics"])))
                if rollout["percent"] not in (percent, 0):
                    percent = rollout["percent"]
                    say(f"  {rollout['candidate'][:7]} serves {percent:g}% of the simulated visitors")
                await visit()
                count += 1
            say(f"  After {count} simulated visitors:")
            verdict = await _git_log(directory, "-1", "--format=%h %an: %s%n%n%b", until="Agent:")
            say(textwrap.indent(verdict, "    "), "cyan")
    say("\nThe history:", bold=True)
    say(await _git_log(directory, "--format=  %h %s"))


async def _git_log(directory: Path, *options: str, until: str = "\0") -> str:
    git = await asyncio.create_subprocess_exec("git", "log", *options, cwd=directory, stdout=asyncio.subprocess.PIPE)
    return (await git.communicate())[0].decode().partition(until)[0].rstrip()
