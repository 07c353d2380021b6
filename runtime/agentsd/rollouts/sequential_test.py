"""A sequential test by betting (after Waudby-Smith and Ramdas, arXiv 2010.09686), valid however often one looks.

Each unit gives an unbiased estimate of the candidate's gain over the stable revision. One gambler bets that the gain is
below zero, and another that it is above minus the tolerance. While a gambler is wrong, the chance that their wealth
ever grows twentyfold is at most 5%.
"""

import math
from dataclasses import dataclass, field

from agentsd.util.shapes import TypedDict

_BETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
_BETS_ON_WORSE = _BETS[2:]  # The smallest pay only on losses far within any tolerance.
ODDS = 20
_Z = 1.96


class TallyDict(TypedDict):
    """The mean of scores from 0 to 1, with its 95% interval. Without scores, all but `count` are null."""

    count: int
    mean: float | None
    low: float | None
    high: float | None


@dataclass
class Tally:
    """A count of scores from 0 to 1, and their sum."""

    count: int = 0
    total: float = 0

    def as_dict(self) -> TallyDict:
        """The count, the mean, and Wilson's 95% interval, which is wide enough for any such scores."""
        if not self.count:
            return {"count": 0, "mean": None, "low": None, "high": None}
        mean, weight = self.total / self.count, _Z**2 / self.count
        middle = (mean + weight / 2) / (1 + weight)
        half = math.sqrt(max(mean * (1 - mean), 0) * weight + weight**2 / 4) / (1 + weight)
        low, high = max(middle - half, 0.0), min(middle + half, 1.0)
        return {"count": self.count, "mean": round(mean, 4), "low": round(low, 4), "high": round(high, 4)}


@dataclass
class Comparison:
    """One metric, on both sides. With a tolerance of 0 it can only show that the candidate is worse."""

    tolerance: float
    candidate: Tally = field(default_factory=Tally)
    stable: Tally = field(default_factory=Tally)
    odds_of_worse: float = 1  # the most that each gambler has ever had
    odds_of_safe: float = 1
    _worse: list[float] = field(default_factory=lambda: [0.0] * len(_BETS_ON_WORSE))  # logarithms, one for each bet
    _safe: list[float] = field(default_factory=lambda: [0.0] * len(_BETS))

    def add(self, score: float, share: float, *, on_candidate: bool) -> None:
        """Takes in the next unit, which was assigned to the candidate with the probability `share`."""
        centre = self._centre
        gain = (score - centre) / share if on_candidate else (centre - score) / (1 - share)
        highest, lowest = max((1 - centre) / share, centre / (1 - share)), self._largest_loss(share)
        self._worse = _staked(self._worse, _BETS_ON_WORSE, -gain / highest)
        self._safe = _staked(self._safe, _BETS, (gain + self.tolerance) / lowest)
        self.odds_of_worse = max(self.odds_of_worse, _wealth(self._worse))
        self.odds_of_safe = max(self.odds_of_safe, _wealth(self._safe))
        side = self.candidate if on_candidate else self.stable
        side.count += 1
        side.total += score

    def units_until_safe(self, share: float) -> int:
        """About how many more units it takes, if the two sides are equal."""
        centre = self._centre
        edge = self.tolerance / self._largest_loss(share)
        variance = centre * (1 - centre) / (share * (1 - share)) / self._largest_loss(share) ** 2
        best = min(edge / variance, _BETS[-1])
        growth = best * edge - best**2 * variance / 2
        missing = math.log(ODDS / _wealth(self._safe)) + 1  # The best bet has only a part of the stake.
        return 0 if self.odds_of_safe >= ODDS else math.ceil(missing / growth)

    @property
    def _centre(self) -> float:
        return (0.5 + self.candidate.total + self.stable.total) / (1 + self.candidate.count + self.stable.count)

    def _largest_loss(self, share: float) -> float:
        return max(self._centre / share, (1 - self._centre) / (1 - share))


def _staked(logarithms: list[float], bets: tuple[float, ...], payoff: float) -> list[float]:
    return [each + math.log1p(bet * payoff) for each, bet in zip(logarithms, bets, strict=True)]


def _wealth(logarithms: list[float]) -> float:
    return sum(math.exp(min(max(each, -300), 300)) for each in logarithms) / len(logarithms)
