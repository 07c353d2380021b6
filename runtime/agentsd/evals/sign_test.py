"""The exact sign test, and the levels at which it is made."""

from agentsd.history.evidence import Verdict

LEVEL = 0.05
_FIRST_TRY = 0.04


def sign_test(wins: int, losses: int) -> float:
    """The chance of at least so many wins, if wins and losses are equally likely."""
    total, ways, term = wins + losses, 0, 1
    for lost in range(losses + 1):
        ways += term
        term = term * (total - lost) // (lost + 1)
    return ways / (1 << total)


def verdict_of(fixed: int, broken: int, unchecked: int, level: float) -> Verdict:
    """A verdict that holds even if every unchecked case would have gone against it."""
    if fixed > broken + unchecked and sign_test(fixed, broken + unchecked) <= level:
        return "better"
    if broken > fixed + unchecked and sign_test(broken, fixed + unchecked) <= level:
        return "worse"
    return "unclear"


def level_of_try(number: int) -> float:
    """The level for the first, second or a later try on the same held-out cases. All of them add up to `LEVEL`."""
    return _FIRST_TRY if number == 1 else (LEVEL - _FIRST_TRY) / (number * (number - 1))
