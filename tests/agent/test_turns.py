"""Order, isolation and bounds of turns, and idempotency keys."""

import asyncio
import contextlib
import threading

import pytest

from agent.sample_tools import holds, release, section
from agentsd import Runtime
from agentsd.conversation.message import Message
from agentsd.conversation.request import TurnRequest
from agentsd.errors import InvalidInput, Overloaded, ProviderError, TurnError
from agentsd.models.window import OUTCOME_UNKNOWN
from support.directory import call
from support.internals import run_turn
from support.provider import Answer, tool_names
from support.waiting import until


async def said(process, conversation="default"):
    return [message["content"] for message in await process.messages(conversation)]


@pytest.fixture
async def runtime(agents, provider, start):
    agents.write("bot.yaml", provider.model() + section("hold", "add"))
    release()
    return await start()


def keyed(runtime, text, key, conversation="default", on_text=None, **options):
    return run_turn(runtime, "bot", TurnRequest([Message("user", text)], conversation, key=key, **options), on_text)


async def test_turns_of_one_conversation_run_in_order_and_each_sees_those_before(bot, provider):
    process = await bot()
    await asyncio.gather(*(process.send(f"m{n}") for n in range(8)))
    assert await said(process) == [text for n in range(8) for text in (f"m{n}", f"[] m{n}")]
    assert [len(body["messages"]) for body in provider.requests] == list(range(1, 16, 2))


async def test_conversations_run_side_by_side_and_never_see_each_other(bot, provider):
    process, together = await bot(), threading.Event()
    provider.respond = lambda body: Answer(" ".join(m["content"] for m in body["messages"]), wait=together)
    turns = asyncio.gather(*(process.send(name, name) for name in "abcdef"))
    await until(lambda: len(provider.requests) == 6)
    together.set()
    await turns
    replies = await asyncio.gather(*(process.send("?", name) for name in "abcdef"))
    assert [reply.text for reply in replies] == [f"{name} {name} ?" for name in "abcdef"]


async def test_a_full_queue_refuses_at_once_and_only_in_that_conversation(bot):
    process = await bot(tools=["hold"], max_queued_turns=2)
    turns = asyncio.gather(*map(process.send, [call("hold"), "one", "two"]))
    await until(holds)
    with pytest.raises(Overloaded, match="2 turns"):
        await process.send("three")
    assert (await process.send("elsewhere", "other")).text == "[] elsewhere"
    release()
    await turns
    await process.send("four")
    assert (await said(process))[4::2] == ["one", "two", "four"]


async def test_a_model_that_only_calls_tools_is_stopped_at_the_limit(bot, provider):
    process = await bot(tools=["add"], max_model_calls=3)
    provider.script += [Answer(calls=[("add", {"a": 1, "b": 1})])] * 3
    with pytest.raises(TurnError, match="3 model calls") as failure:
        await process.send("Go.")
    assert failure.value.ran_tools and len(provider.requests) == 3
    assert (await process.send("Stop.")).text == "[] Stop."


async def test_a_cancelled_turn_frees_its_conversation_and_its_call_is_closed(bot, provider):
    process = await bot("conversation_max_messages: 2\n", tools=["hold", "add"])
    turn = asyncio.create_task(process.send("\n".join([call("hold"), *[call("add", a=1, b=1)] * 5])))

    async def only_hold_is_open():
        return len(await said(process)) == 7

    await until(only_hold_is_open)
    turn.cancel()
    with pytest.raises(asyncio.CancelledError):
        await turn
    await process.send("Well?")
    assert (await said(process))[7:] == [OUTCOME_UNKNOWN, "Well?", "[] Well?"]


async def test_a_reader_that_leaves_a_stream_ends_its_turn(bot, provider):
    process = await bot(tools=["hangs"])
    provider.script.append(Answer("Wait.", calls=[("hangs", {})]))
    async with contextlib.aclosing(process.stream("Go.")) as pieces:
        assert await anext(pieces) == "Wait."
    assert (await process.send("Next.")).text == "[] Next."


async def test_a_turn_that_outlasts_the_shutdown_gets_an_error(agents):
    agents.write("bot.yaml", section("hold"))
    async with Runtime(agents.path, shutdown_seconds=0.01) as runtime:
        turn = asyncio.create_task(runtime["bot"].send(call("hold")))
        await until(holds)
    with pytest.raises(TurnError, match="stopped before the turn ended") as failure:
        await turn
    assert failure.value.ran_tools


async def test_a_turn_without_a_conversation_brings_its_history_and_stores_nothing(runtime, provider):
    history = [Message("user", "Earlier."), Message("assistant", "Yes.")]
    await run_turn(runtime, "bot", TurnRequest([Message("user", "Now.")], None, history, use_tools=False))
    assert [message["content"] for message in provider.requests[0]["messages"]] == ["Earlier.", "Yes.", "Now."]
    assert tool_names(provider.requests[0]) == []
    assert runtime["bot"].status()["conversation_messages"] == 0


async def test_a_repeated_key_gets_the_first_answer_and_runs_nothing(runtime):
    first, twin = await asyncio.gather(keyed(runtime, call("hold"), "k"), keyed(runtime, call("hold"), "k"))
    await runtime["bot"].send("In between.")
    pieces = []
    late = await keyed(runtime, call("hold"), "k", on_text=pieces.append)
    assert {(reply.text, reply.commit) for reply in (twin, late, *pieces)} == {(first.text, first.commit)}
    assert holds() == 1 and len(await said(runtime["bot"])) == 6


async def test_a_key_is_bound_to_its_message_within_its_conversation(runtime):
    await keyed(runtime, "One.", "k")
    with pytest.raises(InvalidInput, match="another message"):
        await keyed(runtime, "Two.", "k")
    assert (await keyed(runtime, "Two.", "k", "other")).text == "[] Two."


async def fail_after_a_tool(runtime, provider):
    provider.script += [Answer(calls=[("hold", {})]), Answer(status=400)]
    with pytest.raises(ProviderError):
        await keyed(runtime, "Page them.", "k")


async def test_a_retry_goes_on_from_where_its_turn_failed(runtime, provider):
    await fail_after_a_tool(runtime, provider)
    await keyed(runtime, "Page them.", "k")
    assert await said(runtime["bot"]) == ["Page them.", "", "released", "[] released"]
    assert holds() == 1


async def test_a_retry_is_refused_once_the_conversation_has_gone_on(runtime, provider):
    await fail_after_a_tool(runtime, provider)
    await runtime["bot"].send("Never mind.")
    with pytest.raises(InvalidInput, match="has gone on"):
        await keyed(runtime, "Page them.", "k")
    assert holds() == 1
