"""A streamed turn on the AI SDK's protocol and on AG-UI beside one on chat completions, and pages that only wait."""

import asyncio
import json
import random
import resource
from functools import partial

from harness import Result, compared, timed
from served import served
from slow_model import PAUSE, PIECES, WORD, slow_model
from wire_formats import model_settings

AT_ONCE, TURNS, PAGES = 40, 2, 1000
WAITS = (55, 300)  # Many proxies end a request that is silent for a minute. The other is the longest.
SETTLE_SECONDS, MEASURED_SECONDS = 5, 55
PROTOCOLS = {"chat": "chat completions", "ai-sdk": "the AI SDK's protocol", "ag-ui": "AG-UI"}


async def measure(bench):
    with slow_model(0) as model:
        bench.save(model=model_settings("chat", "slow", model["base_url"]))
        async with served(bench.directory) as daemon:
            chat, *others = await bench.rounds(5, *(partial(cpu_time, daemon, each) for each in PROTOCOLS))
    for name, samples in zip([*PROTOCOLS.values()][1:], others, strict=True):
        yield compared(f"a streamed turn's CPU time on {name} / chat's", samples, chat, 1.15)

    bench.save()
    async with served(bench.directory) as daemon:
        page = await page_of(daemon, "user")
        chat, *others = await bench.rounds(200, *(partial(latency, page, each) for each in PROTOCOLS))
        for name, samples in zip([*PROTOCOLS.values()][1:], others, strict=True):
            yield compared(f"a turn with an instant model on {name} / chat's", samples, chat, 1.15)
        async for result in waiting_pages(daemon, max(10, round(PAGES * bench.scale))):
            yield result


async def page_of(daemon, user):
    page = await daemon.connect()
    page.token = (await page.post("/v1/user_tokens", {"user": user}))["token"]
    return page


async def turn(page, protocol, text, conversation):
    """The reply's text."""
    if protocol == "chat":
        return (await page.stream(text, conversation))[0]
    message = {"id": text, "role": "user"}
    if protocol == "ai-sdk":
        body = {"id": conversation, "messages": [message | {"parts": [{"type": "text", "text": text}]}]}
    else:
        body = {"threadId": conversation, "runId": text, "messages": [message | {"content": text}]}
    events, _ = await page.events(f"/v1/agents/bot/{protocol}", body)
    assert events[-1]["type"] in ("finish", "RUN_FINISHED"), events[-1]
    return "".join(each.get("delta", "") for each in events)


async def cpu_time(daemon, protocol, run):
    """The daemon's milliseconds of CPU time for each turn."""
    moments, pages = random.Random(run), [await page_of(daemon, f"user-{number}") for number in range(AT_ONCE)]

    async def converse(page):
        await asyncio.sleep(moments.uniform(0, PIECES * PAUSE))
        for number in range(TURNS):
            assert await turn(page, protocol, f"Message {number} of {run}.", protocol) == WORD * PIECES

    before = daemon.cpu_seconds()
    await asyncio.gather(*map(converse, pages))
    return 1000 * (daemon.cpu_seconds() - before) / (AT_ONCE * TURNS)


async def latency(page, protocol, run):
    samples = []
    with timed(samples):
        assert await turn(page, protocol, f"Message {run}.", protocol)
    return samples[0]


async def waiting_pages(daemon, count):
    """Each page asks again whenever its wait is over, and they are out of step."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    pages = [await page_of(daemon, f"waits-{number}") for number in range(count)]
    for page in pages:
        await turn(page, "ai-sdk", "Hello", "c")
    operator, at_rest = await daemon.connect(), await share_of_a_core(daemon)
    yield Result("the daemon's share of a core at rest", [at_rest], unit="%")
    stored = json.loads(await operator.ask("GET", "/api/agents/bot/conversations?limit=1000"))
    names = {each["user"]: each["id"] for each in stored}

    async def wait(page, after, first, seconds):
        path = "/v1/agents/bot/conversations/c?after={}&wait={}"
        while not json.loads(await page.ask("GET", path.format(after, first)))["messages"]:
            first = seconds

    delays = []
    for after, seconds in enumerate(WAITS, 2):
        firsts = [min(SETTLE_SECONDS + seconds * place / count, max(WAITS)) for place in range(count)]
        waits = [
            asyncio.create_task(wait(page, after, first, seconds)) for page, first in zip(pages, firsts, strict=True)
        ]
        added = await share_of_a_core(daemon) - at_rest
        yield Result(f"what {count:,} pages add to that, which wait {seconds} s at a time", [added], 2, "%")
        for number, waiting in enumerate(waits):
            where = {"conversation": names[f"waits-{number}"]}
            await operator.post("/api/agents/bot/take_over", where)
            with timed(delays):
                await operator.post("/api/agents/bot/reply", where | {"text": "Hello"})
                await waiting
    yield Result("from a person's reply to its page", delays)


async def share_of_a_core(daemon):
    await asyncio.sleep(SETTLE_SECONDS)
    before = daemon.cpu_seconds()
    await asyncio.sleep(MEASURED_SECONDS)
    return 100 * (daemon.cpu_seconds() - before) / MEASURED_SECONDS
