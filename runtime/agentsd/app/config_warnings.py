"""Puts warnings about an agent's files and MCP servers into the journal."""

from dataclasses import dataclass, field

from agentsd.config.overlay import digest
from agentsd.config.spec import Spec
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle
from agentsd.telemetry.events import Event, Events
from agentsd.tools.mcp.warnings import server_warnings
from agentsd.util.threads import Tasks, in_thread


@dataclass(frozen=True)
class ConfigWarnings:
    """Warns once for each version of a base file."""

    source: Source
    events: Events
    tasks: Tasks
    _warned: dict[str, str] = field(default_factory=dict)

    def on_revision(self, handle: AgentHandle) -> None:
        """Warns about an agent's new revision, unless this version has been warned about."""
        spec = handle.spec
        if spec and (spec.base.mcp_servers or spec.warnings) and self._warned.get(handle.name) != _version(spec):
            self._warned[handle.name] = _version(spec)
            self.tasks.follow_up(self._warn(spec))

    async def _warn(self, spec: Spec) -> None:
        source = self.source
        found = server_warnings(spec, source.loader.environment, source.folder.path, source.state_dir)
        for each in [*spec.warnings, *await in_thread(list, found)]:
            self.events.publish(Event(spec.name, "warning", str(each)))


def _version(spec: Spec) -> str:
    return digest([spec.base_digest, *map(str, spec.warnings)])
