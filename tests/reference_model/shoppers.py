"""What customers say to the graph, and a model of each cart, each open question and all that the graph has done."""

import itertools
import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from reference_model.customers import check_erased, user_id
from reference_model.developers import EITHER, STANDS, WITHDRAWN, Claim

_TOGETHER, _KIOSK = "together", "kiosk"  # In the second nobody is named, so its client may take a turn back.


class Question(NamedTuple):
    value: dict
    claim: Claim


@dataclass
class Conversation:
    values: dict = field(default_factory=dict)
    questions: dict = field(default_factory=dict)  # by user
    speakers: set = field(default_factory=set)


class Shoppers:
    def __init__(self, deployment, developers, chance, ledger):
        self.deployment, self.developers, self.chance, self.ledger = deployment, developers, chance, ledger
        self.numbers = itertools.count(3)
        self.users, self.erased = [0, 1, 2], set()
        self.conversations = defaultdict(Conversation)  # by name
        self.actions = []  # what the ledger must have
        self.steps = [*[self.add, self.speak_meanwhile, self.regenerate] * 2, self.erase]

    def add(self):
        for name, user in self._free_places():
            if self.chance.random() < 0.5:
                self._add(name, user)

    def buy(self):
        for name, user in self._free_places():
            if self.chance.random() < 0.6:
                self._buy(name, user)

    def answer(self):
        for name, user in self._asked_places():
            if self.chance.random() < 0.6:
                self._answer(name, user, self.chance.choice(["yes", "no"]))

    def speak_meanwhile(self):
        """Someone who was not asked says yes, or changes the cart, in front of another's question."""
        if others := [user for name, user in self._free_places() if name == _TOGETHER]:
            user = self.chance.choice(others)
            self._add(_TOGETHER, user) if self.chance.random() < 0.5 else self._browse(_TOGETHER, user, "yes")

    def regenerate(self):
        """The client asks for another reply: to an addition, which then counts once, or to an answer."""
        kiosk = self.conversations[_KIOSK]
        if kiosk.questions:
            if self._answer(_KIOSK, None, "yes"):
                reply = self._say(_KIOSK, None, "yes", messages=self._history_to_last_message())
                assert "answered already" in reply["message"]["content"], f"an answer was taken twice: {reply}"
        else:
            self._browse(_KIOSK, None, "look")  # An edit of a first message would be a new turn.
            before, text = kiosk.values, f"add {self._word(None)}"
            self._browse(_KIOSK, None, text)
            kiosk.values = before
            self._browse(_KIOSK, None, text, messages=self._history_to_last_message())

    def erase(self):
        """Nothing tells which part of a state is hers, so the whole state goes wherever she spoke."""
        user = self.users.pop(self.chance.randrange(len(self.users)))
        self.deployment.node.http.delete(f"/api/users/{user_id(user)}").raise_for_status()
        self.erased.add(user)
        self.users.append(next(self.numbers))
        for conversation in self.conversations.values():
            if user in conversation.speakers:
                conversation.values, conversation.questions = {}, {}
        check_erased(self.deployment, self.erased)

    def finish(self):
        for name, user in self._asked_places():
            self._answer(name, user, "yes")
        self.check()
        check_erased(self.deployment, self.erased)

    def check(self):
        self._check_ledger()
        for name, conversation in self.conversations.items():
            stored = self._stored(name)
            state = _filled(stored.get("state") or {})
            assert state == _filled(conversation.values), f"the state is not the model's: {name} has {state}"
            shown = {each["user"]: each["value"] for each in stored.get("questions") or []}
            asked = {_id(user): each for user, each in conversation.questions.items()}
            assert all(user in asked and asked[user].value == shown[user] for user in shown), f"never asked: {shown}"
            assert all(user in shown for user in asked if asked[user].claim.fate == STANDS), f"not open: {asked}"

    def _check_ledger(self):
        actions = [*map(json.loads, self.ledger.read_text().splitlines())]
        assert actions == self.actions, f"the graph has not done what it was told: {actions[-2:]}, {self.actions[-2:]}"

    def _add(self, name, user):
        self._browse(name, user, f"add {self._word(user)}")

    def _browse(self, name, user, text, **body):
        values, (verb, _, word) = self.conversations[name].values, text.partition(" ")
        reply = self._say(name, user, text, **body)
        version = self._serving_version(reply)
        self._check_reply(name, reply, version)
        self._change(name, {key: [*values.get(key, []), word] for key in version.keys if verb == "add"})

    def _buy(self, name, user):
        conversation, text = self.conversations[name], f"buy {self._word(user)}"
        reply = self._say(name, user, text)
        version = self._serving_version(reply)
        question = version.question(text, conversation.values.get("cart", []))
        if version.asks:
            assert reply.get("paused") and _content(reply) == question, f"the question is not the model's: {reply}"
            conversation.questions[user] = Question(question, self.developers.claim(version))
        else:
            self._note_action(name, reply, version, question, None)

    def _answer(self, name, user, text):
        """True if the graph has got the answer."""
        question, claim = self.conversations[name].questions.pop(user)
        fate, reply = self.developers.fate_of(claim), self._say(name, user, text)
        is_withdrawn = "withdrawn" in reply["message"]["content"]
        print(f"  {text} to version {claim.version.number}: {is_withdrawn=}")
        if is_withdrawn:
            assert fate != STANDS, f"a question was withdrawn without a cause: {question}, {reply}"
            self._check_ledger()
        else:
            assert fate != WITHDRAWN, f"an answer has reached code that was taken back: {question}"
            self._note_action(name, reply, claim.version, question, text)
        return not is_withdrawn

    def _note_action(self, name, reply, version, question, answer):
        self.actions.append([question, answer])
        self._check_ledger()
        self._check_reply(name, reply, version)
        self._change(name, {} if answer == "no" else {"cart": []})

    def _check_reply(self, name, reply, version):
        seen = {key: self.conversations[name].values.get(key, []) for key in version.keys}
        assert _content(reply) == {"version": version.number, "seen": seen}, f"the state is not the model's: {reply}"
        assert not reply.get("paused"), reply

    def _change(self, name, changes):
        """Others' questions were about the state before. The design does not say whether they outlive it."""
        conversation = self.conversations[name]
        if (values := conversation.values | changes) != conversation.values:
            conversation.values = values
            for _, claim in conversation.questions.values():
                claim.fate = max(claim.fate, EITHER)

    def _serving_version(self, reply):
        version = self.developers.versions[_content(reply)["version"]]
        assert version in self.developers.serving, f"a new run is on code that does not serve: {reply}"
        return version

    def _say(self, name, user, text, **body):
        self.conversations[name].speakers.add(user)
        who = {} if user is None else {"user": user_id(user)}
        answer = self.deployment.node.post_chat(self.developers.agent, text, name, **who, **body)
        assert answer.status_code == 200, answer.text
        return answer.json()["choices"][0]

    def _stored(self, name):
        path = f"/api/agents/{self.developers.agent}/conversations/{name}"
        return self.deployment.node.get(path, allow_empty=True, limit=1000)

    def _history_to_last_message(self):
        standing = [each for each in self._stored(_KIOSK)["messages"] if not each.get("retracted")]
        return [{"role": each["role"], "content": each["content"]} for each in standing[:-1]]

    def _free_places(self):
        places = [(_KIOSK, None), *((name, user) for user in self.users for name in (f"own-{user}", _TOGETHER))]
        return [place for place in places if place not in self._asked_places()]

    def _asked_places(self):
        return [(name, user) for name, each in self.conversations.items() for user in each.questions]

    def _word(self, user):
        return f"item{next(self.numbers)}" if user is None else f"w{user}p{next(self.numbers)}x"


def _id(user):
    return None if user is None else user_id(user)


def _content(reply):
    return json.loads(reply["message"]["content"])


def _filled(values):
    return {key: value for key, value in values.items() if value}
