"""`kill -9` of a real daemon under traffic: at random moments, and at each boundary of the pipeline."""

import contextlib
import itertools
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import httpx2
import pytest
from ruamel.yaml import YAML

from faults.forked import Forked, needs_proc
from faults.sabotage import BOUNDARIES
from support.changing import DONE, OVERLAY, base, stick
from support.directory import modify
from support.provider import malformed
from support.waiting import PATIENCE, wait_for

pytestmark = needs_proc

CHECKS = "checks:\n  answers: {say: Hello, expect: {contains: Hello}}\n"
KINDS = ["self-change", "self-change", "edit", "edit beside", "rollback", "rollback last", "rollback to"]
# An edit that overrules the overlay removes it, a rollback to an earlier commit writes both files, and the landing of
# a deferred rollback deletes a ref.
NEVER_REACHED = {
    "self-change": [],
    "edit": ["file prepared"],
    "rollback to": ["gated"],
    "landing": ["built", "gated", "file prepared"],
}
EVERY_BOUNDARY = [(kind, each) for kind, never in NEVER_REACHED.items() for each in BOUNDARIES if each not in never]
SOME_BOUNDARIES = [("self-change", "refs moved"), ("rollback to", "file in place"), ("landing", "refs locked")]


class Files(NamedTuple):
    base: str
    window: int = 100
    overlay: str | None = None


