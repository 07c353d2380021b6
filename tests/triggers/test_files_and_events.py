import json

import pytest

from agentsd import Runtime
from agentsd.triggers import file_watch
from support.daemon import CHAT_TOKEN
from support.directory import use
from support.waiting import until
from triggers.helpers import NOBODY, base, edited, heard, idle, journal, payload, said, topic


@pytest.fixture(autouse=True)
def quick_polls(clock):
    clock.skip_pauses(file_watch)


def on(event, **keys):
    return {"type": "event", "event": event, **keys}


async def test_files_that_match_are_reported_as_they_come_change_and_go(agents, start, tmp_path):
    agents.write("drop/there.csv", "old")
    agents.write("bot.yaml", base(triggers={"in": {"type": "file_watch", "path": "drop", "patterns": ["*.csv"]}}))
    bot = (await start())["bot"]
    for ignored in ("drop/note.txt", "drop/.hidden.csv", "drop/deep/backup.csv~"):
        agents.write(ignored, "x")
    file = agents / "drop/deep/new.csv"
    for count, (change, content) in enumerate({"created": "1", "modified": "22", "deleted": None}.items(), 1):
        (tmp_path / "draft").write_text(content or "")
        (tmp_path / "draft").replace(file) if content else file.unlink()
        assert json.loads(payload((await heard(bot, "in", count))[-1])) == [{"change": change, "path": str(file)}]


async def test_an_agents_watch_follows_a_link_only_to_where_is_allowed_now(agents, start):
    allow = {"allow_trigger_management": True, "allowed_watch_paths": ["drop", "other"]}
    agents.write("bot.yaml", base(allow=allow))
    for folder in ("drop", "other"):
        (agents / folder).mkdir()
    (agents / "drop/link").symlink_to(agents / "other")
    bot = (await start())["bot"]
    await use(bot, "add_trigger", trigger_type="file_watch", path="drop/link", trigger_id="in")
    agents.write("other/file", "x")
    await heard(bot, "in")
    await edited(agents, bot, base(allow=allow | {"allowed_watch_paths": ["drop"]}))
    assert "leads out of allowed_watch_paths" in await until(lambda: bot.status()["triggers"]["in"]["error"])


async def test_a_topic_reaches_each_listener_once_and_needs_the_operator(agents, serve):
    agents.write("bot.yaml", base(triggers={"in": topic(), "other": topic("weather")}))
    agents.write("pal.yaml", base(triggers={"in": topic()}))
    server = await serve()

    async def publish(headers, name="news"):
        return await server.http.post(f"/api/events/{name}", content="v2", headers=headers)

    refused = [publish(NOBODY), publish({"Authorization": f"Bearer {CHAT_TOKEN}"}), publish({}, "a b")]
    assert [(await each).status_code for each in refused] == [401, 403, 400]
    first, again = [await publish({"Idempotency-Key": "1"}) for _ in range(2)]
    assert (first.status_code, sorted(first.json()["triggers"])) == (202, ["bot/in", "pal/in"])
    assert again.json() == {"triggers": []}
    assert [payload(*await heard(server.runtime[name], "in")) for name in ("bot", "pal")] == ["v2", "v2"]


async def test_triggers_that_set_each_other_off_fire_once_each(agents, start):
    agents.write("bot.yaml", base(triggers=dict.fromkeys("abcde", on("turn"))))
    runtime = await start()
    for count in (1, 2):
        await runtime["bot"].send("hello")
        await idle(runtime)
        assert [len(await said(runtime["bot"], name)) for name in "abcde"] == [count] * 5
    assert json.loads(payload((await said(runtime["bot"], "a"))[0]))["kind"] == "turn"


async def test_a_chain_ends_at_the_limit_with_one_report(agents, start):
    agents.write("a.yaml", base(triggers=dict.fromkeys("xyz", on("trigger_dropped", agent="*"))))
    for before, name in ("ab", "bc", "cd"):
        agents.write(f"{name}.yaml", base(triggers={"in": on("turn", agent=before)}))
    runtime = await start(max_event_chain=2)
    await runtime["a"].send("hello")
    await idle(runtime)
    assert [len(await said(runtime[name], "in")) for name in "bcd"] == [1, 1, 0]
    assert await journal(runtime, "trigger_dropped") == ["in: a chain of events ends here, after b/in, c/in"]


async def test_a_chain_that_comes_back_over_http_ends(agents, serve):
    agents.write("bot.yaml", base(triggers={"in": {"type": "webhook"}}))
    server = await serve()
    for chain, status in (("bot/in", 409), ("a/1 a/2 a/3 a/4 a/5", 409), ("pal/in", 202)):
        assert (await server.http.post("/hooks/bot/in", headers={"X-Agentsd-Chain": chain})).status_code == status


async def test_what_changed_while_the_daemon_was_down_is_reported_once(agents, start):
    _, gone = (agents.write(f"drop/{name}", "old") for name in ("kept", "gone"))
    agents.write("bot.yaml", base(triggers={"in": {"type": "file_watch", "path": "drop"}}))
    async with Runtime(agents.path) as runtime:
        await until(lambda: [*(agents / ".git").rglob("watched/*.json")])
        assert await runtime["bot"].messages("trigger:in") == []
    gone.unlink()
    new = agents.write("drop/new", "new")
    [said] = await heard((await start())["bot"], "in")
    assert json.loads(payload(said)) == [
        {"change": "deleted", "path": str(gone)},
        {"change": "created", "path": str(new)},
    ]
