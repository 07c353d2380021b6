import pytest

from editing.shop import SHOP, Team
from support.provider import Answer, system_prompt


@pytest.fixture
def shop(provider):
    """The files of an agent whose model answers `14` once its prompt says so, and otherwise `30`."""
    provider.respond = lambda body: Answer("14" if "14 days" in system_prompt(body) else "30")
    return {**SHOP, "bot.yaml": provider.model() + SHOP["bot.yaml"]}


@pytest.fixture
def team(agents, shop, serve):
    """`await team()` serves the shop, with `files` over its own, and has tokens for its people."""

    async def team(files=None, **settings):
        if "follow" not in settings:
            for path, text in {**shop, **(files or {})}.items():
                agents.write(path, text)
        server = await serve(**settings)
        assert server.runtime["bot"].status()["error"] is None
        return await Team(server).with_people()

    return team