class Trial:
    """One directory through many lives of its daemon, and all that was promised to its users meanwhile."""

    def __init__(self, agents, gate):
        self.agents, self.gate, self.numbers = agents, gate, itertools.count(1)
        self.trap = agents.path.with_name("trap")
        self.trap.touch()
        self.daemon = Forked(agents, self.trap, env={"AGENTSD_SETTLE_SECONDS": "0.01", "AGENTSD_RESCAN_SECONDS": "0.2"})
        self.possible = [Files("Base 0.")]  # two, while a change is under way
        self.earlier = [None]  # the overlays that `--last` goes back through
        self.acknowledged = {}  # files by commit
        self.answered = defaultdict(list)  # by conversation: question, answer and commit
        self.counts, self.pace = Counter(), 0  # how long the last change took
        self.save(self.possible[0])
        agents.init().commit()
        agents.write("staged.txt", "the user's\n")
        agents.git("add", "staged.txt")

    def text(self, files):
        return base(files.base) + f"conversation_max_messages: {files.window}\ngate: {self.gate}\n{CHECKS}"

    def save(self, files):
        self.agents.write("../saving", self.text(files)).replace(self.agents / "bot.yaml")

    def say(self, text, conversation):
        response = self.daemon.post_chat("bot", text, conversation)
        assert response.status_code == 200, response.text
        answer, commit = response.json()["choices"][0]["message"]["content"], response.json()["system_fingerprint"]
        self.answered[conversation].append((text, answer, commit))
        self.counts["answered turns"] += 1
        return answer, commit

    def chat(self, conversation):
        self.say(f"Number {next(self.numbers)}.", conversation)
        time.sleep(0.02)

    def post(self, action, **body):
        response = self.daemon.http.post(f"/api/agents/bot/{action}", json=body)
        assert response.status_code == 200, response.text
        return response.json()["commit"]

    def edit(self, kind):
        """What a person has saved must go live, whether or not a daemon saw it."""
        (now,), number = self.possible, next(self.numbers)
        new = Files(f"Base {number}.") if kind == "edit" else now._replace(window=100 + number)
        self.possible = [new]
        self.save(new)

    def change(self, kind):
        (now,), begun = self.possible, time.monotonic()
        if kind.startswith("edit"):
            self.edit(kind)
            commit = self.post("reload")
        elif kind == "self-change":
            self.possible = [now, new := now._replace(overlay=f"Self {next(self.numbers)}.")]
            answer, commit = self.say(modify(new.overlay), "changes")
            assert answer.endswith(DONE), answer
        elif kind == "rollback to":
            others = (each for each in reversed(self.acknowledged.items()) if each[1].overlay and each[1] != now)
            target, new = next(others, next(iter(self.acknowledged.items())))
            self.possible = [now, new]
            commit = self.post("rollback", to=target)
        else:
            last = kind == "rollback last" and len(self.earlier) > 1
            self.possible = [now, now._replace(overlay=self.earlier[-2] if last else None)]
            commit = self.post("rollback", last=last)
        self.possible = self.possible[-1:]
        new = self.acknowledged[commit] = self.possible[0]
        self.earlier = [now.overlay, new.overlay] if kind == "self-change" else [new.overlay]
        self.pace = time.monotonic() - begun
        self.counts["acknowledged changes"] += 1

    @contextlib.contextmanager
    def traffic(self, *work):
        """Each piece of work is repeated until the daemon is gone. Any other failure is the test's."""

        def repeat(step):
            with contextlib.suppress(httpx2.TransportError):
                while True:
                    step()

        life = self.counts["kills"] // 10
        chats = [lambda name=name: self.chat(f"{name}-{life}") for name in ("ann", "bob")]
        with ThreadPoolExecutor() as pool:
            running = [pool.submit(repeat, step) for step in (*chats, *work)]
            try:
                yield running
            finally:
                if self.daemon.pid:
                    self.daemon.kill()
        for each in running:
            each.result()
        self.counts["kills"] += 1

    def roll_back_while_git_is_stuck(self):
        """Returns the function that frees git. The rollback then lands on the branch as another commit."""
        free = stick(self.agents, "lock")
        self.post("rollback")
        self.possible = [self.possible[0]._replace(overlay=None)]
        self.counts["acknowledged changes"] += 1
        return free

    def kill_at_random(self, chance):
        """After a change or two, at some moment of the next, however fast the machine is."""
        kinds, due = random.Random(chance.random()), self.counts["acknowledged changes"] + chance.randint(1, 2)
        with self.traffic(lambda: self.change(kinds.choice(KINDS))) as running:
            wait_for(lambda: self.counts["acknowledged changes"] >= due or any(each.done() for each in running))
            time.sleep(chance.uniform(0, 1.5) * self.pace)
            self.daemon.kill(children_too=chance.random() < 0.5)
        self.counts["kills in mid-write"] += (self.agents / ".git/index.lock").exists()
        if chance.random() < 0.25:
            self.daemon.spawn()
            time.sleep(chance.uniform(0, 1) * self.daemon.seconds_to_start)
            self.daemon.kill(children_too=chance.random() < 0.5)
            self.counts["more kills while starting"] += 1

    def kill_at(self, kind, boundary):
        self.change("self-change")
        if kind == "rollback to":
            self.change("edit")
        free = self.roll_back_while_git_is_stuck() if kind == "landing" else None
        with self.traffic():
            self.trap.write_text(boundary)
            if free:
                free()
            else:
                with pytest.raises(httpx2.TransportError):
                    self.change(kind)
            wait_for(self.daemon.dead)
        self.trap.write_text("")

    def restart(self):
        self.daemon.start()
        wait_for(lambda: not self.agents.git("for-each-ref", "refs/agentsd/**/pending/*"))
        self.check_config()
        self.check_repository()
        self.check_conversations(list(self.answered)[-2:])

    def check_config(self):
        deadline = time.monotonic() + PATIENCE
        while (status := self.daemon.status("bot"))["error"] and time.monotonic() < deadline:
            time.sleep(0.05)  # An edit that was cut short has its checks run again.
        assert (status["state"], status["error"], status["blocked"]) == ("running", None, None)
        on_disk = YAML(typ="safe").load(self.agents / "bot.yaml")
        overlay = YAML(typ="safe").load(self.agents / OVERLAY) if (self.agents / OVERLAY).exists() else {}
        files = Files(on_disk["instructions"], on_disk["conversation_max_messages"], overlay.get("instructions"))
        assert files in self.possible, "a change is lost, or half made"
        config, live = self.daemon.get("/api/agents/bot/config"), files.overlay or files.base
        assert (config["instructions"], config["conversation_max_messages"]) == (live, files.window)
        answer, commit = self.say("What now?", "changes")
        assert f"Instructions: {live}" in answer
        assert commit == status["commit"] == self.agents.head()
        assert status["rebuild_count"] == int(self.agents.trailers().get("Rebuilds", 0))
        self.possible, self.earlier, self.acknowledged[commit] = [files], [files.overlay], files

    def check_repository(self):
        git = self.agents.git
        status = git("--no-optional-locks", "status", "--porcelain", "--ignored")
        assert status == "A  staged.txt", "files, index and branch disagree"
        assert git("fsck", "--strict", "--no-dangling") == ""
        assert self.acknowledged.keys() <= {*git("rev-list", "HEAD").split()}, "an acknowledged change is lost"
        left = [*self.agents.path.glob(".git/*.lock"), *self.agents.path.glob(".git/refs/**/*.lock")]
        assert not left and not (self.agents / ".git/agentsd/intent.json").exists()

    def check_conversations(self, names):
        for name in {"changes", *names}:
            stored, turns = self.daemon.transcript("bot", name), defaultdict(list)
            for message in stored:
                turns[message["turn"]].append(message)
            whole = ((turn[0]["content"], turn[-1]["content"], turn[-1]["commit"]) for turn in turns.values())
            assert all(turn in whole for turn in self.answered[name]), "an answered turn is lost"
            assert not malformed({"messages": [*stored, {"role": "user", "content": "Go on."}]})

    def finish(self, title):
        self.check_conversations(self.answered)
        print(f"{title}: " + ", ".join(f"{count} {what}" for what, count in sorted(self.counts.items())))


