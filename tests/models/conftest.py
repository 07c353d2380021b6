"""Fixtures for asking a model directly, with no agent around it."""

import contextlib

import pytest

from agentsd.config.schema import ModelConfig
from agentsd.config.variables import Environment
from agentsd.models.factory import Models
from agentsd.models.fallbacks import ModelChains
from support.provider import Provider


@pytest.fixture
async def chain_of():
    """`chain_of(**settings)` gives the chain of a `model` setting."""
    environment = Environment({})
    models = Models(environment, 30)
    yield lambda **settings: ModelChains(environment.refresh).build(ModelConfig(**settings), models.build)
    await models.close()


@pytest.fixture
def reach(chain_of):
    """`reach(dialect, settings, **limits)` gives a stand-in, and a chain that reaches it."""
    with contextlib.ExitStack() as stack:

        def reach(dialect="openai", settings=None, **limits):
            provider = stack.enter_context(Provider(dialect, **limits))
            return provider, chain_of(**provider.settings(**{"max_retries": 0} | (settings or {})))

        yield reach
