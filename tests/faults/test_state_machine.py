"""Any order of edits, self-changes, rollbacks, git commands and restarts agrees with the reference model."""

import asyncio
import contextlib
import tempfile
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from agentsd import Runtime
from agentsd.changes.planners import rollback
from agentsd.config.overlay import Overlay
from agentsd.errors import Refusal
from agentsd.history.ledger import Ledger
from agentsd.store.conversations.appending import Append
from faults.reference import Reference, SharedReference, Version
from support import internals
from support.changing import DONE, OVERLAY
from support.directory import Directory, modify
from support.internals import diff_of, reconcile_all, reload, roll_back
from support.waiting import until

TEXTS = st.sampled_from(["Be kind.", "Be bold.", "Be terse.", "Be calm."])
CONVERSATIONS = st.sampled_from(["one", "two"])
BROKEN = st.sampled_from(["instructions: [\n", "instrutcions: Typo.\n", "execution_mode: ajar\n"])
PLACES = st.integers(0, 30)
STOPPED = st.sampled_from([False, False, False, True])


class Machine(RuleBasedStateMachine):
    """One agent, at the root of its repository."""

    commits_all = True  # Every version is one commit of the branch, so git's own commands can go back to it.

    def __init__(self, parent, counts):
        super().__init__()
        self.counts, self.runner = counts, asyncio.Runner()
        self.run = self.runner.run
        self.model = Reference(Version("Be terse."))
        self.versions = {}  # by the commit that served them
        self.agents = self.lay_out(Directory(tempfile.mkdtemp(dir=parent)).init())
        self.agents.write("bot.yaml", self.file)
        self.runtime = Runtime(self.agents, settle_seconds=0.002)

    def teardown(self):
        with contextlib.closing(self.runner):
            self.run(self.runtime.stop())

    def lay_out(self, repository):
        return repository

    @property
    def file(self):
        return self.model.live.file

    def check_uncommitted(self, dirty):
        assert dirty == (" M bot.yaml" if self.model.broken else "")

    def check_history(self, was):
        """The branch's newest commit shows what it changed, and can be gone back to."""
        head, live = self.agents.head(), self.model.live
        diff = self.run(diff_of(self.runtime, "bot", head))["diff"]
        changed = [line for line in diff.split("\n")[2:] if line.startswith(("+", "-"))]
        assert changed == [f"-instructions: {was}", f"+instructions: {live.instructions}"], "History hides a change"
        self.versions[head] = live

    @property
    def bot(self):
        return self.runtime["bot"]

    @property
    def commit(self):
        return self.bot.status()["commit"]

    @contextlib.contextmanager
    def by_hand(self, what, stopped):
        """A person works on the directory, with the runtime up or down, and the runtime then catches up."""
        self.counts[what] += 1
        if stopped:
            self.counts["restart"] += 1
            self.run(self.runtime.stop())
        yield
        self.run(self.runtime.start())
        self.run(reconcile_all(self.runtime))
        self.unblocked()

    def unblocked(self):
        """A rescan may have seen the lock of a person's git command, and status says so until the next one."""
        self.run(until(lambda: not self.bot.status()["blocked"]))

    def earlier(self, place):
        return list(self.versions.items())[-1 - place % len(self.versions)]

    def check_reply(self, reply, last):
        assert f"Instructions: {self.model.live.instructions}" in reply.text, "the model got the wrong instructions"
        assert reply.text.endswith(f"The last: {last}")
        assert reply.commit == self.commit

    @initialize(texts=st.lists(TEXTS, max_size=3))
    def begin(self, texts):
        self.counts["histories"] += 1
        self.run(self.runtime.start())
        for text in texts:
            self.agrees()
            self.self_change(text, "one")

    @rule(text=st.none() | TEXTS, comment=st.integers(0, 2), stopped=STOPPED)
    def edit(self, text, comment, stopped):
        self.model.edit(text or self.model.live.base, comment)
        with self.by_hand("edit", stopped):
            self.agents.write("bot.yaml", self.file)

    @precondition(lambda self: self.model.live.overlay)
    @rule(text=st.sampled_from(["Be exact.", "Be brief."]), stopped=STOPPED)
    def overrule(self, text, stopped):
        """Plain edits too seldom meet an overlay."""
        self.counts["edit over an overlay"] += 1
        self.edit(text, self.model.live.comment, stopped)

    @rule(text=BROKEN, stopped=STOPPED)
    def broken_edit(self, text, stopped):
        self.model.broken, before = text, self.commit
        with self.by_hand("broken edit", stopped):
            self.agents.write("bot.yaml", text)
        assert self.commit == before

    @rule(text=TEXTS, conversation=CONVERSATIONS)
    def self_change(self, text, conversation):
        allowed, before = self.model.answers_to(text), self.commit
        reply = self.run(self.bot.send(modify(text), conversation))
        answer = reply.text.rpartition("The last: ")[2]
        if self.commit != before:
            end = "done"
            assert answer == DONE
            assert self.agents.git("show", "--name-only", "--relative", "--format=%an").split() == [
                "bot",
                "(agent)",
                OVERLAY,
            ]
            was = self.model.live.instructions
            self.model.self_change(text, self.agents.head())
            self.check_history(was)
        elif answer.startswith("Error"):
            end = "repeated" if "rolled back" in answer else "capped" if "rebuild" in answer.lower() else answer
        else:
            end = "same"
        assert end in allowed, f"a self-change may not end as {end}: {answer}"
        self.counts[f"self-change {end}"] += 1
        self.check_reply(reply, answer)
        self.model.said.setdefault(conversation, []).extend(
            [
                ("user", modify(text), before),
                ("assistant", "", before),
                ("tool", answer, before),
                ("assistant", reply.text, reply.commit),
            ]
        )

    @rule(texts=st.lists(TEXTS, min_size=2, max_size=3))
    def several_self_changes(self, texts):
        for text in texts:
            self.self_change(text, "two")
            self.agrees()

    def rolls_back(self, expected, **how):
        before = self.agents.head()
        assert self.run(roll_back(self.runtime, **how)).changed == expected
        assert self.agents.git("rev-parse", "HEAD^" if expected else "HEAD") == before, "history was rewritten"
        self.counts["rollback"] += expected

    @rule()
    def rollback(self):
        self.rolls_back(self.model.roll_back())

    @rule()
    def rollback_last(self):
        self.rolls_back(self.model.roll_back_last(), last=True)

    @rule(place=PLACES)
    def rollback_to(self, place):
        commit, version = self.earlier(place)
        self.rolls_back(self.model.roll_back_to(version), to=commit)

    @rule()
    def promote(self):
        if self.model.broken:
            with pytest.raises(Refusal, match="mend the files"):
                self.run(internals.promote(self.runtime, "bot"))
            return
        expected = self.model.promote()
        assert self.run(internals.promote(self.runtime, "bot")).changed == expected
        self.counts["promote"] += expected

    @precondition(lambda self: self.commits_all and self.model.latest and self.model.latest.after)
    @rule(stopped=STOPPED)
    def git_revert(self, stopped):
        with self.by_hand("git revert", stopped):
            self.agents.git("revert", "--no-edit", self.model.latest.commit)
            head = self.agents.head()
        self.model.roll_back_last()
        assert self.agents.head() == head, "a revert was committed again"

    @precondition(lambda self: self.commits_all)
    @rule(place=PLACES, stopped=STOPPED)
    def checkout(self, place, stopped):
        commit, version = self.earlier(place)
        with self.by_hand("checkout", stopped):
            self.agents.git("checkout", "--quiet", "--force", "-B", f"at-{commit}", commit)
        assert self.agents.head() == commit, "a checkout was committed again"
        self.model.check_out(version)
        self.model.rebuilds = self.bot.status()["rebuild_count"]

    @rule()
    def restart(self):
        before = self.commit
        with self.by_hand("plain restart", stopped=True):
            pass
        assert self.commit == before

    @rule(conversation=CONVERSATIONS)
    def turn(self, conversation):
        self.counts["turn"] += 1
        said = self.model.said.setdefault(conversation, [])
        text = f"Message {len(said)}."
        reply = self.run(self.bot.send(text, conversation))
        self.check_reply(reply, text)
        said += [("user", text, reply.commit), ("assistant", reply.text, reply.commit)]

    @invariant()
    def agrees(self):
        self.counts["states checked"] += 1
        self.unblocked()
        model, live, status = self.model, self.model.live, self.bot.status()
        assert self.bot.config.instructions == live.instructions, "the wrong instructions are live"
        assert status["overlay"] == (["instructions"] if live.overlay else [])
        assert status["state"] == "running"
        assert (status["error"] and status["error"]["file"]) == (model.broken and "bot.yaml")
        assert status["rebuild_count"] == model.rebuilds
        assert self.agents.read("bot.yaml") == (model.broken or self.file)
        assert (self.agents / OVERLAY).exists() == bool(live.overlay)
        self.check_uncommitted(self.agents.git("--no-optional-locks", "status", "--porcelain"))
        if (commit := status["commit"]) not in self.versions:
            assert self.agents.git("show", f"{commit}:./bot.yaml") + "\n" == self.file
            overlay = self.agents.git("show", f"{commit}:./{OVERLAY}", check=False)
            assert f"instructions: {live.overlay}" in overlay if live.overlay else not overlay
        assert self.versions.setdefault(commit, live) == live, "what runs is not its commit"
        for conversation, said in model.said.items():
            stored = self.run(self.bot.messages(conversation))
            assert [(m["role"], m["content"] or "", m["commit"]) for m in stored] == said, "a message was lost"


