"""A crowd with photos takes bounded memory, waits for room, and holds up nobody without."""

import asyncio
import base64
import json
import random
import re
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentsd.conversation.image import Image
from agentsd.errors import Overloaded
from agentsd.util.room import Room, Share
from fleet.graphs import PREBUILT
from support.provider import DIALECTS, Answer, Provider
from support.waiting import until


def photo(seed, size=300_000):
    return "data:image/jpeg;base64," + base64.b64encode(b"\xff\xd8\xff" + random.Random(seed).randbytes(size)).decode()


def parts(*urls):
    return [{"type": "image_url", "image_url": {"url": url}} for url in urls]


def showing(*urls):
    return [{"role": "user", "content": parts(*urls)}]


def seen(provider):
    return [url for message in provider.requests[-1]["messages"] for url in message.get("images", ())]


TAKES_THEM_WHOLE = {"async_client_kwargs": {"auth": None}}  # Ollama's package, without our hook
EACH_DIALECT = [pytest.param(it, marks=() if it == "openai" else pytest.mark.slow) for it in DIALECTS]


@pytest.mark.parametrize("dialect", EACH_DIALECT)
async def test_stored_and_new_photos_arrive_whole_also_on_a_retry(agents, start, dialect):
    photos = [photo(size, 200_000 + size) for size in range(3)]  # with each length of base64's padding
    with Provider(dialect) as provider:
        agents.write("bot.yaml", provider.model())
        bot = (await start(max_images=3))["bot"]
        await bot.send(parts(photo("old"), *photos[:2]))
        provider.script.append(Answer(status=503))
        assert [piece async for piece in bot.stream(parts(photos[2]))]
        assert seen(provider) == photos and not provider.script and not provider.refused


