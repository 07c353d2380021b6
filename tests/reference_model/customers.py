"""What customers say and ask for, and promises 10 and 11: whose words are where, and which calls have run."""

import itertools
import json
import re
from collections import Counter

from reference_model.shop import REPEAT, REVIEW, words_in
from support.daemon import CHAT_TOKEN, TOKEN
from support.directory import call
from support.waiting import wait_for


class Customers:
    def __init__(self, deployment, provider, chance, refund_log):
        self.deployment, self.provider, self.chance, self.refund_log = deployment, provider, chance, refund_log
        self.numbers = itertools.count(3)
        self.users, self.erased = [0, 1, 2], set()
        self.owners = {}  # by agent and stored name
        self.replies = []  # with their users
        self.approved = set()  # tickets
        self.prompts_checked = 0
        self.steps = [
            *[self.chat, self.ask_for_a_refund, self.decide] * 3,
            *[self.remember, self.ask_the_expert, self.rate, self.review] * 2,
            *(self.reject_a_proposal, self.delete_a_conversation, self.erase),
        ]

    def chat(self):
        self._say(lambda word: self.chance.choice([f"My note is {word}", f"{REPEAT} {word}"]), "shop.scribe")

    def remember(self):
        self._say(lambda word: call("store_memory", content=f"note {word}"))

    def ask_the_expert(self):
        def ask(word):
            options = [f"{REPEAT} My note is {word}", call("store_memory", content=f"note {word}"), self._refund(word)]
            return call("ask_expert", message=self.chance.choice(options))

        self._say(ask)

    def ask_for_a_refund(self):
        self._say(self._refund)

    def decide(self):
        if waiting := self.deployment.node.get("/api/calls"):
            chosen, verb = self.chance.choice(waiting), self.chance.choice(["approve", "approve", "reject"])
            answer = self.deployment.node.http.post(f"/api/calls/{chosen['id']}/{verb}")
            assert answer.status_code == 200, answer.text
            if verb == "approve":
                self.approved.add(chosen["arguments"]["ticket"])

    def rate(self):
        if self.replies:
            reply, user, word = self.replies.pop(self.chance.randrange(len(self.replies)))
            rating = {"id": reply, "score": 0, "comment": f"Bad, {word}", "user": user_id(user)}
            assert self.deployment.node.http.post("/v1/feedback", json=rating).status_code in (200, 404)

    def review(self):
        def answers():
            path = "/api/agents/expert/conversations/trigger:review"
            said = self.deployment.node.get(path, allow_empty=True, limit=1000)["messages"]
            return len(said) if said and said[-1]["role"] == "assistant" and "tool_calls" not in said[-1] else 0

        before = answers()
        self.deployment.node.http.post("/api/events/review").raise_for_status()
        wait_for(lambda: answers() > before)

    def reject_a_proposal(self):
        for proposal in self.deployment.node.get("/api/proposals")[:1]:
            self.deployment.node.http.post(f"/api/proposals/{proposal['id']}/reject").raise_for_status()

    def delete_a_conversation(self):
        if self.owners:
            agent, name = self.chance.choice(sorted(self.owners))
            self.deployment.node.http.delete(f"/api/agents/{agent}/conversations/{name}").raise_for_status()
            del self.owners[agent, name]

    def erase(self):
        user = self.users.pop(self.chance.randrange(len(self.users)))
        self.deployment.node.http.delete(f"/api/users/{user_id(user)}").raise_for_status()
        self.check_prompts()  # Those that were under way may still have had her words.
        self.erased.add(user)
        self.users.append(next(self.numbers))
        self.owners = {place: owner for place, owner in self.owners.items() if owner != user}

    def check(self):
        self.check_prompts()
        self.check_calls()
        check_erased(self.deployment, self.erased)

    def check_prompts(self):
        new = self.provider.requests[self.prompts_checked :]
        self.prompts_checked += len(new)
        for prompt in map(json.dumps, new):
            audiences = {"the team" if "t" in word else _user_of(word) for word in words_in(prompt)}
            is_for_no_user = REVIEW in prompt or "What users said" in prompt
            assert len(audiences) <= 1 or is_for_no_user, f"a word is in another's prompt: {prompt}"
            assert self.erased.isdisjoint(map(_user_of, words_in(prompt))), f"an erased word is in a prompt: {prompt}"

    def check_calls(self):
        def are_accounted_for():
            decided = self.deployment.node.get("/api/calls", decided=True)
            approved = [each for each in decided if each["state"] == "approved"]
            return all(each["outcome"] or each["blocked"] for each in approved) and (approved,)

        [approved] = wait_for(are_accounted_for)
        runs = [line.split() for line in self.refund_log.read_text().splitlines()]
        counts = Counter(ticket for ticket, _, _ in runs)
        for ticket, amount, dry_run in runs:
            needs_approval = dry_run == "False" and amount in ("500", "900")
            assert not needs_approval or ticket in self.approved, f"a call ran without its approval: {ticket}"
            assert counts[ticket] == 1, f"a call ran twice: {ticket}"
        for each in approved:
            if each["arguments"] and each["outcome"] in ("ok", "error"):  # A deleted conversation takes the arguments.
                assert counts[each["arguments"]["ticket"]], f"an approved call has not run: {each}"

    def _refund(self, word):
        amount, dry_run = (
            self.chance.choice([5, 500, "500", 900.0]),
            self.chance.choice([False, "false", "no", "true", None]),
        )
        return call("refund", ticket=word, amount=amount, **({} if dry_run is None else {"dry_run": dry_run}))

    def _say(self, text_with, *more_agents):
        """A user speaks to some agent, under either token, in a conversation that others may want too."""
        user, agent = self.chance.choice(self.users), self.chance.choice(["shop", "expert", "team", *more_agents])
        word = f"w{user}{'t' if agent == 'team' else 'p'}{next(self.numbers)}x"
        name, token = self.chance.choice(["contested", f"own-{user}"]), self.chance.choice([TOKEN, CHAT_TOKEN])
        name = "contested" if agent == "team" else name
        who = {self.chance.choice(["user", "safety_identifier"]): user_id(user)}
        answer = self.deployment.node.post_chat(
            agent, text_with(word), name, {"Authorization": f"Bearer {token}"}, **who
        )

        place = agent, name if token == TOKEN else f"chat:{name}"
        if agent != "team" and self.owners.setdefault(place, user) != user:
            assert answer.status_code == 404, f"a user entered another's conversation: {answer.text}"
        else:
            assert answer.status_code == 200, answer.text
            self.replies.append((answer.json()["id"], user, word))


def check_erased(deployment, erased):
    stored = deployment.stored().decode(errors="replace") if erased else ""
    found = {*map(_user_of, words_in(stored)), *map(int, re.findall(r"customer-(\d+)-id", stored))}
    assert erased.isdisjoint(found), f"an erased user is in the state: {erased & found}"


def user_id(user):
    return f"customer-{user}-id"


def _user_of(word):
    return int(re.match(r"w(\d+)", word)[1])
