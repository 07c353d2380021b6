"""What grows with the data is kept off the turns' path."""

import asyncio
import itertools
import sqlite3
import threading

import pytest
from sqlalchemy import event, func, select

from agentsd.conversation.message import Message
from agentsd.errors import Unavailable
from agentsd.search.conversations import find_conversations
from agentsd.settings import Settings
from agentsd.store import tables
from agentsd.store.conversations.deletion import begin_deletion, finish_deletions, with_delegates
from agentsd.store.conversations.listing import ConversationFilter
from agentsd.store.conversations.log import Owner
from agentsd.store.memory import user_scope
from agentsd.store.store import Store
from agentsd.telemetry.events import Event
from support.internals import store_of


async def say(store, name, *texts, agent="bot"):
    await store.conversations.append(agent, name, [Message("user", text) for text in texts])


async def search(store, query, agent="bot", limit=100, offset=0, **options):
    return await find_conversations(store, ConversationFilter(agent), query, limit, offset, **options)


async def test_no_turn_waits_for_reads_however_many_are_slow(store):
    may_end = threading.Event()
    reads = [asyncio.create_task(store.database.read(lambda _: may_end.wait(60))) for _ in range(20)]
    await asyncio.sleep(0)
    await say(store, "a", "hello")
    assert [each.content for each in await store.conversations.before("bot", "a", 9, 9)] == ["hello"]
    row = await store.message_index.row_of("bot", "a")
    await store.message_index.index_some()
    assert await store.message_index.seqs(row, "this turn") == [*await store.message_index.scores(row, ["hello"], 9)]
    assert not any(each.done() for each in reads)
    reads.pop(0).cancel()
    may_end.set()
    assert all(await asyncio.gather(*reads))


async def test_a_read_sees_what_was_appended_without_waiting(store):
    store.conversations.append_soon("bot", "a", [Message("user", "hello")])
    assert len(await store.conversations.whole("bot", "a")) == 1


async def test_a_search_finds_every_match_and_ranks_a_rare_word_first(store, monkeypatch):
    monkeypatch.setattr("agentsd.store.text_search.message_index._RANKED", 0)
    monkeypatch.setattr("agentsd.store.text_search.message_index._RANKED_PER_WORD", 4)
    await say(store, "oldest", "hello", "an order to Zanzibar")
    for number in range(12):
        await say(store, f"c{number}", "hello", "an order")
    await say(store, "other", "an order", agent="other")
    await say(store, "ordered-by-id", "hello")

    page = await search(store, "order zanzibar nowhere")
    assert (page.total, page.entries[0]["id"]) == (13, "oldest")
    assert {each["seq"] for each in page.entries} == {2}
    pages = [await search(store, "ord", limit=5, offset=offset, as_typed=True) for offset in (0, 5, 10, 15)]
    assert {page.total for page in pages} == {14}
    listed = [each["id"] for page in pages for each in page.entries]
    assert listed == [*(f"c{number}" for number in reversed(range(12))), "oldest", "ordered-by-id"]


async def test_a_whole_id_leads_and_all_words_count_where_any_conversation_has_them(store):
    async def found(query, **options):
        page = await search(store, query, as_typed=True, **options)
        return [each["id"] for each in page.entries], page.total

    await store.conversations.append("bot", "hers", [Message("user", "Hi")], owner=Owner("Anna@gmail.com"))
    await say(store, "chat:c-1", "My order is late", "It is 88213")
    await say(store, "joined", "Where is ORD77123?")
    await say(store, "apart", "Where is ORD-66001, or 9977123?")
    await say(store, "elsewhere", "An order of a teapot", agent="other")
    for number in range(10, 13):
        await say(store, f"c-{number}", "Plan C for 1 order, says anna@gmail.com")

    others = ["c-12", "c-11", "c-10"]
    assert await found("anna@gmail.com") == (["hers", *others], 4)
    assert [await found("c-1", limit=1, offset=at) for at in range(4)] == [([it], 4) for it in ["chat:c-1", *others]]
    assert await found("order 88213") == (["chat:c-1"], 1)
    assert (await found("order teapot"))[1] == 4
    assert await found("77123") == await found("7712") == (["joined"], 1)
    assert (await search(store, "7712")).total == 0
    assert await found("ord66001") == (["apart"], 1)


async def test_a_deletion_that_a_crash_cuts_short_shows_nothing_and_is_finished(open_store):
    store = await open_store()
    await say(store, "long", *[f"secret {number}" for number in range(130)])
    assert (await search(store, "secret")).total == 1
    await store.database.write("test", lambda db: begin_deletion(db, with_delegates(db, "bot", "long", None)))

    store = await open_store()
    assert (await search(store, "secret", agent=None)).total == 0
    assert await store.conversations.listing(None) == []
    await say(store, "long", "anew")
    await finish_deletions(store.database)
    assert [each.content for each in await store.conversations.whole("bot", "long")] == ["anew"]
    assert await store.database.run(lambda db: db.scalar(select(func.count()).select_from(tables.messages))) == 1
    await say(store, "next", "hello")
    assert (await search(store, "secret", agent=None)).total == 0


async def test_many_memories_go_a_few_at_a_time_and_none_stays(store):
    for scope in ("long", user_scope("ann")):
        await asyncio.gather(*(store.memory.store("bot", scope, f"tea {number}", [], 99) for number in range(70)))
    await store.memory.store("bot", "other", "tea", [], 99)
    await say(store, "long", "hello")
    await store.database.write("test", lambda db: begin_deletion(db, with_delegates(db, "bot", "long", None)))
    assert await store.memory.search("bot", "long", "tea", 9) == []

    left = [141]

    @event.listens_for(store.database.engine, "commit")
    def count(db):
        left.append(db.exec_driver_sql("SELECT count(*) FROM memories").scalar())

    await store.forget_user("ann", had_data=True)
    assert left[-1] == 1
    assert max(before - after for before, after in itertools.pairwise(left)) <= 20


async def test_the_quotes_of_many_turns_go_and_others_stay(store):
    for number in range(60):
        store.journal.record(Event("bot", "tool_failed", f"secret {number}", data={"turn": f"t{number}"}))
        await store.attributions.note_quotes("bot", None, f"t{number}", ["ann" if number else "bob"])
    await store.forget_user("ann", had_data=True)
    messages = [each["message"] for each in await store.journal.read(None, 0, 99)]
    assert [each for each in messages if "secret" in each] == ["secret 0"]


async def test_an_old_sqlite_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    store = Store(tmp_path, Settings())
    with pytest.raises(Unavailable, match=r"needs SQLite 3\.35 or later"):
        await store.open()
    await store.close()


@pytest.mark.slow
async def test_a_list_of_many_pieces_is_whole_and_in_order(agents, serve):
    agents.write("bot.yaml", "")
    server, names = await serve(), [f"c{number}" for number in range(1100)]
    for name in names:
        await say(store_of(server.runtime), name, "Hi")
    listed = (await server.http.get("/api/conversations")).json()
    assert [each["id"] for each in listed] == names[::-1]
