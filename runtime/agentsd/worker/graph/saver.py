"""The checkpointer that each run of a graph gets. It lies in memory, and keeps only the latest checkpoints.

What is to outlast the run is read from it and sent to the daemon, which stores that with the turn's messages.
"""

import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from pydantic import BaseModel

Place = tuple[str, str]
"""A thread, and the namespace of the graph or of one call of a subgraph."""
Write = tuple[str, str, Any]
"""A task, a channel and a value."""
_SHARED = (BaseMessage, str, int)  # what a copy of a list need not look into


@dataclass
class Latest:
    """A namespace's latest checkpoint, and what tasks have written since."""

    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    parent: str | None = None
    writes: dict[tuple[str, int], Write] = field(default_factory=dict)  # by the task, and its number there


class LatestSaver(BaseCheckpointSaver[int]):
    """Any thread may use it. `after_put` is awaited after each checkpoint that is put asynchronously."""

    def __init__(self, after_put: Callable[[Place], Awaitable[None]] | None = None) -> None:
        super().__init__()
        self.latest: dict[Place, Latest] = {}
        self.changes = 0
        self._early: dict[tuple[Place, str], dict[tuple[str, int], Write]] = {}  # writes before their checkpoint
        self._after_put = after_put

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """The latest checkpoint, unless another is asked for."""
        place, wanted = _place(config), config["configurable"].get("checkpoint_id")
        found = self.latest.get(place)
        if found is None or wanted not in (None, "", found.checkpoint["id"]):
            return None
        own, parent = _config(place, found.checkpoint["id"]), found.parent and _config(place, found.parent)
        writes = [(task, channel, _detached(value)) for task, channel, value in found.writes.values()]
        return CheckpointTuple(own, _detached(found.checkpoint), {**found.metadata}, parent or None, writes)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """The latest checkpoint of each namespace that matches, newest first."""
        given = config["configurable"] if config else {}
        matching = [
            (found.checkpoint["id"], (thread, namespace))
            for (thread, namespace), found in [*self.latest.items()]
            if (given.get("thread_id", thread), given.get("checkpoint_ns", namespace)) == (thread, namespace)
            and all(found.metadata.get(key) == value for key, value in (filter or {}).items())
            and not (before and found.checkpoint["id"] >= before["configurable"]["checkpoint_id"])
        ]
        for checkpoint, place in sorted(matching, reverse=True)[:limit]:
            if each := self.get_tuple(_config(place, checkpoint)):
                yield each

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Keeps a checkpoint in place of its namespace's last."""
        place = _place(config)
        earlier = self.latest[place].checkpoint["channel_values"] if place in self.latest else {}
        values = {
            key: earlier[key] if key in earlier and key not in new_versions else _detached(_unwrapped(value))
            for key, value in checkpoint["channel_values"].items()
        }
        kept: Checkpoint = {**checkpoint, "channel_values": values}
        writes = self._early.pop((place, checkpoint["id"]), {})
        self.latest[place] = Latest(kept, {**metadata}, config["configurable"].get("checkpoint_id"), writes)
        self.changes += 1
        return _config(place, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        """Keeps what a task has written. Its error, its interrupt and its answers replace its earlier ones."""
        place, checkpoint = _place(config), config["configurable"]["checkpoint_id"]
        found = self.latest.get(place)
        if found and checkpoint < found.checkpoint["id"]:
            return
        is_latest = found and checkpoint == found.checkpoint["id"]
        kept = found.writes if found and is_latest else self._early.setdefault((place, checkpoint), {})
        for number, (channel, value) in enumerate(writes):
            key = task_id, WRITES_IDX_MAP.get(channel, number)
            if channel in WRITES_IDX_MAP or key not in kept:
                kept[key] = task_id, channel, _detached(value)
        self.changes += 1

    def delete_thread(self, thread_id: str) -> None:
        """Forgets a thread."""
        for place in [each for each in self.latest if each[0] == thread_id]:
            del self.latest[place]

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """As `get_tuple`."""
        return self.get_tuple(config)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        """As `list`."""
        for each in self.list(config, **options):
            yield each

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """As `put`."""
        stored = self.put(config, checkpoint, metadata, new_versions)
        if self._after_put:
            await self._after_put(_place(config))
        return stored

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        """As `put_writes`."""
        self.put_writes(config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        """As `delete_thread`."""
        self.delete_thread(thread_id)


def _place(config: RunnableConfig) -> Place:
    return config["configurable"]["thread_id"], config["configurable"].get("checkpoint_ns", "")


def _config(place: Place, checkpoint: str) -> RunnableConfig:
    return {"configurable": {"thread_id": place[0], "checkpoint_ns": place[1], "checkpoint_id": checkpoint}}


def _unwrapped(value: Any) -> Any:
    """A `DeltaChannel` takes its plain value back too."""
    return value.value if type(value).__name__ == "_DeltaSnapshot" else value


def _detached(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """A copy of the data in a value, since a node may change its state in place and then run a second time.

    Messages and all other objects stay the same ones, as they may be large, or hold a connection.
    """
    copies = {} if copies is None else copies
    if id(value) in copies:
        return copies[id(value)]
    if type(value) is list:
        items = copies[id(value)] = []
        items += [each if isinstance(each, _SHARED) else _detached(each, copies) for each in value]
    elif type(value) in (dict, set):
        copied = copies[id(value)] = value.copy()
        if type(value) is dict:
            copied.update((key, _detached(each, copies)) for key, each in value.items())
    elif isinstance(value, BaseModel | dict) or is_dataclass(type(value)):
        if isinstance(value, BaseMessage | Runnable):
            return value
        copied = copies[id(value)] = copy.copy(value)
        fields = getattr(copied, "__dict__", {})
        fields.update({name: _detached(each, copies) for name, each in fields.items()})
    return copies.get(id(value), value)
