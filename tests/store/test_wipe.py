"""The rewrite of SQLite's file: what it takes out, what it keeps, and that writes go on meanwhile."""

import asyncio
import contextlib
import os
import random
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentsd.conversation.message import Message
from agentsd.errors import Unavailable
from agentsd.search.conversations import search_conversations
from agentsd.settings import Settings
from agentsd.store.conversations.deletion import begin_deletion, with_delegates
from agentsd.store.conversations.owner import Owner
from agentsd.store.memory import user_scope
from agentsd.store.sqlite import change_log, rewrite
from agentsd.store.sqlite.peek import stored_lengths
from agentsd.store.sqlite.wiper import Wiper
from agentsd.telemetry.events import Event, Events
from support.large_database import holds, make_large


@pytest.fixture
def settings():
    return Settings()


@pytest.fixture
async def wiper(store):
    wiper = Wiper(store.database, events := Events())
    wiper.told = []
    events.subscribe(wiper.told.append)
    yield wiper
    await wiper.close()


async def say(store, name, *texts, user=None):
    await store.conversations.append("bot", name, [Message("user", text) for text in texts], owner=Owner(user))
    while await store.message_index.index_some():
        pass


async def erase(store, user, *names):
    for name in names:
        await store.delete_conversation("bot", name, None)
    await store.forget_user(user, had_data=bool(names))


async def found(store, word):
    return {each["id"] for each in await search_conversations(store, "bot", word, 1000, 0)}


def contents(file):
    """The rows of each table, and the words of each index."""
    with contextlib.closing(sqlite3.connect(file)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        schema = change_log.read_schema(db)
        rows = {name: db.execute(f"SELECT rowid, * FROM {name}").fetchall() for name in schema.tables}
        for name in ("message_index", "memory_index"):
            db.execute(f"CREATE VIRTUAL TABLE temp.words_{name} USING fts5vocab(main, {name}, instance)")
            rows[name] = db.execute(f"SELECT * FROM words_{name}").fetchall()
        return rows | {
            "counters": sorted(db.execute("SELECT * FROM sqlite_sequence")),
            "indexes": sorted(schema.indexes),
        }


@pytest.mark.parametrize("is_large", [True, False], ids=["by a swap", "in place"])
async def test_no_byte_of_an_erased_user_stays_however_many_went_before(is_large, store, wiper, tmp_path):
    make_large(tmp_path / "state.db", is_large)
    (tmp_path / "state.db").chmod(0o640)
    await say(store, "kept", "zebra crossing")
    for number in range(3):
        user, word = f"person{number}", f"secret{number}word"
        await say(store, f"ticket{number}", *[f"{word} {line}" for line in range(120)], user=user)
        await store.memory.store("bot", user_scope(user), f"likes {word}", [], 10)
        await erase(store, user, f"ticket{number}")
        await wiper.wipe_if_due()
        assert not any(holds(tmp_path, text) for text in (user, f"{number}word", f"ticket{number}"))
        assert await found(store, "zebra") == {"kept"}
    assert (tmp_path / "state.db").stat().st_mode & 0o777 == 0o640
    assert [each.data["done"] for each in wiper.told][-1:] == ([100] if is_large else [])


@pytest.mark.parametrize("seed", range(4))
async def test_whatever_is_written_during_a_rewrite_is_in_the_new_file(seed, store, wiper, tmp_path, monkeypatch):
    chance, file, seen = random.Random(seed), tmp_path / "state.db", {}
    make_large(file)
    run_alone = store.database.run_alone

    def compared(swap):
        seen["before"] = contents(file)
        swap()
        seen["after"] = contents(file)

    monkeypatch.setattr(store.database, "run_alone", lambda swap: run_alone(lambda: compared(swap)))

    async def write():
        name, word = f"c{chance.randrange(6)}", f"word{chance.randrange(20)} größe"
        match chance.randrange(6):
            case 0:
                await store.delete_conversation("bot", name, None)
            case 1:
                await store.memory.store("bot", name, word, ["tag"], 100)
            case 2:
                await store.memory.forget("bot", None, chance.randrange(10))
            case 3:
                store.journal.record(Event("bot", "turn", word))
                await store.spending.take("bot", "runs", 1)
            case _:
                await say(store, name, word, word)

    for _ in range(30):
        await write()
    await say(store, "hers", "private", user="ann")
    await erase(store, "ann", "hers")
    wiping, writes = asyncio.create_task(wiper.wipe_if_due()), 0
    while not wiping.done():
        await write()
        writes += 1
    await wiping

    assert writes > 3
    owed_before, owed_after = (seen[when].pop("wipes_owed") for when in ("before", "after"))
    assert seen["after"] == seen["before"]
    assert owed_after == owed_before[len(owed_before) - len(owed_after) :]
    assert all(due for _, _, due, _ in owed_after)
    assert not holds(tmp_path, "change_log")


async def test_a_large_database_is_not_rewritten_for_a_deletion_until_that_is_due(store, wiper, tmp_path):
    make_large(tmp_path / "state.db")
    await say(store, "hers", "unmistakable", user="ann")
    await store.delete_conversation("bot", "hers", None)
    await erase(store, "never-was")
    await wiper.wipe_if_due()
    assert not wiper.told
    assert not await found(store, "unmistakable")

    await erase(store, "ann")  # Nothing of hers is stored any more, but her bytes are.
    await wiper.wipe_if_due()
    assert not holds(tmp_path, "unmistak")


@pytest.mark.slow
@pytest.mark.parametrize("is_large", [True, False], ids=["by a swap", "in place"])
async def test_another_process_that_reads_is_named_and_loses_nothing(is_large, store, wiper, tmp_path):
    make_large(tmp_path / "state.db", is_large)
    await say(store, "hers", "unmistakable", user="ann")
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db", isolation_level=None)) as other:
        other.execute("BEGIN")
        other.execute("SELECT * FROM messages").fetchall()
        await erase(store, "ann", "hers")
        with pytest.raises(Unavailable, match=r"bytes are still in .*another process"):
            await wiper.wipe_if_due()
        await say(store, "later", "zebra")
    assert not list(tmp_path.glob("*draft*"))
    await wiper.wipe_if_due()
    assert not holds(tmp_path, "unmistak")
    assert await found(store, "zebra") == {"later"}


@pytest.mark.slow
async def test_a_command_that_opens_the_database_during_the_swap_gets_the_new_file(store, wiper, tmp_path, monkeypatch):
    make_large(tmp_path / "state.db")
    await say(store, "kept", "hello")
    await say(store, "hers", "private", user="ann")
    await erase(store, "ann", "hers")
    catch_up, peeks = change_log.catch_up, []

    def with_a_command(db, *arguments):
        if db.execute("PRAGMA main.locking_mode").fetchone() == ("exclusive",):
            peeks.append(threads.submit(stored_lengths, tmp_path))
            time.sleep(0.1)
        return catch_up(db, *arguments)

    monkeypatch.setattr(change_log, "catch_up", with_a_command)
    with ThreadPoolExecutor() as threads:
        await wiper.wipe_if_due()
    assert [each.result() for each in peeks] == [{"bot": {1: 1}}]


async def test_a_stop_while_the_old_file_shrinks_touches_no_other_file(tmp_path, monkeypatch):
    old, other = tmp_path / "old", tmp_path / "other"
    old.write_bytes(bytes(2**16))
    replaced = rewrite.ReplacedFile(sqlite3.connect(":memory:"), old.open("r+b", buffering=0))
    old.unlink()
    has_begun = threading.Event()
    monkeypatch.setattr(rewrite, "_SHRINK_BYTES", 1)
    monkeypatch.setattr(os, "fsync", lambda _: has_begun.set())
    with ThreadPoolExecutor() as threads:
        shrinking = threads.submit(replaced.shrink)
        assert has_begun.wait(10)
        replaced.close()
        with other.open("wb", buffering=0) as file:  # It gets the same descriptor.
            file.write(bytes(2**17))
            shrinking.result()
    assert other.stat().st_size == 2**17


async def test_a_rewrite_that_would_fill_the_disk_is_not_begun(store, wiper, tmp_path, monkeypatch):
    make_large(tmp_path / "state.db")
    await say(store, "hers", "unmistakable", user="ann")
    await erase(store, "ann", "hers")
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=5 * 2**20)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: nearly_full)
        with pytest.raises(Unavailable, match="needs 20 MiB of free disk, and there are 5"):
            await wiper.wipe_if_due()
    assert not wiper.told
    await wiper.wipe_if_due()
    assert not holds(tmp_path, "unmistak")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
