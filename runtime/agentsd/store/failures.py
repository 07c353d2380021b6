"""Finds the agents whose turns keep failing. It reads the journal, so it holds after a restart and on every node."""

import asyncio
from dataclasses import dataclass

from agentsd.store.journal import Journal
from agentsd.util.shapes import Time, TypedDict

_IN_A_ROW = 3


class FailingAgent(TypedDict):
    """An agent whose turns keep failing, with its latest failure."""

    agent: str
    turns: int
    """How many have failed since its last answer."""
    error: str
    time: Time
    commit: str | None


@dataclass
class _Streak:
    has_answered: bool = False
    failures: int = 0  # since its last answer
    latest: int = 0  # the id of the last failure's entry

    @property
    def is_failing(self) -> bool:
        return self.failures >= (_IN_A_ROW if self.has_answered else 1)


class FailingAgents:
    """Counts each agent's failed turns since its last answer. Each look reads only what is new in the journal."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._streaks: dict[str, _Streak] = {}
        self._last_read = 0
        self._reading = asyncio.Lock()

    async def report(self) -> list[FailingAgent]:
        """The agents whose last three turns failed, or all that they have had, each with its latest error."""
        async with self._reading:
            await self._catch_up()
            counts = {each.latest: each.failures for each in self._streaks.values() if each.is_failing}
        return [
            {
                "agent": entry["agent"],
                "turns": counts[entry["id"]],
                "error": entry["message"],
                "time": entry["time"],
                "commit": entry["commit"],
            }
            for entry in await self._journal.entries(list(counts))
        ]

    async def _catch_up(self) -> None:
        self._last_read, outcomes = await self._journal.outcomes_after(self._last_read)
        for each in outcomes:
            streak = self._streaks.setdefault(each.agent, _Streak())
            if each.has_answered:
                streak.has_answered = True
                streak.failures = 0
            streak.failures += each.failures
            streak.latest = each.latest or streak.latest
