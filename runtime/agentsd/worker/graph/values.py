"""Fits the stored values of a state to the code that runs now, and says what a run has made of them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.checkpoint.base import Checkpoint

from agentsd.conversation.graph_state import Values, Version
from agentsd.tools.python.encoding import Decoder, encode
from agentsd.tools.python.wire import RunRequest
from agentsd.worker.graph.given import GivenMessages
from agentsd.worker.graph.shape import MESSAGES, Shape

_MOST_VERSIONS = 4
_INTERNAL = ("branch:", "join:", "__start__", "__end__", "__pregel")
# deepagents notes here how many messages its summary stands for. The window moves, so the last one's id is noted too.
_SUMMARY, _CUTOFF, _LAST_SUMMARISED = "_summarization_event", "cutoff_index", "last_summarised"


class StateRefused(Exception):
    """A state can't be stored."""


class StateValues:
    """The values of one run. A subgraph that keeps a state of its own has its keys as `NAMESPACE|KEY`."""

    def __init__(self, request: RunRequest, shape: Shape, given: GivenMessages) -> None:
        self._request, self._shape, self._given = request, shape, given
        self._stored: Values = request["values"]
        self._loaded: dict[str, list[Version]] = {}  # those that loading has rearranged
        self._at_start: dict[str, Any] = {}  # LangGraph's version of each key
        self._encoded: dict[str, tuple[Any, str]] = {}  # with the version that each text is of

    def load(self) -> dict[str, dict[str, Any]]:
        """The values to begin with, by namespace and key."""
        found: dict[str, dict[str, Any]] = {"": {}}
        for name, versions in self._stored.items():
            namespace, _, key = name.rpartition("|")
            if not namespace and key not in self._shape.lasting_keys:
                continue  # It is carried along, for code that knows it.
            if name in self._request["suspects"]:
                versions = [versions[0] | {"not_for": self._request["code"]}, *versions[1:]]
            chosen, value = next(self._fitting(name, versions), (None, None))
            if chosen:
                found.setdefault(namespace, {})[key] = self._in_this_window(key, value)
            rest = [each | {"is_aside": True} for each in versions if each is not chosen]
            self._loaded[name] = [*([chosen | {"is_aside": False}] if chosen else []), *rest]
        return found

    def begin_at(self, checkpoints: Mapping[str, Checkpoint]) -> None:
        """Takes note of the checkpoints that the run begins with, by namespace."""
        self._at_start = {name: version for name, version, _ in self._lasting(checkpoints)}

    def changes(self, checkpoints: Mapping[str, Checkpoint], messages: Sequence[BaseMessage]) -> Values:
        """The keys that differ from the stored ones, beside the graph's `messages`. Raises `StateRefused`."""
        now, sizes = {**self._stored, **self._loaded}, {}
        for name, version, value in self._lasting(checkpoints):
            versions = now.get(name, [])
            in_use = versions[0] if versions and not versions[0]["is_aside"] else None
            data = (
                in_use["data"]
                if in_use and version == self._at_start.get(name)
                else self._text(name, version, value, messages)
            )
            if not in_use or data != in_use["data"]:
                new = Version(data=data, type=self._shape.type_digest(name), code=self._request["code"], is_aside=False)
                now[name] = [new, *(each for each in versions if each["is_aside"])][:_MOST_VERSIONS]
            sizes[name] = size_of(data)
        self._require_room(sizes)
        return {name: versions for name, versions in now.items() if versions != self._stored.get(name)}

    def _fitting(self, name: str, versions: list[Version]) -> Iterator[tuple[Version, Any]]:
        """The versions that fit, with their values. What this very code wrote comes first, as after a rollback."""
        code = self._request["code"]
        for version in sorted(versions, key=lambda each: each["code"] != code):
            if version.get("not_for") == code:
                continue
            decoder = Decoder(self._shape.classes, self._given.by_id.get, is_same_code=version["code"] == code)
            with contextlib.suppress(Exception):  # A class or a validator has refused it.
                value = decoder.decode(version["data"])
                # LangGraph holds no value to its declared type, so only a change of that type is a reason to.
                is_declared_anew = not decoder.is_same_code and version["type"] != self._shape.type_digest(name)
                yield (
                    version,
                    self._shape.fitted(name, value) if is_declared_anew or decoder.has_lost_a_class else value,
                )

    def _lasting(self, checkpoints: Mapping[str, Checkpoint]) -> Iterator[tuple[str, Any, Any]]:
        """The name, LangGraph's version and the value of each key that goes on to the next turn."""
        for namespace, checkpoint in checkpoints.items():
            for key, value in checkpoint["channel_values"].items():
                if not key.startswith(_INTERNAL) if namespace else key in self._shape.lasting_keys:
                    yield f"{namespace}|{key}" if namespace else key, checkpoint["channel_versions"].get(key), value

    def _in_this_window(self, key: str, value: Any) -> Any:
        """A value that refers to messages, without those that the graph no longer has."""
        if key == _SUMMARY and value:
            ids = [each.id for each in self._given.all]
            last = value.pop(_LAST_SUMMARISED, None)
            return value | {_CUTOFF: ids.index(last) + 1 if last in ids else 0, "created_at_index": None}
        if key != MESSAGES or not isinstance(value, list):
            return value
        calls = {call["id"] for each in value for call in getattr(each, "tool_calls", ())}
        return [
            it for it in value if it is not None and not (isinstance(it, ToolMessage) and it.tool_call_id not in calls)
        ]

    def _text(self, name: str, version: Any, value: Any, messages: Sequence[BaseMessage]) -> str:
        if name not in self._encoded or self._encoded[name][0] != version:
            if name == _SUMMARY and value and 0 < value[_CUTOFF] <= len(messages):
                value = value | {_LAST_SUMMARISED: messages[value[_CUTOFF] - 1].id}
            # A subgraph's messages are not stored again as far as the graph has them too.
            shared = {each.id for each in messages} if name.endswith(f"|{MESSAGES}") else ()
            try:
                text = encode(value, lambda each: self._given.id_in_log(each) if each.id in shared else None)
            except TypeError as error:
                raise StateRefused(f"`{name}` in its state can't be stored: {error}") from None
            self._encoded[name] = version, text
        return self._encoded[name][1]

    def _require_room(self, sizes: Mapping[str, int]) -> None:
        """A state that is past a lowered limit may still stay as large, or shrink."""
        total, most = sum(sizes.values()), self._request["most_bytes"]
        if total > most and total > sum(size_of(self._stored[it][0]["data"]) for it in sizes if it in self._stored):
            largest = max(sizes, key=sizes.__getitem__)
            raise StateRefused(
                f"its state has {total:,} bytes, {sizes[largest]:,} of them in `{largest}`, "
                f"and AGENTSD_MAX_GRAPH_STATE_BYTES is {most:,}"
            )


def size_of(text: str) -> int:
    """An encoded text's size in bytes."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
