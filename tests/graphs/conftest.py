import textwrap

import pytest

from graphs.sources import IMPORTS
from support.internals import reconcile_all


class Project:
    """An agent `bot` whose graph lies in `shop/main.py`. What its code really does goes into a ledger."""

    def __init__(self, agents, ledger):
        self.agents, self._ledger, self.runtime, self.server = agents, ledger, None, None

    def code(self, *sources):
        return f"LEDGER = {str(self._ledger)!r}\n{IMPORTS}" + "".join(map(textwrap.dedent, sources))

    def write(self, *sources, yaml="", name="graph"):
        self.agents.write("shop/main.py", self.code(*sources))
        self.agents.write("bot.yaml", f"graph: shop/main.py:{name}\n{yaml}")

    async def edit(self, *sources, **options):
        """Saves the graph, and with options the agent's file too. Returns the commit that then serves."""
        await self.save(*sources, **options)
        assert not self.bot.status()["error"]
        return self.bot.status()["commit"]

    async def rejection(self, *sources, **options):
        await self.save(*sources, **options)
        return self.bot.status()["error"]["message"]

    async def save(self, *sources, **options):
        self.write(*sources, **options) if options else self.agents.write("shop/main.py", self.code(*sources))
        await reconcile_all(self.runtime)

    @property
    def bot(self):
        return self.runtime["bot"]

    @property
    def acts(self):
        return self._ledger.read_text().splitlines() if self._ledger.exists() else []

    async def say(self, *texts, conversation="default", **options):
        """The reply to the last of these messages."""
        return [(await self.bot.send(text, conversation, **options)).text for text in texts][-1]

    async def page(self, conversation="default"):
        return (await self.server.http.get(f"/api/agents/bot/conversations/{conversation}")).raise_for_status().json()

    async def state(self, conversation="default"):
        return (await self.page(conversation))["state"]

    def heard(self, kind):
        return [event for event in self._events if event.kind == kind]

    def serve_by(self, server):
        self.server, self.runtime, self._events = server, server.runtime, []
        self.bot.events.subscribe(self._events.append)


@pytest.fixture
def project(agents, tmp_path):
    return Project(agents, tmp_path / "ledger")


@pytest.fixture
def run(project, serve):
    """`await run(source, yaml=...)` gives the project, served."""

    async def run(*sources, settings=None, **options):
        project.write(*sources, **options)
        project.serve_by(await serve(**settings or {}))
        assert not project.bot.status()["error"]
        return project

    return run
