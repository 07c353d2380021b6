"""Seeded walks of a graph that keeps a cart and asks questions, while its code changes under them."""

import contextlib
import itertools
import random

import pytest

from reference_model import cart
from reference_model.defects import GRAPH_DEFECTS
from reference_model.deployments import Cluster, Following, LargerRepository, WorkTree
from reference_model.developers import Developers
from reference_model.shoppers import Shoppers

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def _steps(developers, shoppers, chance, count, defect):
    """The developers' stories in shuffled rounds, with questions before each step and some answers at the end."""
    stories = developers.stories
    if defect:  # It is found sooner by the stories that concern it.
        step = GRAPH_DEFECTS[defect].found_by
        own = [[each] for each in shoppers.steps]
        stories = [story for story in (*stories, *own) if any(each.__func__ is step for each in story)]
    yield shoppers.add
    rounds = (story for _ in itertools.count() for story in chance.sample(stories, len(stories)))
    for story in itertools.islice(rounds, count):
        for change in story:
            yield from (shoppers.buy, change)
        yield from (shoppers.answer, chance.choice(shoppers.steps))


@pytest.fixture
def walk(request, provider, tmp_path):
    def walk(kind, seed, stories, defect=None):
        chance, ledger = random.Random(seed), tmp_path / "ledger.jsonl"
        ledger.touch()
        options = {"env": {"LEDGER": str(ledger)}, "prepare": defect and ["reference_model.defects:plant", defect]}
        database = [request.getfixturevalue("postgres")] if kind is Cluster else []
        with contextlib.closing(kind(tmp_path, cart.files(provider), chance, options, *database)) as deployment:
            developers = Developers(deployment, chance)
            shoppers = Shoppers(deployment, developers, chance, ledger)
            for step in _steps(developers, shoppers, chance, stories, defect):
                print(step.__name__)
                step()
                shoppers.check()
            shoppers.finish()
            assert all("Traceback" not in node.output for node in deployment.nodes), deployment.node.output

    return walk


@pytest.mark.parametrize("kind", [WorkTree, LargerRepository, Following, Cluster])
def test_state_and_questions_outlive_changes_of_code(walk, soak, kind, seed):
    walk(kind, seed, stories=20 if soak else 10 if kind is WorkTree else 4)


@pytest.mark.parametrize("defect", GRAPH_DEFECTS)
def test_a_planted_defect_is_caught(walk, defect):
    with pytest.raises(AssertionError, match=GRAPH_DEFECTS[defect].complaint):
        walk(WorkTree, seed=1, stories=20, defect=defect)
