import pytest

from agent.sample_tools import section


@pytest.fixture
def bot(agents, provider, start):
    """`await bot()` gives an agent on the HTTP stand-in. Keywords other than these are settings."""

    async def bot(text="", *, tools=(), model=None, **settings):
        agents.write("bot.yaml", provider.model(**model or {}) + (section(*tools) if tools else "") + text)
        process = (await start(**settings))["bot"]
        assert process.status()["error"] is None
        return process

    return bot


@pytest.fixture(autouse=True)
def no_tool_is_left_waiting(tmp_path):
    yield
    (tmp_path / "release").touch()
