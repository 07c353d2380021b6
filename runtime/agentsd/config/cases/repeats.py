"""Finds the cases of a file that repeat or contradict earlier ones."""

import struct
from collections import defaultdict
from typing import Any, NamedTuple

from agentsd.config.cases.case_file import comparable, input_hash
from agentsd.config.overlay import digest
from agentsd.config.schema.checks import listed
from agentsd.config.schema.section import Located
from agentsd.errors import ConfigError

MOST_CASES = 100_000
_RECORD = struct.Struct("=8sI8s")  # a digest, and what `_Earlier` has


class _Earlier(NamedTuple):
    line: int
    answer: bytes  # a digest


class _ByDigest:
    """Earlier cases by a digest. Each takes 20 bytes, where a dict would take 200, and leave the heap that large."""

    def __init__(self) -> None:
        self._records: dict[int, bytearray] = defaultdict(bytearray)  # by their first byte

    def add(self, key: str, case: _Earlier) -> _Earlier | None:
        """Keeps a case, unless an earlier one has its key. Then it returns that one."""
        packed = bytes.fromhex(key)
        records = self._records[packed[0]]
        if (at := records.find(packed)) >= 0:
            return _Earlier(*_RECORD.unpack_from(records, at)[1:])
        records += _RECORD.pack(packed, *case)
        return None


class SeenCases:
    """The cases of a file so far, by their lines."""

    def __init__(self) -> None:
        self.count = 0  # without the repeated
        self.warnings: list[ConfigError] = []
        self._questions, self._ids = _ByDigest(), _ByDigest()
        self._rows = 0

    def add(self, row: Located, case: dict[str, Any]) -> bool:
        """Gives the case an id if it has none. False if it repeats an earlier one."""
        self._rows += 1
        if self._rows > MOST_CASES:
            raise row.error((), f"more than the limit of {MOST_CASES:,} cases")
        expect = dict(case["expect"])
        answer = digest(sorted(map(comparable, listed(expect.pop("equals", [])))))
        question = digest([input_hash(case["say"]), expect, case.get("tool_results"), case.get("user")])
        this = _Earlier(row.error((), "").line or 0, bytes.fromhex(answer))
        if earlier := self._questions.add(question, this):
            if earlier.answer != this.answer:
                raise row.error((), f"line {earlier.line} has the same input, and expects another answer")
            self.warnings = self.warnings or [row.error((), f"the same case as on line {earlier.line}; it counts once")]
            return False
        if earlier := self._ids.add(digest(case.setdefault("id", question[:12])), this):
            raise row.error((), f"line {earlier.line} has the same id")
        self.count += 1
        return True
