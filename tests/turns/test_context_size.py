"""A conversation of any length is answered, and its window's front holds still."""

import json
import os
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentsd.conversation.message import Message, ToolCall
from agentsd.errors import ContextOverflow
from agentsd.models.base import Prompt
from agentsd.models.window import fitted
from agentsd.triggers import dispatcher
from support.directory import call, use
from support.provider import Answer, Provider, by_default, malformed
from support.waiting import until
from triggers.helpers import idle
from turns.tools import section

WORDS = "The parcel left the depot on time and nothing is missing. "


def briefly(body):
    answer = by_default(body)
    return answer if answer.calls else Answer("Noted.")


@pytest.fixture
def small():
    with Provider(context_tokens=2000) as provider:
        provider.respond = briefly
        yield provider
    assert not provider.refused


def exchange(size, number):
    asked = ToolCall(f"call{number}", "report", "{}")
    result = Message("tool", "word " * size, tool_call_id=asked.id)
    return [Message("user", f"question {number}"), Message("assistant", "", (asked,)), result]


@given(st.lists(st.integers(1, 3000), max_size=12), st.integers(1, 9000), st.integers(200, 8000))
def test_old_results_are_shortened_first_then_old_turns_go_then_this_turns_results(sizes, last, tokens):
    history = [m for n, size in enumerate(sizes) for m in (*exchange(size, n), Message("assistant", "Done."))]
    turn = exchange(last, "now")
    prompt = fitted(Prompt("Be terse.", (), [*history, *turn], (), turn_length=3), tokens)
    assert prompt.tokens <= tokens
    assert malformed({"messages": [message.wire for message in prompt.messages]}) is None
    assert prompt.turn[:2] == turn[:2]
    if len(prompt.history) < len(history):
        assert all(message.tokens <= 100 for message in prompt.history)
    if prompt.turn != turn:
        assert not prompt.history and "characters left out" in prompt.turn[2].content


async def test_large_results_are_shortened_for_the_model_and_the_log_stays_whole(agents, start, small):
    agents.write("bot.yaml", small.model() + section("report"))
    bot = (await start())["bot"]
    for _ in range(3):
        assert len(await use(bot, "report", size=46_000)) > 46_000
        shown = small.requests[-1]["messages"][-1]["content"]
        assert shown.startswith("BEGIN") and shown.endswith("END") and len(shown) > 2000
    assert (await bot.send("hi")).text == "Noted."
    assert len(small.overflows) == 1  # It has remembered the size.
    assert len(await bot.messages()) == 14


async def test_one_conversations_dense_text_does_not_shrink_anothers_window(agents, start, small):
    agents.write("bot.yaml", small.model())
    bot = (await start())["bot"]
    for _ in range(8):
        await bot.send("a b c d " * 100, "dense")
    assert 0 < len(small.overflows) <= 2
    for _ in range(5):
        await bot.send(WORDS * 15, "plain")
    assert len(small.requests[-1]["messages"]) == 9


async def test_a_size_in_the_file_is_never_passed(agents, start, small):
    agents.write("bot.yaml", small.model(context_tokens=2000))
    bot = (await start())["bot"]
    for _ in range(12):
        await bot.send(WORDS * 20)
    with pytest.raises(ContextOverflow, match="this turn is too large for the context of 2,000 tokens"):
        await bot.send(WORDS * 500)
    assert not small.overflows


@pytest.mark.parametrize("stream", [False, True])
async def test_one_message_that_is_too_large_is_a_400_and_the_conversation_goes_on(agents, serve, small, stream):
    agents.write("bot.yaml", small.model() + "health: {max_consecutive_failures: 2}\n")
    server = await serve()
    await server.chat("Before.")
    response = await server.chat(WORDS * 500, stream=stream)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "context_length_exceeded")
    await server.chat("After.")
    assert [m["content"] for m in small.requests[-1]["messages"]] == ["Before.", "Noted.", "After."]


async def test_instructions_that_are_too_large_are_named(agents, start, small):
    agents.write("bot.yaml", small.model() + f"instructions: {WORDS * 500}\n")
    with pytest.raises(ContextOverflow, match="the instructions and tools are too large"):
        await (await start())["bot"].send("hi")


async def test_a_webhook_is_answered_however_large_its_payload(agents, serve, small):
    agents.write("bot.yaml", small.model() + "triggers:\n  hook: {type: webhook, message: Look.}\n")
    server = await serve()
    for _ in range(2):
        await server.http.post("/hooks/bot/hook", content=WORDS * 700)

    async def both_answered():
        return (await server.stored("trigger:hook"))[1::2] == ["Noted."] * 2

    await until(both_answered)
    shown = small.requests[-1]["messages"][-1]["content"]
    assert shown.startswith("Look.") and "characters left out" in shown and "</data-" in shown


@pytest.mark.parametrize("model", [{}, {"context_tokens": 7000}], ids=["by messages", "by tokens"])
@pytest.mark.slow
async def test_the_front_holds_still_though_memories_are_recalled(agents, start, provider, model):
    remembers = "execution_mode: open\nopen_mode: {allow_memory_management: true}\n"
    agents.write("bot.yaml", provider.model(**model) + remembers + "conversation_max_messages: 1000\n" * bool(model))
    provider.respond = briefly
    bot = (await start())["bot"]
    for topic in ("parcels", "invoices"):
        await use(bot, "store_memory", "notes", content=f"Ask the depot about {topic}")
    for number in range(110):
        await bot.send(f"Question {number} is about {('parcels', 'invoices')[number % 2]}. {WORDS * 3}")
    sent = [json.dumps([body["tools"], body["messages"]]) for body in provider.requests[-61:]]
    assert all("Ask the depot" in each for each in sent) and "Question 0 " not in sent[-1]
    repeated = sum(len(os.path.commonprefix(pair)) for pair in pairwise(sent))  # noqa: RUF071
    assert repeated / sum(map(len, sent[1:])) > 0.85


async def test_an_empty_reply_is_asked_for_again_and_then_fails_an_alert(agents, serve, provider, clock):
    clock.skip_pauses(dispatcher)
    agents.write("bot.yaml", provider.model() + "triggers:\n  hook: {type: webhook}\n")
    server = await serve()
    provider.script += [Answer(""), Answer("Second try.")]
    assert "Second try." in (await server.chat("hi")).text
    provider.respond = lambda _: Answer("")
    await server.http.post("/hooks/bot/hook", content="alert")
    await idle(server.runtime)

    async def dropped():
        return [each for each in (await server.http.get("/api/events")).json() if each["kind"] == "trigger_dropped"]

    assert "gave an empty reply" in (await until(dropped))[0]["message"]
    assert await server.stored("trigger:hook") == []


async def test_echo_reads_its_command_beside_a_recalled_memory(agents, start):
    agents.write("bot.yaml", section("report") + "execution_mode: open\nopen_mode: {allow_memory_management: true}\n")
    bot = (await start())["bot"]
    await bot.send(call("store_memory", content="The report is due"))
    assert await use(bot, "report", size=4) == "BEGIN word END"
