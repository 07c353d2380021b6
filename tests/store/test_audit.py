"""The journal keeps decisions, changes, sign-ins, exports and erasures, whatever the traffic."""

import asyncio
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from agentsd import Runtime
from agentsd.errors import InvalidInput
from agentsd.store.audit import AUDIT_KINDS
from agentsd.store.journal import Journal
from agentsd.store.journal_filter import JournalFilter
from agentsd.telemetry.events import KINDS, Event
from agentsd.util.times import parse_span
from support.directory import OPEN
from support.forge import Forge
from support.internals import store_of

KEPT = [
    ("reload", {}),
    ("sign_in", {"by": "ann@example.com"}),
    ("call_approved", {"by": "maria", "user": "c-1"}),
    ("deleted", {"by": "maria"}),
]
TRAFFIC = [
    ("turn", {}),
    ("start", {}),
    ("sign_in", {}),
    ("sign_in", {"by": None}),
    ("sign_in", {"by": "eve@example.com", "refused": "no_group"}),
    ("call_approved", {"by": "the user"}),
    ("deleted", {"by": "the user", "conversation": '", "by": "maria'}),
    ("deleted", {"by": "retention"}),
    ("suspended", {"by": "health"}),
    ("proposed", {"proposal": '"by": "maria"'}),
]


async def test_nothing_that_outsiders_cause_is_kept_or_pushes_the_record_out(store):
    assert AUDIT_KINDS.issubset(KINDS)
    journal = Journal(store.database, 3)
    for kind, data in [*TRAFFIC, *KEPT, *TRAFFIC, *[("turn", {})] * 3]:
        journal.record(Event("bot", kind, '"by": "maria", "refused": 1', data=data))
        await journal.written()
    assert [(each["kind"], each["data"]) for each in await journal.read(None, 0, 99)] == KEPT + [("turn", {})] * 3
    await journal.forget("c-1")
    audit = await journal.read(None, 0, 99, which=JournalFilter(kinds=("audit",)))
    assert [each["data"] for each in audit] == [{}, {"by": "ann@example.com"}, {"by": "maria"}, {"by": "maria"}]


@pytest.mark.slow
async def test_the_record_outlasts_rename_backup_and_migrate(agents, cli, postgres, tmp_path):
    async def command(*arguments):
        done = await asyncio.to_thread(cli, *arguments)
        assert done.code == 0, done.err

    async def after_traffic(runtime):
        for _ in range(4):
            await runtime["aide"].send("Hello")
        entries = await store_of(runtime).journal.read(None, 0, 99)
        assert [each["kind"] for each in entries].count("turn") <= 2
        return [(each["agent"], each["kind"]) for each in entries if each["kind"] in ("suspended", "backup", "erased")]

    agents.write("bot.yaml", OPEN)
    async with Runtime(agents.path, max_journal_entries=2) as runtime:
        await runtime["bot"].send("Hello", "hers", user="ann")
        await runtime["bot"].suspend("a drill")
        await runtime["bot"].resume()
        await runtime.delete_user("ann")
        await runtime.rename("bot", "aide")
        await store_of(runtime).journal.written()
        for name in ("first", "second"):
            await command("backup", f"{name}.tar.gz")
        kept = [("aide", "suspended"), ("(users)", "erased"), ("(database)", "backup")]
        assert await after_traffic(runtime) == [*kept, kept[-1]]
    await command("restore", "second.tar.gz", "--dir", "restored")
    await command("migrate", "--to", url := postgres.new_database(), "--dir", "restored")
    forge = Forge(tmp_path)
    forge.push({"aide.yaml": OPEN})
    async with Runtime(tmp_path / "node", follow=forge.url, database_url=url, max_journal_entries=2) as runtime:
        assert await after_traffic(runtime) == kept


@pytest.mark.slow
async def test_the_route_keeps_to_times_and_kinds(serve):
    async def messages(query):
        answer = (await server.http.get(f"/api/events?{query}")).json()
        return answer["error"]["message"] if "error" in answer else [each["message"] for each in answer]

    server = await serve()
    for day, kind in ((1, "turn"), (2, "reload"), (3, "token")):
        server.runtime.events.publish(Event("bot", kind, str(day), time=datetime(2024, 3, day, 12, tzinfo=UTC)))
    assert await messages("since=2024-03-02&until=2024-03-02") == ["2"]
    assert await messages("since=2024-03-02T13:00:00+02:00&until=1d") == ["2", "3"]
    assert await messages("kind=turn,token") == await messages("kind=turn&kind=token") == ["1", "3"]
    assert "did you mean 'reload'" in await messages("kind=relaod")
    assert "is not a time" in await messages("since=soon")


NOW = datetime(2024, 4, 3, 10, tzinfo=UTC)  # a Wednesday, at noon in Berlin


def test_times_as_people_type_them():
    def read(text):
        return [f"{each:%m-%d %H:%M}" for each in parse_span(text, ZoneInfo("Europe/Berlin"), NOW)]

    moments = {
        "04-03 08:00": ["2h", "-2h", "2 hours ago", "120 min", "1h60m", "10:00", "10am", "today at 10:00", "8:00 UTC"],
        "04-02 10:00": ["a day ago", "yesterday 12pm", "2024-04-02 12:00", "2024-04-02T10:00Z", "1712052000"],
        "04-01 07:30": ["Monday 9:30", "1 Apr 9:30", "April 1, 2024 9:30 am", "2024-04-01T09:30:00.5+02:00"],
    }
    for moment, texts in moments.items():
        assert {text: read(text) for text in texts} == {text: [moment] * 2 for text in texts}
    assert read("yesterday") == read("tue") == read("2024-04-02") == ["04-01 22:00", "04-02 22:00"]
    assert read("2024-03-31") == ["03-30 23:00", "03-31 22:00"]  # The clocks went forward.
    for wrong in ("", "5", "soon", "2 fortnights", "25:00", "13pm", "2024-02-30", "03/04/2024", "9" * 30 + "d"):
        with pytest.raises(InvalidInput, match="is not a time"):
            JournalFilter.as_typed(wrong, None, (), UTC)
    with pytest.raises(InvalidInput, match="later than"):
        JournalFilter.as_typed("1h", "2h", (), UTC)
