"""What needs no more than one node at a time: moving in, refusals, and the history's compare-and-swap."""

import asyncio
import contextlib
import json
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from dbos import DBOS
from sqlalchemy import func, insert, select

from agentsd import Runtime, Settings
from agentsd.cluster.event_relay import EventReceiver
from agentsd.cluster.job_queue import Jobs
from agentsd.cluster.members import Members
from agentsd.cluster.shared_history import SharedHistory
from agentsd.conversation.events import Text, ToolBegan, TurnEvents
from agentsd.errors import AgentsdError, DatabaseAway, InvalidInput, Superseded, TurnError, Unavailable, Undecided
from agentsd.gitops.clone import open_clone
from agentsd.history.sources.opening import open_source
from agentsd.store import tables
from agentsd.store.database import Database
from agentsd.store.erasure.recent import record_erasure
from agentsd.store.postgres import Postgres
from agentsd.store.store import Store
from agentsd.telemetry.events import Event
from agentsd_watcher import Identity, Moved
from support.changing import rewrite, rewritten
from support.directory import OPEN, use
from support.internals import (
    CommandHost,
    handle_of,
    inbox_is_empty,
    release_requests,
    roll_back,
    store_of,
    sync,
    triggers_of,
)
from support.postgres import PASSWORD, query
from support.waiting import until

BASE = OPEN + "  allow_memory_management: true\nbudget: {max_runs_per_day: 20}\n"
LIVE = "refs/heads/live"


@pytest.mark.slow
async def test_a_daemon_moves_in_whole_with_its_unpushed_change(postgres, forge, cli, tmp_path):
    async def command(*arguments, directory=tmp_path / "old"):
        return await asyncio.to_thread(cli, *arguments, "--dir", directory)

    forge.push({"bot.yaml": BASE, "other.yaml": OPEN})
    url, following = postgres.new_database(), {"follow": forge.url, "push": False}
    async with Runtime(tmp_path / "old", **following) as runtime:
        bot = runtime["bot"]
        await bot.send("A \0 and a 🙂.")
        for content in ("We deployed on Friday", "To be forgotten"):
            await use(bot, "store_memory", content=content)
        await store_of(runtime).memory.forget("bot", None, 2)
        bot.context["team"] = "storage"
        await rewritten(bot, "Never pushed.")
        await runtime["other"].suspend("a drill")
        messages, statuses = await bot.messages(), runtime.status()
        journal = await store_of(runtime).journal.read(None, None, 1000)
        assert "already running" in (await command("migrate", "--to", url)).err

    moved = await command("migrate", "--to", url, "--json")
    assert moved.json()["rows"]["messages"] == len(messages) and PASSWORD not in moved.out
    assert "set AGENTSD_DATABASE_URL" in (await command("conversations", "list")).err
    assert "pg_dump" in (await command("backup")).err
    with pytest.raises(InvalidInput, match="belongs to a cluster"):
        await Runtime(tmp_path / "old", **following).start()

    async with Runtime(tmp_path / "new", database_url=url, **following) as runtime:
        bot, same = runtime["bot"], ("commit", "rebuild_count", "budget", "suspended", "conversation_messages")
        assert [[each[key] for key in same] for each in runtime.status()] == [
            [s[key] for key in same] for s in statuses
        ]
        assert (await bot.messages(), dict(bot.context)) == (messages, {"team": "storage"})
        assert (await store_of(runtime).journal.read(None, 0, 1000))[: len(journal)] == journal
        assert "Friday" in await use(bot, "search_memory", query="deploying")
        assert await use(bot, "store_memory", content="New") == "Stored as memory 3"
        assert "Never pushed." in "".join([piece async for piece in bot.stream("Who?", "another")])
        await a_turn_that_is_taken_up_again_is_one_run(runtime)
        await a_turn_whose_acceptance_went_unheard_does_not_block_its_conversation(runtime)
        with pytest.raises(AgentsdError, match="one node"):
            await Runtime(tmp_path / "twin", database_url=url, **following).start()
        with pytest.raises(InvalidInput, match="--branch main"):
            await Runtime(tmp_path / "odd", database_url=url, branch="other", **following).start()

        with pytest.MonkeyPatch.context() as patch:  # A command on a machine where no node runs.
            patch.setenv("AGENTSD_DATABASE_URL", url)
            assert "roll back" in (await command("rollback", "bot")).out
            assert "another" in (await command("conversations", "list")).out
        assert "Be terse." in (await bot.send("Who?")).text


