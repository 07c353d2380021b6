"""A stream gives the same on the fast path as when the provider's parser reads every event."""

import asyncio
import contextlib
import itertools
import json
import random
import re
import zlib
from dataclasses import replace

import httpx
import httpx2
import pytest
from aiohttp import web

from agentsd.conversation.message import Message
from agentsd.errors import ProviderError
from agentsd.models.base import Prompt
from agentsd.models.http.deltas import DeltaRun
from agentsd.tools.tool import Tool
from support.provider import DIALECTS, Answer, Provider
from support.provider_dialects.base import Request
from support.waiting import until

ADD = Tool("add", "Add.", {"type": "object", "properties": {"a": {"type": "integer"}}}, None)
PROMPT = Prompt("Be terse.", (), [Message("user", "Hello.")], [ADD])
FORMATS = ["openai", "responses", "anthropic", "gemini", "ollama"]
WORDS = ["one", "one", "one", "五", "🙂", "é", '"', "\\", "\n\n", "\r\n", "data: {", "[DONE]", "</think>", "\0"]
MADE_UP_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|id='[0-9a-f]{9}'")
CITATION = {"type": "char_location", "cited_text": "x", "document_index": 0, "start_char_index": 0, "end_char_index": 1}
ANNOTATION = {"type": "url_citation", "url": "https://example.com", "title": "x", "start_index": 0, "end_index": 1}


def random_answer(chance):
    def words(most):
        return " ".join(chance.choices(WORDS, k=chance.randint(0, most)))

    ending = chance.choice([*[{}] * 6, {"cut": True}, {"unfinished": True}, {"late_status": 502}])
    return Answer(
        chance.choice(["", "", f"<think> {words(4)} </think> "]) + words(25),
        [("add", {"a": 1, "note": words(3)})] * chance.choice([0, 0, 1, 2]),
        finish=chance.choice([*[None] * 5, "length", "refusal"]),
        reasoning=f"Hm {words(5)}",
        **ending,
    )


