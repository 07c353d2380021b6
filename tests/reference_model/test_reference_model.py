"""Seeded walks through all that can meet, against real daemons. After each step, promises 10, 11 and 12 must hold."""

import contextlib
import random

import pytest

from reference_model import shop
from reference_model.customers import Customers
from reference_model.defects import DEFECTS
from reference_model.deployments import Cluster, Following, LargerRepository, WorkTree
from reference_model.operators import Operators
from rotation.kit import MountedSecret, demand_key


@pytest.fixture
def walk(request, provider, tmp_path):
    def walk(kind, seed, steps, defect=None):
        chance, log = random.Random(seed), tmp_path / "refunds.log"
        log.touch()
        provider.respond = shop.respond
        login, valid_keys = MountedSecret(tmp_path), demand_key(provider)

        def rotate(number):
            """The old key is revoked at once."""
            login.set(key := f"rotating-key-{number}")
            valid_keys.add(key)
            valid_keys.intersection_update({key})

        rotate(0)
        files = shop.files(provider, login.reference)
        options = {"env": {"REFUND_LOG": str(log)}, "prepare": defect and ["reference_model.defects:plant", defect]}
        database = [request.getfixturevalue("postgres")] if kind is Cluster else []
        with contextlib.closing(kind(tmp_path, files, chance, options, *database)) as deployment:
            customers, operators = Customers(deployment, provider, chance, log), Operators(deployment, provider, chance)
            # A defect is found sooner by those whom it concerns.
            actors = [
                each for each in (operators, customers) if not defect or isinstance(each, DEFECTS[defect].found_by)
            ]
            operators.check()
            for number in range(1, steps + 1):
                if number % 15 == 0:
                    rotate(number)
                step = chance.choice([step for actor in actors for step in actor.steps])
                print(step.__name__)
                step()
                for actor in actors:
                    actor.check()
            while customers.owners:
                customers.erase()
            customers.check()
            assert b"rotating-key" not in deployment.stored()
            assert all("Traceback" not in node.output for node in deployment.nodes), deployment.node.output

    return walk


def test_the_promises_hold_at_a_repositorys_root(walk):
    walk(WorkTree, seed=0, steps=6)


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kind", [WorkTree, LargerRepository, Following, Cluster])
def test_the_promises_hold_everywhere(walk, soak, kind, seed):
    walk(kind, seed, steps=200 if soak else 60)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("defect", DEFECTS)
def test_a_planted_defect_is_caught(walk, defect):
    with pytest.raises(AssertionError, match=DEFECTS[defect].complaint):
        walk(WorkTree, seed=1, steps=300, defect=defect)