@pytest.fixture
def begin(agents):
    with contextlib.ExitStack() as stack:

        def begin(gate="self_changes"):
            trial = Trial(agents, gate)
            stack.callback(trial.daemon.close)
            trial.restart()
            return trial

        yield begin


@pytest.mark.slow
def test_kills_at_random_moments(begin, soak):
    trial, chance = begin(), random.Random(7)
    for _ in range(200 if soak else 2):
        trial.kill_at_random(chance)
        trial.restart()
    trial.finish("random kills")


@pytest.mark.slow
def test_a_kill_at_each_boundary(begin, soak):
    trial = begin("all" if soak else "self_changes")
    for kind, boundary in EVERY_BOUNDARY if soak else SOME_BOUNDARIES:
        try:
            trial.kill_at(kind, boundary)
            trial.restart()
        except AssertionError as error:
            error.add_note(f"The kill was in: {kind}, at: {boundary}.")
            raise
    trial.finish("kills at boundaries")


@pytest.mark.slow
def test_a_writer_that_forgets_its_intent_is_caught(begin):
    trial = begin()
    trial.kill_at("self-change", "refs moved")
    trial.daemon.defects = ["forgets its intent"]
    trial.daemon.start()
    with pytest.raises(AssertionError, match="files, index and branch disagree"):
        trial.check_repository()


@pytest.mark.slow
def test_a_daemon_that_acknowledges_what_it_has_not_written_is_caught(agents):
    trial = Trial(agents, "none")
    with contextlib.closing(trial.daemon) as daemon:
        daemon.defects = ["commits nothing", "stores nothing"]
        daemon.start()
        trial.change("self-change")
        daemon.kill()
        daemon.defects = []
        daemon.start()
        with pytest.raises(AssertionError, match="a change is lost"):
            trial.check_config()
        daemon.say("bot", "Anyone there?", "changes")
        with pytest.raises(AssertionError, match="an answered turn is lost"):
            trial.check_conversations([])
