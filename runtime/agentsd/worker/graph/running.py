"""The daemon's turn, as a graph's models and tools reach it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.constants import TAG_NOSTREAM

from agentsd.tools.python.wire import CallSite, Frame, ToolRequest, node_of
from agentsd.tools.tool import as_text
from agentsd.worker.channel import Channel
from agentsd.worker.graph.memo import Memo
from agentsd.worker.graph.progress import RunProgress


@dataclass(frozen=True)
class RunningTurn:
    """Any thread may use it."""

    _channel: Channel
    _request: int
    progress: RunProgress
    memo: Memo
    _last_nodes: frozenset[tuple[str, ...]]

    def ask(self, kind: str, body: Any, *, is_tool_call: bool = False) -> Future[Any]:
        """Sends a request, after whatever the daemon should first store of the run."""
        with self.progress.news(is_tool_call=is_tool_call) as news:
            return self._channel.ask(kind, [news, body], self._request)

    def tell(self, kind: str, body: Any) -> None:
        """Sends a notice."""
        self._channel.send(Frame(None, kind, body, self._request))

    def site(self, metadata: Mapping[str, Any], tags: Sequence[str], *, is_plain_text: bool) -> CallSite:
        """Where a model is called. Only a call that `is_plain_text` can give the reply."""
        task = metadata.get("langgraph_checkpoint_ns", "")
        may_stream = is_plain_text and TAG_NOSTREAM not in tags
        return CallSite(task=task, is_last=node_of(task) in self._last_nodes, may_stream=may_stream)

    def tool_request(self, name: str, arguments: Any, call_id: str | None) -> ToolRequest:
        """Describes a call of a tool."""
        asked_in = self.progress.message_with_call(call_id) if call_id else None
        return ToolRequest(name=name, arguments=as_text(arguments), call_id=call_id, asked_in=asked_in, key=uuid4().hex)


RUNNING_TURN: ContextVar[RunningTurn] = ContextVar("running_turn")


def running_turn() -> RunningTurn:
    """The turn of the graph that calls this."""
    try:
        return RUNNING_TURN.get()
    except LookupError:
        raise RuntimeError("the agent's model and tools can be called only from a node, during a turn") from None


def task_of(config: RunnableConfig | None) -> str:
    """LangGraph's name for the task that a call belongs to."""
    return str(ensure_config(config)["metadata"].get("langgraph_checkpoint_ns", ""))
