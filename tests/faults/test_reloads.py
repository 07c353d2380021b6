"""Reloads and rollbacks of a real daemon, while its conversations wait for the model.

Every part of a revision carries a mark. The model says which marks it was shown, and its tools say which they have,
so the stored conversations tell what each call ran on.
"""

import contextlib
import json
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

from agentsd.config.schema.tools import META_TOOL_NAMES
from agentsd.tools.code.sandbox import _WORKERS
from faults.forked import Forked, needs_proc
from support.changing import DONE, base
from support.directory import modify
from support.provider import Answer, by_default, system_prompt
from support.waiting import wait_for

pytestmark = needs_proc

SERVER = str(Path(__file__).parents[1] / "mcp_servers" / "small.py")
KINDS = ["reload", "reload", "save", "rollback", "rollback last", "rollback to"]
SETTINGS = {"AGENTSD_SETTLE_SECONDS": "0.01", "AGENTSD_RESCAN_SECONDS": "0.2", "AGENTSD_CODE_TIMEOUT": "60"}
SPARE_MEBIBYTES = 12


class Size(NamedTuple):
    conversations: int
    rounds: int
    changes: int  # in each round
    changes_per_server: int
    longest_call: int  # how many changes may land while the model thinks


FULL, QUICK, TINY = Size(100, 10, 100, 20, 50), Size(6, 2, 6, 3, 5), Size(2, 2, 1, 1, 1)


class Marks(NamedTuple):
    edition: int
    server: int
    instructions: str

    def shown(self):
        tools = {"edition": f"Edition {self.edition}.", "pid": "steady", f"server_{self.server}": "changing"}
        return {"model": f"stand-in-{self.edition}", "instructions": self.instructions, "tools": tools}


class Held(NamedTuple):
    mebibytes: float
    descriptors: int
    children: int


