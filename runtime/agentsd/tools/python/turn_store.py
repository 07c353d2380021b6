"""The LangGraph store that graphs and tools get. The running turn does each operation, in its user's scope."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, Op, PutOp, Result, SearchItem

from agentsd.tools.python.encoding import Decoder, encode
from agentsd.util.plain_data import as_plain_data

Ask = Callable[[str, Any], Future[Any]]
"""Sends a request to the running turn, from any thread."""


class TurnStore(BaseStore):
    """A store whose items are those of the turn that it belongs to."""

    supports_ttl = True

    def __init__(self, ask: Ask, answering_loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._ask, self._answering_loop = ask, answering_loop

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Does these operations, in order. Blocks."""
        if self._answering_loop and self._answering_loop is asyncio._get_running_loop():
            raise RuntimeError("an async `import` tool must await the store's `aget`, `aput` or `asearch`")
        return [_result(op, self._ask("store", _request(op)).result()) for op in ops]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """Does these operations, in order."""
        return [_result(op, await asyncio.wrap_future(self._ask("store", _request(op)))) for op in ops]


def _request(op: Op) -> list[Any]:
    fields = op._asdict()
    if isinstance(op, PutOp):
        return ["put", fields | {"value": None if op.value is None else encode(dict(op.value))}]
    kind = "get" if isinstance(op, GetOp) else "list" if isinstance(op, ListNamespacesOp) else "search"
    return [kind, as_plain_data(fields, otherwise=None)]


def _result(op: Op, found: Any) -> Result:
    if isinstance(op, PutOp):
        return None
    if isinstance(op, GetOp):
        return Item(**_item_fields(found[0])) if found else None
    if isinstance(op, ListNamespacesOp):
        return [tuple(namespace) for namespace in found]
    return [SearchItem(**_item_fields(each), score=each["score"]) for each in found]


def _item_fields(item: dict[str, Any]) -> dict[str, Any]:
    times = {f"{name}_at": datetime.fromtimestamp(item[name], UTC) for name in ("created", "updated")}
    return {
        "namespace": tuple(item["namespace"]),
        "key": item["key"],
        "value": Decoder().decode(item["value"]),
        **times,
    }
