"""The pipeline's build stage: the model and tools of a change, made before its commit exists."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from agentsd.agent.builder import Builder
from agentsd.agent.revision import Resources, Revision
from agentsd.changes.change import Change
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, FieldError, Unreachable
from agentsd.history.sides.state import Sides, unfit_beside_held, unusable_stable
from agentsd.registry.handle import AgentHandle
from agentsd.util.text import one_line
from agentsd.util.threads import in_thread

START_SECONDS = 10
"""How long a change that no server can refuse waits for one all the same, so that the next turn has its tools."""


class Transient(ConfigError):
    """A rejection of files that may pass later."""


class BuiltSide(NamedTuple):
    """A spec, with its resources."""

    spec: Spec
    resources: Resources


@dataclass(frozen=True)
class Built:
    """What a change serves. Beside a stable side, `newest` is the candidate, or held files for an operator to try."""

    newest: BuiltSide
    stable: BuiltSide | None = None


@dataclass(frozen=True)
class BuildStage:
    """Builds what a change will serve. Unless it is `live` nothing will, and it builds only to find faults."""

    builder: Builder
    scrub: Callable[[str], str]
    live: bool

    @contextlib.asynccontextmanager
    async def built(self, handle: AgentHandle, change: Change) -> AsyncIterator[Built | None]:
        """What is to serve, kept until the block ends. Raises `ConfigError`."""
        spec, sides = change.served, change.sides
        if spec is None or not (self.live or _might_not_build(handle, change)):
            yield None
            return
        with contextlib.ExitStack() as cleanup:
            if sides and sides.record.rollout and self.live:
                yield await self._both_sides(handle, sides, cleanup)
            else:
                built = Built(await self._side(handle, spec, cleanup))
                yield built if self.live else None

    @contextlib.asynccontextmanager
    async def rebuilt(self, revision: Revision) -> AsyncIterator[Resources]:
        """A revision's resources with the present values, connected and kept until the block ends.

        Raises `ConfigError` if they do not work, as far as the revision's own do.
        """
        spec, old = revision.spec, revision.resources.toolbox.servers
        with contextlib.ExitStack() as cleanup:
            async with with_location(spec, self.scrub):
                resources = await self.builder.build(spec)
                cleanup.callback(resources.release)
                new = {name for name, server in resources.toolbox.servers.items() if server is not old[name]}
                for name in new:
                    await resources.toolbox.servers[name].tried.wait()
                down = {name for name, server in old.items() if server.error}
                parts = {
                    key: part
                    for key, part in self.builder.parts(spec).items()
                    if (part.section == "mcp_servers" and part.name in new - down and part.listed is None)
                    or (part.section == "graph" and not down)
                }
                await self.builder.prove(spec, resources, parts)
            yield resources

    async def _both_sides(self, handle: AgentHandle, sides: Sides, cleanup: contextlib.ExitStack) -> Built:
        with blaming_holds(sides):
            newest = await self._side(handle, sides.latest, cleanup)
        if sides.candidate is None:
            with contextlib.suppress(ConfigError):  # No customer gets the held files, so they can't keep it down.
                return Built(await self._side(handle, sides.files, cleanup), newest)
            return Built(newest, newest)
        try:
            return Built(newest, await self._side(handle, sides.stable, cleanup))
        except ConfigError as error:
            raise unusable_stable(sides.files, sides.stable_commit, str(error)) from None

    async def _side(self, handle: AgentHandle, spec: Spec, cleanup: contextlib.ExitStack) -> BuiltSide:
        for serving in handle.revisions:
            if serving.spec.meaning == spec.meaning:
                return BuiltSide(spec, serving.resources)
        async with with_location(spec, self.scrub):
            resources = await self.builder.build(spec, install=not self.live, after=handle.revisions)
        cleanup.callback(resources.release)
        return BuiltSide(spec, resources)


@contextlib.contextmanager
def blaming_holds(sides: Sides | None) -> Iterator[None]:
    """Adds to an error that what failed is not the files as they stand, since something of them is held."""
    try:
        yield
    except ConfigError as error:
        if sides and sides.held:
            raise unfit_beside_held(error, sides.held) from None
        raise


@contextlib.asynccontextmanager
async def with_location(spec: Spec, scrub: Callable[[str], str]) -> AsyncIterator[None]:
    """Turns a fault in a field of `spec` into an error with file and line."""
    try:
        yield
    except FieldError as fault:
        error = await in_thread(spec.locate, fault)
        kind = Transient if isinstance(fault, Unreachable) else ConfigError
        raise kind(error.file, error.line, one_line(scrub(error.message), 800)) from None


def _might_not_build(handle: AgentHandle, change: Change) -> bool:
    """True if an edit made without a daemon changes code, packages, tools, rules or connections."""
    if not (change.from_disk and change.spec and handle.baseline):
        return False
    old, new = handle.baseline.spec.base, change.spec.base
    if (old.tool_rules, old.budget) != (new.tool_rules, new.budget):
        return True
    if handle.baseline.spec.packages_digest != change.spec.packages_digest:
        return True
    if (old.graph, handle.baseline.spec.python) != (new.graph, change.spec.python):
        return True
    return (old.tools, [*old.connection_settings()]) != (new.tools, [*new.connection_settings()])
