"""Edits, reverts, self-changes, rollbacks, verdicts and kills in any order, against a reference model of both sides."""

import random
import re
from dataclasses import dataclass, replace

import pytest

from support.directory import OPEN, Directory, modify
from support.waiting import wait_for

WATCHED = [f"watched-{number}" for number in range(4)]
KEYS = {"base": "instructions", "window": "conversation_max_messages"}


@dataclass(frozen=True)
class Side:
    base: str
    window: int
    overlay: tuple = ()  # each self-change in force, oldest first

    @property
    def instructions(self):
        return self.overlay[-1] if self.overlay else self.base

    @property
    def behaviour(self):
        return self.instructions, self.window


def behaviours(sides):
    return [
        tuple(sides[each]["config"][key] for key in KEYS.values()) for each in ("stable", "candidate") if sides[each]
    ]


class History:
    def __init__(self, seed, agents, daemon):
        self.chance, self.agents, self.steps = random.Random(seed), agents, []
        self.files = self.stable = Side("Text0.", 1000)
        self.held = set()
        self.earlier = []  # what has been stable without an overlay, and was not reverted
        self.ever_stable, self.states = set(), {}  # the latter by commit
        self.on_candidate, self.compared, self.budget = set(), None, 0
        self.write()
        self.node = daemon()

    def write(self):
        rest = f"conversation_max_messages: {self.files.window}\nbudget: {{max_runs_per_day: {10**6 + self.budget}}}\n"
        rollout = "rollout: {steps: [30, 70], min_conversations: 1, score_after: 0, tolerance: 0.0001}\n"
        self.agents.write("bot.yaml", OPEN.replace("Be terse.", self.files.base) + rest + rollout)

    def post(self, path, **body):
        return self.node.http.post(f"/api/agents/bot/{path}", json=body)

    @property
    def candidate(self):
        return replace(self.files, **{key: getattr(self.stable, key) for key in self.held})

    @property
    def is_running(self):
        return self.candidate.behaviour != self.stable.behaviour

    def change_files(self, **values):
        self.held -= {key for key, value in values.items() if getattr(self.files, key) != value}
        if values.get("base", self.files.base) != self.files.base:  # It overrules the overlay on both sides.
            self.files, self.stable = replace(self.files, overlay=()), replace(self.stable, overlay=())
        self.files = replace(self.files, **values)
        self.write()

    def save(self, **values):
        self.change_files(**values)
        assert self.post("reload").status_code == 200

    def hold_the_difference(self):
        differing = {key for key in KEYS if getattr(self.files, key) != getattr(self.stable, key)}
        self.held = differing - ({"base"} - self.held if self.files.overlay else set())

    def edit(self):
        self.save(base=f"Text{len(self.steps)}.")

    def edit_another_value(self):
        self.save(window=1000 + len(self.steps))

    def edit_while_down(self):
        self.node.kill()
        self.change_files(base=f"Text{len(self.steps)}.")
        self.chance.choice([lambda: None, self.agents.commit])()
        self.node.start()

    def edit_a_rule(self):
        self.budget += 1
        self.save()

    def revert(self):
        if self.earlier and not self.files.overlay:
            at, reverted = self.chance.randrange(len(self.earlier)), self.stable
            self.save(base=self.earlier[at].base, window=self.earlier[at].window)
            self.stable, self.earlier = self.files, self.earlier[:at]
            if self.chance.random() < 0.5:
                self.check()
                self.save(base=reverted.base, window=reverted.window)

    def self_change(self):
        self.files = replace(self.files, overlay=(*self.files.overlay, f"Text{len(self.steps)}."))
        assert self.files.instructions in self.node.say("bot", modify(self.files.instructions), "maker")

    def previewed_rollback(self, **how):
        """What customers get is what the preview said."""
        preview = self.post("rollback", **how, dry_run=True)
        assert self.post("rollback", **how).json()["changed"] == (preview.status_code == 200), self.steps
        now = behaviours(self.node.get("/api/agents/bot/sides"))
        assert preview.status_code != 200 or behaviours(preview.json()["sides"]) == now, self.steps
        return now

    def roll_back(self):
        self.files, self.stable = replace(self.files, overlay=()), replace(self.stable, overlay=())
        self.previewed_rollback()

    def roll_back_the_last(self):
        if self.files.overlay == self.stable.overlay:
            self.stable = replace(self.stable, overlay=self.stable.overlay[:-1])
        self.files = replace(self.files, overlay=self.files.overlay[:-1])
        self.previewed_rollback(last=True)

    def roll_back_to_a_commit(self):
        commit = self.chance.choice(list(self.states))
        files, stable, self.held, finished = self.states[commit]
        [now] = self.previewed_rollback(to=commit)
        assert now in self.ever_stable, self.steps
        self.stable = next(each for each in (stable, *finished) if each.behaviour == now)
        self.files, self.earlier, self.compared = replace(files, overlay=self.stable.overlay), [], None
        self.hold_the_difference()

    def once_finished(self, side):
        """A candidate that a later self-change replaced has never been stable, nor has a text under the overlay."""
        overlay = self.stable.overlay + (side.overlay[-1:] if side.overlay != self.stable.overlay else ())
        return replace(side, overlay=overlay, base=self.stable.base if overlay else side.base)

    def finish(self):
        assert self.post("rollout/finish").status_code == (200 if self.is_running or self.held else 409)
        if not self.is_running:
            self.held = set()
        old, self.stable = self.stable, self.once_finished(self.candidate)
        self.files = replace(self.files, overlay=self.stable.overlay)
        self.earlier += [old] if old != self.stable and not old.overlay else []

    def abort(self):
        assert self.post("rollout/abort").status_code == (200 if self.is_running else 409)
        self.files = replace(self.files, overlay=self.stable.overlay)
        self.hold_the_difference()

    def kill(self):
        self.node.kill()
        self.node.start()

    def check(self):
        wait_for(lambda: not self.node.status("bot")["blocked"])
        status, sides = self.node.status("bot"), [self.stable, *[self.candidate] * self.is_running]
        held = sorted(KEYS[key] for key in self.held)
        assert (bool(status["rollout"]), (status["held"] or {"values": []})["values"]) == (self.is_running, held), (
            self.steps
        )
        assert behaviours(self.node.get("/api/agents/bot/sides")) == [each.behaviour for each in sides], self.steps
        assert self.heard(None) == self.stable.instructions, self.steps
        tried = self.candidate if self.is_running else self.files
        assert self.heard(None, {"X-Agentsd-Revision": "candidate"}) == tried.instructions, self.steps
        heard = {each: self.heard(each) for each in WATCHED}
        assert {*heard.values()} <= {each.instructions for each in sides}, self.steps
        now, compared = {each for each in WATCHED if heard[each] == tried.instructions}, [it.behaviour for it in sides]
        assert compared != self.compared or self.on_candidate <= now, self.steps
        self.on_candidate, self.compared = now, compared
        self.ever_stable.add(self.stable.behaviour)
        finished = [self.once_finished(each) for each in (self.candidate, self.files)]
        self.states[status["commit"]] = self.files, self.stable, {*self.held}, finished

    def heard(self, conversation, headers=None):
        return re.search(r"Instructions: (\S+)", self.node.say("bot", "Hi", conversation, headers=headers))[1]

    def run(self, count):
        edits = [self.edit, self.edit_another_value, self.self_change, self.revert, self.finish, self.abort]
        rollbacks = [self.roll_back, self.roll_back_the_last, self.roll_back_to_a_commit]
        self.check()
        for _ in range(count):
            step = self.chance.choice([*edits * 3, *rollbacks * 2, self.edit_a_rule, self.kill, self.edit_while_down])
            self.steps.append(step.__name__)
            step()
            self.check()


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(4 if metafunc.config.getoption("--soak") else 1))


@pytest.mark.parametrize("is_nested", [False, True], ids=["at the root", "in a larger repository"])
@pytest.mark.slow
def test_both_sides_agree_with_the_reference(tmp_path, daemon, seed, is_nested, soak):
    if is_nested:
        Directory(tmp_path / "project").init().commit()
    agents = Directory(tmp_path / "project" / "agents.d")
    History(2 * seed + is_nested, agents, lambda: daemon(directory=agents)).run(80 if soak else 30)
