"""Seeded walks of a graph that keeps a cart and asks questions, while its code changes under them."""

import contextlib
import random

import pytest

from reference_model import cart
from reference_model.defects import GRAPH_DEFECTS
from reference_model.deployments import Cluster, Following, LargerRepository, WorkTree
from reference_model.developers import Developers
from reference_model.shoppers import Shoppers

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def _steps(developers, shoppers, chance, rounds):
    """A round has each of the developers' steps, and puts it between some questions and some answers."""
    yield shoppers.add
    for _ in range(rounds):
        for change in chance.sample(developers.steps, len(developers.steps)):
            yield from (shoppers.buy, change, shoppers.answer, chance.choice(shoppers.steps))


@pytest.fixture
def walk(request, provider, tmp_path):
    def walk(kind, seed, rounds, defect=None):
        chance, ledger = random.Random(seed), tmp_path / "ledger.jsonl"
        ledger.touch()
        options = {"env": {"LEDGER": str(ledger)}, "prepare": defect and ["reference_model.defects:plant", defect]}
        database = [request.getfixturevalue("postgres")] if kind is Cluster else []
        with contextlib.closing(kind(tmp_path, cart.files(provider), chance, options, *database)) as deployment:
            developers = Developers(deployment, chance)
            shoppers = Shoppers(deployment, developers, chance, ledger)
            for step in _steps(developers, shoppers, chance, rounds):
                print(step.__name__)
                step()
                shoppers.check()
            shoppers.finish()
            assert all("Traceback" not in node.output for node in deployment.nodes), deployment.node.output

    return walk


@pytest.mark.parametrize("kind", [WorkTree, LargerRepository, Following, Cluster])
def test_state_and_questions_outlive_changes_of_code(walk, soak, kind, seed):
    walk(kind, seed, rounds=int(__import__("os").environ.get("R", 1)))


@pytest.mark.parametrize("defect", GRAPH_DEFECTS)
def test_a_planted_defect_is_caught(walk, defect):
    with pytest.raises(AssertionError, match=GRAPH_DEFECTS[defect].complaint):
        walk(WorkTree, seed=1, rounds=10, defect=defect)
