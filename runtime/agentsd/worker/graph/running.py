"""The daemon's turn, as a graph's models and tools reach it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from agentsd.tools.python.wire import CallSite, Frame, ToolRequest, node_of
from agentsd.tools.tool import as_text
from agentsd.worker.channel import Channel
from agentsd.worker.graph.asking import skip
from agentsd.worker.graph.memo import Call, Memo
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

    def tool_call(
        self, name: str, arguments: Any, call_id: str | None, config: RunnableConfig
    ) -> tuple[ToolRequest, Call]:
        """Describes a call of a tool, and finds what is known of it. An id that a node has made up is new each time."""
        asked_in, text = self.progress.message_with_call(call_id) if call_id else None, as_text(arguments)
        task = config["metadata"].get("langgraph_checkpoint_ns", "")
        call = self.memo.call(task, name, text, asked_in and call_id)
        if call.output:
            skip(call, config)
        if call.output and isinstance(call.output[0], ToolMessage) and call.output[0].tool_call_id != call_id:
            call.output = [call.output[0].model_copy(update={"tool_call_id": call_id, "id": None})]
        return ToolRequest(name=name, arguments=text, call_id=call_id, asked_in=asked_in, key=uuid4().hex), call

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """The block is a tool's call. A run that pauses waits for it, or it would be made a second time."""
        self.progress.calls_under_way.add(ended := Future[None]())
        try:
            yield
        finally:
            self.progress.calls_under_way.discard(ended)
            with contextlib.suppress(InvalidStateError):  # The turn was cancelled.
                ended.set_result(None)


RUNNING_TURN: ContextVar[RunningTurn] = ContextVar("running_turn")


def running_turn() -> RunningTurn:
    """The turn of the graph that calls this."""
    try:
        return RUNNING_TURN.get()
    except LookupError:
        where = "only from a node, during a turn; a thread needs the node's contextvars"
        raise RuntimeError(f"the agent's model and tools can be called {where}") from None
