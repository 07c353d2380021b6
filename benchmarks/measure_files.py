"""From a save until it serves: a file that 100 agents share."""

import asyncio
import random
import subprocess
import time

from harness import Result, measured

from agentsd import Runtime

AGENTS = 100


async def saved_until_live(runtime, file, text, agents):
    """Milliseconds until so many agents have reloaded."""
    reloaded, done = set(), asyncio.Event()

    def count(event):
        reloaded.update([event.agent] if event.kind == "reload" else [])
        if len(reloaded) == agents:
            done.set()

    unsubscribe = runtime.events.subscribe(count)
    await asyncio.sleep(random.uniform(0.1, 0.2))  # Uneven, so that saves do not fall into step with the watcher.
    begun = time.perf_counter()
    file.write_text(text)
    await asyncio.wait_for(done.wait(), 60)
    unsubscribe()
    return (time.perf_counter() - begun) * 1000


def new_repository(directory):
    subprocess.run(["git", "init", "--quiet", directory], check=True)
    return directory


def commits(directory):
    return int(subprocess.check_output(["git", "rev-list", "--count", "HEAD"], cwd=directory))


async def measure(bench):
    fleet = new_repository(bench.directory / "fleet")
    shared = fleet / "shared" / "base.yaml"
    shared.parent.mkdir()
    model = f"model: {{name: 'openai:instant', base_url: '{bench.model_url}'}}\n"
    shared.write_text(model + "instructions: First.\n")
    for number in range(AGENTS):
        mode = "open" if number % 2 else "strict"
        (fleet / f"a{number}.yaml").write_text(f"extends: [shared/base.yaml]\nexecution_mode: {mode}\n")
    async with Runtime(fleet) as runtime:
        samples = []
        for run in bench.runs(8):
            before, text = commits(fleet), f"Edit {run}."
            samples.append(await saved_until_live(runtime, shared, f"{model}instructions: {text}\n", AGENTS))
            assert commits(fleet) == before + 1
            assert {runtime[name].config.instructions for name in runtime} == {text}
        yield Result(f"one edit of a file that {AGENTS} agents share: one commit, live on all", measured(samples), 2000)
