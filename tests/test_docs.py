"""Runs the manual's examples, each page in a folder of its own.

A `yaml` block must be a valid base file, and with `title="PATH"` any block is saved there. A `python` block is run. In
a `console` block each `$` line is run, and the lines below it must be in its output, in order: `...` stands for
anything, and commit ids and spacing may differ. A `sh` block needs more than a test has, and is not run.
"""

import contextlib
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agentsd import Settings
from agentsd.cli.commands.init import STARTER
from agentsd.history.sources.opening import make_loader
from support.daemon import CHAT_TOKEN, TOKEN, Daemon, warm_command
from support.provider import Answer
from support.waiting import wait_for

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMING_FROM = ROOT / "docs/coming-from.md"


class Reader:
    def __init__(self, stack, cold):
        self.stack, self.cold, self.daemon, self.landed = stack, cold, None, None

    def follow(self, kind, title, text):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(text)
        elif kind == "yaml":
            files = {"example.yaml": text.encode()}
            assert make_loader(Settings()).load("example", files.get)
        elif kind == "python":
            self.run(shlex.join([*(["python"] if self.cold else warm_command()), "-c", text]))
        elif kind == "console":
            for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                output = self.run(command)
                print(f"$ {command}\n{output}")
                assert re.search(pattern(shown), output, re.DOTALL), f"$ {command}\n{output}"

    def run(self, command):
        if started := re.fullmatch(r"agentsd run (.*)&", command):
            flags = subprocess.check_output(f"echo {started[1]}", shell=True, text=True).split()
            self.daemon = self.stack.enter_context(
                contextlib.closing(Daemon("agents.d", *flags, cold=self.cold))
            ).start()
            return self.daemon.output
        if exported := re.fullmatch(r"export (\w+)=(\S+)", command):
            self.stack.enter_context(pytest.MonkeyPatch.context()).setenv(exported[1], os.path.expandvars(exported[2]))
            return ""
        if self.daemon:
            self.let_edits_land()
            command = command.replace("127.0.0.1:8417", self.daemon.url.removeprefix("http://"))
        done = subprocess.run(["bash", "-ec", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode == 0, f"$ {command}\n{done.stdout}"
        return done.stdout

    def let_edits_land(self):
        """As they have by the time that a person has typed the next command."""
        if "--follow" in self.daemon.flags:
            self.daemon.http.post("/api/sync").raise_for_status()
        found = (file for kind in ("yaml", "md", "py") for file in Path("agents.d").rglob(f"*.{kind}"))
        files = {file: file.read_bytes() for file in found}
        if files == self.landed:
            return
        self.landed = files
        for file in Path("agents.d").glob("*.yaml"):
            wait_for(lambda: self.daemon.http.post(f"/api/agents/{file.stem}/reload").status_code != 404)  # noqa: B023


def pattern(shown):
    def line(text):
        words = (re.sub(r"\b[0-9a-f]{7,40}\b", "[0-9a-f]+", re.escape(word)) for word in text.split())
        return r"\s+".join(words).replace(re.escape("..."), ".*?")

    return ".*?".join(map(line, shown.splitlines()))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_the_examples_work(page, monkeypatch, tmp_path_factory, request):
    if page == COMING_FROM:
        provider = request.getfixturevalue("provider")
        provider.script += [Answer(calls=[("add_to_cart", {"item": "tea"})]), Answer("Added.")]
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
    follow(page, monkeypatch, tmp_path_factory, request)


@pytest.mark.live
@pytest.mark.skipif("AGENTSD_LIVE_BASE_URL" not in os.environ, reason="AGENTSD_LIVE_BASE_URL is not set")
@pytest.mark.timeout(3600)
def test_a_real_model_runs_the_langgraph_project(monkeypatch, tmp_path_factory, request):
    monkeypatch.setenv("OPENAI_BASE_URL", os.environ["AGENTSD_LIVE_BASE_URL"])
    monkeypatch.setenv("OPENAI_API_KEY", os.environ.get("AGENTSD_LIVE_API_KEY", "none"))
    follow(COMING_FROM, monkeypatch, tmp_path_factory, request)


def follow(page, monkeypatch, tmp_path_factory, request):
    cold, folders = page.name == "README.md", [str(Path(sys.executable).parent), os.environ["PATH"]]
    if not cold:
        command = tmp_path_factory.mktemp("bin") / "agentsd"
        command.write_text(f'#!/bin/sh\nexec {shlex.join(warm_command())} "$@"\n')
        command.chmod(0o755)
        folders.insert(0, str(command.parent))
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)
    monkeypatch.setenv("AGENTSD_CHAT_TOKEN", CHAT_TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    text = page.read_text()
    if "$DATABASE_URL" in text:
        monkeypatch.setenv("DATABASE_URL", request.getfixturevalue("postgres").new_database())
    if "$ agentsd init" not in text:
        shutil.copytree(ROOT / "agents.d" if page.name in ("on-call.md", "fleet.md") else STARTER, "agents.d")
    blocks = re.findall(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```$', text, re.MULTILINE | re.DOTALL)
    assert {kind for kind, title, _ in blocks if not title} <= {"yaml", "python", "console", "sh", "text"}
    with contextlib.ExitStack() as stack:
        reader = Reader(stack, cold)
        for block in blocks:
            reader.follow(*block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"]({page.relative_to(ROOT)})" not in readme] == []


def test_the_reference_pages_are_what_the_code_gives():
    for page, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert page.read_text() == text, f"{page.name} is out of date; run `make docs`"


def test_the_architecture_page_names_files_that_exist():
    root = Path(__file__).parents[1]
    named = set(re.findall(r"`([a-z_/]+\.py)`", (root / "docs" / "architecture.md").read_text()))
    places = [
        root,
        root / "runtime" / "agentsd",
        root / "runtime" / "agentsd" / "cluster",
        root / "runtime/agentsd/app",
    ]
    assert len(named) > 30
    assert [name for name in named if not any((place / name).exists() for place in places)] == []
