"""Erasure in a database that is too large to be rewritten in place."""

import asyncio
import contextlib
import itertools
import random
import sqlite3
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from agentsd.store.database import Database
from support.large_database import holds, make_large
from support.waiting import wait_for


@pytest.fixture
def large(daemon, agents):
    agents.write("bot.yaml", "model: echo\ninstructions: Be kind.\n")
    running = daemon()
    [file] = agents.path.glob(".git/agentsd/*/state.db")
    make_large(file, times=10)
    running.state = file.parent
    return running


def tell(running, word, user):
    running.say("bot", f"I live in {word}", f"of-{user}", user=user)
    wait_for(lambda: running.get("/api/agents/bot/conversations", query=word))


def test_the_command_shows_its_progress_and_returns_when_the_bytes_are_gone(large):
    tell(large, "Zanzibar", "ann")
    done = large.command("users", "delete", "ann")
    assert done.stdout == "erased a user: conversations: 1, memories: 0\n"
    assert "rewriting the database without what was deleted" in done.stderr
    assert not holds(large.state, "anzibar")


@pytest.mark.slow
def test_an_erasure_is_in_the_journal_though_a_stop_cuts_its_rewrite_short(large):
    tell(large, "Zanzibar", "ann")
    with ThreadPoolExecutor() as threads, contextlib.closing(sqlite3.connect(large.state / "state.db")) as other:
        other.execute("SELECT 1 FROM journal").fetchall()  # The rewrite waits for this one.
        threads.submit(large.http.delete, "/api/users/ann")
        wait_for(lambda: "wiping" in [each["kind"] for each in large.get("/api/events")])
        large.kill()
    large.start()
    assert [each["kind"] for each in large.get("/api/events")].count("erased") == 1
    wait_for(lambda: not list(large.state.glob("*draft*")) and not holds(large.state, "anzibar"))


async def test_a_conversations_next_turn_does_not_wait_for_the_end_of_its_deletion(agents, start, monkeypatch):
    agents.write("bot.yaml", "model: echo\n")
    runtime = await start()
    await runtime["bot"].send("first")
    write_gently, has_begun, may_go_on = Database.write_gently, asyncio.Event(), asyncio.Event()

    async def slowly(database, lock, work):
        if asyncio.current_task() is deleting:
            has_begun.set()
            await may_go_on.wait()
        return await write_gently(database, lock, work)

    monkeypatch.setattr(Database, "write_gently", slowly)
    deleting = asyncio.create_task(runtime.host.retention.delete("bot", "default", "a test"))
    await has_begun.wait()
    await asyncio.wait_for(runtime["bot"].send("second"), 30)
    may_go_on.set()
    await deleting
    stored = await runtime.host.store.conversations.whole("bot", "default")
    assert [each.content for each in stored if each.role == "user"] == ["second"]


def test_a_backup_holds_no_byte_of_a_deleted_conversation(large, tmp_path):
    tell(large, "Zanzibar", "ann")
    tell(large, "Timbuktu", "bob")
    large.http.delete("/api/agents/bot/conversations/of-ann").raise_for_status()
    assert large.command("backup", tmp_path / "backup").returncode == 0
    with tarfile.open(tmp_path / "backup") as archive:
        copy = archive.extractfile("state.db").read()
    assert (b"anzibar" in copy, b"Timbuktu" in copy) == (False, True)


@pytest.mark.slow
def test_a_kill_during_the_rewrite_loses_no_turn_and_brings_nothing_back(large):
    chance, numbers, answered = random.Random(0), itertools.count(), []

    def chat(is_over):
        with contextlib.suppress(httpx2.TransportError):
            while not is_over.is_set():
                large.say("bot", text := f"line {next(numbers)}", "busy")
                answered.append(text)

    for attempt in range(8):
        tell(large, f"{attempt}zanzibar", f"ann{attempt}")
        printed, is_over = len(large.output), threading.Event()
        with ThreadPoolExecutor() as threads:
            chatting = threads.submit(chat, is_over)
            threads.submit(large.http.delete, f"/api/users/ann{attempt}")
            wait_for(lambda: "deleted: 0%" in large.output[printed:])  # noqa: B023
            time.sleep(chance.random() * 0.7)
            large.kill()
            is_over.set()
            chatting.result()

        large.start()
        assert large.http.get(f"/api/users/ann{attempt}").status_code == 404
        wait_for(lambda: not list(large.state.glob("*draft*")) and not holds(large.state, "zanzibar"))
    stored, after = [], 0
    while after is not None:
        page = large.get("/api/agents/bot/conversations/busy", after=after)
        stored, after = stored + [each["content"] for each in page["messages"]], page["next"]
    assert answered
    assert set(answered) <= set(stored)
