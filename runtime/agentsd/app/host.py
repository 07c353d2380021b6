"""`Host`: the running services of one directory. `startup.py` builds it."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from agentsd.app.directory_lock import DirectoryLock
from agentsd.app.package_keeper import PackageKeeper
from agentsd.app.rename import Renamer
from agentsd.app.status import describe_agent, missing_delegates
from agentsd.app.status_fields import AgentStatus, RunState
from agentsd.app.status_sentence import with_sentence
from agentsd.app.token_admin import TokenAdmin
from agentsd.approvals.calls import CallApprovals
from agentsd.approvals.service import Approvals
from agentsd.changes.file_state import FileState, FileStates
from agentsd.changes.operations import Operations
from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.changes.reload.reloader import ConfigReloader
from agentsd.changes.reload.rotation import KeyRotation
from agentsd.changes.reload.scanner import FileScanner
from agentsd.customers.answers import Answers
from agentsd.customers.conversations import OwnConversations
from agentsd.customers.handoffs import HandoffDesk
from agentsd.editing.service import Editing
from agentsd.evals.service import EvalService
from agentsd.gitops.promotion import RemotePromotion
from agentsd.gitops.syncer import Syncer
from agentsd.governance.governor import Governor
from agentsd.history.entry_origins import EntryOrigins
from agentsd.history.sources.source import Source
from agentsd.meta_tools.caller import AgentServices
from agentsd.registry.handle import AgentHandle
from agentsd.registry.past_revisions import PastRevisions
from agentsd.registry.registry import Registry
from agentsd.rollouts.ratings import Ratings
from agentsd.rollouts.service import Rollouts
from agentsd.search.service import Search
from agentsd.settings import Settings
from agentsd.store.sqlite.wiper import Wiper
from agentsd.store.store import Store
from agentsd.telemetry.events import Events
from agentsd.tools.python.imported_modules import changed_imports
from agentsd.triggers.service import Triggers
from agentsd.turns.dispatcher import TurnDispatcher
from agentsd.turns.erasure import UserData
from agentsd.turns.retention import Retention
from agentsd.turns.runner import TurnRunner
from agentsd.util.threads import Worker


@dataclass
class Lifetime:
    """The state of a host's stop, and what must be closed then."""

    shutdown_seconds: float
    stack: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)
    running: bool = True
    draining: bool = False  # It still answers, but asks its load balancer to send no more.
    _stop_by: float | None = None

    def seconds_left(self) -> float:
        """How much longer running turns get. The time runs from the first call, so that a stop takes it once."""
        self._stop_by = self._stop_by or time.monotonic() + self.shutdown_seconds
        return max(0, self._stop_by - time.monotonic())

    async def stop(self) -> None:
        """Stops the services, the last started first. Running turns finish."""
        self.running = False
        await self.stack.aclose()


if TYPE_CHECKING:
    from agentsd.cluster.node import Node


StatusOf = Callable[[AgentHandle], AgentStatus]


@dataclass(frozen=True)
class Foundation:
    """What every service stands on."""

    settings: Settings
    events: Events
    lifetime: Lifetime
    git: Worker
    source: Source
    lock: DirectoryLock
    store: Store
    states: FileStates
    registry: Registry
    governor: Governor
    search: Search
    node: "Node | None"
    live: bool  # Otherwise it runs no agent, and only changes their files.

    def agent_services(self, operations: Operations | None = None) -> AgentServices:
        """What turns use. Without `operations` they can change nothing, as in a rehearsal."""
        return AgentServices(
            settings=self.settings,
            environment=self.source.loader.environment,
            store=self.store,
            governor=self.governor,
            search=self.search,
            memory=self.store.memory,
            items=self.store.items,
            operations=operations,
        )


Promoter = Operations | RemotePromotion
"""Changes base files: in the work tree, or by a branch on the remote."""


@dataclass(frozen=True)
class ChangeServices:
    """The services that change agents, or try out changes."""

    pipeline: Pipeline
    reloader: ConfigReloader
    scanner: FileScanner
    rotation: KeyRotation
    operations: Operations
    promoter: Promoter
    approvals: Approvals
    editing: Editing
    evals: EvalService
    past_revisions: PastRevisions
    syncer: Syncer | None
    origins: EntryOrigins
    packages: PackageKeeper


@dataclass(frozen=True)
class TurnServices:
    """The services that run turns."""

    runner: TurnRunner
    turns: TurnDispatcher
    retention: Retention
    triggers: Triggers
    renamer: Renamer
    calls: CallApprovals
    user_data: UserData
    rollouts: Rollouts
    ratings: Ratings
    wiper: Wiper
    answers: Answers
    own_conversations: OwnConversations
    handoffs: HandoffDesk


@dataclass(frozen=True)
class Host(Foundation, ChangeServices, TurnServices):
    """All the services. Each door hands its parts the few that they use."""

    def status(self, handle: AgentHandle) -> AgentStatus:
        """An agent's status, from every service that has a part in it."""
        suspension, budget = self.governor.suspensions.suspension(handle), self.governor.budget(handle)
        if not (self.lifetime.running and handle.exists):
            state: RunState = "stopped"
        else:
            state = "failed" if not handle.revision else "suspended" if suspension else "running"
        files, lengths = self.states.get(handle.name, FileState()), self.store.conversations.lengths.counts(handle.name)
        imports = changed_imports(stable.config) if (stable := handle.stable_revision) else []
        status: AgentStatus = {
            **describe_agent(handle, files, state, lengths, self.scanner.obstacle),
            "suspended": suspension,
            "budget": budget.report(),
            "mission": self.governor.missions.report(handle),
            "cost_today": budget.cost_today(),
            "rollout": self.rollouts.status(handle),
            "overlay_commits": self.origins.known(handle.name),
            "restart_needed": [*imports, *self.source.loader.environment.changed_settings],
            "rotation_errors": self.rotation.errors(handle),
            "triggers": self.triggers.status(handle),
            "stuck_calls": self.runner.pipeline.tool_runner.stuck(handle.name),
            "proposals": self.approvals.book.waiting(handle),
            "env": self.settings.env,
            "calls": self.calls.waiting(handle.name),
            "sync": self.syncer.status() if self.syncer else None,
            "nodes": self.node.commits_of(handle) if self.node else None,
        }
        if handle.spec:
            missing = missing_delegates(handle.spec, self.registry.find, self.registry.names)
            status["warnings"] += [each.as_dict() for each in missing]
        return with_sentence(status)

    @property
    def tokens(self) -> TokenAdmin:
        """The named tokens."""
        return TokenAdmin(self.store.tokens, self.events)
