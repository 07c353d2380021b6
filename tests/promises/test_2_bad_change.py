"""Promise 2: a bad change changes nothing."""

import os

import pytest

from agentsd.errors import Unavailable
from changes.live import BROKEN, FROM_PROMPT, base, looked, record, rejected, serves
from support.directory import Directory
from support.waiting import until

BAD = {
    "syntax": ("bot.yaml", "model: echo\ninstructions: a: b\n", 2, "not valid YAML"),
    "unknown key": ("bot.yaml", BROKEN, 3, "conversation_max_messages"),
    "missing prompt": ("bot.yaml", FROM_PROMPT, 2, "does not exist"),
    "fails to build": (
        "bot.yaml",
        base("Bad.") + "tools:\n  gone: {import: 'no_such_module:f'}\n",
        4,
        "no_such_module",
    ),
    "too large": ("bot.yaml", "#" * (2**20 + 1), 1, "limit"),
    "two base files": ("bot.yml", base("Bad."), 1, "both"),
    "overlay": ("overlays/bot.yaml", "version: 1\nmodel: echo\n", 2, "model"),
}


@pytest.mark.parametrize(("file", "content", "line", "cause"), BAD.values(), ids=BAD)
async def test_the_last_good_revision_serves_also_after_a_restart(agents, start, file, content, line, cause):
    agents.write("bot.yaml", base("Good."))
    first = await start()
    good = agents.head()
    agents.write(file, content)
    error = await rejected(first)
    assert (error["file"], error["line"]) == (file, line)
    assert cause in error["message"]
    assert (await first["bot"].send("Hello")).commit == good
    await first.stop()

    bot = (await start())["bot"]
    assert bot.status()["error"] == error
    assert (await bot.send("Hello")).commit == good == agents.head()
    assert (agents / file).read_text() == content


async def test_a_rejection_is_told_once_and_so_is_its_end(agents, start):
    agents.write("bot.yaml", base("Good."))
    runtime = await start()
    events = record(runtime)
    agents.write("bot.yaml", BROKEN)
    await rejected(runtime)
    await looked(runtime)
    agents.write("bot.yaml", base("Good."))
    await until(lambda: runtime["bot"].status()["error"] is None)
    assert [event.kind for event in events] == ["rejected", "record"]
    assert (runtime["bot"].status()["reload_count"], len(agents.subjects())) == (0, 1)


async def test_one_bad_file_holds_up_no_other_agent(agents, start):
    agents.write("bad.yaml", BROKEN)
    os.mkfifo(agents / "pipe.yaml")
    (agents / "folder.yaml").mkdir()
    agents.write("bot.yaml", base("One."))
    runtime = await start()
    states = {status["name"]: status["state"] for status in runtime.status()}
    assert states == {"bad": "failed", "pipe": "failed", "folder": "failed", "bot": "running"}
    with pytest.raises(Unavailable, match=r"bad\.yaml:3"):
        await runtime["bad"].send("Hello")
    agents.write("bot.yaml", base("Two."))
    await serves(runtime, "Two.")
    assert agents.git("ls-files") == "bot.yaml"

    agents.write("bad.yaml", base("Mended."))
    await serves(runtime, "Mended.", "bad")
    assert runtime["bad"].status()["error"] is None


async def test_a_fresh_clone_with_a_broken_tip_serves_the_newest_version_that_loads(agents, start, tmp_path):
    agents.init().write("bot.yaml", base("Good."))
    good = agents.commit()
    agents.write("bot.yaml", BROKEN)
    agents.commit()
    agents.git("clone", "--quiet", ".", tmp_path / "clone")
    runtime = await start(Directory(tmp_path / "clone"))
    assert await serves(runtime, "Good.") == good
    assert (await rejected(runtime))["line"] == 3
