"""Describes and calls the `file` tools of a worker."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agentsd.agent.current import CURRENT_TURN, TurnInfo
from agentsd.tools.isolation import in_tool_thread
from agentsd.tools.python.tool import python_tool
from agentsd.tools.python.wire import WAITS
from agentsd.tools.tool import CONFIGURABLE, SURROUNDINGS, CallInGraph, Surroundings, Tool, as_text
from agentsd.util.text import cut
from agentsd.worker.channel import Channel
from agentsd.worker.modules import RevisionModules

CALLS_IN_GRAPHS: dict[str, CallInGraph] = {}
"""The calls that this worker's graphs have sent to the daemon and still wait for, by their keys."""


@dataclass(eq=False)
class FileTools:
    """Each tool is loaded when it is first asked for, which after a failure of the worker is at its next call."""

    _modules: RevisionModules
    _channel: Channel
    _most_chars: int
    _loaded: dict[str, Tool] = field(default_factory=dict)

    def describe(self, reference: str) -> list[Any]:
        """A tool's description, its parameters, whether it converts them itself, and what is injected. Blocks."""
        tool = self._load(reference)
        return [tool.description, tool.parameters, tool.converts_itself, tool.injected]

    async def call(
        self, request: int, reference: str, arguments: dict[str, Any], turn: dict[str, Any], call: list[str] | None
    ) -> Any:
        """A tool's result as text. Without a `call`, its id and key, only the arguments as the tool would see them."""
        info = TurnInfo.from_dict(turn)
        tool = self._loaded.get(reference) or await in_tool_thread(partial(self._load, reference))
        CURRENT_TURN.set(info)
        CONFIGURABLE.set(info.configurable)
        if call is None:
            return await tool.converted(arguments)
        call_id, key = call
        ask, write_event = partial(self._channel.ask, within=request), partial(self._channel.write_event, request)
        SURROUNDINGS.set(Surroundings(call_id, ask, write_event, in_graph := CALLS_IN_GRAPHS.get(key)))
        try:
            return cut(as_text(await tool.run(arguments)), self._most_chars)
        except Exception as error:
            if not (in_graph and in_graph.is_for_graph(error)):
                raise
            in_graph.output = error
            return WAITS

    def _load(self, reference: str) -> Tool:
        if reference not in self._loaded:
            self._loaded[reference] = python_tool(self._modules.resolve(reference), reference)
        return self._loaded[reference]
