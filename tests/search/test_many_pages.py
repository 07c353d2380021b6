"""A change to an agent with many pages costs what has changed, and no edit of a page is missed."""

import mmap
import os
from collections import Counter
from pathlib import Path

import pytest

from agentsd.config import knowledge, variables
from agentsd.search import pages
from agentsd_watcher import Folder, files, last_blobs, read_cache
from agentsd_watcher.objects import Objects
from support.internals import reconcile_all, roll_back

PAGES = 210  # more than are simply all looked at
BOT = "knowledge: help\nexecution_mode: open\nopen_mode: {allow_identity_change: true}\n"


@pytest.fixture
def work(monkeypatch):
    """Counts how often the text of each page is read, fetched from git, hashed, searched or parsed."""
    counts = Counter()

    def watch(owner, name, text_of):
        function = getattr(owner, name)

        def counted(*arguments):
            result = function(*arguments)
            text = text_of(result, *arguments) or ""
            if (text := text if isinstance(text, str) else text.decode("latin-1")).startswith("Page "):
                counts[text, name] += 1
            return result

        monkeypatch.setattr(owner, name, counted)

    watch(Folder, "_read", lambda data, *_: data)
    watch(Objects, "read_within", lambda data, *_: data)
    watch(last_blobs, "blob_id", lambda _, data: data)
    watch(variables, "as_searched", lambda text, _: text)
    watch(knowledge, "decode", lambda text, *_: text)
    watch(pages, "passages_of", lambda _, text, form: text)
    return counts


@pytest.mark.parametrize("rollout", ["", "rollout: {steps: [50]}\n"], ids=["for everyone", "under a rollout"])
async def test_no_change_touches_the_pages_that_it_leaves_alone(agents, start, work, monkeypatch, rollout, clock):
    monkeypatch.setenv("SHOP_API_KEY", "a-secret-to-look-for")
    monkeypatch.setattr(files, "_REREAD_PER_SWEEP", 0)
    agents.write("bot.yaml", BOT + rollout)
    for number in range(PAGES):
        agents.write(f"help/{number}.md", f"Page {number}.")
    runtime = await start()
    bot, first = runtime["bot"], agents.head()

    async def settled():
        await reconcile_all(runtime)
        await runtime.host.search.indexed(runtime.host.registry.get("bot").serving().spec)
        assert bot.status()["error"] is None

    clock.advance(3)  # past the coarsest tick of a file system
    await settled()
    assert {name for _, name in work} >= {"_read", "blob_id", "as_searched", "passages_of"}
    work.clear()

    agents.write("help/7.md", "Page 7, edited.")
    await settled()
    agents.write("bot.yaml", BOT + rollout + "instructions: Edited.\n")
    await settled()
    assert [subject.split()[-1] for subject in agents.subjects()[:2]] == ["instructions", "help/7.md"]
    await bot.send('/modify_instructions {"new_instructions": "Mine."}')
    assert bot.status()["overlay"] == ["instructions"]
    await roll_back(runtime)
    await roll_back(runtime, to=first)
    await settled()
    assert agents.read("help/7.md") == "Page 7."
    assert {text for text, _ in work} == {"Page 7.", "Page 7, edited."}


async def test_a_page_that_was_clean_is_searched_again_for_a_secret_that_is_new(agents, start, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "a-secret-to-look-for")
    monkeypatch.setenv("PLAIN", "not-known-as-a-secret")
    agents.write("bot.yaml", "knowledge: help\n")
    agents.write("help/a.md", "One.\nnot-known-as-a-secret\n")
    runtime = await start()
    agents.write("bot.yaml", "knowledge: help\nmodel: {name: echo, api_key: '${PLAIN}'}\n")
    await reconcile_all(runtime)
    error = runtime["bot"].status()["error"]
    assert (error["file"], error["line"]) == ("help/a.md", 2)


def known_folder(agents, clock):
    """A folder that has read its pages, and then once more after a tick."""
    folder = Folder(agents.path, 1000)
    for seconds in (0, 10):
        clock.advance(seconds)
        for path in folder.read("help/**").decode().split():
            folder.read(path)
    return folder


def keeping_times(write):
    def edit(file):
        before = file.stat()
        while write(file) or os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns)) or is_as(file, before):
            pass  # The clock that was moved has had its tick, so the real one must have one too.

    def is_as(file, before):
        return (file.stat().st_ctime_ns, file.stat().st_ino) == (before.st_ctime_ns, before.st_ino)

    return edit


def overwrite(file):
    file.write_text("new")


def replace(file):
    file.with_name(".draft").write_text("new")
    file.with_name(".draft").replace(file)


def swap_folder(file):
    file.parent.rename(file.parent.with_name("before"))
    file.parent.mkdir()
    file.write_text("new")


@pytest.mark.parametrize("edit", [*map(keeping_times, (overwrite, replace, swap_folder)), Path.unlink])
def test_an_edit_that_keeps_size_and_modification_time_is_seen(agents, clock, edit):
    agents.write("help/a.md", "old")
    folder = known_folder(agents, clock)
    edit(agents / "help/a.md")
    assert folder.read("help/a.md") == (None if edit is Path.unlink else b"new")


def test_edits_within_one_tick_of_the_file_systems_clock_are_seen(agents, clock, monkeypatch):
    monkeypatch.setattr(read_cache, "_stamp", lambda _: "as before")
    clock.freeze()
    agents.write("help/a.md", "old")
    folder = Folder(agents.path, 1000)
    folder.read("help/**")
    for seconds, text in ((0, "one"), (0.05, "two"), (10, "six")):
        clock.advance(seconds)
        agents.write("help/a.md", text)
        assert folder.read("help/a.md") == text.encode()


def test_the_rescan_finds_an_edit_that_no_status_shows(agents, clock, monkeypatch):
    monkeypatch.setattr(files, "_REREAD_PER_SWEEP", 2)
    paths = [f"help/{number}.md" for number in range(6)]
    for path in paths:
        agents.write(path, "old")
    with (agents / paths[-1]).open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:] = b"old"  # Only the first write through a mapping sets the file's times.
        folder = known_folder(agents, clock)
        mapped[:] = b"new"
        sweeps = [[*map(folder.sweep(), paths)] for _ in range(3)]
    assert sweeps[-1] == [b"old"] * 5 + [b"new"]
