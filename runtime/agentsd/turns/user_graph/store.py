"""Does the operations of LangGraph's store for a turn. Whatever namespace is named, it reaches only its own scope."""

import json
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentsd.conversation.graph_state import shown
from agentsd.errors import TurnError
from agentsd.meta_tools.memory import scope_of
from agentsd.store.items import Item, Items, Room, lies_at
from agentsd.store.memory import WHOLE_AGENT
from agentsd.store.text_search.terms import query_terms, stored_terms
from agentsd.turns.context import TurnContext
from agentsd.util.threads import in_thread

_SCOPE_PER_ITEM = 16
_OPERATORS = {
    **{"$eq": operator.eq, "$ne": operator.ne},
    **{"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le},
}


async def use_store(context: TurnContext, request: Sequence[Any]) -> Any:
    """Does one operation: `get`, `search`, `list` or `put`, with its fields as LangGraph names them."""
    (kind, op), caller = request, context.agent.caller
    scope = scope_of(caller, trusts_chat=True)
    items, place = context.scratch_items if scope is None else caller.services.items, (context.agent.name, scope or "")
    if kind == "put":
        item = Item(tuple(op["namespace"]), op["key"], op["value"] or "", lifetime=op["ttl"] and op["ttl"] * 60)
        if op["value"] is None:
            return await items.delete(*place, item)
        most = context.settings.max_graph_state_bytes
        if len(item.value.encode(errors="replace")) > most:
            raise TurnError(f"the item is larger than AGENTSD_MAX_GRAPH_STATE_BYTES, which is {most:,}")
        room = Room(caller.config.memory.max_entries, _SCOPE_PER_ITEM * most)
        writers = tuple(filter(None, [context.turn.owner]))
        return await items.put(*place, replace(item, writers=writers, secrets=tuple(context.secrets())), room)

    prefix, key = op.get("namespace", op.get("namespace_prefix", ())), op.get("key")
    found = {each.digest: each for each in _first_items(context) if lies_at(each, prefix, key)}
    found |= {each.digest: each for each in await items.find(*place, prefix, key)}
    if kind == "list":
        return await in_thread(_namespaces, [*found.values()], op)
    scored = (
        [(each, None) for each in found.values()] if kind == "get" else await in_thread(_search, found.values(), op)
    )
    given = [item for item, _ in scored]
    if op.get("refresh_ttl"):
        await items.note_use(*place, given)
    if scope == WHOLE_AGENT and isinstance(items, Items):  # Her erasure must find this copy of her words.
        others = {user for item in given for user in item.writers if user != context.turn.owner}
        await caller.services.store.attributions.note_quotes(
            place[0], context.turn.conversation, context.turn.id, others
        )
    return [vars(item) | {"score": score, "writers": None, "secrets": None} for item, score in scored]


def _first_items(context: TurnContext) -> list[Item]:
    graph = context.agent.revision.resources.graph
    held = graph.facts["first_items"] if graph and graph.facts else ()
    return [Item(tuple(namespace), key, value) for namespace, key, value in held]


def _search(items: Collection[Item], op: Mapping[str, Any]) -> list[tuple[Item, float | None]]:
    """Filters as LangGraph's own store does. A query puts first the items that have the most of its words."""
    matching = [(each, shown(each.value)) for each in items]
    matching = [(item, value) for item, value in matching if _matches(value, op["filter"] or {})]
    scored: list[tuple[Item, float | None]] = [(item, None) for item, _ in matching]
    if words := set(query_terms(op["query"] or "", common=True)):
        texts = ((item, json.dumps(value, ensure_ascii=False)) for item, value in matching)
        scored = [(item, len(words.intersection(stored_terms(text))) / len(words)) for item, text in texts]
        scored.sort(key=lambda each: (each[1], each[0].updated), reverse=True)
    return scored[op["offset"] : op["offset"] + op["limit"]]


def _matches(value: Any, wanted: Any) -> bool:
    if not isinstance(wanted, dict):
        return bool(value == wanted)
    if any(key.startswith("$") for key in wanted):
        try:
            return all(_OPERATORS[name](value, each) for name, each in wanted.items())
        except TypeError:  # The item lacks the field.
            return False
        except KeyError as name:
            raise TurnError(f"the store's filters have no operator {name}") from None
    return isinstance(value, dict) and all(_matches(value.get(key), each) for key, each in wanted.items())


def _namespaces(items: Sequence[Item], op: Mapping[str, Any]) -> list[tuple[str, ...]]:
    def has(namespace: tuple[str, ...], end: str, path: Sequence[str]) -> bool:
        part = namespace[: len(path)] if end == "prefix" else namespace[len(namespace) - len(path) :]
        return len(part) == len(path) and all(wanted in ("*", each) for wanted, each in zip(path, part, strict=True))

    conditions = op["match_conditions"] or ()
    found = {it.namespace[: op["max_depth"]] for it in items if all(has(it.namespace, *each) for each in conditions)}
    return sorted(found)[op["offset"] : op["offset"] + op["limit"]]
