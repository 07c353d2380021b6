"""Loads an agent `bot` from files in memory."""

import pytest

from agentsd.config.loader import Loader
from agentsd.config.variables import Environment
from agentsd.config.yaml_text.document import Limits
from agentsd.errors import ConfigError

LIMITS = Limits(1024 * 1024, 64)


def load(base, others=None, variables=None, limits=LIMITS):
    files = {"bot.yaml": base, **(others or {})}
    files = {path: text.encode() if isinstance(text, str) else text for path, text in files.items()}
    return Loader(limits, Environment(variables or {})).load("bot", files.get)


def refusal(*arguments, **options):
    with pytest.raises(ConfigError) as caught:
        load(*arguments, **options)
    return caught.value
