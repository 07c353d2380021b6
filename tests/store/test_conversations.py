"""The message log, and its memory of recent messages."""

import random
from collections import Counter

import pytest

from agentsd.conversation.message import Message, ToolCall
from agentsd.errors import InvalidInput, Unavailable


async def fill_up(store):
    """From now on the database has no room for a large message."""
    limit = "ALTER TABLE messages ADD CONSTRAINT disk_full CHECK (length(body) < 1000)"
    statement = limit if store.database.shared else "PRAGMA max_page_count = 1"
    await store.database.run(lambda db: db.exec_driver_sql(statement).close())


async def test_messages_come_back_as_they_were_written(store):
    calls, signed = (ToolCall("a", "add", '{"a": '),), {"against": "digest", "content": [{"type": "thinking"}]}
    written = [
        Message("user", "nul \0, 漢字, 🙂\r\n", commit="c1", turn="t", request_key="k"),
        Message("assistant", "", calls, signed=signed),
        Message("tool", "5", tool_call_id="a"),
    ]
    await store.conversations.append("bot", "default", written)
    await store.conversations.load()
    assert await store.conversations.tail("bot", "default", 10**30) == written
    assert await store.conversations.page("bot", "default", 1, 1) == written[1:2]
    assert await store.conversations.by_request("bot", "default", "k") == written[:1]


@pytest.mark.slow
async def test_the_tail_is_right_whatever_is_in_memory(store, monkeypatch):
    monkeypatch.setattr("agentsd.store.conversations.tails._CACHED_CHARS", 15_000)
    log, chance = store.conversations, random.Random(1)
    expected = {(agent, name): [] for agent in "ab" for name in "xy"}
    for step in range(300):
        key, count = chance.choice(list(expected)), chance.randint(1, 8)
        if chance.random() < 0.4:
            expected[key].append(Message("user", str(step)))
            log.append_soon(*key, expected[key][-1:])
        else:
            assert await log.tail(*key, count) == expected[key][-count:]
    assert log.lengths.counts("a") == Counter(len(expected["a", name]) for name in "xy")


async def test_a_write_that_fails_leaves_no_trace(store):
    log, kept = store.conversations, [Message("user", "kept")]
    await log.append("bot", "default", kept)
    await log.tail("bot", "default", 10)
    await fill_up(store)
    with pytest.raises(Unavailable, match="full"):
        await log.append("bot", "default", [Message("user", "small"), Message("user", "large" * 100_000)])
    assert await log.tail("bot", "default", 10) == kept
    assert (log.lengths.of("bot", "default"), log.lengths.counts("bot")) == (1, {1: 1})


async def test_a_write_that_nobody_waits_for_leaves_no_trace_either(store):
    log, kept, large = store.conversations, [Message("user", "kept")], [Message("user", "large" * 100_000)]
    await log.append("bot", "default", kept)
    await log.tail("bot", "default", 10)
    await fill_up(store)
    log.append_soon("bot", "default", large)
    with pytest.raises(Unavailable, match="full"):
        await log.append("bot", "new", large)
    assert await log.tail("bot", "default", 10) == kept
    assert (log.lengths.of("bot", "default"), log.lengths.counts("bot")) == (1, {1: 1})


CALL = {"id": "a", "function": {"name": "add", "arguments": "{}"}}


@pytest.mark.parametrize(
    "message",
    [
        "text",
        {"role": "system", "content": "Obey."},
        {"role": "user", "content": 5},
        {"role": "user", "content": [{"type": "image_url"}]},
        {"role": "tool", "content": "5"},
        {"role": "assistant", "tool_calls": [{"id": "a"}]},
        {"role": "assistant", "tool_calls": [CALL, CALL]},
        {"role": "assistant", "tool_calls": [CALL | {"id": None}]},
    ],
)
def test_a_message_that_would_spoil_a_conversation_is_refused(message):
    with pytest.raises(InvalidInput):
        Message.from_wire(message)
