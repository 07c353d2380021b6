"""Builds and starts the services of one directory. Whether it follows a remote or is a node is decided here alone.

Each step leaves its way of stopping on a stack, so a stop reads from the bottom up.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from importlib import import_module

from agentsd.agent.builder import Builder
from agentsd.app.config_warnings import ConfigWarnings
from agentsd.app.directory_lock import DirectoryLock, Role, claim_state
from agentsd.app.environments import remember_env, remembered_env, require_known_env
from agentsd.app.host import ChangeServices, Foundation, Host, Lifetime, Promoter
from agentsd.app.moves import note_clone, require_state_here, take_state_along
from agentsd.app.package_keeper import PackageKeeper
from agentsd.app.repacker import Repacker
from agentsd.app.turn_services import open_turn_services
from agentsd.approvals.book import ProposalBook
from agentsd.approvals.remote import ProposalBranches
from agentsd.approvals.service import Approvals
from agentsd.approvals.stage import ProposalStage
from agentsd.changes.file_state import FileState, FileStates
from agentsd.changes.operations import Operations
from agentsd.changes.pipeline.build import BuildStage
from agentsd.changes.pipeline.peers import Peers
from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.changes.pipeline.swap import Swap
from agentsd.changes.reload.reloader import ConfigReloader
from agentsd.changes.reload.rotation import KeyRotation
from agentsd.changes.reload.scanner import FileScanner
from agentsd.checks.service import CheckService
from agentsd.checks.side_revisions import SideRevisions
from agentsd.config import layout
from agentsd.config.spec import Spec
from agentsd.editing.service import Editing
from agentsd.errors import InvalidInput, NotFound, Unavailable
from agentsd.evals.gate import Gate
from agentsd.evals.service import EvalService
from agentsd.gitops.clone import open_clone
from agentsd.gitops.promotion import RemotePromotion
from agentsd.gitops.syncer import Syncer
from agentsd.governance.governor import Governor
from agentsd.history.entry_origins import EntryOrigins
from agentsd.history.sources.opening import open_folder, open_source
from agentsd.history.sources.remote import RemoteSource
from agentsd.history.sources.source import Source
from agentsd.meta_tools.catalogue import described
from agentsd.registry.past_revisions import PastRevisions
from agentsd.registry.registry import Registry
from agentsd.search.service import Search
from agentsd.settings import Settings
from agentsd.store.store import Store
from agentsd.telemetry.events import ADOPTED, Event, Events
from agentsd.tools.packages.installer import Installer
from agentsd.tools.python.imported_modules import keep_checking_imports
from agentsd.turns.tool_limit import ToolLimitWarnings
from agentsd.util.garbage import collected_seldom, importing
from agentsd.util.threads import Tasks, Worker, in_own_thread, in_thread
from agentsd_watcher import GitError
from agentsd_watcher.location import locate_or_create

Prepare = Callable[[Source], None]


async def start_host(
    settings: Settings,
    events: Events,
    *,
    only: Collection[str] | None = None,
    live: bool = True,
    require_key: bool = True,
    role: Role = Role.PROGRAM,
    prepare: Prepare | None = None,
) -> Host:
    """Starts all agents, or `only` some. `prepare` runs once the directory is ours, before any agent is loaded."""
    lifetime = Lifetime(settings.shutdown_seconds)
    async with contextlib.AsyncExitStack() as on_failure:
        on_failure.push_async_callback(lifetime.stop)
        try:
            with collected_seldom():
                base = await _open_foundation(settings, events, lifetime, only, role, prepare, live=live)
                changes = await _open_change_services(base, require_key=require_key)
                host = Host(**vars(base), **vars(changes), **vars(open_turn_services(base, changes)))
                await _load_agents(host, role)
                if live:
                    await _start_background_work(host)
        except (GitError, OSError) as error:
            raise Unavailable(f"can't use {settings.dir}: {error}") from error
        on_failure.pop_all()
    return host


async def _open_foundation(
    settings: Settings,
    events: Events,
    lifetime: Lifetime,
    only: Collection[str] | None,
    role: Role,
    prepare: Prepare | None,
    *,
    live: bool,
) -> Foundation:
    stack, git = lifetime.stack, Worker("git")
    stack.callback(git.close)
    source = await git.run(_open_source, settings, role)
    stack.push_async_callback(git.run, source.close)
    await git.run(require_state_here if role is Role.COMMAND else take_state_along, settings, source)
    lock = DirectoryLock(source.location)
    await git.run(lock.acquire, role)
    stack.callback(lock.release)
    stack.enter_context(await git.run(claim_state, source.state_dir))
    await git.run(note_clone, settings, source)
    if prepare:
        await git.run(prepare, source)
    events.scrub = source.loader.environment.scrub

    states: FileStates = defaultdict(FileState)
    registry = Registry(only, lambda name: states[name].error)
    node = None
    if settings.database_url:
        cluster = await in_thread(import_module, "agentsd.cluster.node")
        node = await in_thread(cluster.Node, settings, events, source, git, registry, live=live)
        stack.push_async_callback(node.leave)
    store = node.store if node else Store(source.state_dir, settings)
    stack.push_async_callback(store.close)
    await store.open()

    def record(event: Event) -> None:
        if event.kind != ADOPTED and (live or event.kind != "start"):
            store.journal.record(replace(event, data={**event.data, "node": node.id}) if node else event)

    stack.callback(events.subscribe(record))
    governor = Governor(store, events, events.scrub)
    search = Search(store, source.loader.environment, events, registry.cases_of_callers)
    stack.push_async_callback(search.close)
    stack.callback(events.subscribe(search.on_event))
    return Foundation(
        settings, events, lifetime, git, source, lock, store, states, registry, governor, search, node, live
    )


async def _open_change_services(base: Foundation, *, require_key: bool) -> ChangeServices:
    settings, events, source, registry, states = base.settings, base.events, base.source, base.registry, base.states
    stack, environment = base.lifetime.stack, source.loader.environment
    installer = Installer(source.state_dir, environment, settings.install_timeout)
    builder = Builder(settings, environment, source.folder.path, events, described, installer, require_key=require_key)
    stack.push_async_callback(builder.close)
    if base.live:
        with importing():
            await in_own_thread(lambda: import_module("agentsd.turns.loop"))
    rehearsals = base.agent_services()
    revisions = SideRevisions(rehearsals, builder, base.git, source, partial(_spec_on_disk, source), registry.find)

    book = ProposalBook(base.store.agent_state)
    peers = base.node.peers if base.node else Peers()
    stages = BuildStage(builder, environment.scrub, base.live), Gate(revisions)
    pipeline = Pipeline(source, base.git, events, peers, *stages, ProposalStage(source, base.git, events, book))
    stack.push_async_callback(pipeline.drain)
    packages = PackageKeeper(installer, source, base.git, Tasks())
    stack.push_async_callback(packages.tasks.drain)
    stack.callback(pipeline.subscribe(packages.on_swap))
    reloader = ConfigReloader(pipeline, registry, states)
    stack.push_async_callback(reloader.stop)
    scanner = FileScanner(settings, pipeline, registry, reloader)
    stack.push_async_callback(scanner.stop)
    rotation = KeyRotation(settings, pipeline, registry, reloader)
    stack.push_async_callback(rotation.stop)
    operations = Operations(pipeline, registry, reloader)
    promoter: Promoter = operations
    editing = Editing(pipeline, registry, states, operations, revisions, landing=lambda: promoter)
    approvals = Approvals(pipeline, registry, states, operations, book, base.store.evals, editing.land)
    evals = EvalService(revisions, CheckService(revisions), operations.propose_improvement)
    if base.node:
        await base.node.join(pipeline)

    syncer = None
    if isinstance(source, RemoteSource):
        branches = ProposalBranches(settings, source, pipeline, approvals)
        syncer = Syncer(settings, source, pipeline, scanner, states, branches)
        promoter = RemotePromotion(settings, source, pipeline, syncer, states)
        await syncer.open()
        stack.push_async_callback(syncer.stop)
    stack.push_async_callback(approvals.drain)
    stack.callback(events.subscribe(approvals.on_event))
    stack.callback(events.subscribe(editing.chats.on_event))
    origins = EntryOrigins(source, base.git)
    past = PastRevisions(source, base.git, builder, settings.mcp_connect_seconds)
    return ChangeServices(
        pipeline=pipeline,
        reloader=reloader,
        scanner=scanner,
        rotation=rotation,
        operations=operations,
        promoter=promoter,
        approvals=approvals,
        editing=editing,
        evals=evals,
        past_revisions=past,
        syncer=syncer,
        origins=origins,
        packages=packages,
    )


async def _load_agents(host: Host, role: Role) -> None:
    if host.live:
        _listen_to_revisions(host)
    await host.git.run(_settle_env, host)
    await host.scanner.check_git()
    # A program wants its agents at once, and a node that is not ready yet leaves all turns to its peers.
    await host.reloader.start(waits_for_packages=role is not Role.DAEMON or bool(host.node))
    await host.renamer.recover()
    await host.approvals.review()


def _settle_env(host: Host) -> None:
    source, env = host.source, host.settings.env
    if env != remembered_env(source.location):  # The one that it ran in stays good while a broken file hides it.
        require_known_env(source.loader, source.names(), source.reader)
        if host.live:
            remember_env(source.location, env)


def _listen_to_revisions(host: Host) -> None:
    stack = host.lifetime.stack
    tool_limits = ToolLimitWarnings(host.events, host.settings.mcp_connect_seconds)
    stack.push_async_callback(tool_limits.stop)
    stack.callback(host.events.subscribe(tool_limits.on_event))
    servers = ConfigWarnings(host.source, host.events, Tasks())
    stack.push_async_callback(servers.tasks.drain)

    def on_swap(done: Swap) -> None:
        for handle in done.handles:
            host.triggers.sync(handle)
            host.origins.update(handle.name, handle.baseline, done.committed.self_change)
            servers.on_revision(handle)
            tool_limits.on_revision(handle)
            for revision in handle.revisions:
                host.search.prepare(revision.spec)

    stack.callback(host.pipeline.subscribe(on_swap))
    stack.callback(host.events.subscribe(host.triggers.on_event))


async def _start_background_work(host: Host) -> None:
    stack, background = host.lifetime.stack, Tasks()
    await host.triggers.start(host.registry.roots())
    await host.scanner.start()
    host.rotation.start()
    stack.push_async_callback(background.cancel)
    stack.callback(host.pipeline.subscribe(Repacker(host.source.repo, background).on_swap))
    background.start(host.governor.end_outages(host.registry.find))
    background.start(keep_checking_imports())
    if host.settings.retention_days:
        background.start(host.retention.keep_to(host.settings.retention_days))
    if host.syncer:
        stack.callback(host.pipeline.subscribe(host.syncer.on_swap))
        stack.callback(host.events.subscribe(host.syncer.on_event))
        host.syncer.start()
        if host.node:
            await host.node.start(host.approvals, host.syncer)
    background.start(host.calls.keep_looking())
    background.start(host.origins.keep_looking())
    background.start(host.search.keep_indexing())
    background.start(host.wiper.keep_wiping())
    background.start(host.packages.keep_cleaning())


def _spec_on_disk(source: Source, name: str) -> Spec:
    spec = source.loader.load(layout.checked_name(name), source.reader(name))
    if spec is None:
        raise NotFound(f"there is no agent {name!r}")
    return spec.without_outranked()[0]


def _open_source(settings: Settings, role: Role) -> Source:
    if settings.shared_database():
        if not settings.follow:
            raise InvalidInput("with AGENTSD_DATABASE_URL the files must come from git; run with --follow URL")
        if role is Role.DAEMON and not settings.token:
            raise InvalidInput("with AGENTSD_DATABASE_URL, set AGENTSD_TOKEN too, to the same value on every node")
    return open_source(
        settings, open_clone(settings) if settings.follow else locate_or_create(open_folder(settings).path)
    )
