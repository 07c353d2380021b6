"""The model of a web app's conversations, and the checks that hold the product to it."""

import itertools
import json
import re
from dataclasses import dataclass, field
from time import monotonic, sleep

from reference_model.web_clients import Client, is_all_of
from reference_model.web_shop import DONE, FORGED, account_of
from support.daemon import CHAT_TOKEN
from support.waiting import PATIENCE

WAITING, RAN, DECLINED = "waiting", "done", "declined"


@dataclass(eq=False)
class Call:
    tool: str
    order: str
    id: str = ""
    tool_call_id: str = ""
    arguments: dict | None = None  # as shown to whoever decides
    state: str = WAITING
    is_stale: bool = False


@dataclass(eq=False)
class Turn:
    text: str = ""  # hers; an outcome's turn and a person's have none
    reply: str = ""
    id: str | None = None  # of her message, where the protocol has one
    person: str | None = None
    calls: list = field(default_factory=list)
    outcome_of: Call | None = None
    is_heard: bool = False  # by a person

    @property
    def waiting(self):
        """For her, and not for an operator."""
        return [call for call in self.calls if call.state == WAITING and call.tool != "refund"]


@dataclass(eq=False)
class Chat:
    user: int
    name: str
    is_backends: bool  # It was begun by a backend, so other users' backends find the id taken.
    turns: list = field(default_factory=list)
    calls: list = field(default_factory=list)  # also of turns that were taken back
    handoff: dict | None = None

    @property
    def waiting(self):
        return [call for turn in self.turns for call in turn.waiting]

    def decline_all(self):
        for call in self.waiting:
            call.state = DECLINED

    def add_from_a_person(self, turn):
        """A reply, or the handing back. The person has read the turn before it."""
        self.turns[-1].is_heard = True
        self.turns.append(turn)

    def tell_the_model(self, call):
        """Of a call that is settled. Returns the reply, of which there is none in a hand-off."""
        if call.tool == "refund" or call not in self.turns[-1].calls:
            self.turns.append(Turn(outcome_of=call))
        self.turns[-1].is_heard |= bool(self.handoff)
        if not self.turns[-1].waiting and not self.handoff:
            self.turns[-1].reply = DONE
        return self.turns[-1].reply

    def as_seen(self):
        said = [((turn.text, "user", None), (turn.reply, "assistant", turn.person)) for turn in self.turns]
        calls = [call for turn in self.turns for call in (*turn.calls, turn.outcome_of) if call]
        return {
            "messages": [each for each in itertools.chain(*said) if each[0]],
            "waiting": {call.id: call.arguments for call in self.waiting},
            "cancellations": {call.order: call.state for call in calls if call.tool == "cancel_order"},
            "handoff": self.handoff,
        }


class Chats:
    def __init__(self, deployment, provider, ledger):
        self.deployment, self.provider, self.ledger = deployment, provider, ledger
        self.all = {}  # by user and name
        self.runs = []  # what the ledger must have
        self.numbers, self.prompts_checked = itertools.count(3), 0

    def word(self, user):
        return f"w{user}p{next(self.numbers)}x"

    def calls(self, tools, is_waiting=True):
        every = ((chat, call) for chat in self.all.values() for call in chat.calls)
        return [(chat, call) for chat, call in every if call.tool in tools and (call.state == WAITING) == is_waiting]

    def run(self, chat, call):
        call.state = RAN
        self.runs.append(call.arguments | {"account": account_of(chat.user)})

    def settle(self, chat):
        """Waits for what an operator's decision or a stale call brings about after its request is answered."""
        deadline = monotonic() + PATIENCE / 3
        while (self._stored(chat), self._ran()) != (chat.as_seen(), self.runs) and monotonic() < deadline:
            sleep(0.02)

    def check(self):
        self.check_runs()
        self.check_prompts()
        for chat in self.all.values():
            stored, expected = self._stored(chat), chat.as_seen()
            assert stored == expected, f"her conversation is not the model's: {chat.name}\n{stored}\n{expected}"

    def check_runs(self):
        ran = self._ran()
        assert ran == self.runs, f"the tools have not run once for each yes: {ran[-2:]}, {self.runs[-2:]}"

    def check_prompts(self):
        new = self.provider.requests[self.prompts_checked :]
        self.prompts_checked += len(new)
        for body in new:
            prompt = json.dumps(body["messages"])
            assert FORGED not in prompt, f"something forged has reached the model: {prompt}"
            said = [word for each in body["messages"] if each["role"] == "user" for word in _said_in(each["content"])]
            [chat] = [each for each in self.all.values() if any(said[-1] in turn.text for turn in each.turns)]
            assert is_all_of(chat.user, prompt), f"the model got another user's words: {prompt}"
            assert not chat.handoff or "hand_off" in chat.turns[-1].text, (
                f"the model was called in a hand-off: {prompt}"
            )
            assert said == _said_in(" ".join(each.text for each in chat.turns)), f"not what she has said: {prompt}"
            promised = [turn.reply for turn in chat.turns if turn.person]
            assert all(each in prompt for each in promised), f"the model lacks a person's words: {prompt}"
            told = set(re.findall(r"has (?:cancelled|refunded) (\S+)", prompt))
            ran = {call.order for call in chat.calls if call.state == RAN and call.tool != "open_page"}
            standing = ran & {call.order for turn in chat.turns for call in turn.calls}
            assert standing <= told <= ran, f"the model was not told what has run: {prompt}"

    def _ran(self):
        return [*map(json.loads, self.ledger.read_text().splitlines())]

    def _stored(self, chat):
        backend = Client(self.deployment, chat.user, CHAT_TOKEN, is_backend=True)
        answer = backend.conversations(name=chat.name, limit=200)
        assert answer.is_success, f"her conversation is gone: {answer.text}"
        seen = answer.json()
        parts = [part for each in seen["messages"] for part in each["parts"] if part.get("name") == "cancel_order"]
        orders = {call.id: call.order for call in chat.calls}  # A later turn tells an outcome under the call's id.
        states = {it.get("arguments", {}).get("order") or orders[it["tool_call_id"]]: it["state"] for it in parts}
        return {
            "messages": [(it["content"], it["role"], it.get("name")) for it in seen["messages"] if it["content"]],
            "waiting": {each["id"]: each["arguments"] for each in seen["waiting"]},
            "cancellations": states,
            "handoff": seen["handoff"],
        }


def _said_in(text):
    """The words that begin her messages. In a call or a result, no colon follows a word."""
    return re.findall(r"(w\d+p\d+x):", text)
