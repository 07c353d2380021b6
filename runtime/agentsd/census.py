"""How long the stored conversations are, for a command that must be quick and must change nothing."""

import contextlib
import sqlite3
from collections import defaultdict
from pathlib import Path

from agentsd.errors import Unavailable


def stored_lengths(state_dir: Path) -> dict[str, dict[str, int]]:
    """By agent and conversation. It uses sqlite3 itself, since importing SQLAlchemy takes a third of a second."""
    file = state_dir / "state.db"
    lengths: dict[str, dict[str, int]] = defaultdict(dict)
    if file.exists():
        try:
            with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True)) as database:
                for agent, name, length in database.execute("SELECT agent, name, length FROM conversations"):
                    lengths[agent][name] = length
        except sqlite3.Error as error:
            raise Unavailable(f"the database {file} failed: {error}") from error
    return lengths