async def a_turn_that_is_taken_up_again_is_one_run(runtime):
    conversations, spending = store_of(runtime).conversations, store_of(runtime).spending

    async def fail_once(*_):
        del conversations.append
        raise DatabaseAway("for a moment")

    conversations.append, runs = fail_once, spending.spent("bot")["runs"]
    await runtime["bot"].send("Hello.", "another")
    assert spending.spent("bot")["runs"] == runs + 1 and "append" not in vars(conversations)


async def a_turn_whose_acceptance_went_unheard_does_not_block_its_conversation(runtime):
    bot, database = runtime["bot"], store_of(runtime).database
    write = database.write

    async def lose_the_answer(lock, work):
        result = await write(lock, work)
        if lock == "line conversation bot/unheard":
            del database.write
            raise DatabaseAway("after the commit")
        return result

    database.write = lose_the_answer
    with pytest.raises(DatabaseAway):
        await bot.send("First.", "unheard")
    await bot.send("Second.", "unheard")
    assert await store_of(runtime).conversations.length("bot", "unheard") == 4


async def test_a_plain_directory_moves_in_once(postgres, agents, cli):
    agents.write("bot.yaml", OPEN)
    async with Runtime(agents.path) as runtime:
        await runtime["bot"].send("Hello.")
    url = postgres.new_database()
    first, second = [await asyncio.to_thread(cli, "migrate", "--to", url) for _ in range(2)]
    assert "2 in messages" in first.out and "commit and push this directory" in first.out
    assert "give an empty database" in second.err and query(url, "SELECT count(*) FROM messages") == [(2,)]


@pytest.mark.parametrize(
    ("flags", "variables", "cause"),
    [
        ([], {}, "run with --follow"),
        (["--follow", "remote.git"], {"AGENTSD_TOKEN": ""}, "set AGENTSD_TOKEN"),
        (["--follow", "remote.git"], {"AGENTSD_DATABASE_URL": f"mysql://me:{PASSWORD}@db"}, "looks like postgresql://"),
        (["--follow", "remote.git"], {"AGENTSD_DATABASE_URL": f"postgresql://me:{PASSWORD}%@["}, "looks like"),
        (["--follow", "remote.git"], {"AGENTSD_DATABASE_URL": f"postgresql://me:a@{PASSWORD}@127.0.0.1/db"}, "%40"),
        (["--follow", "remote.git"], {"AGENTSD_DATABASE_URL": f"postgresql://me:a/{PASSWORD}@127.0.0.1/db"}, "%2F"),
        (["--follow", "remote.git"], {"PGTARGETSESSIONATTRS": "standby"}, "is away"),
        (["--follow", "plain"], {}, "a cluster follows a git repository"),
    ],
)
@pytest.mark.slow
def test_a_node_that_cannot_work_says_why(postgres, forge, cli, monkeypatch, tmp_path, flags, variables, cause):
    forge.push({"bot.yaml": OPEN})
    (tmp_path / "plain").mkdir()
    (tmp_path / "plain" / "bot.yaml").write_text(OPEN)
    for name, value in {"AGENTSD_DATABASE_URL": postgres.new_database(), "AGENTSD_TOKEN": "token", **variables}.items():
        monkeypatch.setenv(name, value)
    ended = cli("run", "--port", "0", "--dir", "clone" if flags else "plain", *flags)
    assert ended.code == 1 and cause in ended.err and PASSWORD not in ended.err + ended.out


@pytest.fixture
async def clone(postgres, tmp_path):
    """`await clone(name)` gives a new clone's repository, and its view of the one shared history."""
    url = postgres.new_database()
    async with contextlib.AsyncExitStack() as stack:

        async def clone(name):
            settings = Settings(dir=tmp_path / name, follow="unused", database_url=url)
            source, store = open_source(settings, open_clone(settings)), Store(tmp_path, settings)
            stack.callback(source.close)
            stack.push_async_callback(store.close)
            await store.open()
            history = SharedHistory(source, store.database)
            history.open()
            return source.repo, history

        clone.url = url
        yield clone


def commit(repo, text):
    new = repo.draft(repo.head(), {"file": text.encode()}, "A commit", Identity("A", "a@example.com"))
    repo.refs.update({LIVE: new}, "a commit")
    return new


async def test_a_node_that_is_behind_or_superseded_commits_nothing(clone):
    (one, history), (other, stale) = await clone("one"), await clone("other")
    for text in ("first", "second"):
        before, newest = other.head(), commit(one, text)
        with pytest.raises(Moved):
            commit(other, "stale")
        assert other.head() == before and stale.pull() == {LIVE} and other.head() == newest

    def fence(_):
        raise Superseded("taken over")

    stale.fence = fence
    with pytest.raises(Superseded):
        commit(other, "fenced")
    assert not history.pull() and other.head() == newest


