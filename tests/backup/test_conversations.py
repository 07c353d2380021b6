import asyncio
import json

import pytest
from sqlalchemy import update

from agentsd.conversation.message import Message
from agentsd.store import tables
from support.changing import rewritten
from support.daemon import CHAT_TOKEN, TOKEN
from support.internals import store_of
from support.waiting import until

pytestmark = pytest.mark.usefixtures("bot_file")
ODD, ESCAPES = "team/a b?", "\x1b[2J\x1b]0;title\x07\x9b1m"


@pytest.mark.parametrize("running", [True, False], ids=["with a daemon", "without"])
@pytest.mark.slow
async def test_list_show_export_and_delete(running, serve, start, command, monkeypatch):
    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)
    monkeypatch.setattr("agentsd.cli.commands.conversations._PAGE", 2)
    runtime = (await serve()).runtime if running else await start()
    bot = runtime["bot"]
    await bot.send("other")
    await bot.send(ESCAPES, ODD)
    commit = await rewritten(bot, "Be kind.")
    await bot.send("again", ODD)
    if not running:
        await runtime.stop()

    async def listed():
        return [(each["id"], each["messages"]) for each in (await command("conversations", "list", "--json")).json()]

    assert await listed() == [(ODD, 4), ("default", 2)]
    assert ODD in (await command("conversations", "list", "bot")).out
    shown = (await command("conversations", "show", "bot", ODD)).out
    assert shown.index("[2J") < shown.index(f"--- now at {commit[:7]} ---") < shown.index("again")
    exported = (await command("conversations", "export")).out
    assert not set("\x1b\x07\x9b") & set(shown + exported)
    lines = [json.loads(line) for line in exported.splitlines()]
    assert [line["seq"] for line in lines] == [1, 2, 3, 4, 1, 2]
    assert (lines[0]["content"], lines[0]["conversation"], lines[3]["commit"]) == (ESCAPES, ODD, commit)

    await command("conversations", "delete", "bot", ODD)
    assert await listed() == [("default", 2)]
    for verb in ("show", "export", "delete"):
        await command("conversations", verb, "bot", ODD, error="no conversation")
    await command("conversations", "list", "nobody", error="no agent")


async def test_the_api_lists_and_deletes(serve):
    server, path = await serve(), "/api/agents/bot/conversations"
    memory = store_of(server.runtime).memory
    for name in ("a", "b"):
        await server.chat("hello", name)
        await memory.store("bot", name, f"fact {name}", [], 10)
    assert [each["id"] for each in (await server.http.get(path)).json()] == ["b", "a"]
    refused = await server.http.delete(f"{path}/a", headers={"Authorization": f"Bearer {CHAT_TOKEN}"})
    assert refused.status_code in (401, 403)
    assert [(await server.http.delete(f"{path}/a")).status_code for _ in range(2)] == [200, 404]
    assert [each["id"] for each in (await server.http.get(path)).json()] == ["b"]
    assert [each["content"] for each in await memory.search("bot", None, "fact", 5)] == ["fact b"]
    assert (await server.http.get("/api/agents/nobody/conversations")).status_code == 404
    await server.chat("anew", "a")
    assert (await server.stored("a"))[::2] == ["anew"]


async def test_a_message_appended_during_a_deletion_is_counted(start):
    store, message = store_of(await start()), Message.from_wire({"role": "user", "content": "hello"})
    await store.conversations.append("bot", "a", [message] * 2)
    await asyncio.gather(store.delete_conversation("bot", "a", None), store.conversations.append("bot", "a", [message]))
    assert store.conversations.lengths.counts("bot") == {1: 1}
    assert len(await store.conversations.tail("bot", "a", 5)) == 1


async def test_retention_deletes_only_idle_conversations(start, monkeypatch):
    runtime, table = await start(), tables.conversations
    for name, days in (("old", 31), ("recent", 29)):
        await runtime["bot"].send("hello", name)
        aged = update(table).where(table.c.name == name).values(updated=table.c.updated - days * 24 * 3600)
        await store_of(runtime).database.run(lambda db, aged=aged: db.execute(aged).rowcount)
    await runtime.stop()
    monkeypatch.setenv("AGENTSD_RETENTION_DAYS", "30")
    store = store_of(await start())
    await until(lambda: not store.conversations.lengths.of("bot", "old"))
    assert not await store.delete_conversation("bot", "recent", idle_since=0)
    assert [each["id"] for each in await store.conversations.listing("bot")] == ["recent"]
