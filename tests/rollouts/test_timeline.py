"""A rollout's scores over time."""

from agentsd.rollouts.running_rollout import Timeline
from agentsd.rollouts.sequential_test import Comparison


def test_a_timeline_stays_small_and_ends_with_the_latest_scores():
    timeline, metric = Timeline(), Comparison(0.05)
    for units in range(1, 5002):
        metric.add(1, 0.5, on_candidate=units % 2 == 0)
        timeline.add(units, units, 0.5, {"errors": metric})
    points = timeline.report()
    assert [point["units"] for point in points] == [*range(64, 5001, 64), 5001]
    assert [points[at]["metrics"]["errors"]["stable"]["count"] for at in (0, -1)] == [32, 2501]