async def test_the_history_is_packed_into_one_and_serves_old_and_new_clones(clone, monkeypatch):
    monkeypatch.setattr("agentsd.cluster.shared_history._MOST_PACKS", 3)
    one, history = await clone("one")
    first = commit(one, "first")
    behind, its_history = await clone("behind")
    for text in ("second", "third"):
        commit(one, text)
    history.compact()
    last = commit(one, "".join(map(str, range(50_000))))
    assert query(clone.url, "SELECT version FROM git_packs ORDER BY 1") == [(3,), (4,)]
    its_history.pull()
    for repo in (behind, (await clone("new"))[0]):
        repo.git.run("fsck", "--strict")
        assert repo.head() == last and repo.read(first, "file") == b"first"


async def test_a_long_read_is_answered_after_its_idle_connection_was_cut(postgres, tmp_path):
    url = postgres.new_database()
    database = Database(tmp_path, Postgres(url, "reader"))
    backend = await database.read(lambda db: db.scalar(select(func.pg_backend_pid())))
    query(url, "SELECT pg_terminate_backend(%s, 5000)", backend)
    assert await database.read(lambda db: db.scalar(select(func.pg_backend_pid()))) != backend
    await database.close()


def test_a_stream_with_a_gap_is_made_whole_and_one_that_differs_ends_in_an_error():
    def sent(*texts):
        return [json.dumps(Text(number, "commit", text).as_json()) for number, text in enumerate(texts, 1)]

    def with_a_gap():
        receiver = EventReceiver(TurnEvents((got := []).append))
        for attempt, number, text in [("a", 1, "One "), ("a", 3, "three"), ("b", 2, "2 ")]:
            receiver.take(attempt, Text(number, "commit", text))
        return receiver, got

    receiver, got = with_a_gap()
    receiver.finish("a", sent("One ", "two ", "three"))
    assert [each.text for each in got] == ["One ", "two ", "three"]
    receiver, got = with_a_gap()
    with pytest.raises(TurnError, match="begun again"):
        receiver.finish("b", sent("Another answer"))
    receiver.finish("b", sent("On", "e two three"))
    assert [(each.number, each.text) for each in got] == [(1, "One "), (2, "two three")]

    receiver = EventReceiver(TurnEvents((got := []).append))
    receiver.take("a", ToolBegan(1, "commit", "call_1", "refund", {}))
    receiver.finish("b", sent("Perhaps."))
    assert [each.type for each in got] == ["tool_began", "tool_ended", "text"] and got[1].outcome == "unknown"


@pytest.mark.slow
async def test_no_other_agent_waits_for_the_servers_of_an_adopted_change(postgres, forge, tmp_path, monkeypatch):
    monkeypatch.setattr("agentsd.cluster.replica._CONNECT_SECONDS", 60)
    mute = forge.push(
        {"bot.yaml": OPEN + "mcp_servers: {mute: {command: sh, args: [-c, 'cat >/dev/null']}}\n", "other.yaml": OPEN}
    )
    forge.push({"bot.yaml": OPEN})
    shared = {"follow": forge.url, "database_url": postgres.new_database(), "shutdown_seconds": 0.1}
    async with Runtime(tmp_path / "node", **shared) as runtime:
        async with CommandHost(dir=tmp_path / "elsewhere", **shared) as elsewhere:
            await roll_back(elsewhere, to=mute)
        waiting = asyncio.create_task(runtime["bot"].send("Hello."))
        await asyncio.wait_for(runtime["other"].send("Hello."), 20)
        assert runtime["bot"].status()["mcp_servers"]["mute"]["state"] == "connecting" and not waiting.done()

        await release_requests(runtime)
        with pytest.raises(Undecided, match="will be answered") as told:
            await waiting
        assert told.value.ran_tools


def test_a_patient_connection_waits_for_the_database_until_it_is_told_not_to(postgres):
    answers = [True, False]
    engine = Postgres(postgres.url("missing"), "test").plain_engine(1, lambda: answers.pop(0))
    with pytest.raises(DatabaseAway):
        engine.connect()
    assert not answers


async def test_a_transaction_begins_at_its_first_lock_or_write(clone):
    await clone("one")
    engine, context = Postgres(clone.url, "under test").engine(1), tables.context
    state = "SELECT state FROM pg_stat_activity WHERE application_name = 'under test'"
    write = insert(context).values(agent="bot", key="key", value="1")
    for statement in (select(context).with_for_update(read=True), select(func.pg_advisory_xact_lock(1)), write):
        with engine.connect() as db:
            db.execute(select(context))
            assert query(clone.url, state) == [("idle",)]
            db.execute(statement)
            assert query(clone.url, state) == [("idle in transaction",)]
            db.rollback()
    engine.dispose()
    assert query(clone.url, "SELECT * FROM context") == []


