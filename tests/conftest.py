import contextlib
import os
import re

import pytest
from hypothesis import HealthCheck, settings

from agentsd import Runtime
from support.daemon import Daemon
from support.directory import Directory
from support.provider import Provider

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def clean_machine(tmp_path, monkeypatch):
    """No test sees the keys, settings or git configuration of whoever runs it."""
    for name in list(os.environ):
        if re.match(r"(AGENTSD_(?!LIVE_)|OPENAI_|ANTHROPIC_|GIT_|LANG(CHAIN|SMITH)_|XDG_)", name):
            monkeypatch.delenv(name)
    config = tmp_path / "gitconfig"
    config.write_text("[user]\nname = Operator\nemail = operator@example.com\n[gc]\nauto = 0\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "user-state"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def agents(tmp_path):
    return Directory(tmp_path / "agents.d")


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider
    assert not provider.refused


@pytest.fixture
async def start(agents):
    """`await start()` gives a `Runtime` in this process. Keywords are settings."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(directory=agents, **given):
            return await stack.enter_async_context(Runtime(os.fspath(directory), **{"rescan_seconds": 0.2} | given))

        yield start


@pytest.fixture
def daemon(agents):
    """`daemon()` gives `agentsd run` in a child process, which takes seconds. Prefer `start`."""
    with contextlib.ExitStack() as stack:

        def start(*flags, directory=agents, env=None):
            return stack.enter_context(contextlib.closing(Daemon(directory, *flags, env=env))).start()

        yield start
