import pytest

from evals.desk import Desk


@pytest.fixture
def desk(provider):
    return Desk(provider)
