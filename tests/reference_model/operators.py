"""What people and the agent change, and promise 12: what a crowd of new customers then gets.

Each version of a text, and each tool that the agent writes, has a mark of its own, such as `v7z`.
"""

import itertools
import json
import re

from support.directory import call, modify
from support.provider import system_prompt, tool_names

_CROWD = 6
PROMPTS = ["prompts/own.md", "prompts/shared.md"]


class Operators:
    def __init__(self, deployment, provider, chance):
        self.deployment, self.provider, self.chance = deployment, provider, chance
        self.numbers = itertools.count(2)
        self.released = {"v0z", "v1z"}  # what everyone has had at some time
        self.withdrawn = set()  # what nobody may get now
        self.commits = []
        self.last_edit = None  # while it can be reverted: its file, its old and new marks, and if that is a return
        self.steps = [
            *[self.edit, self.abort, self.revert] * 2,
            *(self.finish, self.finish, self.self_change, self.self_change, self.change_the_budget),
            *(self.roll_back, self.roll_back, deployment.restart),
        ]

    def edit(self):
        name, mark = self.chance.choice(PROMPTS), self._new_mark()
        was_pinned, old = self._status()["pinned"], self.deployment.read(name).strip()
        before = self._sides()
        self.deployment.edit(name, f"{mark}\n")
        # Where only a part of a candidate is typed back by hand, nothing says that it is a return.
        self.last_edit = (
            name,
            old,
            mark,
            old in before["stable"] and (self.deployment.has_commit or not before["candidate"]),
        )
        assert was_pinned or mark in self._sides()["candidate"], "an edit is not being rolled out"
        if was_pinned:  # The edit may have ended the pin, and so brought in more than a revert takes back.
            self.last_edit = None
            self.withdrawn -= self.released

    def revert(self):
        if self.last_edit:
            (name, old, new, is_a_return), self.last_edit = self.last_edit, None
            # A text that was not stable is a candidate like any other, beside the one that it is to replace.
            stays = not is_a_return and new in self._sides()["stable"]
            self.deployment.revert(name)
            self.withdrawn = (self.withdrawn | (set() if stays else {new})) - {old}

    def self_change(self):
        mark = self._new_mark()
        tool = call("create_tool", tool_name=mark, tool_description="A tool.", python_code="def run():\n    return 1")
        assert "Rebuild successful" in self.deployment.node.say("shop", self.chance.choice([modify(mark), tool]), mark)
        self.last_edit = None

    def change_the_budget(self):
        limit = (
            f'"max_tool_calls_per_day": {self.chance.choice([0, 1, *(1000 + next(self.numbers) for _ in range(3))])}'
        )
        was_pinned, before = self._status()["pinned"], self._sides()
        self.deployment.edit(
            "shop.yaml", re.sub(r'"max_tool_calls_per_day": \d+', limit, self.deployment.read("shop.yaml"))
        )
        assert was_pinned or self._sides() == before, "the edit of a rule has changed behaviour"
        if was_pinned:
            self.withdrawn -= self.released

    def abort(self):
        if (sides := self._sides())["candidate"]:
            self._post("rollout/abort")
            self.withdrawn |= sides["candidate"] - sides["stable"]
            assert self._sides() == {"stable": sides["stable"], "candidate": None}, "an abort has not reached everyone"

    def finish(self):
        status, sides = self._status(), self._sides()
        if status["rollout"] or status["held"]:
            self._post("rollout/finish")
            stable = self._sides()["stable"]
            assert stable == (sides["candidate"] or stable), "a finish has released something else than the candidate"
            self.released |= stable
            self.withdrawn -= stable
            if not sides["candidate"]:  # That ends the holds, also of texts that the agent's own instructions hide.
                self.withdrawn -= _marks(*map(self.deployment.read, PROMPTS))

    def roll_back(self):
        how = self.chance.choice([{}, {"last": True}, *({"to": self.chance.choice(self.commits)} for _ in "123")])
        preview = self.deployment.node.http.post("/api/agents/shop/rollback", json=how | {"dry_run": True})
        if "sides" in preview.json():
            self._post("rollback", **how)
            assert self._sides() == _marks_of(preview.json()["sides"]), "a rollback is not what its preview said"
            self.last_edit = None
            self.withdrawn -= self.released

    def check(self):
        status, sides = self._status(), self._sides()
        self.commits.append(status["commit"])
        assert bool(status["rollout"]) == bool(sides["candidate"]) and not status["error"], status
        assert sides["stable"] <= self.released, "everyone gets what nobody has released"

        said = [side for side in sides.values() if side]
        got = [self._new_customer() for _ in range(_CROWD)]
        for _ in range(40):  # Each has an even chance.
            if all(side in got for side in said):
                break
            got.append(self._new_customer())
        for marks in got:
            assert marks.isdisjoint(self.withdrawn), f"a customer gets what was taken back: {marks & self.withdrawn}"
        assert {*map(frozenset, got)} == {*map(frozenset, said)}, "customers do not get what the status says"

    def _new_customer(self):
        """The marks in the prompt of a customer who has never been here."""
        name = f"newcomer-{next(self.numbers)}"
        self.deployment.node.say("shop", name, None, user=name)
        [body] = [each for each in self.provider.requests[-20:] if each["messages"][-1]["content"] == name]
        return _marks(system_prompt(body), tool_names(body))

    def _new_mark(self):
        return f"v{next(self.numbers)}z"

    def _status(self):
        return self.deployment.node.status("shop")

    def _sides(self):
        return _marks_of(self.deployment.node.get("/api/agents/shop/sides"))

    def _post(self, route, **body):
        answer = self.deployment.node.http.post(f"/api/agents/shop/{route}", json=body)
        assert answer.status_code == 200, answer.text


def _marks(*parts):
    return set(re.findall(r"v\d+z", json.dumps(parts)))


def _marks_of(sides):
    configs = {name: sides[name] and sides[name]["config"] for name in ("stable", "candidate")}
    return {name: config and _marks(config["instructions"], list(config["tools"])) for name, config in configs.items()}
