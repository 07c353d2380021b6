import contextlib

import pytest

from mcp_servers.web import Web
from rotation.kit import OLD, EnvFile, MountedSecret


@pytest.fixture(params=[MountedSecret, EnvFile])
def login(request, tmp_path):
    """A key in each of the places where it can rotate."""
    place = request.param(tmp_path)
    place.set(OLD)
    return place


@pytest.fixture
def web(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with contextlib.closing(Web(tmp_path_factory.mktemp("web"))) as server:
        yield server
