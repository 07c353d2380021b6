"""The lengths of conversations, kept in memory so that neither a turn nor a status has to ask the database."""

from collections import Counter, defaultdict
from collections.abc import Iterable


class Lengths:
    """Each conversation's length, and for each agent how many conversations have each length.

    A cluster's node knows only some of the former, and is told the latter.
    """

    def __init__(self) -> None:
        self._each: dict[str, dict[str, int]] = defaultdict(dict)
        self._counts: dict[str, Counter[int]] = defaultdict(Counter)

    def of(self, agent: str, name: str) -> int:
        """A conversation's length. It is 0 if none is known by that name."""
        return self._each.get(agent, {}).get(name, 0)

    def counts(self, agent: str) -> Counter[int]:
        """How many of an agent's conversations have each length."""
        return +self._counts.get(agent, Counter())

    def load(self, each: Iterable[tuple[str, str, int]], counts: Iterable[tuple[str, int, int]]) -> None:
        """Replaces all that is known, with rows of agent, name and length, and of agent, length and count."""
        self._each.clear()
        self._counts.clear()
        for agent, name, length in each:
            self._each[agent][name] = length
        for agent, length, count in counts:
            self._counts[agent][length] = count

    def change(self, agent: str, name: str, old: int, new: int) -> None:
        """Notes that a conversation has gone from one length to another. With 0 it did, or does, not exist."""
        counts = self._counts[agent]
        for length, step in ((old, -1), (new, 1)):
            counts[length] += step
            if not (length and counts[length]):
                del counts[length]
        if new:
            self._each[agent][name] = new
        else:
            self._each[agent].pop(name, None)

    def rename(self, old: str, new: str) -> Iterable[str]:
        """Moves an agent's conversations to its new name, and returns theirs."""
        self._each[new], self._counts[new] = self._each.pop(old, {}), self._counts.pop(old, Counter())
        return self._each[new]