async def test_a_rewrite_by_root_leaves_the_file_its_owners(store, wiper, tmp_path):
    make_large(file := tmp_path / "state.db")
    os.chown(file, 1234, 5678)
    await say(store, "hers", "private", user="ann")
    await erase(store, "ann", "hers")
    await wiper.wipe_if_due()
    assert wiper.told
    assert (file.stat().st_uid, file.stat().st_gid) == (1234, 5678)


def test_drafts_are_removed_whatever_the_files_name(tmp_path):
    (file := tmp_path / "state [1].db").touch()
    rewrite.new_draft(file)
    rewrite.remove_drafts(file)
    assert list(tmp_path.glob("state*")) == [file]


@pytest.mark.slow
async def test_an_erasure_wipes_a_deletion_that_an_earlier_rewrite_came_into(store, wiper, tmp_path, monkeypatch):
    make_large(tmp_path / "state.db")
    await say(store, "hers", "unmistakable", user="ann")
    await say(store, "his", "private", user="bob")
    await erase(store, "bob", "his")
    copy = wiper._copy

    async def after_a_first_step(*files):
        await store.database.run(lambda db: begin_deletion(db, with_delegates(db, "bot", "hers", None)))
        return await copy(*files)

    with monkeypatch.context() as patch:
        patch.setattr(wiper, "_copy", after_a_first_step)
        await wiper.wipe_if_due()
    await erase(store, "ann")
    await wiper.wipe_if_due()
    assert not holds(tmp_path, "unmistak")


async def test_the_index_keeps_no_copy_of_a_message(store, tmp_path):
    await say(store, "a", "Purple Elephants Dance")
    assert await found(store, "elephant") == {"a"}
    assert not holds(tmp_path, "purple elephants dance")
