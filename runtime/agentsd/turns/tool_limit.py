"""Warns when an agent has more tools than its provider takes, before a turn fails over it."""

from agentsd.agent.revision import Revision
from agentsd.meta_tools.catalogue import CATALOGUE
from agentsd.registry.handle import AgentHandle
from agentsd.telemetry.events import Event, Events
from agentsd.util.threads import Tasks


class ToolLimitWarnings:
    """Looks at each new revision once its servers have listed their tools, and again when a server comes back.

    It only warns, since a provider may have raised its limit.
    """

    def __init__(self, events: Events, connect_seconds: float) -> None:
        self._events = events
        self._connect_seconds = connect_seconds
        self._handles: dict[str, AgentHandle] = {}  # of the agents whose models have a known limit
        self._said: dict[str, str | None] = {}
        self._tasks = Tasks()

    def on_revision(self, handle: AgentHandle) -> None:
        """Takes note of an agent's new revision."""
        if handle.revision and handle.revision.resources.model.tool_limits():
            self._handles[handle.name] = handle
            self._tasks.follow_up(self._check(handle, handle.revision))
        else:
            self._handles.pop(handle.name, None)
            self._said.pop(handle.name, None)

    def on_event(self, event: Event) -> None:
        """Looks again when a server comes up, since it brings its tools."""
        if event.kind == "mcp_up" and event.agent in self._handles:
            self.on_revision(self._handles[event.agent])

    async def stop(self) -> None:
        """Ends the checks that still wait for a server."""
        await self._tasks.cancel()

    async def _check(self, handle: AgentHandle, revision: Revision) -> None:
        await revision.resources.servers_tried(self._connect_seconds)
        if handle.revision is not revision:
            return
        warning = _excess(revision)
        if warning and warning != self._said.get(handle.name):
            self._events.publish(Event(handle.name, "warning", warning, revision.commit))
        self._said[handle.name] = warning


def _excess(revision: Revision) -> str | None:
    count = len(revision.resources.tools) + sum(tool.allowed_by(revision.config) for tool in CATALOGUE)
    for model, limit in revision.resources.model.tool_limits().items():
        if count > limit:
            return (
                f"it has {count} tools, and {model} takes at most {limit}, so that model will refuse its turns; "
                "list the tools that it needs under each MCP server's `tools`"
            )
    return None
