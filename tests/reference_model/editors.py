"""Operators who also draft in the console. Nobody gets a draft before it is approved, and it overwrites nobody."""

from typing import NamedTuple

from reference_model.operators import PROMPTS, Operators
from support.provider import system_prompt


class Draft(NamedTuple):
    proposal: str
    path: str
    began_from: str
    mark: str


class Editors(Operators):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.drafts, self.landed = [], 0
        self.steps += [*[self.propose, self.approve] * 4, self.try_out, self.reject]

    def propose(self):
        path, mark, before = self.chance.choice(PROMPTS), self._new_mark(), self._sides()
        draft = {"files": {path: f"{mark}\n"}, "reason": "It reads better."}
        answer = self.deployment.node.http.post("/api/agents/shop/proposals", json=draft)
        assert answer.is_success != bool(self._status()["pinned"]), answer.text
        if answer.is_success:
            self.drafts.append(Draft(answer.json()["proposal"], path, self.deployment.read(path), mark))
        self.withdrawn.add(mark)
        assert self._sides() == before, "a proposal has changed what serves"

    def try_out(self):
        for draft in self.drafts[-1:]:
            body = {"model": "shop", "messages": [{"role": "user", "content": "Hello"}], "user": "editor"}
            headers = {"X-Agentsd-Revision": f"proposal:{draft.proposal}"}
            answer = self.deployment.node.http.post("/v1/chat/completions", json=body, headers=headers)
            assert answer.is_success == self._can_land(draft), answer.text
            assert not answer.is_success or draft.mark in system_prompt(self.provider.requests[-1])

    def approve(self):
        if not self.drafts:
            return
        draft = self.drafts.pop()
        can_land, before, text = self._can_land(draft), self._sides(), self.deployment.read(draft.path)
        answer = self.deployment.node.http.post(f"/api/proposals/{draft.proposal}/approve")
        assert answer.is_success == can_land, answer.text
        if not can_land:
            assert (self._sides(), self.deployment.read(draft.path)) == (before, text), "a stale draft has landed"
            return
        self.withdrawn.discard(draft.mark)
        self.last_edit, self.landed = None, self.landed + 1
        assert self.deployment.read(draft.path) == f"{draft.mark}\n"
        assert draft.mark in self._sides()["candidate"], "an approved draft is not being rolled out"
        assert self._sides()["stable"] == before["stable"], "an approved draft has changed what everyone gets"

    def reject(self):
        if self.drafts:
            self.deployment.node.http.post(f"/api/proposals/{self.drafts.pop(0).proposal}/reject").raise_for_status()

    def _can_land(self, draft):
        """The agent's own instructions make a draft stale too, which only the daemon's list shows."""
        [state] = [each["state"] for each in self.deployment.node.get("/api/proposals") if each["id"] == draft.proposal]
        is_pinned = self._status()["pinned"]
        assert is_pinned or state == "stale" or self.deployment.read(draft.path) == draft.began_from
        return state == "pending" and not is_pinned
