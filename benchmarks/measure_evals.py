"""Ten thousand cases through a daemon: their rate, its memory, and what they add to a customer's turn."""

import asyncio
import os
import statistics
import sys
from subprocess import DEVNULL, PIPE

from harness import Result, compared, timed
from served import TOKEN, served


async def measure(bench):
    def save(instructions, count):
        rows = "".join(f"Question {n} of {count} about my card?,cards,topic {n % 7}\n" for n in range(count))
        (bench.directory / "cases.csv").write_text(f"input,expected,topic\n{rows}")
        bench.save(instructions, evals={"routing": {"cases": "cases.csv"}})

    async def turns(until):
        samples = []
        while not until(samples):
            with timed(samples):
                await customer.say("Hello", f"customer-{len(samples)}")
            peaks.append(daemon.mebibytes())
            await asyncio.sleep(0.1)
        return samples

    async def compare(count):
        """The seconds that it takes, and a customer's turns meanwhile. The model's answer is its instructions."""
        for instructions in ("fees", "cards"):
            save(instructions, count)
            await customer.post("/api/agents/bot/reload", {})
        command = ("-m", "agentsd", "test", "--against", "HEAD^", "--dir", bench.directory)
        seconds = []
        with timed(seconds):
            run = await asyncio.create_subprocess_exec(
                sys.executable, *command, stdout=PIPE, stderr=DEVNULL, env=variables
            )
            printed = asyncio.create_task(run.communicate())
            samples = await turns(lambda _: printed.done())
        assert f"better, 0 -> {count} of {count} pass" in printed.result()[0].decode()
        return seconds[0] / 1000, samples

    count, peaks, variables = max(200, round(10_000 * bench.scale)), [], os.environ | {"AGENTSD_TOKEN": TOKEN}
    save("Nothing yet.", 1)
    async with served(bench.directory) as daemon:
        customer = await daemon.connect()
        await compare(count // 10)
        idle, small = await turns(lambda samples: len(samples) == 50), max(peaks)
        peaks.clear()
        seconds, busy = await compare(count)
    rate = [count / seconds]
    yield Result(f"{count:,} cases, each on two revisions: cases a second", rate, 100, "", more_is_better=True)
    yield Result("the daemon's peak memory, more than for a tenth of the cases", [max(peaks) - small], 10, " MiB")
    yield compared("a customer's turn meanwhile, over one at rest", busy[: len(idle)], idle[: len(busy)])
    yield Result("a customer's turn meanwhile, p99", [statistics.quantiles(busy, n=100)[-1]], 100)
