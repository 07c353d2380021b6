"""Streamed turns, 40 at once, beside a bare relay, in each wire format. It reads /proc, and so needs Linux."""

import asyncio
import random
import statistics
from functools import partial

from harness import Result, compared
from served import relay, served
from slow_model import PAUSE, PIECES, WORD, slow_model
from wire_formats import FORMATS, model_settings

AT_ONCE, TURNS = 40, 2


async def measure(bench):
    with slow_model(0) as model:
        for wire_format in FORMATS:
            async for result in beside_the_relay(bench.speaking(wire_format), model["base_url"]):
                yield result


async def beside_the_relay(bench, url):
    wire_format = bench.wire_format
    bench.save(model=model_settings(wire_format, "slow", url))
    async with served(bench.directory) as daemon, relay(url, wire_format) as bare:
        ours, theirs = await bench.rounds(3, partial(streams, [daemon]), partial(streams, [bare]))
    name = FORMATS[wire_format]
    cpu = [[each for each, _ in rounds] for rounds in (ours, theirs)]
    yield compared(f"a streamed turn's CPU time / a bare relay's, {name}", *cpu, 1.5)
    p99 = [[statistics.quantiles([it for _, each in side for it in each], n=100)[-1]] for side in (ours, theirs)]
    yield compared(f"time to the first piece, p99 / a bare relay's, {name}", *p99)
    yield Result(f"streams that fill one core, {name}", [1000 * PIECES * PAUSE / each for each in cpu[0]], unit="")


async def streams(servers, run):
    """The servers' milliseconds of CPU time for each turn, and each turn's milliseconds until its first piece."""
    firsts, moments = [], random.Random(run)

    async def converse(number):
        connection = await servers[number % len(servers)].connect()
        await asyncio.sleep(moments.uniform(0, PIECES * PAUSE))  # Users don't speak in step.
        for turn in range(TURNS):
            text, first = await connection.stream(f"Message {turn} of {run}.", f"stream-{number}")
            assert text == WORD * PIECES, text
            firsts.append(first)

    before = sum(server.cpu_seconds() for server in servers)
    await asyncio.gather(*map(converse, range(AT_ONCE)))
    return 1000 * (sum(server.cpu_seconds() for server in servers) - before) / len(firsts), firsts
