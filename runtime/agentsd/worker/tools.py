"""Describes and calls the `file` tools of a worker."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agentsd.agent.current import CURRENT_TURN, TurnInfo
from agentsd.tools.isolation import in_tool_thread
from agentsd.tools.python.tool import python_tool
from agentsd.tools.tool import CONFIGURABLE, Tool, as_text
from agentsd.util.text import cut
from agentsd.worker.modules import RevisionModules


@dataclass(eq=False)
class FileTools:
    """Each tool is loaded when it is first asked for, which after a failure of the worker is at its next call."""

    _modules: RevisionModules
    _most_chars: int
    _loaded: dict[str, Tool] = field(default_factory=dict)

    def describe(self, reference: str) -> list[Any]:
        """A tool's description, its parameters, and whether it converts its arguments itself. Blocks."""
        tool = self._load(reference)
        return [tool.description, tool.parameters, tool.converts_itself]

    async def call(self, reference: str, arguments: dict[str, Any], turn: dict[str, Any], only_convert: bool) -> Any:
        """A tool's result as text, or else the arguments as the tool would see them."""
        info = TurnInfo.from_dict(turn)
        tool = self._loaded.get(reference) or await in_tool_thread(partial(self._load, reference))
        CURRENT_TURN.set(info)
        CONFIGURABLE.set(info.configurable)
        if only_convert:
            return await tool.converted(arguments)
        return cut(as_text(await tool.run(arguments)), self._most_chars)

    def _load(self, reference: str) -> Tool:
        if reference not in self._loaded:
            self._loaded[reference] = python_tool(self._modules.resolve(reference), reference)
        return self._loaded[reference]
