import contextlib

import pytest

from mcp_servers.kit import Program, base
from mcp_servers.web import Web


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path / "program")


@pytest.fixture
def new_web(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(Web(tmp_path_factory.mktemp("web"))))


@pytest.fixture
def web(new_web):
    return new_web()


@pytest.fixture
def launch(agents, start):
    """`await launch(text)` gives the agent of that base file. Keywords are settings."""

    async def launch(text=None, **settings):
        agents.write("bot.yaml", text or base())
        return (await start(**{"mcp_probe_seconds": 0.1, "settle_seconds": 0.01} | settings))["bot"]

    return launch
