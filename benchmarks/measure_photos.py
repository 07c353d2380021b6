"""100 customers with photos speak in the same instant, to a daemon with default settings whose memory is capped.

The cap is RLIMIT_DATA, which also counts memory that is reserved and never touched. A turn counts as answered only if
the model got all its photos, and as refused only if it was told why.
The peak is the sum of those of the daemon, its fork server and its worker, so the pages that they share count twice.
Meanwhile a customer without photos keeps talking; her times are less the model's.
"""

import asyncio
import base64
import json
import random
import re
import resource
import time
from dataclasses import replace
from pathlib import Path

import aiohttp
from harness import Result, timed
from measure_cluster import Postgres, node_variables
from photo_model import THINKING_SECONDS, photo_model
from served import TOKEN, family, served
from wire_formats import FORMATS, model_settings

from agentsd import Runtime
from agentsd.conversation.image import Image
from agentsd.conversation.message import Message

CAP_MIB, CUSTOMERS, WINDOW = 1024, 100, 8
PHOTO_BYTES = 4_000_000
RESENT_BYTES = 700_000  # A window of these is about as much as one request may have.
GRAPH = "from langchain.agents import create_agent\n\ndef build(agent):\n    return create_agent(agent.model)\n"


def photo(seed, size=PHOTO_BYTES):
    return base64.b64encode(b"\xff\xd8\xff" + random.Random(seed).randbytes(size - 3)).decode()


def shown(*photos):
    parts = [{"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{each}"}} for each in photos]
    return {"role": "user", "content": parts}


def body(*messages):
    return json.dumps({"model": "bot", "stream": True, "messages": messages}).encode()


async def measure(bench):
    customers = max(2, round(CUSTOMERS * min(1, bench.scale)))
    thanks = {"role": "user", "content": "Thanks."}
    with photo_model() as url:
        models = {label: model_settings(name, "sees", url) for name, label in FORMATS.items()}
        models["Gemini"] = {"name": "google_genai:sees", "base_url": url, "api_key": "none"}
        bench.save(model="echo")
        await fill_windows(bench, customers)
        for label, model in models.items():
            bench.save(model=model)
            requests = [(f"customer-{number}", [body(thanks)]) for number in range(customers)]
            for result in await crowd(bench, f"full windows, {label}", requests, WINDOW * PHOTO_BYTES):
                yield result

        bench.save(model=models[FORMATS["chat"]])
        # Each photo differs in its last bytes alone, so that the client needs no copy of it for each customer.
        before, after = body(shown(photo("new", PHOTO_BYTES - 1) + "@")).split(b"@")
        ends = [base64.b64encode(number.to_bytes(3)) for number in range(customers)]
        uploads = [(f"new-{number}", [before, end, after]) for number, end in enumerate(ends)]
        for result in await crowd(bench, "uploads", uploads, PHOTO_BYTES):
            yield result

        (bench.directory / "own.py").write_text(GRAPH)
        bench.save(model=models[FORMATS["chat"]], graph="own.py:build")
        for result in await crowd(bench, "uploads to a graph", [(f"graph-{a}", b) for a, b in uploads], PHOTO_BYTES):
            yield result

        bench.save(model=models[FORMATS["chat"]])
        seen = {"role": "assistant", "content": "I see."}
        history = body(*(it for seed in range(WINDOW) for it in (shown(photo(seed, RESENT_BYTES)), seen)), thanks)
        for result in await crowd(bench, "histories resent", [("", [history])] * customers, WINDOW * RESENT_BYTES):
            yield result

        bench.save("Be terse, in a cluster.", model=models[FORMATS["chat"]])
        with Postgres() as postgres:
            node = node_variables(bench, postgres.new_database()) | {"AGENTSD_STATE_DIR": "node-state"}
            for result in await crowd(bench, "uploads in a cluster", uploads, PHOTO_BYTES, **node):
                yield result


async def fill_windows(bench, customers):
    """All customers have the same photos, which saves the disk. The daemon reads them anew for each."""
    photos = [Image.from_base64(photo(seed)) for seed in range(WINDOW)]
    async with Runtime(bench.directory) as runtime:
        for number in range(customers):
            turns = [(Message("user", "Look.", images=(each,)), Message("assistant", "I see.")) for each in photos]
            messages = [message for turn in turns for message in turn]
            await runtime.host.store.conversations.append("bot", f"customer-{number}", messages)
            photos = [replace(each, data=None) for each in photos]


async def crowd(bench, name, requests, photo_bytes, **node):
    async with (
        served("node" if node else bench.directory, **node) as daemon,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http,
    ):
        resource.prlimit(daemon.pid, resource.RLIMIT_DATA, (CAP_MIB * 2**20,) * 2)
        bystander, waits = await daemon.connect(), []
        await bystander.stream("Hello.", "bystander")
        began = time.perf_counter()
        asking = asyncio.gather(*(is_answered(http, daemon.url, *each, photo_bytes) for each in requests))
        while not asking.done():
            with timed(waits):
                await bystander.stream("Hello.", "bystander")
        answered, seconds = sum(await asking), time.perf_counter() - began
        peak = sum(peak_mebibytes(each.pid) for each in family(daemon.pid))
    name = f"{len(requests)} customers, {name}"
    delays = [each - 1000 * THINKING_SECONDS for each in waits]
    return [
        Result(f"{name}: peak memory", [peak], CAP_MIB, " MiB"),
        Result(f"{name}: answered", [answered], unit=""),
        Result(f"{name}: refused", [len(requests) - answered], unit=""),
        Result(f"{name}: until the last", [seconds], unit=" s"),
        Result(f"{name}: a turn without", delays),
    ]


def peak_mebibytes(pid):
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:  # It has ended just now, as git does.
        return 0
    return int(found[1]) / 1024 if found else 0


async def is_answered(http, url, conversation, parts, photo_bytes):
    async def pieces():
        for part in parts:
            for start in range(0, len(part), 2**18):
                yield part[start : start + 2**18]

    headers = {"Authorization": f"Bearer {TOKEN}", "X-Conversation-Id": conversation}
    headers["Content-Length"] = str(sum(map(len, parts)))
    async with http.post(f"{url}/v1/chat/completions", data=pieces(), headers=headers) as response:
        text = await response.text()
    if "no room came" in text:
        return False
    received = re.search(r'"content": ?"(\d+)"', text)
    assert received and int(received[1]) > photo_bytes * 4 / 3, text
    return True
