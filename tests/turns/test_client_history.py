"""Under a conversation id, the model sees the client's history and the log keeps everything."""

import asyncio
import json

import pytest

from support.daemon import TOKEN
from support.directory import call
from support.provider import Answer, by_default
from support.waiting import until
from turns.tools import refunds, release, section


@pytest.fixture
async def server(agents, provider, serve):
    hook = "triggers:\n  hook: {type: webhook, conversation: default, message: alert}\n"
    agents.write("bot.yaml", provider.model(max_retries=0) + section("refund", "blocks") + hook)
    return await serve()


def history(*texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


@pytest.fixture
def seen(server, provider):
    """Sends a whole history, and gives what the model was shown."""

    async def send(*texts, **options):
        (await server.chat(history(*texts), **options)).raise_for_status()
        return [(message["content"] or "").partition("\n")[0] for message in provider.requests[-1]["messages"]]

    return send


async def test_an_edit_a_regeneration_and_a_return_to_the_first_branch(server, seen):
    await seen("a")
    await seen("a", "[] a", "b")
    assert await seen("a", "[] a", "b") == ["a", "[] a", "b"]
    assert await seen("a", "[] a", "c") == ["a", "[] a", "c"]
    assert await seen("a", "[] a", "c", "[] c", "d") == ["a", "[] a", "c", "[] c", "d"]
    assert await seen("a", "[] a", "b", "[] b", "e") == ["a", "[] a", "b", "[] b", "e"]
    log = await server.runtime["bot"].messages()
    assert "".join(m["content"] for m in log if m["role"] == "user") == "abbcdbe"
    assert [m["content"] for m in log if not m.get("retracted")] == ["a", "[] a", "b", "[] b", "e", "[] e"]
    assert [m["content"] for m in log if m.get("source") == "client"] == ["b", "[] b"]


async def test_tool_calls_and_the_runtimes_turns_stay(server, seen):
    refund = call("refund", order="A1")
    await seen(refund)
    await seen(refund, "[] refunded A1", "b")
    await server.http.post("/hooks/bot/hook")

    async def answered():
        return len(await server.stored()) == 8

    await until(answered)
    assert await seen(refund, "[] refunded A1", "c") == [
        refund,
        "",
        "refunded A1",
        "[] refunded A1",
        "alert",
        "[] alert",
        "c",
    ]


async def test_a_client_that_sends_less_or_decorates_it_takes_nothing_back(server, seen):
    for text in "abc":
        await seen(text)
    await seen("c", "[] c", "d")
    await seen("c", " [] c\n\n*2 sources*", "d", "[]", "e")
    assert len(await seen("unrelated", "words", "f")) == 11
    assert not any(m.get("retracted") or m.get("source") for m in await server.runtime["bot"].messages())


async def test_a_branch_whose_turn_fails_changes_nothing(server, seen, provider):
    await seen("a")
    await seen("b")
    provider.script.append(Answer(status=500))
    assert (await server.chat(history("a", "[] a", "c"))).status_code == 502
    assert await seen("d") == ["a", "[] a", "b", "[] b", "d"]


async def test_a_failed_turn_that_ran_a_tool_is_neither_forgotten_nor_said_twice(server, provider):
    provider.script += [Answer(calls=[("refund", {"order": "A1"})]), Answer(status=500)]
    await server.chat("Refund A1.")
    await server.chat([*history("Refund A1."), *history("Hello?")])
    assert await server.stored() == ["Refund A1.", "", "refunded A1", "Hello?", "[] Hello?"]
    assert refunds() == ["A1"]


async def test_a_cloned_chat_brings_its_history(server, seen):
    assert await seen("a", "A", "b", "B", "c") == ["a", "A", "b", "B", "c"]
    assert await server.stored() == ["a", "A", "b", "B", "c", "[] c"]


async def test_a_branch_beyond_the_window_fills_it_with_what_came_before(agents, serve, provider):
    agents.write("bot.yaml", provider.model() + "conversation_max_messages: 5\n")
    server = await serve()
    said = [text for number in range(12) for text in (f"m{number}.", f"[] m{number}.")]
    await server.chat(history(*said, "last"))
    await server.chat(history(*said[:6], "edited"))
    assert [message["content"] for message in provider.requests[-1]["messages"]] == [*said[2:6], "edited"]


async def test_open_webuis_temporary_chats_are_not_stored(server, seen):
    for chat in ("temporary:socket1", "local:socket1"):
        for text in "ab":
            assert await seen(text, conversation=None, headers={"X-OpenWebUI-Chat-Id": chat}) == [text]
    assert (await server.http.get("/api/agents/bot/conversations")).json() == []


async def test_half_an_emoji_or_a_refused_image_in_the_history_spoils_nothing(server, provider):
    body = json.dumps({"model": "bot", "messages": history("cut \ud83d", "whole \U0001f600 \\ud83d", "\ude00")})
    (await server.http.post("/v1/chat/completions", content=body)).raise_for_status()
    shown = [message["content"] for message in provider.requests[-1]["messages"]]
    assert shown == ["cut \ufffd", "whole \U0001f600 \\ud83d", "\ufffd"]
    assert (await server.chat(history([{"type": "input_audio"}], "Error", "hi"))).status_code == 200


async def test_another_route_of_openais_names_the_one_that_is_served(server):
    for path in ("/v1/responses", "/v1/completions", "/chat/completions"):
        response = await server.http.post(path, json={})
        assert response.status_code == 404 and "POST /v1/chat/completions" in response.json()["error"]["message"]


async def test_a_stream_is_kept_alive_while_a_tool_runs(server, provider, clock):

    def after_a_silence(body):
        clock.advance(5)
        return by_default(body)

    provider.respond = after_a_silence
    body = {"model": "bot", "messages": history(call("blocks")), "stream": True}
    lines = []
    async with asyncio.timeout(50), server.http.stream("POST", "/v1/chat/completions", json=body) as response:
        async for line in response.aiter_lines():
            lines.append(line)
            if lines.count(": keep-alive") == 3:
                release()
            elif line == ": keep-alive":
                clock.advance(5)
    assert "released" in "".join(lines) and "data: [DONE]" in lines
    stream = await server.sdk(TOKEN).chat.completions.create(**body)
    assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == "[] released"


async def test_a_reply_that_a_person_added_in_the_client_is_kept_once(server, provider):
    def said(*texts):
        return [{"role": "user" if text.endswith("?") else "assistant", "content": text} for text in texts]

    first = ("Help?", "[] Help?.", "Maria: a 30 EUR voucher", "Really?")
    for texts in (first[:1], first, (*first, "[] Really?.", "And?"), ("Maria: and free shipping", "Thanks?")):
        (await server.chat(said(*texts))).raise_for_status()
    shown = " ".join(message["content"] for message in provider.requests[-1]["messages"])
    assert (shown.count("30 EUR voucher"), shown.count("free shipping")) == (1, 1)
    kept = [each["content"] for each in await server.runtime["bot"].messages() if each.get("source") == "client"]
    assert kept == ["Maria: a 30 EUR voucher", "Maria: and free shipping"]
