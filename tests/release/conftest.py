"""Starts today's daemon on what a release wrote. `record.py` made the recordings."""

import contextlib
import json
import sqlite3
import tarfile
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.directory import Directory
from support.postgres import query

RECORDED = Path(__file__).with_name("recorded")


@pytest.fixture
def unpack(tmp_path):
    """`unpack(release, kind)` puts a recording into the test's folder, and returns what the release answered."""

    def unpack(release, kind):
        with tarfile.open(RECORDED / release / f"{kind}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        return json.loads((tmp_path / "answers.json").read_text())

    return unpack


def spend_today(answers):
    """A budget counts one day. Moves the answers to today, and returns the SQL that does so with the spending."""
    today = datetime.now(UTC).date().isoformat()
    for answer in answers.values():
        if isinstance(answer, dict) and answer.get("budget"):
            answer["budget"]["day"] = today
    return f"UPDATE spending SET day = '{today}'"


@pytest.fixture
def upgraded(request, unpack, daemon, cli, tmp_path):
    """Its parameter is `RELEASE/KIND`, where the kind is `directory`, `larger`, `backup` or `cluster`."""
    release, kind = request.param.split("/")
    answers = unpack(release, "directory" if kind == "backup" else kind)
    directory = tmp_path / {"directory": "agents.d", "larger": "project/agents.d"}.get(kind, "new")
    if kind == "backup":
        restored = cli("restore", RECORDED / release / "backup.tar.gz", "--dir", directory)
        assert restored.code == 0, restored.err
    if kind == "cluster":
        url = request.getfixturevalue("postgres").new_database()
        query(url, (tmp_path / "database.sql").read_text())
        query(url, spend_today(answers))
        env = {"AGENTSD_DATABASE_URL": url, "AGENTSD_DRAIN_SECONDS": "0"}
        running = daemon("--follow", tmp_path / "remote.git", directory=directory, env=env)
    else:
        [file] = (directory.parent if kind == "larger" else directory).glob(".git/agentsd/*/state.db")
        with contextlib.closing(sqlite3.connect(file)) as database, database:
            database.execute(spend_today(answers))
        running = daemon(directory=directory)
    tokens, sides = answers.pop("tokens", None), answers.pop("sides", None)
    yield SimpleNamespace(daemon=running, answers=answers, tokens=tokens, sides=sides, repository=Directory(directory))
    assert "Traceback" not in running.output
