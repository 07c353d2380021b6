"""From a saved file until the change is committed and serving."""

import asyncio
import random

from harness import Result, measured, timed

from agentsd import Runtime


async def measure(bench):
    bench.save()
    async with Runtime(bench.directory) as runtime:
        bot, saves, changed = runtime["bot"], [], asyncio.Event()
        runtime.events.subscribe(lambda _: changed.set())
        pauses = random.Random(0)  # Uneven, so that saves do not fall into step with the watcher.

        for run in bench.runs(30):
            await asyncio.sleep(pauses.uniform(0.1, 0.2))
            text = f"Edit {run}."
            with timed(saves):
                bench.save(text)
                async with asyncio.timeout(30):
                    while bot.config.instructions != text:
                        changed.clear()
                        await changed.wait()
            assert (await bot.send("Hello.")).text == text
        yield Result("save to live", measured(saves), 90)
