"""A directory with 10,000 commits and a conversation of 100,000 messages, beside a fresh one."""

import json
import shutil
import statistics
import subprocess
from collections import defaultdict

from harness import Result, timed
from served import served
from slow_model import slow_model

from agentsd import Runtime

COMMITS, MESSAGES, STARTS = 10_000, 100_000, 3
PAIR = [{"role": "user", "content": "Is the checkout service up?"}, {"role": "assistant", "content": "It is."}]


async def measure(bench):
    with slow_model(0) as model:
        bench.save(model=model)
        async for result in compare(bench):
            yield result


async def compare(bench):
    fresh, old = bench.directory, bench.directory.with_name("old.d")
    shutil.copytree(fresh, old)
    add_history(old)
    for directory, messages in ((fresh, 100), (old, MESSAGES)):  # Both fill the model's window.
        async with Runtime(directory) as runtime:
            runtime["bot"].conversation_buffer.extend(PAIR * (messages // 2))
    times = {fresh: defaultdict(list), old: defaultdict(list)}
    for start in range(STARTS):  # In turns, so that a drift in the machine's speed falls on both.
        for directory, samples in times.items():
            await sample(bench, directory, samples, start)
    for name, samples in times[old].items():
        usual = statistics.median(times[fresh][name])
        yield Result(f"long history: {name}", samples)
        yield Result(f"long history: {name}, over a fresh directory's", [each / usual for each in samples], 1.5, "x")


def add_history(directory):
    """Each commit edits the agent's own file, which is the worst case for every search of its history."""
    text, stream = (directory / "bot.yaml").read_text(), []
    branch = subprocess.check_output(["git", "symbolic-ref", "HEAD"], cwd=directory, text=True).strip()
    for number in range(COMMITS):
        content = text.replace("Be terse.", f"Edit {number}.")
        stream.append(
            f"commit {branch}\ncommitter Bench <bench@example.com> {1_700_000_000 + number} +0000\ndata 4\nEdit\n"
            f"M 644 inline bot.yaml\ndata {len(content)}\n{content}\n"
        )
    subprocess.run(["git", "fast-import", "--quiet"], cwd=directory, input="".join(stream), text=True, check=True)
    subprocess.run(["git", "reset", "--quiet", "--hard"], cwd=directory, check=True)


async def sample(bench, directory, samples, start):
    running = served(directory)
    with timed(samples["start"]):
        connection = await (await running.__aenter__()).connect()
        await connection.say("Hello.")
    try:
        for _ in bench.runs(30):
            with timed(samples["turn"]):
                await connection.say("Hello.")
        for run in bench.runs(5):
            change = json.dumps({"new_instructions": f"Change {start} {run}."})
            message = f"/modify_instructions {change}"
            with timed(samples["turn with a self-change"]):
                assert (await connection.say(message)).startswith(f"Change {start} {run}.")
            with timed(samples["rollback"]):
                assert (await connection.post("/api/agents/bot/rollback", {}))["changed"]
    finally:
        await running.__aexit__(None, None, None)
