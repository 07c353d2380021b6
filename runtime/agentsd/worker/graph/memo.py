"""Remembers what a node's calls gave before it paused. LangGraph runs such a node again from its top.

So no tool runs twice, and the answer goes to the very text that the model wrote before the question.
"""

import contextlib
import hashlib
import json
from collections.abc import Collection, Iterable
from typing import Any

from agentsd.tools.python.encoding import Decoder, encode

Call = tuple[str, str]
"""The id of a task, and a digest of what it asked for."""


def call_of(task: str, *what: object) -> Call:
    """Identifies a call by its task, as in `outer:ID|inner:ID`, and by what it asks."""
    return task.rpartition(":")[2], hashlib.sha256(json.dumps(what, default=str).encode()).hexdigest()[:16]


class Memo:
    """The results of one run's calls."""

    def __init__(self, stored: Iterable[tuple[str, str, str]], decoder: Decoder) -> None:
        self._results: list[tuple[Call, Any]] = [((task, what), decoder.decode(it)) for task, what, it in stored]
        self._to_replay: dict[Call, list[Any]] = {}
        for call, result in self._results:
            self._to_replay.setdefault(call, []).append(result)

    def has(self, call: Call) -> bool:
        """True if this call was made before the pause, and has not been made again yet."""
        return bool(self._to_replay.get(call))

    def replay(self, call: Call) -> Any:
        """What such a call gave."""
        return self._to_replay[call].pop(0)

    def record(self, call: Call, result: Any) -> Any:
        """Keeps a call's result, and returns it."""
        self._results.append((call, result))
        return result

    def of_tasks(self, tasks: Collection[str]) -> list[tuple[str, str, str]]:
        """The results of these tasks' calls, to be stored."""
        stored = []
        for (task, what), result in [each for each in self._results if each[0][0] in tasks]:
            with contextlib.suppress(TypeError):  # Then the call is made again, as in LangGraph.
                stored.append((task, what, encode(result)))
        return stored
