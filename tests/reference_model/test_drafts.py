"""Seeded walks in which editors' drafts meet edits, self-changes, rollouts, rollbacks and restarts."""

import contextlib
import random

import pytest

from reference_model import shop
from reference_model.deployments import LargerRepository, WorkTree
from reference_model.editors import Editors


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kind", [WorkTree, LargerRepository])
def test_customers_get_only_approved_drafts(provider, tmp_path, soak, kind, seed):
    chance = random.Random(seed)
    with contextlib.closing(kind(tmp_path, shop.files(provider, "key"), chance, {})) as deployment:
        editors = Editors(deployment, provider, chance)
        editors.check()
        for _ in range(150 if soak else 50):
            step = chance.choice(editors.steps)
            print(step.__name__)
            step()
            editors.check()
        assert editors.landed and "Traceback" not in deployment.node.output, deployment.node.output
