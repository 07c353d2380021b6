"""Where a command rehearses when no daemon runs. It makes no repository, and takes the lock only to propose."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncGenerator, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from agentsd.agent.builder import Builder
from agentsd.app.directory_lock import Locked, make_state_dir
from agentsd.app.offline import Offline
from agentsd.changes.change import Outcome
from agentsd.changes.planners.improvement import Improvement
from agentsd.checks.service import CheckService, Progress
from agentsd.checks.side_revisions import SideRevisions
from agentsd.cli.daemon_or_host import in_a_host, prepare_process
from agentsd.errors import AgentsdError, Unavailable
from agentsd.evals.service import EvalService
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
from agentsd.util.threads import Worker, in_own_thread


def progress_here(
    offline: Offline, agent: str, work: Callable[[EvalService], Progress], *, keeps_results: bool
) -> Iterator[dict[str, Any]]:
    """Does `work` in this process, and gives its events. If it `keeps_results`, it makes the database for them."""
    prepare_process(offline.settings)
    state_dir = offline.source.state_dir if offline.source else None
    if state_dir and keeps_results:
        offline.require_state()
        make_state_dir(state_dir)
    payer = None
    with contextlib.suppress(AgentsdError):
        sides = offline.sides(agent) if keeps_results else None
        payer = AgentHandle(agent, ServingState(Baseline(offline.spec(agent), "", Ledger(), sides)))
    # Spending is counted in the real state, if there is one.
    with tempfile.TemporaryDirectory() as scratch, asyncio.Runner() as runner:
        state_dir = state_dir if state_dir and (keeps_results or (state_dir / FILE_NAME).exists()) else Path(scratch)
        events = _events(offline, state_dir, payer, work)

        async def step() -> dict[str, Any] | None:
            return await anext(events, None)

        try:
            while (event := runner.run(step())) is not None:
                yield event
        finally:
            runner.run(events.aclose())  # After Ctrl-C too, so that the last results are kept.


async def _events(
    offline: Offline, state_dir: Path, payer: AgentHandle | None, work: Callable[[EvalService], Progress]
) -> AsyncGenerator[dict[str, Any], None]:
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
            settings=settings,
            environment=environment,
            store=store,
            governor=governor,
            search=search,
            memory=store.memory,
            items=store.items,
        )
        revisions = SideRevisions(services, builder, git, offline.source, offline.spec, lambda _: payer)
        service = EvalService(revisions, CheckService(revisions), partial(_propose, offline))
        async for event in await stack.enter_async_context(contextlib.aclosing(work(service))):
            yield dict(event)


async def _propose(offline: Offline, found: Improvement) -> Outcome:
    def propose() -> Outcome:
        return Outcome(
            **in_a_host(offline.settings, found.agent, lambda host: host.operations.propose_improvement(found))
        )

    try:
        return await in_own_thread(propose)
    except Locked as error:
        raise Unavailable(f"{error}; run this again, and it goes on from its cache") from None
