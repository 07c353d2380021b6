"""200 conversations at once over HTTP, with a model that takes a second. All begin in the same instant."""

import asyncio
import statistics

from harness import Result, timed
from served import served
from slow_model import slow_model

CONVERSATIONS = 200


async def measure(bench):
    with slow_model(1) as model:
        bench.save(model=model)
        async with served(bench.directory) as daemon:
            connections = [await daemon.connect() for _ in range(CONVERSATIONS)]
            await connections[0].say("Hello.", "warm-up")
            turns, before = [[] for _ in connections], daemon.cpu_seconds()

            async def converse(number):
                for _ in bench.runs(8):
                    with timed(turns[number]):
                        await connections[number].say("Hello.", f"c{number}")

            await asyncio.gather(*map(converse, range(CONVERSATIONS)))
            cpu = daemon.cpu_seconds() - before
    every, later = [each for own in turns for each in own], [each for own in turns for each in own[1:]]
    yield Result("200 conversations: turn", every)
    yield Result("200 conversations: p99", statistics.quantiles(every, n=100)[-1:], 1500)
    yield Result("200 conversations: p99 after the first burst", statistics.quantiles(later, n=100)[-1:])
    yield Result("200 conversations: the daemon's CPU time a turn", [1000 * cpu / len(every)])
