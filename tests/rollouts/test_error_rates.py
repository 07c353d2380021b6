"""Seeded simulations through the real decision code, with a look after every conversation."""

import random
import statistics

import pytest

from agentsd.config.schema.rollout import RolloutConfig
from agentsd.rollouts.evidence import Decision, fails_in_a_row
from agentsd.store.rollouts import EndedTurn, Scored


def simulate(chance, metric, stable, candidate, rated):
    """The verdict, and how many conversations the candidate had until then."""
    decision, on_candidate = Decision(RolloutConfig(), rated), 0
    for _ in range(6000):
        share = decision.percent / 100
        side = chance.random() < share
        is_good = chance.random() < (candidate if side else stable)
        is_silent = metric == "feedback" and chance.random() >= rated
        decision.add(Scored(side, share, {"errors": 1, "feedback": 1} | {metric: float(is_good or is_silent)}))
        on_candidate += side
        if decision.worse or decision.is_safe:
            return "aborted" if decision.worse else "finished", on_candidate
    return "neither", on_candidate


@pytest.mark.parametrize(
    ("metric", "stable", "candidate", "rated", "wrong"),
    [
        ("feedback", 0.8, 0.8, 1, "aborted"),
        ("feedback", 0.8, 0.75, 1, "finished"),
        ("feedback", 0.8, 0.6, 1, "finished"),
        ("feedback", 0.8, 0.9, 1, "aborted"),
        ("feedback", 0.8, 0.4, 0.05, "finished"),
        ("errors", 0.99, 0.99, 0, "aborted"),
    ],
)
@pytest.mark.slow
def test_a_wrong_verdict_is_rare(metric, stable, candidate, rated, wrong, soak):
    runs = [simulate(random.Random(seed), metric, stable, candidate, rated) for seed in range(400 if soak else 10)]
    share = {end: sum(run[0] == end for run in runs) / len(runs) for end in ("aborted", "finished")}
    median = statistics.median(run[1] for run in runs)
    case = f"| {metric} | {stable:.0%}, {candidate:.0%} | {rated:.0%} |"
    print(case, f"{share['aborted']:.1%} | {share['finished']:.1%} | {median:,.0f} |")
    assert share[wrong] <= (0.05 if soak else 0.1)
    assert candidate != 0.6 or median <= 80


@pytest.mark.parametrize(
    ("turns", "aborts"),
    [("CCsCCC", True), ("CCCCCs", False), ("CCsCCcC", False), ("CCsCSCC", False), ("CsCCCV", False), ("CsCCC1", False)],
)
def test_five_failures_abort_only_while_the_stable_side_answers(turns, aborts):
    """A capital fails. `V` is a visitor without a name, and `1` the first caller again."""
    ended = [
        EndedTurn(
            "",
            "0" if it == "1" else str(at),
            "",
            "answered" if it.islower() else "outage",
            it not in "sS",
            it != "V",
            at,
        )
        for at, it in enumerate(turns)
    ]
    assert fails_in_a_row(ended) == aborts
