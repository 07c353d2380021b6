"""Tells the daemon how far a run has come, so that the log and the stored state never disagree.

Until a run has acted, by a tool's call or on an answer, nothing of it is stored, and it can simply begin again. From
then on the daemon gets its checkpoints before each further step or call, and a retry goes on from there.
"""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langgraph.checkpoint.base import Checkpoint

from agentsd.tools.python.encoding import Decoder, encode
from agentsd.tools.python.messages import from_langchain
from agentsd.tools.python.wire import Progress, Reported, RunRequest
from agentsd.worker.graph.given import GivenMessages
from agentsd.worker.graph.memo import Memo
from agentsd.worker.graph.saver import Latest, LatestSaver, Place
from agentsd.worker.graph.shape import MESSAGES
from agentsd.worker.graph.values import StateRefused, StateValues, size_of

INTERRUPT = "__interrupt__"
_RUN_PER_STATE = 4  # A run's checkpoints have its values several times, and its messages.


class RunProgress:
    """Reads a run's progress from its saver. `values` is None for a graph that keeps no state."""

    def __init__(
        self, request: RunRequest, saver: LatestSaver, root: Place, given: GivenMessages, values: StateValues | None
    ) -> None:
        self.given = given
        self.memo = Memo()
        self.calls_under_way: set[Future[None]] = set()
        self._request, self._saver, self._root, self._values = request, saver, root, values
        self._is_resumed = self._has_acted = request["checkpoints"] is not None
        self._lock = threading.RLock()
        self._saved_at = -1  # the saver's count of changes
        self._last_seen: tuple[object, list[Reported]] = None, []  # the state's list, and its report
        self._sent: list[Reported] = [each["id"] or "" for each in request["messages"]]  # as the daemon has them

    def restore(self, checkpoints: str, decoder: Decoder) -> None:
        """Fills the saver and the memo from what an earlier turn has stored."""
        stored = decoder.decode(checkpoints)
        self._saver.latest = {place: Latest(*fields) for place, *fields in stored["latest"]}
        self.memo, self._saved_at = Memo(stored["calls"], decoder), 0

    def lasting_checkpoints(self) -> dict[str, Checkpoint]:
        """By namespace, the graph's checkpoint and those of its subgraphs that keep a state of their own."""
        latest = [*self._saver.latest.items()]
        return {ns: each.checkpoint for (thread, ns), each in latest if thread == self._root[0] and ":" not in ns}

    def messages(self) -> list[BaseMessage]:
        """The messages in the graph's state."""
        state = self._state_messages()
        if state is None:
            return self.given.all
        is_converted = type(state) is list and all(issubclass(each, BaseMessage) for each in {*map(type, state)})
        return [*state] if is_converted else convert_to_messages(state)

    def message_with_call(self, call_id: str) -> Reported | None:
        """The model's last message in the graph or a subgraph, if it has this call."""
        for latest in reversed([*self._saver.latest.values()]):
            state = latest.checkpoint["channel_values"].get(MESSAGES)
            last = next(
                (it for it in reversed(state if isinstance(state, list) else []) if isinstance(it, AIMessage)), None
            )
            if last and last.id and any(call["id"] == call_id for call in last.tool_calls):
                return self.given.reported(last)
        return None

    @contextlib.contextmanager
    def news(self, *, is_tool_call: bool = False) -> Iterator[Progress | None]:
        """What the daemon does not know yet, if anything. The block sends it, before any other thread can send more."""
        with self._lock:
            changes, found = self._saver.changes, None
            messages = self._in_state()
            self._has_acted = self._has_acted or is_tool_call or any(map(_is_call_or_result, messages))
            if self._has_acted and (self._values or self._is_resumed) and changes != self._saved_at:
                with contextlib.suppress(StateRefused):  # That may pass, and only the run's end decides.
                    found = self._with_state(messages, can_resume=True)
                self._saved_at = changes
            if not found and messages != self._sent:
                found = Progress(messages=messages)
            self._sent = messages
            yield found

    def is_worth_a_report(self) -> bool:
        """True after a step whose outcome must be stored before the next one begins."""
        with self._lock:
            is_saving = self._has_acted and bool(self._values or self._is_resumed)
            return is_saving or any(_is_call_or_result(it) and it not in self._sent for it in self._in_state())

    def at_end(self, messages: list[BaseMessage], *, is_paused: bool) -> Progress:
        """All that is to be stored of a run that has ended. Raises `StateRefused`."""
        return self._with_state(self._reported(messages), can_resume=is_paused)

    def _with_state(self, messages: list[Reported], *, can_resume: bool) -> Progress:
        progress = Progress(messages=messages)
        if self._values:
            progress["values"] = self._values.changes(self.lasting_checkpoints(), self.messages())
        if can_resume:
            progress["checkpoints"] = self._checkpoints()
        return progress

    def _in_state(self) -> list[Reported]:
        """The state's messages for a report on the way. Only the run's end looks for changes made in place."""
        state = self._state_messages()
        if state is not self._last_seen[0] or not state:
            state = state or self.given.all
            untouched: list[Any] = [*takewhile(bool, map(self.given.untouched, state))]
            self._last_seen = state, self._reported(convert_to_messages(state[len(untouched) :]), untouched)
        return self._last_seen[1]

    def _state_messages(self) -> Any:
        root = self._saver.latest.get(self._root)
        return root.checkpoint["channel_values"].get(MESSAGES) if root else None

    def _reported(self, messages: list[BaseMessage], before: Sequence[Reported] = ()) -> list[Reported]:
        """The messages, after some that are reported already. One without an id of its own goes by its place."""
        found, taken = [*before], set[object](before)
        for message in messages:
            each = self.given.reported(message)
            key = each if isinstance(each, str) else each["id"]
            if not key or key in taken:
                each = from_langchain(message) | {"id": f"{self._request['id']}-{len(found)}"}
            taken.add(key)
            found.append(each)
        return found

    def _checkpoints(self) -> str:
        """The checkpoints that a resumed run needs: not those of subgraphs that ran in earlier steps."""
        step = self._saver.latest[self._root].checkpoint["id"]
        needed = [
            (place, each.checkpoint, each.metadata, each.parent, dict(each.writes))
            for place, each in [*self._saver.latest.items()]
            if ":" not in place[1] or each.metadata.get("parents", {}).get("") == step
        ]
        paused = {task for *_, writes in needed for task, channel, _ in writes.values() if channel == INTERRUPT}
        try:
            text = encode({"latest": needed, "calls": self.memo.of_tasks(paused)}, self.given.id_in_log)
        except TypeError as error:
            raise StateRefused(f"it can't pause, since its state can't be stored: {error}") from None
        if (size := size_of(text)) > (most := _RUN_PER_STATE * self._request["most_bytes"]):
            limit = f"{most:,}, {_RUN_PER_STATE} times AGENTSD_MAX_GRAPH_STATE_BYTES"
            raise StateRefused(f"it can't pause, since that takes {size:,} bytes, and the limit is {limit}")
        return text


def _is_call_or_result(message: Reported) -> bool:
    return not isinstance(message, str) and (message["role"] == "tool" or bool(message.get("calls")))