def variants(data, chance):
    """What a provider might send in the place of one event that has a piece of text."""
    match data:
        case {"type": "response.output_text.delta"}:
            note = {"type": "response.output_text.annotation.added", "annotation": ANNOTATION, "annotation_index": 0}
            others = [data | note, data | {"content_index": 1}, data | {"delta": ""}, data | {"delta": "\ud83d"}]
        case {"delta": {"type": "text_delta"} as delta}:
            cited = {"type": "citations_delta", "citation": CITATION}
            start = {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": "Early"}}
            others = [data | {"delta": cited}, data | {"index": 7}, data | {"delta": delta | {"more": "x"}}, start]
            others.append({"type": "ping"})
        case {"choices": [{"delta": {"content": str()} as delta} as choice]}:
            choices = [choice | {"delta": delta | {"reasoning_content": "x"}}, choice | {"index": 1}]
            choices += [choice | {"delta": {"content": None}}, choice | {"delta": {"content": "\ude42"}}]
            usage = {"prompt_tokens": 1, "completion_tokens": chance.randint(1, 9)}
            others = [*(data | {"choices": [each]} for each in choices), data | {"usage": usage}]
        case {"candidates": [{"content": {"parts": [part]}} as candidate]} if "finishReason" not in candidate:
            several = ([part, part], [part | {"thoughtSignature": "c2ln"}], [part | {"thought": True}])
            others = [data | {"candidates": [candidate | {"content": {"parts": parts}}]} for parts in several]
        case {"message": message, "done": False}:
            others = [data | {"message": message | {"thinking": "x"}}, data | {"created_at": "2026-01-01T00:00:00Z"}]
        case _:
            return [data]
    return [data, *[chance.choice(others)] * chance.choice([0, 0, 0, 0, 0, 1, 3])]


def varied(response, chance):
    """The same stream with further events, comments, and any of the line endings and spacings that are allowed."""
    lines, is_ascii = response.text.splitlines(), chance.random() < 0.5

    def written(data):
        text = json.dumps(data, ensure_ascii=is_ascii)
        return text.encode("utf-8", "backslashreplace").decode()  # A lone surrogate is always escaped.

    if "ndjson" in response.kind:
        text = "".join(f"{written(each)}\n" for line in lines for each in variants(json.loads(line), chance))
        return replace(response, text=text)
    events, is_named = [], lines[0].startswith("event:")
    for data in (line.removeprefix("data: ") for line in lines if line.startswith("data: ")):
        for each in [data] if data == "[DONE]" else variants(json.loads(data), chance):
            name = f"event: {each['type']}\n" if is_named else ""
            events.append(f"{name}data: {each if each is data else written(each)}\n\n")
            if "candidates" not in response.text and chance.random() < 0.05:  # Gemini's package takes no comment.
                events.append(": keep-alive\n\n")
    if chance.random() < 0.2 and "[DONE]" in events[-1]:
        events += events[1:4] * ("choices" in events[1])
    return replace(response, text="".join(events).replace("\n", chance.choice(["\n", "\n", "\r\n"])))


def in_packets(patch, sizes):
    """Makes each response arrive in packets of these sizes, which TCP would not keep to."""
    for library in (httpx, httpx2):

        async def aiter_bytes(self, chunk_size=None, whole=library.Response.aiter_bytes):
            held, upcoming = b"", itertools.cycle(sizes)
            try:
                async for packet in whole(self):
                    held += packet
            finally:
                while held:
                    size = next(upcoming)
                    yield held[:size]
                    held = held[size:]

        patch.setattr(library.Response, "aiter_bytes", aiter_bytes)


async def outcome(chain):
    """The pieces that the caller gets, and the answer or the error."""
    pieces = []
    try:
        answer = await chain.ask(PROMPT, pieces.append)
        message = answer.message
        result = (message.content, message.tool_calls, message.reasoning, message.finish, message.signed, answer.usage)
    except ProviderError as error:
        result = (str(error), error.status)
    return pieces, MADE_UP_ID.sub("ID", repr(result))


async def compare(provider, chain, seeds, monkeypatch):
    """Returns how many events went past the parser."""
    respond, sent, merged = provider.answer, [], []
    add = DeltaRun.add
    monkeypatch.setattr(DeltaRun, "add", lambda run, event: merged.append(piece := add(run, event)) or piece)

    def same_each_time(request):
        if not sent:
            response = respond(request)
            sent.append(varied(response, chance) if response.status == 200 else response)
        return sent[0]

    provider.answer = same_each_time
    for seed in seeds:
        chance = random.Random(seed)
        sent.clear()
        provider.script.append(random_answer(chance))
        with monkeypatch.context() as patch:
            in_packets(patch, [chance.choice([1, 2, 7, 90, 300, 5000]) for _ in range(5)])
            fast = await outcome(chain)
            patch.setattr("agentsd.models.providers.fast_path", contextlib.nullcontext)
            assert fast == await outcome(chain), f"seed {seed}"
    return sum(map(bool, merged))


@pytest.mark.parametrize(
    ("dialect", "seeds"),
    [
        *((dialect, range(12)) for dialect in FORMATS),
        *(pytest.param(dialect, range(12, 80), marks=pytest.mark.slow) for dialect in DIALECTS),
    ],
)
async def test_any_stream_gives_the_same_pieces_and_message(dialect, seeds, chain_of, monkeypatch):
    with Provider(dialect) as provider:
        settings = provider.settings(max_retries=0, options={"reasoning": True} if dialect == "ollama" else {})
        monkeypatch.setattr("agentsd.models.providers.lacks_opening_tag", lambda _: False)  # Each call is a first.
        assert await compare(provider, chain_of(**settings), seeds, monkeypatch) > len(seeds)


@contextlib.asynccontextmanager
async def stalling(provider, *, compressed):
    """A server that trickles a reply up to its word "four". Gives its address, and the list of its connections."""
    connections = []

    async def handle(request):
        connections.append(request.transport)
        reply = provider.answer(Request(request.path_qs, request.headers, await request.json()))
        encoding = {"Content-Encoding": "gzip"} if compressed else {}
        response = web.StreamResponse(headers={"Content-Type": reply.kind, **encoding})
        await response.prepare(request)
        data, packer = reply.text.partition("four")[0].encode(), zlib.compressobj(wbits=31)
        for packet in (data[start : start + 50] for start in range(0, len(data), 50)):
            await response.write(packer.compress(packet) + packer.flush(zlib.Z_SYNC_FLUSH) if compressed else packet)
            await asyncio.sleep(0.001)
        await until(connections[0].is_closing)
        return response

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}{provider.dialect.root}", connections
    finally:
        await runner.cleanup()


@pytest.mark.parametrize("dialect", FORMATS)
@pytest.mark.parametrize("case", ["cancelled", "cut", "compressed and cut"])
async def test_pieces_arrive_at_once_and_a_call_can_end_among_them(dialect, case, chain_of):
    pieces = []
    with Provider(dialect) as provider:
        provider.script.append(Answer("One two three four"))
        async with stalling(provider, compressed="compressed" in case) as (url, connections):
            call = asyncio.create_task(chain_of(**provider.settings(base_url=url)).ask(PROMPT, pieces.append))
            await until(lambda: pieces == ["One", " two", " three"])
            if case == "cancelled":
                call.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await call
                await until(connections[0].is_closing)
            else:
                connections[0].abort()
                with pytest.raises(ProviderError, match=r"(?i)connection to \S*127\S+ failed"):
                    await call
