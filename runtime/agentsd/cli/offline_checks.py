"""Where a command rehearses when no daemon runs. It takes no lock, makes no repository and commits nothing."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any

from agentsd.agent.builder import Builder
from agentsd.app.offline import Offline
from agentsd.checks.service import CheckService, Progress
from agentsd.cli.daemon_or_host import prepare_process
from agentsd.errors import AgentsdError
from agentsd.governance.governor import Governor
from agentsd.history.baseline import Baseline
from agentsd.history.ledger import Ledger
from agentsd.meta_tools.caller import AgentServices
from agentsd.meta_tools.catalogue import described
from agentsd.registry.handle import AgentHandle, ServingState
from agentsd.search.service import Search
from agentsd.store.database import FILE_NAME
from agentsd.store.store import Store
from agentsd.telemetry.events import Events
from agentsd.tools.packages.installer import Installer
from agentsd.util.threads import Worker


def progress_here(offline: Offline, agent: str, work: Callable[[CheckService], Progress]) -> Iterator[dict[str, Any]]:
    """Does `work` on a check service in this process, and gives its events."""
    prepare_process(offline.settings)
    state_dir = offline.source.state_dir if offline.source else None
    payer = None
    with contextlib.suppress(AgentsdError):
        payer = AgentHandle(agent, ServingState(Baseline(offline.spec(agent), "", Ledger())))
    # Spending is counted in the real state, if there is one.
    with tempfile.TemporaryDirectory() as scratch, asyncio.Runner() as runner:
        state_dir = state_dir if state_dir and (state_dir / FILE_NAME).exists() else Path(scratch)
        events = _events(offline, state_dir, payer, work)

        async def step() -> dict[str, Any] | None:
            return await anext(events, None)

        while (event := runner.run(step())) is not None:
            yield event


async def _events(
    offline: Offline, state_dir: Path, payer: AgentHandle | None, work: Callable[[CheckService], Progress]
) -> AsyncIterator[dict[str, Any]]:
    settings, environment, events = offline.settings, offline.loader.environment, Events()
    async with contextlib.AsyncExitStack() as stack:
        store, git = Store(state_dir, settings), Worker("git")
        stack.callback(git.close)
        stack.push_async_callback(store.close)
        await store.open()
        installer = Installer(state_dir, environment, settings.install_timeout)
        builder = Builder(settings, environment, offline.folder.path, events, described, installer, require_key=True)
        stack.push_async_callback(builder.close)
        search = Search(store, environment, events)
        stack.push_async_callback(search.close)
        governor = Governor(store, events, environment.scrub)
        services = AgentServices(
            settings=settings, store=store, governor=governor, search=search, memory=store.memory, items=store.items
        )
        service = CheckService(services, builder, git, offline.source, offline.spec, lambda _: payer)
        async for event in await stack.enter_async_context(contextlib.aclosing(work(service))):
            yield dict(event)
