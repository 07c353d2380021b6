"""Memories in the store: what a search finds, and whose they are."""

import contextlib
import random
import sqlite3
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine

from agentsd import Runtime
from agentsd.errors import Overloaded
from agentsd.store import database
from support.directory import use

LONG_WORD = random.Random(0).randbytes(3000).hex()


@pytest.fixture
def memory(store):
    return store.memory


async def keep(memory, *contents, agent="bot", scope=""):
    return [await memory.store(agent, scope, content, [], 100) for content in contents]


async def found(memory, query, limit=10, scope=""):
    return [each["content"] for each in await memory.search("bot", scope, query, limit)]


async def test_more_and_rarer_words_rank_first(memory):
    await keep(memory, "payments database failover", "the payments queue", "the database is big", "database backups")
    await keep(memory, *(f"lunch {n}" for n in range(8)))
    assert await found(memory, "Who runs the payments database?", 2) == [
        "payments database failover",
        "the payments queue",
    ]
    assert await found(memory, " ", 2) == ["lunch 7", "lunch 6"]


async def test_a_word_is_found_in_its_other_forms_and_in_any_script(memory):
    wanted = {
        "deploying": "We deployed on Friday",
        "ZURICH": "Büro in Zürich",
        "strasse": "Hauptstraße? Nein, Straße",
        "СЕРВЕР": "новый сервер",
        "αθηνα": "Αθήνα",
        "مدرسة": "مَدْرَسَة",
        "数据库": "主数据库在上海",
        "猫": "我的猫很可爱",
        "犬の名前": "犬はポチ",
        "서버": "서버가 느립니다",
        "ข้าว": "ฉันชอบกินข้าวผัด",
        "दिन": "आज अच्छा दिन है",
        "दान": "उसने दान दिया",
        "10.0.0.7": "gateway=10.0.0.7",
        "Will": "Will leads support",
        LONG_WORD: f"the key is {LONG_WORD}",
    }
    await keep(memory, *wanted.values())
    assert {query: await found(memory, query) for query in wanted} == {query: [text] for query, text in wanted.items()}


async def test_search_syntax_in_a_query_is_only_text(memory):
    await keep(memory, "disk full", "printer jam")
    for query in (
        '"disk',
        "disk*",
        "NOT disk",
        "disk AND nothing",
        "terms:disk",
        "NEAR(disk, 2)",
        "-^disk\0\ud800",
        "disk';--",
    ):
        assert await found(memory, query) == ["disk full"], ascii(query)
    for query in ("*", '""', "()", "OR", "%", "\u0301", "\u093f", " ".join(f"w{n}" for n in range(50_000))):
        assert await found(memory, query) == []


async def test_a_memory_is_out_of_reach_of_other_agents_and_scopes(memory):
    (mine,) = await keep(memory, "blue door", scope="a")
    await keep(memory, "blue car", agent="other", scope="b")
    assert await found(memory, "blue", scope="b") == await found(memory, "", scope="") == []
    assert not await memory.forget("bot", "b", mine)
    assert not await memory.forget("other", None, mine)
    assert await found(memory, "blue", scope=None) == ["blue door"]


async def test_a_full_scope_takes_a_repeat_and_has_room_after_forgetting(memory):
    first = await memory.store("bot", "", "one", ["urgent"], 1)
    assert await memory.store("bot", "", "one", ["urgent"], 1) == first
    assert await found(memory, "urgent") == ["one"]
    with pytest.raises(Overloaded, match="memory is full"):
        await memory.store("bot", "", "two", [], 1)
    assert await memory.forget("bot", "", first)
    assert await memory.store("bot", "", "two", [], 1) > first
    assert await found(memory, "one urgent") == []


async def test_a_database_of_the_first_migration_upgrades_with_its_conversations(agents, start, tmp_path):
    agents.write("bot.yaml", "execution_mode: open\nopen_mode: {allow_memory_management: true}\n")
    async with Runtime(agents.path, state_dir=tmp_path / "new") as runtime:
        await runtime["bot"].send("hello")
        runtime["bot"].context["team"] = "storage"
        said = await runtime["bot"].messages()
    (tmp_path / "old").mkdir()
    file = tmp_path / "old" / database.FILE_NAME
    engine = create_engine(f"sqlite:///{file}")
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(database.__file__).with_name("migrations")))
        command.upgrade(config, "0001")
    engine.dispose()
    with contextlib.closing(sqlite3.connect(file)) as old, old:
        old.execute("ATTACH ? AS fresh", [str(tmp_path / "new" / database.FILE_NAME)])
        for table in ("conversations", "messages", "context"):
            columns = ", ".join(f'"{row[1]}"' for row in old.execute(f"PRAGMA main.table_info({table})"))
            old.execute(f"INSERT INTO main.{table} SELECT {columns} FROM fresh.{table}")
    bot = (await start(state_dir=tmp_path / "old"))["bot"]
    assert (await bot.messages(), dict(bot.context)) == (said, {"team": "storage"})
    assert await use(bot, "store_memory", content="upgraded") == "Stored as memory 1"
