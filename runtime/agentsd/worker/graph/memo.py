"""Remembers a node's calls across a pause, since LangGraph then runs the node again from its top.

So no tool runs twice, and an answer goes to the very call that asked, and to the text that the model wrote before.
"""

import contextlib
import hashlib
import json
import threading
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from agentsd.tools.python.encoding import Decoder, encode


@dataclass
class Call:
    """What is known of one call of a model or a tool."""

    task: str  # its id
    key: str  # tells it from the task's other calls
    output: list[Any] = field(default_factory=list)  # once it has ended
    answers: list[Any] = field(default_factory=list)  # to the questions that it has asked
    subgraphs: list[int] = field(default_factory=list)  # the numbers that its task gave those that it ran
    question: str | None = None  # the id of the one that is open

    def ended(self, output: Any) -> Any:
        """Keeps its output, and returns that."""
        self.output = [output]
        return output


class Memo:
    """The calls of one run. Any thread may use it."""

    def __init__(self, stored: Iterable[str] = (), decoder: Decoder | None = None) -> None:
        calls = (Call(**(decoder or Decoder()).decode(each)) for each in stored)
        self._calls = {(call.task, call.key): call for call in calls}
        self._made: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()

    def call(self, task: str, *what: object) -> Call:
        """The call that a task, as in `outer:ID|inner:ID`, makes now. `what` is all that it asks for."""
        task, asked = task.rpartition(":")[2], json.dumps(what, default=str)
        with self._lock:
            self._made[task, asked] += 1
            key = hashlib.sha256(f"{self._made[task, asked]} {asked}".encode()).hexdigest()[:16]
            return self._calls.setdefault((task, key), Call(task, key))

    def take_answer(self, question: str, answer: Any) -> None:
        """Gives an answer to the call that has asked for it, if a call has."""
        for call in (each for each in self._calls.values() if each.question == question):
            call.answers, call.question = [*call.answers, answer], None

    def of_tasks(self, tasks: Collection[str]) -> list[str]:
        """These tasks' calls, to be stored."""
        stored = []
        for call in [each for each in self._calls.values() if each.task in tasks]:
            with contextlib.suppress(TypeError):  # Then the call is made again, as in LangGraph.
                stored.append(encode(vars(call)))
        return stored
