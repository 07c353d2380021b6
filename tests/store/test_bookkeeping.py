"""Context, standing, budgets, the inbox and the journal, and two stores that write one PostgreSQL database."""

import asyncio

import pytest

from agentsd.conversation.message import Message
from agentsd.errors import InvalidInput, Overloaded
from agentsd.telemetry.events import Event


@pytest.fixture
async def stores(store, open_store):
    """SQLite has one writer, so there both are the same."""
    return [store, await open_store() if store.database.shared else store] * 10


async def test_what_one_store_has_written_the_next_one_reads(store, open_store):
    store.context("bot").update(team=["Zoë", "\0"], gone=1)
    del store.context("bot")["gone"]
    await store.agent_state.put("bot", "suspended", {"reason": "\0"})
    await store.spending.take("bot", "tokens", 7)
    await store.conversations.append("bot", "default", [Message("user", "Hello.")])
    later = await open_store()
    assert later.context("bot") == {"team": ["Zoë", "\0"]}
    assert later.agent_state.get("bot", "suspended") == {"reason": "\0"}
    assert later.spending.spent("bot")["tokens"] == 7

    del store.context("bot")["team"]
    await store.agent_state.put("bot", "suspended", None)
    await store.spending.take("bot", "tokens", 1)
    assert await store.delete_conversation("bot", "default", None)
    await store.conversations.append("bot", "other", [Message("user", "Hello.")])
    await later.refresh()
    assert (later.context("bot"), later.agent_state.get("bot", "suspended")) == ({}, None)
    assert (later.spending.spent("bot")["tokens"], later.conversations.lengths.counts("bot")) == (8, {1: 1})


async def test_a_write_during_a_refresh_is_kept(store):
    refreshing = asyncio.create_task(store.refresh("bot"))
    for number in range(20):
        store.context("bot")["number"] = number
        await asyncio.sleep(0)
        assert store.context("bot")["number"] == number
    await refreshing
    assert store.context("bot")["number"] == 19


async def test_a_budget_is_never_overspent(stores):
    assert sum(await asyncio.gather(*(each.spending.take("bot", "runs", 1, 7) for each in stores))) == 7


async def test_no_update_is_lost(stores):
    olds = await asyncio.gather(*(each.agent_state.update("bot", "count", lambda n: (n or 0) + 1) for each in stores))
    assert sorted(old or 0 for old in olds) == list(range(20))


async def test_messages_get_one_number_each(stores):
    said = [Message("user", str(number)) for number in range(20)]
    await asyncio.gather(*(each.conversations.append("bot", "new", [m]) for each, m in zip(stores, said, strict=True)))
    assert sorted(await stores[0].conversations.page("bot", "new", 0, 100), key=said.index) == said


async def test_a_delivery_is_taken_once_and_the_inbox_has_a_limit(stores):
    assert sum(await asyncio.gather(*(each.inbox.add("bot", "hook", "key", "Hi.", [], 3) for each in stores))) == 1
    adding = (each.inbox.add("bot", "hook", str(key), "Hi.", [], 3) for key, each in enumerate(stores))
    outcomes = await asyncio.gather(*adding, return_exceptions=True)
    assert (outcomes.count(True), sum(isinstance(each, Overloaded) for each in outcomes)) == (2, 18)
    inbox = stores[1].inbox
    await inbox.finish(await inbox.next("bot", "hook"))
    assert not await inbox.add("bot", "hook", "key", "Hi.", [], 3)
    assert await inbox.waiting() == [("bot", "hook")]


async def test_the_journal_wakes_a_reader_and_sums_up_turns(stores):
    reading = asyncio.create_task(stores[1].journal.read("bot", 0, 10, wait=30))
    await asyncio.sleep(0.05)
    stores[0].journal.record(Event("bot", "turn", "answered", data={"seconds": 1}))
    stores[0].journal.record(Event("bot", "turn_failed", "a \0 and a \\u0000", data={"seconds": 3}))
    assert [each["message"] for each in await reading] == ["answered", "a \0 and a \\u0000"]
    buckets = (await stores[0].journal.activity("bot", 10**9))["buckets"]
    assert buckets[-1] == {"turns": 2, "errors": 1, "seconds": 2}


async def test_a_name_that_no_table_can_hold_finds_nothing(store):
    try:
        assert await store.conversations.length("bot", "\0") == 0
    except InvalidInput as error:
        assert "NUL" in str(error)