class Storm:
    def __init__(self, agents, provider, size):
        self.agents, self.provider, self.size = agents, provider, size
        self.chance, self.thinking = random.Random(7), random.Random(8)
        self.daemon = Forked(agents, env=SETTINGS)
        self.served = {}  # marks by commit, in the order in which they went live
        self.restored = set()  # commits that went live without waiting for their server
        self.answered = defaultdict(list)  # by conversation: question, answer and commit
        self.progress, self.storming, self.waiting = threading.Condition(), False, set()
        self.counts, self.held, self.number = Counter(), [], 0
        provider.respond = self.respond

    def start(self):
        self.save(first := Marks(0, 0, "Base 0."))
        self.agents.init().commit()
        self.daemon.start().http.timeout = 600  # A turn lasts as long as the changes that its model calls wait for.
        self.landed(self.daemon.status("bot")["commit"], first)

    def save(self, marks):
        def server(token, tool):
            env = {"TRAITS": "", "PLACE": str(self.agents.path.parent), "API_TOKEN": token}
            return {"command": sys.executable, "args": ["-IS", SERVER, tool], "env": env, "tools": [tool]}

        code = f"def run():\n    return 'Edition {marks.edition}.'\n"
        sections = {
            "model": {"name": f"openai:stand-in-{marks.edition}", "base_url": self.provider.url, "max_retries": 0},
            "conversation_max_messages": 12,
            "tools": {"edition": {"description": f"Edition {marks.edition}.", "code": code}},
            "mcp_servers": {
                "steady": server("steady", "pid"),
                "changing": server("changing", f"server_{marks.server}"),
            },
        }
        text = base(marks.instructions) + "".join(f"{key}: {json.dumps(value)}\n" for key, value in sections.items())
        self.agents.write("../saving", text).replace(self.agents / "bot.yaml")

    def respond(self, body):
        """A turn is two model calls, and the first asks for every tool that it is shown."""
        asked = next(message["content"] for message in reversed(body["messages"]) if message["role"] == "user")
        if asked.startswith("/"):
            return by_default(body)
        with self.progress:
            due = len(self.served) + self.thinking.randint(1, self.size.longest_call)
            self.waiting.add(asked)
            self.progress.wait_for(lambda: len(self.served) >= due or not self.storming)
            newest = len(self.served) - 1
        functions = (tool["function"] for tool in body["tools"] if tool["function"]["name"] not in META_TOOL_NAMES)
        tools = {each["name"]: each["description"].removeprefix("Uses ") for each in functions}
        shown = {"model": body["model"], "instructions": system_prompt(body).partition("\n")[0], "tools": tools}
        calls = [(name, {}) for name in tools] if body["messages"][-1]["role"] == "user" else []
        return Answer(json.dumps({"shown": shown, "newest": newest}, separators=(",", ":")), calls)

    def say(self, text, conversation, stream=False):
        response = self.daemon.post_chat("bot", text, conversation, stream=stream)
        assert response.status_code == 200, f"a request failed: {response.text}"
        if not stream:
            return response.json()["choices"][0]["message"]["content"], response.json()["system_fingerprint"]
        *events, last = (
            line.removeprefix("data: ") for line in response.text.splitlines() if line.startswith("data: ")
        )
        assert last == "[DONE]", f"a request failed: {last}"
        chunks = [json.loads(event) for event in events]
        answer = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
        return answer.rpartition("\n\n")[2], chunks[-1]["system_fingerprint"]

    def converse(self, index):
        turns = self.answered[name := f"user-{index}"]
        while self.storming:
            question = f"Question {len(turns)} of {name}."
            turns.append((question, *self.say(question, name, stream=index % 4 == 3)))

    def post(self, action, **body):
        response = self.daemon.http.post(f"/api/agents/bot/{action}", json=body)
        assert response.status_code == 200, f"a request failed: {response.text}"
        return response.json()["commit"]

    def landed(self, commit, marks):
        assert commit not in self.served, "a change did not go live"
        with self.progress:
            self.served[commit] = marks
            self.progress.notify_all()

    def change(self):
        self.number += 1
        before, now = next(reversed(self.served.items()))
        others = [commit for commit, marks in [*self.served.items()][-10:] if marks.edition != now.edition]
        new_server = self.number % self.size.changes_per_server == 0
        kind = "reload" if new_server or not others else self.chance.choice(KINDS)
        if kind == "rollback to":
            new = self.served[target := self.chance.choice(others)]
            commit = self.post("rollback", to=target)
        elif kind.startswith("rollback"):
            answer, commit = self.say(modify(f"Self {self.number}."), "changes")
            assert answer.endswith(DONE), answer
            self.landed(commit, now._replace(instructions=f"Self {self.number}."))
            self.counts["self-changes"] += 1
            new = now if kind == "rollback last" else now._replace(instructions=f"Base {now.edition}.")
            commit = self.post("rollback", last=kind == "rollback last")
        else:
            self.save(new := Marks(self.number, self.number if new_server else now.server, f"Base {self.number}."))
            if kind == "save":
                wait_for(lambda: self.daemon.status("bot")["commit"] != before)
            commit = self.post("reload") if kind == "reload" else self.daemon.status("bot")["commit"]
        if kind == "rollback to" and new.server != now.server:
            self.restored.add(commit)
            wait_for(lambda: self.daemon.status("bot")["mcp_servers"]["changing"]["state"] == "up")
        self.landed(commit, new)
        self.counts["rollbacks" if kind.startswith("rollback") else "reloads"] += 1
        self.counts["changes of server"] += new.server != now.server

    def round(self):
        """Every conversation is in a model call before the first change, and has its answer after the last."""
        self.storming, self.waiting = True, set()
        with ThreadPoolExecutor(self.size.conversations) as pool:
            talking = [pool.submit(self.converse, index) for index in range(self.size.conversations)]
            try:
                wait_for(lambda: len(self.waiting) == len(talking) or any(each.done() for each in talking), 90)
                for _ in range(self.size.changes):
                    self.change()
            finally:
                with self.progress:
                    self.storming = False
                    self.progress.notify_all()
        for each in talking:
            each.result()

    def children(self, program):
        return [pid for pid, command in self.daemon.children().items() if program in command]

    def measure(self):
        """At rest. HTTP connections and the sandbox's workers are pooled, so they are held to their bounds instead."""
        workers, connections = self.children("monty\0"), self.daemon.connections()
        descriptors = self.daemon.descriptors(not_for=workers)
        kept = [each for each in descriptors if each not in connections]
        assert len(descriptors) - len(kept) <= 3 * (self.size.conversations + 1), "connections pile up"
        assert len(workers) <= _WORKERS, "the sandbox's workers pile up"
        return Held(self.daemon.mebibytes(), len(kept), len(self.daemon.children().keys() - workers))

    def run(self, patience):
        self.start()
        for _ in range(self.size.rounds):
            self.round()
            with contextlib.suppress(AssertionError):  # A server that stays shows in the figures.
                wait_for(lambda: len(self.children(SERVER)) == 2, patience)
            samples = [time.sleep(0.05) or self.measure() for _ in range(3)]  # A rescan has files open for a moment.
            self.held.append(Held(*map(min, *samples)))

    def calls(self):
        """Each model call, as its stored message with the results of its tools, and the call before it."""
        for name, answered in self.answered.items():
            turns, calls = defaultdict(list), []
            for message in self.daemon.transcript("bot", name):
                turns[message["turn"]].append(message)
                if message["role"] == "assistant":
                    calls.append(message | json.loads(message["content"]) | {"results": {}})
                elif message["role"] == "tool":
                    names = {call["id"]: call["function"]["name"] for call in calls[-1]["tool_calls"]}
                    calls[-1]["results"][names[message["tool_call_id"]]] = message["content"]
            whole = [(turn[0]["content"], turn[-1]["content"], turn[-1]["commit"]) for turn in turns.values()]
            assert whole == answered, "an answered turn is lost"
            yield from zip(calls, [None, *calls], strict=False)

    def check_calls(self):
        order, steady = {commit: index for index, commit in enumerate(self.served)}, set()
        for call, previous in self.calls():
            marks, results = self.served[call["commit"]], call["results"]
            expected, server = marks.shown(), f"server_{marks.server}"
            if call["commit"] in self.restored and server not in call["shown"]["tools"]:
                del expected["tools"][server]
                self.counts["calls before a restored server was up"] += 1
            assert call["shown"] == expected, "a model call mixes revisions"
            if call.get("tool_calls"):
                steady.add(results.pop("pid"))
                answers = {"edition": f"Edition {marks.edition}.", server: f"ran {server}"}
                wanted = {name: text for name, text in answers.items() if name in expected["tools"]}
                assert results == wanted, "a tool ran on another revision than its model call"
            assert not previous or order[call["commit"]] >= previous["newest"], "a model call used an old revision"
            self.counts["model calls"] += 1
            self.counts["calls that a change overtook"] += order[call["commit"]] < call["newest"]
        assert len(steady) == 1, "a server that no change touched was started again"
        assert self.counts["calls that a change overtook"]

    def check_flat(self, figure):
        """Caches and pools fill during the first third."""
        warm, *later = (getattr(held, figure) for held in self.held[(len(self.held) - 1) // 3 :])
        assert max(later) <= warm + SPARE_MEBIBYTES * (figure == "mebibytes"), f"{figure} grow: {self.held}"

    def report(self):
        self.counts["answered turns"] = sum(map(len, self.answered.values()))
        counts = ", ".join(f"{count} {what}" for what, count in sorted(self.counts.items()))
        print(f"{self.size.conversations} conversations: {counts}")
        for figure in Held._fields:
            print(f"{figure} after each round:", *(round(getattr(held, figure)) for held in self.held))


@pytest.fixture
def storm(agents, provider):
    with contextlib.ExitStack() as stack:

        def storm(size, *defects):
            storm = Storm(agents, provider, size)
            stack.callback(storm.daemon.close)
            storm.daemon.defects = defects
            storm.run(patience=0 if defects else 30)
            return storm

        yield storm


@pytest.mark.slow
def test_reloads_and_rollbacks_under_traffic(storm, soak):
    done = storm(FULL if soak else QUICK)
    done.check_calls()
    done.report()
    for figure in Held._fields:
        done.check_flat(figure)
    assert len(done.children(SERVER)) == 2


@pytest.mark.slow
def test_a_daemon_that_mixes_revisions_and_leaks_is_caught(storm):
    done = storm(TINY, "runs the newest tools", "keeps retired servers", "hoards memory")
    with pytest.raises(AssertionError, match="a tool ran on another revision"):
        done.check_calls()
    for figure in Held._fields:
        with pytest.raises(AssertionError, match=f"{figure} grow"):
            done.check_flat(figure)
