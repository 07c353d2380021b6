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
WAIT_SECONDS, SETTLE_SECONDS = 55, 5  # Many proxies end a request that is silent for a minute.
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
    """Each page asks again whenever its wait is over. They are out of step, and a whole round of them is measured."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    pages = [await page_of(daemon, f"waits-{number}") for number in range(count)]
    for page in pages:
        await turn(page, "ai-sdk", "Hello", "c")

    async def wait(page, first, seconds):
        path = "/v1/agents/bot/conversations/c?after=2&wait={}"
        while not json.loads(await page.ask("GET", path.format(first)))["messages"]:
            first = seconds

    async def share_of_a_core():
        await asyncio.sleep(SETTLE_SECONDS)
        before = daemon.cpu_seconds()
        await asyncio.sleep(WAIT_SECONDS)
        return 100 * (daemon.cpu_seconds() - before) / WAIT_SECONDS

    firsts = [SETTLE_SECONDS + WAIT_SECONDS * place / count for place in range(count)]
    waits = [asyncio.create_task(wait(page, first, WAIT_SECONDS)) for page, first in zip(pages, firsts, strict=True)]
    share = await share_of_a_core()
    yield Result(
        f"{count:,} pages that wait, {WAIT_SECONDS} s at a time: the daemon's share of a core", [share], 2, "%"
    )

    operator, delays = await daemon.connect(), []
    stored = json.loads(await operator.ask("GET", "/api/agents/bot/conversations?limit=1000"))
    names = {each["user"]: each["id"] for each in stored}
    for number in range(count - 10, count):
        await operator.post("/api/agents/bot/take_over", {"conversation": names[f"waits-{number}"]})
        with timed(delays):
            await operator.post("/api/agents/bot/reply", {"conversation": names[f"waits-{number}"], "text": "Hello"})
            await waits[number]
    yield Result("from a person's reply to its page, among those", delays)
    for each in waits:
        each.cancel()
    await asyncio.sleep(WAIT_SECONDS)  # The daemon's side of each wait runs out.
    yield Result("the same daemon, with none", [await share_of_a_core()], unit="%")
