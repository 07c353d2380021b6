"""Reads the SQLite database directly, for a command that must be quick and must change nothing.

It uses sqlite3 itself, since importing SQLAlchemy takes a third of a second.
"""

import contextlib
import json
import sqlite3
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agentsd.errors import Unavailable
from agentsd.store.sqlite import file as sqlite_file

_FILE_NAME = "state.db"


def has_database(state_dir: Path) -> bool:
    """True if the state directory has a SQLite database."""
    return (state_dir / _FILE_NAME).exists()


def stored_lengths(state_dir: Path) -> dict[str, dict[int, int]]:
    """For each agent, how many of its conversations have each length."""
    lengths: dict[str, dict[int, int]] = defaultdict(dict)
    for agent, length, count in _rows(state_dir, "conversations", "agent, length, count(*)", "GROUP BY 1, 2"):
        lengths[agent][length] = count
    return lengths


def stored_suspensions(state_dir: Path) -> dict[str, Any]:
    """The suspensions that are still in force, by agent."""
    rows = _rows(state_dir, "standing", "agent, key, value")
    found = {agent: json.loads(value) for agent, key, value in rows if key == "suspended"}
    now = datetime.now(UTC)
    return {
        name: each for name, each in found.items() if not each["until"] or now < datetime.fromisoformat(each["until"])
    }


def _rows(state_dir: Path, table: str, columns: str, rest: str = "") -> list[Any]:
    file = state_dir / _FILE_NAME
    if not file.exists():
        return []
    try:
        with contextlib.closing(sqlite_file.connect(file)) as database:
            # A migration that has yet to run may be what adds the table.
            known = database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchall()
            return known and database.execute(f"SELECT {columns} FROM {table} {rest}").fetchall()
    except sqlite3.Error as error:
        raise Unavailable(f"the database {file} failed: {error}") from error
