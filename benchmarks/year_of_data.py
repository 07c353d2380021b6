"""Fills a database as a year of customers would, but in bulk. The words follow Zipf's law, and the seed is fixed."""

import contextlib
import itertools
import json
import random
import sqlite3
import time

import psycopg

from agentsd.store.memory import user_scope
from agentsd.store.sqlite.clean_copy import refill_indexes
from agentsd.store.text_search.terms import SEQS, memory_key

COMMONEST = "order"
YEAR = 365 * 24 * 3600
_SYLLABLES = [a + b for a in "bcdfgklmnprstv" for b in "aeiou"]
_WORDS = [
    COMMONEST,
    "the",
    "you",
    "refund",
    "thanks",
    "delivery",
    *map("".join, itertools.product(_SYLLABLES, repeat=2)),
]
_CUMULATIVE = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
_PER_CONVERSATION, _CONVERSATIONS_PER_USER, _MEMORIES_PER_USER = 10, 5, 3


def tables(count, commit):
    """For each table, its columns and rows, with `count` conversations. The first is the oldest."""
    chance, now, users = random.Random(1), time.time(), count // _CONVERSATIONS_PER_USER
    ids = range(1, count + 1)

    def words(length):
        return " ".join(chance.choices(_WORDS, cum_weights=_CUMULATIVE, k=length))

    def when(row):
        return now - YEAR * (1 - row / count)

    def user(row):
        return f"user-{row % users}"

    def turn(row, seq):
        return f"{row * 2654435761 % 2**32:08x}{(seq + 1) // 2:016x}"

    def message(row, seq):
        role, length = ("user", 15) if seq % 2 else ("assistant", 45)
        return row, seq, role, json.dumps({"content": words(length)}), commit, turn(row, seq), when(row)

    def entry(row):
        data = {"conversation": f"c{row}", "user": user(row), "seconds": 1.5, "input_tokens": 900, "output_tokens": 60}
        return (
            row,
            when(row),
            "bot",
            "turn",
            json.dumps({"message": "answered a user", "data": data}),
            commit,
            user(row),
        )

    def call(row):
        body = {
            "tool": "refund",
            "arguments": {"note": words(5)},
            "fingerprint": "",
            "commit": commit,
            "origin": "chat",
        }
        body |= {"depth": 0, "asker": None, "expires": when(row), "started": True, "result": "done", "outcome": "ok"}
        return f"{row:012x}", "bot", f"c{row}", "approved", json.dumps(body), user(row), when(row), when(row)

    def memory(row):
        return row, "bot", user_scope(user(row)), json.dumps({"content": words(12), "tags": []}), when(row)

    whole = _PER_CONVERSATION
    return {
        "conversations": (
            'id, agent, name, length, indexed, updated, "user", alias',
            (
                (row, "bot", f"c{row}", whole, whole, when(row), user(row), f"user-conversation:{row:016x}")
                for row in ids
            ),
        ),
        "messages": (
            'conversation, seq, role, body, "commit", turn, created',
            (message(row, seq) for row in ids for seq in range(1, whole + 1)),
        ),
        "journal": ('id, time, agent, kind, body, "commit", "user"', map(entry, ids)),
        "calls": ('id, agent, conversation, state, body, "user", created, decided', map(call, ids[::10])),
        "memories": ("id, agent, scope, body, created", map(memory, ids[: users * _MEMORIES_PER_USER])),
        "feedback": (
            'turn, rater, conversation, "commit", comment, score, created',
            ((turn(row, 2), "rater", row, commit, '""', row % 3 / 2, when(row)) for row in ids[::10]),
        ),
    }


def fill_sqlite(file, count, commit):
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        db.execute("PRAGMA cache_size=-500000")
        db.execute("DELETE FROM journal")
        for table, (columns, rows) in tables(count, commit).items():
            db.executemany(f"INSERT INTO {table} ({columns}) VALUES (?{', ?' * columns.count(',')})", rows)
        refill_indexes(db)


def fill_postgres(url, count, commit):
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("SET maintenance_work_mem = '1GB'")
        db.execute("DELETE FROM journal")
        stem = "coalesce(nullif(array_to_string(ts_lexize('english_stem', word), ''), ''), word)"
        stems = dict(db.execute(f"SELECT word, {stem} FROM unnest(%s::text[]) word", [_WORDS]))
        for table, (columns, rows) in tables(count, commit).items():
            with db.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            if columns.startswith("id,") and table != "calls":
                db.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")
        _index(
            db, "message_index", db.execute(f"SELECT conversation * {SEQS} + seq, body FROM messages").fetchall(), stems
        )
        memories = db.execute("SELECT scope, id, body FROM memories")
        _index(db, "memory_index", [(memory_key(scope, row), body) for scope, row, body in memories], stems)
        db.execute("VACUUM ANALYZE")
        db.execute("CHECKPOINT")


def _index(db, table, rows, stems):
    """The rows that the store would have written. Its indexes are built afterwards, which is ten times as fast."""
    indexes = db.execute("SELECT indexname, indexdef FROM pg_indexes WHERE tablename = %s", [table]).fetchall()
    db.execute(f"ALTER TABLE {table} DROP CONSTRAINT {table}_pkey")
    for name, _ in indexes:
        db.execute(f"DROP INDEX IF EXISTS {name}")
    with db.cursor().copy(f"COPY {table} (stem, rowid, weight) FROM STDIN") as copy:
        for key, body in rows:
            words = json.loads(body)["content"].split()
            rest = f"\t{key}\t{1 / (1 + len(words) / 50):.4f}\n"
            copy.write(rest.join({stems[word] for word in words}) + rest)
    for _, definition in indexes:
        db.execute(definition)
    db.execute(f"ALTER TABLE {table} ADD PRIMARY KEY USING INDEX {table}_pkey")
