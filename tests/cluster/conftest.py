import contextlib

import pytest

from cluster.nodes import Cluster
from support.forge import Forge


@pytest.fixture
def forge(tmp_path):
    return Forge(tmp_path)


@pytest.fixture
def cluster(postgres, forge, provider, tmp_path):
    with contextlib.closing(Cluster(postgres, forge, provider, tmp_path)) as cluster:
        yield cluster
    assert all("Traceback" not in node.output for node in cluster.nodes), [node.output for node in cluster.nodes]
