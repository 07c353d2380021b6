"""An agent's own LangGraph graph, as the daemon knows it. It is built and run in the agent's worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from agentsd.config.python_files import normalised_reference
from agentsd.tools.python.wire import GraphSource, ToolDescription
from agentsd.tools.python.workers.lease import WorkerLease
from agentsd.tools.tool import Tool


@dataclass(eq=False)
class UserGraph:
    """The graph of one revision. The worker builds it again only if an MCP server's tools change."""

    lease: WorkerLease
    _reference: str
    _instructions: str
    _meta_tools: Sequence[Tool]
    # Calls in its last nodes whose text turned out not to be the answer, by node and by their number in it.
    chatter: set[tuple[tuple[str, ...], int]] = field(default_factory=set)

    def source(self, tools: Mapping[str, Tool]) -> GraphSource:
        """What the worker makes the graph from, with these tools."""
        described = [
            ToolDescription(name=tool.name, description=tool.description, parameters=tool.parameters)
            for tool in (*tools.values(), *self._meta_tools)
        ]
        reference = normalised_reference(self._reference)
        return GraphSource(key=self.lease.number, reference=reference, instructions=self._instructions, tools=described)

    async def load(self) -> None:
        """Has the worker import its file. Raises `FieldError`."""
        await self.lease.first_load("import", normalised_reference(self._reference), ("graph",))

    async def build(self, tools: Mapping[str, Tool]) -> None:
        """Has the worker make the graph for these tools, unless it has it. Raises `FieldError`."""
        await self.lease.load("build", self.source(tools), ("graph",))