async def test_a_node_that_is_stopping_is_the_eldest_no_longer(clone):
    await clone("one")
    old, young = (Members(Postgres(clone.url, name), name, 8) for name in ("old", "young"))
    for stopping, leader in ((False, "old"), (True, "young")):
        await old.heartbeat({"stopping": stopping})
        await young.heartbeat({"stopping": False})
        assert old.leader == young.leader == leader
    for each in (old, young):
        await each.leave()


@pytest.mark.slow
async def test_a_node_that_lacks_a_new_variable_serves_on_until_a_rollback(postgres, forge, tmp_path, monkeypatch):
    forge.push({"bot.yaml": OPEN})
    shared = {"follow": forge.url, "database_url": postgres.new_database()}
    async with Runtime(tmp_path / "old", **shared) as runtime, contextlib.AsyncExitStack() as stack:
        bot = runtime["bot"]
        commit = await rewritten(bot, "My own.")
        monkeypatch.setenv("NEW_KEY", "only the new node has it")
        new = await stack.enter_async_context(CommandHost(dir=tmp_path / "new", **shared))
        forge.push({"bot.yaml": OPEN + "model: {name: echo, api_key: '${NEW_KEY}'}\n"})
        await sync(new)
        await until(lambda: handle_of(new, "bot").commit != commit)

        assert "My own." in (await bot.send("Who?")).text
        assert bot.status()["commit"] == commit and "NEW_KEY" in bot.status()["error"]["message"]
        assert (await rewrite(bot, "Built on the old base.")).startswith("Error:")
        await roll_back(
            new,
        )
        with pytest.raises(Unavailable, match="NEW_KEY"):
            await bot.send("Who?")


@pytest.mark.slow
async def test_a_late_tick_fires_the_latest_slot_and_waits_out_an_outage(postgres, forge, tmp_path, monkeypatch):
    forge.push({"bot.yaml": OPEN + "triggers: {beat: {type: cron, cron_expression: '* * * * *'}}\n"})
    async with Runtime(tmp_path / "node", follow=forge.url, database_url=postgres.new_database()) as runtime:
        keys = []

        async def add(agent, trigger, key, *_):
            keys.append(int(key.removeprefix("cron:")))
            if len(keys) == 1:
                raise DatabaseAway("away")

        monkeypatch.setattr(store_of(runtime).inbox, "add", add)
        minute = time.time() // 60 * 60
        await triggers_of(runtime).tick(minute - 180)
        assert keys.count(keys[0]) >= 2 and min(keys) >= minute


@pytest.mark.slow
async def test_a_delivery_that_waits_while_the_queue_starts_is_answered(postgres, forge, tmp_path, monkeypatch, caplog):
    """The triggers start before DBOS has launched. Here it launches only once their first offer has had its chance."""
    forge.push({"bot.yaml": "triggers: {hook: {type: webhook, message: Look.}}\n"})
    following = {"follow": forge.url, "database_url": postgres.new_database()}
    async with Runtime(tmp_path / "clone", **following) as runtime:
        await runtime["bot"].suspend("a drill")
        triggers = triggers_of(runtime)
        await triggers.accept(triggers.find("bot", "hook"), None, "The disk is full.")
    launching, offered, launch, offer = threading.Event(), threading.Event(), DBOS.launch, Jobs.offer

    def slow_launch():
        launching.set()
        offered.wait(0.5)
        launch()

    async def late_offer(*arguments):
        await until(launching.is_set)
        try:
            await offer(*arguments)
        finally:
            offered.set()

    monkeypatch.setattr(DBOS, "launch", slow_launch)
    monkeypatch.setattr(Jobs, "offer", late_offer)
    async with Runtime(tmp_path / "clone", **following) as runtime:
        await runtime["bot"].resume()
        await until(lambda: inbox_is_empty(runtime))
        assert "The disk is full." in (await runtime["bot"].messages("trigger:hook"))[-1]["content"]
    assert "a background task failed" not in caplog.text


async def test_journal_entries_outlast_an_outage_but_not_their_users_erasure(postgres, tmp_path):
    url = postgres.new_database()
    store = Store(tmp_path, Settings(database_url=url), "under test")
    await store.open()
    await record_erasure(store.database, "ann")
    query(url, "UPDATE erasures SET time = time - 300")
    query(url, "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'under test'")
    for user in ("ann", "bob"):
        then = datetime.now(UTC) - timedelta(minutes=10)
        store.journal.record(Event("bot", "call_approved", "approved", data={"user": user}, time=then))
    entries = await until(lambda: store.journal.read(None, 0, 10))
    await store.close()
    assert [entry["data"] for entry in entries] == [{}, {"user": "bob"}]