@pytest.mark.slow
async def test_photos_arrive_through_a_proxy_and_at_a_fallback(agents, start, provider, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", provider.url)  # It is for no address here, but httpx's own transport is used.
    with Provider("ollama") as other:
        agents.write("bot.yaml", provider.model(max_retries=0, fallbacks=[other.settings(options=TAKES_THEM_WHOLE)]))
        bot = (await start())["bot"]
        await bot.send(parts(photo(1)))
        provider.script.append(Answer(status=503))
        await bot.send("Thanks.")
        assert seen(provider) == seen(other) == [photo(1)]


@pytest.mark.parametrize("graph", ["", pytest.param("graph: graphs/own.py:build\n", marks=pytest.mark.slow)])
async def test_no_stored_photo_is_in_memory_while_the_model_thinks(agents, start, provider, held, graph):
    agents.write("graphs/own.py", PREBUILT)
    agents.write("bot.yaml", provider.model() + graph)
    bot = (await start(max_image_bytes_in_flight=1))["bot"]
    for name in "abc":
        await bot.send(parts(photo(name, 1_000_000), photo(name * 2, 1_000_000)), name)
    provider.script += [Answer("ok", wait=held)] * 3
    tracemalloc.start()
    try:
        turns = asyncio.gather(*(bot.send("Thanks.", name) for name in "abc"))
        await until(lambda: not provider.script)
        traces = tracemalloc.take_snapshot().traces
    finally:
        tracemalloc.stop()
        held.set()
    stand_in = r"/tests/support/|/json/decoder|/http/server|/socket\.py"
    large = [it for it in traces if it.size > 900_000 and not re.search(stand_in, it.traceback[0].filename)]
    assert large == []
    await turns


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs /proc")
@pytest.mark.parametrize("status", [200, 500])
@pytest.mark.slow
def test_the_uploads_of_ended_turns_do_not_pile_up(agents, daemon, provider, status):
    def peak_mebibytes():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{running.process.pid}/status").read_text())[1]) / 1024

    agents.write("bot.yaml", provider.model(max_retries=0))
    running = daemon()
    running.say("bot", "Hi.")
    provider.respond = lambda _: Answer("ok", status=status)
    before, body = peak_mebibytes(), json.dumps({"model": "bot", "messages": showing(photo(1, 5_000_000))})
    for number in range(80):
        answer = running.http.post("/v1/chat/completions", content=body, headers={"X-Conversation-Id": f"c{number}"})
        assert answer.is_success == (status == 200)
        provider.requests.clear()
        provider.raw.clear()
    print(peak_mebibytes() - before)
    assert peak_mebibytes() - before < 220


async def test_uploads_wait_for_room_and_are_all_answered(agents, serve, provider, held):
    agents.write("bot.yaml", provider.model())
    server = await serve(max_bytes_in_flight=600_000)  # for one body of 400,000, and then a quarter of two images
    provider.script += [Answer("ok", wait=held)] * 3
    uploads = asyncio.gather(*(server.chat(showing(photo(name)), name) for name in "abcdef"))
    await until(lambda: len(provider.requests) == 3)
    assert (await server.chat("No photo.", "g")).status_code == 200
    assert len(provider.requests) == 4
    held.set()
    assert [each.status_code for each in await uploads] == [200] * 6


@pytest.mark.slow
async def test_a_turn_whose_client_has_left_keeps_its_room(agents, serve, provider, held, clock):
    agents.write("bot.yaml", provider.model())
    server = await serve(max_bytes_in_flight=450_000, room_timeout=0.3)
    provider.script.append(Answer("ok", wait=held))
    body = {"model": "bot", "stream": True, "messages": showing(photo(1))}
    request = server.http.build_request("POST", "/v1/chat/completions", json=body, headers={"X-Conversation-Id": "a"})
    response = asyncio.create_task(server.http.send(request, stream=True))
    await until(lambda: provider.requests)
    clock.advance(5)  # The response begins with its first keep-alive.
    await (await response).aclose()
    assert "no room came" in (await server.chat(showing(photo(2)), "b")).text
    held.set()
    await until(lambda: server.runtime["bot"].messages("a"))
    assert (await server.chat(showing(photo(2)), "b")).status_code == 200


async def test_an_upload_that_stalls_gives_way(agents, serve, provider, clock):
    agents.write("bot.yaml", provider.model())
    server = await serve(max_bytes_in_flight=500_000)
    reader, writer = await asyncio.open_connection(server.http.base_url.host, server.http.base_url.port)
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: here\r\nAuthorization: {server.http.headers['Authorization']}"
    writer.write(f"{head}\r\nContent-Length: 500000\r\nExpect: 100-continue\r\n\r\n".encode())
    assert b"100 Continue" in await reader.readuntil(b"\r\n\r\n")
    clock.advance(29.8)  # So the next request has to wait a moment for the stalled one.
    assert (await server.chat(showing(photo(1)), "a")).status_code == 200
    assert b" 408 " in await reader.readline()
    writer.close()


@pytest.mark.slow
async def test_a_package_that_takes_images_whole_holds_room_until_it_is_answered(agents, start, held):
    with Provider("ollama") as provider:
        agents.write("bot.yaml", provider.model(options=TAKES_THEM_WHOLE))
        bot = (await start(max_image_bytes_in_flight=400_000, room_timeout=0.5))["bot"]
        provider.script.append(Answer("ok", wait=held))
        first = asyncio.create_task(bot.send(parts(photo(1)), "a"))
        await until(lambda: provider.requests)
        with pytest.raises(Overloaded, match="400,000 bytes"):
            await bot.send(parts(photo(2)), "b")
        waiting = asyncio.create_task(bot.send(parts(photo(3)), "c"))
        await bot.send("No photo.", "d")
        assert len(provider.requests) == 2
        held.set()
        await asyncio.gather(first, waiting)


async def test_an_export_and_a_download_have_every_byte(agents, serve, provider):
    agents.write("bot.yaml", provider.model())
    server = await serve()
    images = [Image.from_url(photo(seed)) for seed in "ab"]
    await server.chat(showing(*(each.url for each in images * 2)), "a", user="ann")
    exported = (await server.http.get("/api/users/ann")).json()
    assert exported["images"] == {each.digest: each.base64 for each in images}
    assert exported == await server.runtime.host.user_data.export("ann")
    download = await server.http.get(f"/api/agents/bot/images/{images[0].digest}")
    assert (download.content, download.headers["content-type"]) == (images[0].data, "image/jpeg")


@given(st.lists(st.tuples(st.integers(1, 15), st.integers(0, 4), st.none() | st.integers(0, 8)), max_size=12))
@settings(max_examples=50, derandomize=True, deadline=None)
def test_a_room_is_never_overfilled_and_loses_nothing_to_cancellations(holders):
    async def passes(count):
        for _ in range(count):
            await asyncio.sleep(0)

    async def hold(share, size, length):
        await share.take(size)
        try:
            assert share.size == min(size, room.size) and sum(each.size for each in shares) <= room.size
            await passes(length)
        finally:
            share.release()

    async def visit(share, size, length, cancelled_after):
        task = asyncio.create_task(hold(share, size, length))
        if cancelled_after is not None:
            await passes(cancelled_after)
            task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() or task.result() is None

    async def main():
        await asyncio.gather(*(visit(share, *holder) for share, holder in zip(shares, holders, strict=True)))
        await Share(room).take(room.size, seconds=0.1)

    room = Room(10)
    shares = [Share(room) for _ in holders]
    asyncio.run(main())
