"""Seeded simulations of the verdicts, with a model that varies. `--soak` prints the manual's tables."""

import random
import re
from collections import Counter

import pytest

from agentsd.checks.runner import Checked
from agentsd.config.cases.case_file import Case
from agentsd.conversation.message import Message
from agentsd.conversation.usage import Usage
from agentsd.evals.comparison import Comparison
from agentsd.evals.sign_test import LEVEL, level_of_try, sign_test
from agentsd.models.base import Answer
from agentsd.models.echo import Echo
from evals.desk import CASES, EVALS, LESSONS, PARTS, POLICY, table

CASE = Case(say="any", expect={"equals": "any"})


class Varying:
    """A model that passes an easy case 9 times in 10, and a hard one once. A revision is the set that it finds easy."""

    def __init__(self, chance, count):
        self.chance, self.count = chance, count
        self.easy = {n for n in range(count) if chance.random() < 0.6}

    def shifted(self, points):
        """A revision that is so many points better on average. It also swaps 5% of the cases each way."""
        gained, lost = 0.05 + max(points, 0) / 80, 0.05 + max(-points, 0) / 80
        stays = {n for n in self.easy if self.chance.random() > lost / 0.6}
        return stays | {n for n in range(self.count) if n not in self.easy and self.chance.random() < gained / 0.4}

    def results(self, easy):
        return [self.chance.random() < (0.9 if n in easy else 0.1) for n in range(self.count)]

    async def run(self, subjects, cases, on_results):
        for results in zip(*subjects, strict=True):
            await on_results(CASE, [Checked("passed" if each else "failed") for each in results])

    async def verdict(self, before, after, level=LEVEL):
        return (await Comparison("bot", "quiz", 0.3, level).run(self, before, after, ()))["verdict"]


def at_most(share, runs):
    """The bound, with three standard errors for chance."""
    return share + 3 * (share * (1 - share) / runs) ** 0.5


def test_the_sign_test_is_exact_and_all_tries_share_one_level():
    assert [sign_test(*each) for each in [(0, 0), (5, 0), (7, 1), (3, 3)]] == [1, 1 / 32, 9 / 256, 42 / 64]
    assert sign_test(5100, 4900) == pytest.approx(0.0233, abs=1e-4)
    assert 0.0499 < sum(map(level_of_try, range(1, 1000))) < LEVEL


@pytest.mark.parametrize("count", [30, *(pytest.param(each, marks=pytest.mark.slow) for each in (100, 300))])
async def test_wrong_verdicts_are_rare(count, soak):
    runs, chance = 2000 if soak else 100, random.Random(count)
    for name, points in (("equal", 0), ("10 points worse", -10), ("10 points better", 10)):
        verdicts = Counter()
        for _ in range(runs):
            model = Varying(chance, count)
            verdicts[await model.verdict(model.results(model.easy), model.results(model.shifted(points)))] += 1
        print(f"| {count} | {name} |", *(f"{verdicts[each] / runs:.1%} |" for each in ("better", "unclear", "worse")))
        wrong = ["better"] * (points <= 0) + ["worse"] * (points >= 0)
        assert all(verdicts[each] / runs <= at_most(LEVEL, runs) for each in wrong)
        assert count < 300 or not points or verdicts["unclear"] / runs < 0.2


@pytest.mark.slow
async def test_twenty_tries_on_one_baseline_are_as_safe_as_one(soak):
    runs, chance, lucky = 2000 if soak else 100, random.Random(1), Counter()
    for _ in range(runs):
        model = Varying(chance, 100)
        before, tries = model.results(model.easy), [model.results(model.shifted(0)) for _ in range(20)]
        for name, level in (("counted", level_of_try), ("uncounted", lambda _: LEVEL)):
            verdicts = [await model.verdict(before, after, level(number)) for number, after in enumerate(tries, 1)]
            lucky[name] += "better" in verdicts
    print({name: f"{count / runs:.1%}" for name, count in lucky.items()})
    assert lucky["counted"] / runs <= at_most(LEVEL, runs) < lucky["uncounted"] / runs


@pytest.mark.slow
async def test_improve_again_and_again_finds_no_gain_where_there_is_none(agents, start, monkeypatch, soak):
    """The whole of `improve`, with a model for which each text is as good as any other."""

    async def ask(_, prompt, on_text):
        asked = re.fullmatch(r"question (\d+)\?", prompt.messages[-1].content)
        if not asked:
            return Answer(Message("assistant", f"```\nIdea {next(ideas)}.\n```"), Usage())
        is_easy = random.Random(asked[1]).random() < 0.6
        passes = random.Random(f"{prompt.system} {asked[1]}").random() < (0.9 if is_easy else 0.1)
        return Answer(Message("assistant", f"answer-{asked[1]}" if passes else "no idea"), Usage())

    runs, ideas, lucky, tried = 100 if soak else 3, iter(range(10**9)), 0, 0
    monkeypatch.setattr(Echo, "ask", ask)
    agents.write(POLICY, "Be fair.")
    agents.write(LESSONS, "")
    for run in range(runs):
        agents.write(f"bot-{run}.yaml", PARTS + EVALS.replace(CASES, f"evals/{run}.csv"))
        agents.write(f"evals/{run}.csv", table(range(run * 200, run * 200 + 200)))
    runtime = await start()
    for run in range(runs):
        ends = [await runtime[f"bot-{run}"].improve(max_calls=300) for _ in range(5)]
        tried += sum(bool(end["evidence"]) for end in ends)
        lucky += any(end["proposal"] for end in ends)
    print(f"{lucky} of {runs} agents got a proposal, from {tried} tries on held-out cases")
    assert tried and lucky / runs <= at_most(LEVEL, runs)