class Nested(Machine):
    """Inside a project's repository, where an edit serves and is the person's to commit."""

    commits_all = False

    def lay_out(self, repository):
        repository.write("README.md", "A project.")
        repository.commit()
        return Directory(repository / "agents.d")

    def check_uncommitted(self, dirty):
        assert dirty in ("", " M agents.d/bot.yaml", "?? agents.d/bot.yaml", "?? agents.d/")

    @precondition(lambda self: not self.model.broken)
    @rule(stopped=STOPPED)
    def git_commit(self, stopped):
        with self.by_hand("git commit", stopped):
            self.agents.commit()
        self.run(reload(self.runtime, "bot"))


class Sharing(Machine):
    """Two agents with one prompt file."""

    commits_all = False

    def lay_out(self, repository):
        self.model = SharedReference(self.model.live, shared=self.model.live.base)
        repository.write("prompt.md", self.model.shared)
        repository.write("other.yaml", "instructions_file: prompt.md\n")
        return repository

    @property
    def file(self):
        return self.model.live.file.replace(f"instructions: {self.model.live.base}", "instructions_file: prompt.md")

    @rule(text=st.none() | TEXTS, comment=st.integers(0, 2), stopped=STOPPED)
    def edit(self, text, comment, stopped):
        self.model.edit_shared(text or self.model.shared)
        self.counts["shared edit under a pin"] += self.model.pinned
        with self.by_hand("edit", stopped):
            self.agents.write("prompt.md", self.model.shared)
        self.model.edit_own(comment)
        with self.by_hand("edit", stopped=False):
            self.agents.write("bot.yaml", self.file)

    @rule(place=PLACES)
    def rollback_to(self, place):
        commit, version = self.earlier(place)
        if self.model.pinned and commit == self.agents.head():
            if not self.model.broken:
                self.rolls_back(self.model.roll_back_to_the_tip(), to=commit)
            return
        self.rolls_back(self.model.roll_back_to(version), to=commit)
        self.counts["pin"] += self.model.pinned

    @precondition(lambda self: self.model.live.overlay)
    @rule()
    def promote(self):
        with pytest.raises(Refusal, match=r"mend the files|is pinned|also holds the instructions of other"):
            self.run(internals.promote(self.runtime, "bot"))

    @invariant()
    def changes_no_other(self):
        assert self.runtime["other"].config.instructions == self.agents.read("prompt.md") == self.model.shared
        assert bool(self.bot.status()["pinned"]) == self.model.pinned


