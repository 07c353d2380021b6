"""The pipeline's trial stage: installs packages, proves new code and servers, and runs the checks and evals.

A rollback is never put on trial, though it too gets here any packages that this machine lacks.
"""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from agentsd.agent.builder import Parts
from agentsd.agent.revision import Resources
from agentsd.changes.change import Change, Kind, StartPhase
from agentsd.changes.pipeline.build import START_SECONDS, BuildStage, Transient, with_location
from agentsd.config.spec import Spec
from agentsd.errors import Unreachable
from agentsd.history.baseline import Baseline
from agentsd.history.evidence import EvidenceNote
from agentsd.history.sides.state import Sides
from agentsd.registry.handle import AgentHandle
from agentsd.tools.packages.installer import InstalledPackages
from agentsd.util.threads import in_thread
from agentsd_watcher import FileReading, Moved

_RECHECK_SECONDS = 0.25

T = TypeVar("T")
Gate = Callable[[AgentHandle, Change, Resources], Coroutine[None, None, EvidenceNote | None]]
"""Runs the checks and evals of what a change would serve. Raises `FieldError`."""


class Trial(NamedTuple):
    """What a change must still pass."""

    spec: Spec
    parts: Parts
    gated: Change | None  # the change, if it must go through the gate
    reading: FileReading | None  # the edited files, whose next change ends the trial
    sides: Sides | None = None
    installs: bool = False  # Then it is only to install the packages of `spec`.
    patience: float | None = None  # for that, in seconds


@dataclass
class TrialStage:
    """The trials of one change. It must be closed: until then the servers that it proved stay connected."""

    build: BuildStage
    gate: Gate
    _passed: set[Hashable] = field(default_factory=set)
    _evidence: dict[str, EvidenceNote | None] = field(default_factory=dict)  # by the digest of what was tried
    _built: list[Resources] = field(default_factory=list)
    _installed: list[InstalledPackages] = field(default_factory=list)

    def close(self) -> None:
        """Lets go of what was built."""
        for resources in self._built:
            resources.release()
        for packages in self._installed:
            packages.release()

    def needed(self, handle: AgentHandle, change: Change) -> Trial | None:
        """The trial that the change has yet to pass, if any."""
        if installation := self._installation(handle, change):
            return installation
        is_tried = change.kind in (Kind.START, Kind.RELOAD, Kind.SELF_CHANGE) or _releases(handle.baseline, change)
        if change.served is None or not is_tried:
            return None
        parts = self._new_parts(handle, change, change.served)
        gated = change if self._needs_gate(handle.baseline, change, change.served) else None
        if not (parts or gated):
            return None
        return Trial(change.served, parts, gated, change.reading if change.from_disk else None, change.sides)

    def with_evidence(self, change: Change) -> Change:
        """The change, with what the gate has found about it."""
        if not (self._evidence and change.served):
            return change
        return change.with_evidence(self._evidence.get(change.served.config_digest))

    async def run(self, handle: AgentHandle, trial: Trial) -> None:
        """Runs a trial. Raises `ConfigError` if it fails, and `Moved` if the files change meanwhile."""
        spec, builder = trial.spec, self.build.builder
        async with with_location(spec, self.build.scrub):
            if trial.installs:
                await _while_current(trial.reading, self._install_and_keep(spec, trial.patience))
                return
            await _while_current(trial.reading, self._build_and_keep(handle, spec))
            resources = self._built[-1]
            await _while_current(trial.reading, builder.prove(spec, resources, trial.parts))
            if trial.gated:
                await resources.servers_tried(START_SECONDS)
                found = await _while_current(trial.reading, self.gate(handle, trial.gated, resources))
                self._evidence[spec.config_digest] = found
        self._passed.update(trial.parts)

    async def _build_and_keep(self, handle: AgentHandle, spec: Spec) -> None:
        self._built.append(await self.build.builder.build(spec, after=handle.revisions))

    async def _install_and_keep(self, spec: Spec, patience: float | None) -> None:
        try:
            async with asyncio.timeout(patience):
                self._installed += filter(None, [await self.build.builder.installer.acquire(spec)])
        except TimeoutError:
            raise Unreachable(("requirements",), "the edit waits for its packages") from None

    def _installation(self, handle: AgentHandle, change: Change) -> Trial | None:
        """The installation that a side of the change still needs. The build stage makes none, as it has the lock."""
        if not (self.build.live and change.served):
            return None
        before, reading = handle.baseline, change.reading if change.from_disk else None
        for spec in (change.served, *([change.sides.stable] if change.sides else ())):
            if not self.build.builder.installer.is_at_hand(spec):
                # A start waits for all agents, so one that has a revision to fall back on does not make it wait long.
                sides = (before.sides.latest, before.sides.stable) if before else ()
                is_new = sides and all(each.packages_digest != spec.packages_digest for each in sides)
                patience = START_SECONDS if is_new and change.gates.phase is not StartPhase.RUNNING else None
                return Trial(spec, {}, None, reading, installs=True, patience=patience)
        return None

    def _new_parts(self, handle: AgentHandle, change: Change, spec: Spec) -> Parts:
        """What has not been proved. A commit that a start falls back on counts as proved only if it has served."""
        before, builder = handle.baseline, self.build.builder
        if not (self.build.live or before) or (change.git.known_commit and not self.build.live):
            return {}
        proved = builder.parts(before.sides.latest) if before else {}
        if self.build.live and handle.revision is None and not spec.config.mcp_servers:
            # An upgraded package can break a graph. With servers, it may only lack the tools of one that is down.
            proved = {key: part for key, part in proved.items() if part.section != "graph"}
        new = {key: part for key, part in builder.parts(spec).items() if key not in proved and key not in self._passed}
        if change.gates.phase is StartPhase.RUNNING and not change.git.known_commit:
            return new
        return {key: part for key, part in new.items() if part.section != "mcp_servers"}

    def _needs_gate(self, before: Baseline | None, change: Change, spec: Spec) -> bool:
        if not (spec.base.checks or (spec.cases and before)):
            return False
        if change.gates.checked or spec.config_digest in self._evidence:
            return False
        if change.kind is Kind.SELF_CHANGE:  # A proposal gets its evidence even where nothing must pass.
            return spec.base.gate != "none" or bool(spec.cases and change.gates.needs_approval)
        if spec.base.gate != "all" or not (change.from_disk or _releases(before, change)):
            return False
        if before and before.sides.latest.config_digest == spec.config_digest:
            return False
        if not before and change.gates.phase is StartPhase.FIRST_START:
            return False
        if not self.build.live or (before and change.gates.phase is not StartPhase.RUNNING):
            # A restart is no way around the gate, and no reason to be down while the checks run.
            raise Transient(spec.base_path, 1, "the edit waits for its checks")
        return True


def _releases(before: Baseline | None, change: Change) -> bool:
    """True if `finish` gives everyone a held edit, which has never been tried beside the changes that came after it."""
    return bool(before and change.cause.verdict == "finished" and before.sides.candidate is None)


async def _while_current(reading: FileReading | None, trial: Coroutine[None, None, T]) -> T:
    """Raises `Moved` once the files on trial have changed, so that a server that hangs holds up no later edit."""
    task = asyncio.create_task(trial)
    try:
        while not (await asyncio.wait([task], timeout=_RECHECK_SECONDS))[0]:
            if reading and not await in_thread(reading.is_current):
                raise Moved("the files changed during their trial")
        return task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
