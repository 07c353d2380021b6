"""On SQLite, the writes that wait together share one transaction, and each still stands or falls alone."""

import asyncio
import contextlib
import sqlite3
import threading

import pytest
from sqlalchemy import event, text

from agentsd.errors import Unavailable
from agentsd.store.database import Database
from agentsd.store.sqlite import group_commit


@pytest.fixture
async def database(tmp_path, monkeypatch):
    monkeypatch.setattr(group_commit, "_GROUP_SECONDS", 60)
    database = Database(tmp_path)
    await database.open()
    await database.run(lambda db: db.execute(text("CREATE TABLE numbers (n INTEGER UNIQUE)")))
    yield database
    await database.close()


def insert(*numbers):
    return lambda db: [db.execute(text(f"INSERT INTO numbers VALUES ({n})")).rowcount for n in numbers]


async def together(database, *pieces):
    """The outcomes of pieces of work that all wait behind a slow one."""
    begun, go_on = threading.Event(), threading.Event()
    database.submit(None, lambda _: (begun.set(), go_on.wait()))
    begun.wait()
    futures = [asyncio.wrap_future(database.submit(None, each)) for each in pieces]
    go_on.set()
    return await asyncio.gather(*futures, return_exceptions=True)


async def stored(database):
    return await database.run(lambda db: list(db.scalars(text("SELECT n FROM numbers ORDER BY rowid"))))


async def test_waiting_writes_share_one_commit_and_keep_their_order(database):
    commits = []
    event.listen(database.engine, "commit", commits.append)
    assert await together(database, *map(insert, range(50))) == [[1]] * 50
    assert len(commits) == 2
    assert await stored(database) == list(range(50))


async def test_a_write_that_fails_is_undone_alone(database):
    first, second, third = await together(database, insert(1), insert(2, 1), insert(3))
    assert first == third == [1] and isinstance(second, Unavailable)
    assert await stored(database) == [1, 3]


async def test_no_write_succeeds_if_their_commit_fails(database):
    def undo_everything(db):
        db.execute(text("INSERT OR ROLLBACK INTO numbers VALUES (1)"))

    outcomes = await together(database, insert(1), undo_everything)
    assert [type(each) for each in outcomes] == [Unavailable, Unavailable]
    assert await stored(database) == []


def read(db):
    return list(db.scalars(text("SELECT n FROM numbers")))


async def test_a_read_gets_its_answer_beside_a_write_that_fills_the_disk(database):
    def fill(db):
        db.execute(text("PRAGMA max_page_count = 200"))
        db.execute(text("INSERT INTO numbers VALUES (zeroblob(4000000))"))

    await database.run(insert(1))
    before, written, between, failed = await together(database, read, insert(2), read, fill)
    assert "disk is full" in str(failed) and "disk is full" in str(written)
    assert before == between == [1]  # and not what was undone
    assert await database.run(insert(3)) == [1]


async def test_a_read_gets_its_answer_while_another_process_holds_the_write_lock(database):
    await database.run(lambda db: db.execute(text("PRAGMA busy_timeout = 0")))
    with contextlib.closing(sqlite3.connect(database.name)) as other:
        other.execute("BEGIN IMMEDIATE")
        answer, refused = await together(database, read, insert(1))
    assert answer == [] and "locked" in str(refused)