def explore(parent, histories, steps, number=1, machine=Machine):
    """Shrinking would take minutes, and the report lists the steps without it."""
    counts = Counter()
    limits = settings(
        max_examples=histories, stateful_step_count=steps, phases=[Phase.generate], report_multiple_bugs=False
    )
    run_state_machine_as_test(seed(number)(lambda: machine(parent, counts)), settings=limits)
    return counts


def follow(parent, steps):
    machine = Machine(parent, Counter())
    try:
        for name, *arguments in steps:
            getattr(machine, name)(*arguments)
            machine.agrees()
    finally:
        machine.teardown()


@pytest.mark.parametrize(
    ("machine", "its_kinds"),
    [
        (Machine, ["promote", "git revert", "checkout"]),
        (Nested, ["promote", "git commit"]),
        (Sharing, ["pin", "shared edit under a pin"]),
    ],
    ids=["at the root", "in a larger repository", "with a shared file"],
)
@pytest.mark.slow
def test_any_history_agrees_with_the_reference(tmp_path, soak, machine, its_kinds):
    counts = explore(tmp_path, *((30, 40) if soak else (3, 10)), machine=machine)
    print("state machine:", ", ".join(f"{count} {what}" for what, count in sorted(counts.items())))
    assert counts["states checked"] > counts["histories"]
    if soak:
        ends = [f"self-change {end}" for end in ("done", "same", "repeated", "capped")]
        kinds = ["edit", "broken edit", "rollback", "restart", "turn", *ends, *its_kinds]
        assert [kind for kind in kinds if not counts[kind]] == []


