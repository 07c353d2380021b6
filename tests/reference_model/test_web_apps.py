"""Seeded walks of customers in a web app, with their tokens, confirmations and hand-offs, against real daemons."""

import contextlib
import random

import pytest

from reference_model import web_shop
from reference_model.defects import WEB_DEFECTS
from reference_model.deployments import Cluster, WorkTree
from reference_model.web_chats import Chats
from reference_model.web_staff import Staff
from reference_model.web_tokens import Tokens
from reference_model.web_visitors import Visitors

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture
def walk(request, provider, tmp_path):
    def walk(kind, seed, rounds, defect=None):
        """Each round takes every step, in a new order."""
        chance, ledger = random.Random(seed), tmp_path / "ledger.jsonl"
        ledger.touch()
        provider.respond = web_shop.StandIn()
        options = {"env": {"LEDGER": str(ledger)}, "prepare": defect and ["reference_model.defects:plant", defect]}
        database = [request.getfixturevalue("postgres")] if kind is Cluster else []
        with contextlib.closing(kind(tmp_path, web_shop.files(provider), chance, options, *database)) as deployment:
            chats = Chats(deployment, provider, ledger)
            tokens = Tokens(deployment, chats, chance)
            visitors, staff = Visitors(chats, tokens, provider.respond, chance), Staff(deployment, chats, chance)
            steps = [*visitors.steps, *staff.steps, *tokens.steps]
            if defect:  # It is found sooner by the step that concerns it, and by those that lead there.
                own = [each for each in steps if each.__func__ is WEB_DEFECTS[defect].found_by]
                steps = [visitors.order, visitors.order, staff.take_over, staff.hand_back, *own[:2]]
            for _ in range(rounds):
                for step in chance.sample(steps, len(steps)):
                    print(step.__name__)
                    step()
                    chats.check()
                    tokens.check()
            tokens.finish()
            chats.check()
            assert all("Traceback" not in node.output for node in deployment.nodes), deployment.node.output

    return walk


@pytest.mark.parametrize("kind", [WorkTree, Cluster])
def test_a_customer_gets_what_is_hers_and_nothing_else(walk, soak, kind, seed):
    if kind is Cluster and not soak:
        pytest.skip("a cluster walks only under --soak")
    walk(kind, seed, rounds=6 if soak else 2)


@pytest.mark.parametrize("defect", WEB_DEFECTS)
def test_a_planted_defect_is_caught(walk, defect):
    with pytest.raises(AssertionError, match=WEB_DEFECTS[defect].complaint):
        walk(WorkTree, seed=1, rounds=30, defect=defect)
