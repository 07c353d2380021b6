"""An agent's own LangGraph graph, as the daemon knows it. It is built and run in the agent's worker."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from agentsd.config.layout import agent_name
from agentsd.config.overlay import digest
from agentsd.config.python_files import normalised_reference
from agentsd.config.schema.tools import BUILT_IN_TOOL_NAMES
from agentsd.config.spec import Spec
from agentsd.errors import FieldError
from agentsd.models.prices import Tariffs
from agentsd.tools.python.wire import GraphFacts, GraphSource, ToolDescription
from agentsd.tools.python.workers.lease import WorkerLease
from agentsd.tools.tool import Tool

_FOR_THE_AGENTS_MODEL = (
    *("instructions", "instructions_file", "tools", "mcp_servers", "skills", "delegates", "knowledge"),
    *("conversation_summary", "conversation_search", "open_mode"),
)


@dataclass(eq=False)
class UserGraph:
    """The graph of one revision. The worker builds it again only if an MCP server's tools change."""

    lease: WorkerLease
    _spec: Spec
    _meta_tools: Sequence[Tool]
    _context: dict[str, Any]
    _context_tokens: int | None
    facts: GraphFacts | None = None  # once it has been built
    # Calls in its last nodes whose text turned out not to be the answer, by node and by their number in it.
    chatter: set[tuple[tuple[str, ...], int]] = field(default_factory=set)
    tariffs: dict[str, Tariffs] = field(default_factory=dict)  # of the models that it holds itself

    @cached_property
    def code(self) -> str:
        """Equal for the same graph of the same Python and packages."""
        return digest([self._reference, [folder.digest for folder in self._spec.python], self._spec.packages_digest])

    def source(self, tools: Mapping[str, Tool]) -> GraphSource:
        """What the worker makes the graph from, with these tools."""
        described = [
            ToolDescription(name=it.name, description=it.description, parameters=it.parameters, injected=[*it.injected])
            for it in (*tools.values(), *self._meta_tools)
        ]
        return GraphSource(
            key=self.lease.number,
            reference=self._reference,
            instructions=self._spec.config.instructions,
            tools=described,
            context=self._context,
            context_tokens=self._context_tokens,
        )

    async def load(self) -> None:
        """Has the worker import its file. Raises `FieldError`."""
        await self.lease.first_load("import", self._reference, ("graph",))

    async def build(self, tools: Mapping[str, Tool]) -> GraphFacts:
        """Has the worker make the graph for these tools, unless it has it. Raises `FieldError`."""
        facts: GraphFacts = await self.lease.load("build", self.source(tools), ("graph",))
        self.facts = facts
        return facts

    async def prove(self, tools: Mapping[str, Tool], *, has_all_tools: bool = True) -> None:
        """Builds it, and requires that each of `tool_rules` reaches its tool. Raises `FieldError`."""
        facts, code = await self.build(tools), "\n".join(self._spec.python_sources.values())
        for name in self._spec.config.tool_rules:
            is_unknown = has_all_tools and name not in (*tools, *BUILT_IN_TOOL_NAMES)
            may_be_hidden = is_unknown and re.search(rf"\b{re.escape(name)}\b", code)  # in a closure, say
            is_for_this_agent = name in tools or agent_name(self._spec.layers.origin(["tool_rules", name]).file)
            if name in facts["own_tools"] or may_be_hidden or (is_for_this_agent and not facts["takes_agent"]):
                advice = "list the tool under `tools`, and give `agent.tools` to the graph"
                message = f"tool_rules.{name}: a rule can't reach a tool that the graph holds itself; {advice}"
                raise FieldError(("tool_rules", name), message)

    def unused_keys(self) -> Iterator[FieldError]:
        """A warning for each key that reaches only a graph which is made from the agent's model and tools."""
        written = self._spec.config.written() if self.facts and not self.facts["takes_agent"] else {}
        for key in (each for each in _FOR_THE_AGENTS_MODEL if written.get(each)):
            yield FieldError((key,), f"{key}: it has no effect, since the graph is not made by a function of `agent`")

    @property
    def _reference(self) -> str:
        return normalised_reference(self._spec.config.graph or "")


def require_injectable(spec: Spec, tools: Mapping[str, Tool]) -> None:
    """Raises `FieldError` for a tool that asks for a part of a graph's state which it could never be given."""
    for name, tool in tools.items():
        keys = [each.removeprefix("state.") for each in tool.injected if each.startswith("state.")]
        if not spec.config.graph and (key := next((each for each in keys if each != "messages"), None)):
            raise FieldError(
                ("tools", name), f"tools.{name}: it takes `{key}` from a graph's state, and there is no graph"
            )
        if spec.config.graph and spec.config.tools[name].import_ and set(tool.injected) - {"store"}:
            message = f"tools.{name}: an `import` tool runs outside the graph's process, and can't get its state"
            raise FieldError(("tools", name, "import"), f"{message}; name it by `file`")