def keep_the_overlay_on_rollback(monkeypatch):
    honest = rollback.target_of

    def keeping(source, handle, *arguments):
        spec = handle.baseline.spec
        return replace(honest(source, handle, *arguments), spec=spec, files={**spec.files})

    monkeypatch.setattr(rollback, "target_of", keeping)


def forget_what_was_undone(monkeypatch):
    monkeypatch.setattr(Ledger, "undoing", lambda self, *_: self)


def let_the_overlay_outrank_people(monkeypatch):
    monkeypatch.setattr(Overlay, "outranked", lambda *_: {})


def drop_replies(monkeypatch):
    honest = Append.write
    monkeypatch.setattr(
        Append, "write", lambda self, db: None if self.new[-1].content.startswith("[echo") else honest(self, db)
    )


WRONG = "the wrong instructions are live"


@pytest.mark.parametrize(
    ("sabotage", "steps", "finding"),
    [
        (drop_replies, [], "a message was lost"),
        (let_the_overlay_outrank_people, [("edit", "Be calm.", 0, False)], WRONG),
        (keep_the_overlay_on_rollback, [("rollback",)], WRONG),
        (forget_what_was_undone, [("rollback",), ("self_change", "Be kind.", "one")], "may not end as done"),
    ],
    ids=["nothing is lost", "people outrank agents", "rollback holds", "an undone change stays undone"],
)
def test_the_machine_catches_a_broken_promise(tmp_path, monkeypatch, soak, sabotage, steps, finding):
    """The full form has to find the steps by itself."""
    sabotage(monkeypatch)
    with pytest.raises(AssertionError, match=finding):
        explore(tmp_path, 50, 20) if soak else follow(tmp_path, [("begin", ["Be kind."]), *steps])
