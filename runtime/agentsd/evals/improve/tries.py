"""`Tries`: how often an agent's held-out cases have been tried. Each further try must bring more evidence."""

from collections.abc import Sequence
from statistics import median_high
from typing import Any

from agentsd.store.agent_state import AgentState

_KEY = "improve"
_REMEMBERED = 1000  # cases


class Tries:
    """It counts for each of a sample of the cases, so the count begins afresh only once most of them are new."""

    def __init__(self, state: AgentState, agent: str) -> None:
        self._state, self._agent = state, agent

    async def load(self) -> None:
        """Learns of the runs of other processes."""
        await self._state.load(self._agent)

    @property
    def searches(self) -> int:
        """How many searches have come to an end. It seeds the next, so one that was interrupted takes the same way."""
        return int(_filled(self._state.get(self._agent, _KEY))["searches"])

    def next_number(self, sample: Sequence[str]) -> int:
        """Which try on these cases the next would be, unless it takes up the last."""
        return _next_number(_filled(self._state.get(self._agent, _KEY)), sample)

    async def begin(self, sample: Sequence[str], tried: str) -> int:
        """Counts a try, and returns its number. `tried` names the two revisions: the last try again is no new one."""

        def count(stored: Any) -> Any:
            known = _filled(stored)
            if known["last"] == tried:
                return known
            cases = {key: it for key, it in known["cases"].items() if key not in sample}
            cases |= {key: known["cases"].get(key, 0) + 1 for key in sample}
            kept = dict([*cases.items()][-_REMEMBERED:])
            return known | {"cases": kept, "last": tried, "number": _next_number(known, sample)}

        return int(count(await self._state.update(self._agent, _KEY, count))["number"])

    async def end_search(self) -> None:
        """Has the next search take another way."""
        await self._state.update(self._agent, _KEY, lambda it: _filled(it) | {"searches": _filled(it)["searches"] + 1})


def _filled(stored: Any) -> dict[str, Any]:
    return {"searches": 0, "cases": {}, "last": None, "number": 0, **(stored or {})}


def _next_number(known: dict[str, Any], sample: Sequence[str]) -> int:
    return 1 + int(median_high([known["cases"].get(key, 0) for key in sample] or [0]))
