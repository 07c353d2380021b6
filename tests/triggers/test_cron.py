import re
import time
from datetime import UTC, datetime
from itertools import islice

import pytest

from agentsd.config.schema.triggers import TriggerConfig
from agentsd.store import inbox
from agentsd.triggers import cron
from support.internals import store_of, triggers_of
from triggers.helpers import base, edited, heard, idle, said, topic


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def config(expression, zone=None):
    return TriggerConfig(type="cron", cron_expression=expression, timezone=zone)


def yearly(moment):
    expression = datetime.fromtimestamp(moment, UTC).strftime("%S %M %H %d %m *")
    return {"type": "cron", "cron_expression": expression, "message": "tick"}


@pytest.mark.parametrize(
    ("expression", "after", "expected"),
    [
        ("30 1 * * *", "2026-11-01 04:00", ["2026-11-01 05:30", "2026-11-02 06:30"]),
        ("30 1 * * *", "2026-11-01 05:30", ["2026-11-02 06:30"]),
        ("30 1 * * *", "2026-11-01 06:10", ["2026-11-02 06:30"]),
        ("30 2 * * *", "2026-03-08 05:00", ["2026-03-08 07:00", "2026-03-09 06:30"]),
        ("30 2 * * *", "2026-03-08 07:00", ["2026-03-09 06:30"]),
        ("30 * * * *", "2026-11-01 05:00", ["2026-11-01 05:30", "2026-11-01 06:30", "2026-11-01 07:30"]),
    ],
)
def test_a_slot_fires_once_on_the_nights_when_clocks_change(expression, after, expected):
    found = islice(cron.slots(config(expression, "America/New_York"), at(after)), len(expected))
    assert [slot.timestamp() for slot in found] == [at(each) for each in expected]


async def test_of_missed_slots_only_the_latest_fires(clock):
    clock.advance(at("2126-06-01 12:00:30") - time.time())
    firings = cron.firings(config("* * * * *"), at("2126-01-01 00:00"))
    assert (await anext(firings)).timestamp() == at("2126-06-01 12:00")
    await firings.aclose()


@pytest.mark.slow
async def test_a_start_catches_up_a_recent_slot_once_and_no_other(agents, start, monkeypatch, clock):
    now = time.time() + 4 * inbox.REMEMBERED_SECONDS
    triggers = {"recent": yearly(now - 30), "old": yearly(now - 400), "moved": yearly(now + 86400)}
    agents.write("bot.yaml", base(triggers=triggers))

    async def restarted():
        """Each schedule has had its first look at the clock when this returns."""
        await runtime.stop()
        await runtime.start()
        await store_of(runtime).inbox.waiting()
        await runtime["bot"].send("hello")
        await idle(runtime)

    async def no_firings(*_):
        return
        yield

    with monkeypatch.context() as last_month:
        last_month.setattr(cron, "firings", no_firings)
        runtime = await start()
        await restarted()
        await runtime.stop()
    clock.advance(now - time.time())
    agents.write("bot.yaml", base(triggers=triggers | {"moved": yearly(now - 30), "new": yearly(now - 30)}))
    await restarted()
    await heard(runtime["bot"], "recent")
    await restarted()
    await edited(agents, runtime["bot"], base(triggers={"recent": yearly(now - 30) | {"timezone": "Etc/UTC"}}))
    await idle(runtime)
    assert [await said(runtime["bot"], name) for name in (*triggers, "new")] == [["tick"], [], [], []]


async def test_a_reload_leaves_a_schedule_running_unless_it_changes(agents, start):
    tick = {"type": "cron", "cron_expression": "* * * * * *", "message": "tick"}
    agents.write("bot.yaml", base(triggers={"tick": tick}))
    runtime = await start()
    bot, task = runtime["bot"], triggers_of(runtime).find("bot", "tick").task
    await edited(agents, bot, base(instructions="Be kind.", triggers={"tick": tick | {"message": "tock"}}))
    assert "tock" in await heard(bot, "tick", len(await said(bot, "tick")) + 2)
    assert triggers_of(runtime).find("bot", "tick").task is task
    assert not task.done()
    await edited(agents, bot, base())
    await idle(runtime)
    assert task.cancelled()


async def test_the_model_is_told_when_a_trigger_fired_and_the_log_is_not(agents, start, provider):
    due = {"type": "cron", "cron_expression": "0 0 29 2 *", "timezone": "Pacific/Auckland"}
    agents.write("bot.yaml", base(provider, triggers={"due": due, "news": topic(message="News.")}))
    runtime = await start()
    # A delivery as it has always been stored: the slot is in its key.
    await store_of(runtime).inbox.add("bot", "due", f"cron:{at('2024-02-28 11:00'):.0f}", "What is due today?", [], 1)
    await triggers_of(runtime).wake_all()
    await idle(runtime)
    before = int(time.time())
    await runtime["bot"].publish("news")
    await idle(runtime)
    slot, news = (request["messages"][-1]["content"] for request in provider.requests)
    fired = "The trigger fired on Thursday, 2024-02-29T00:00:00+13:00 (Pacific/Auckland)."
    assert slot.startswith(f"What is due today?\n\n{fired} It is now ")
    moment = re.fullmatch(r"News.\n\nThe trigger fired on \w+, (\S+) \(UTC\).", news)[1]
    assert before <= datetime.fromisoformat(moment).timestamp() <= time.time()
    assert await said(runtime["bot"], "due") == ["What is due today?"]
