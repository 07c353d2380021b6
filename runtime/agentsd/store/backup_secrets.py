"""Takes the secrets out of the copy of a database that goes into a backup. Every function blocks."""

import json
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

from sqlalchemy import Connection, Row, Table, delete, inspect, select, tuple_, update

from agentsd.conversation.graph_state import TYPE, GraphState, masked
from agentsd.store.calls import drop_secret_attributes
from agentsd.store.tables import graph_states, sessions, store_items, user_tokens

Scrub = Callable[[str], str]


def remove_secrets(db: Connection, scrub: Scrub, secret_attributes: Collection[str]) -> None:
    """Masks what `scrub` knows in graphs' states and items, and drops users' values for headers, and sessions.

    The old bytes stay in the file's unused space until it is vacuumed.
    """
    if not inspect(db).has_table(user_tokens.name):  # It is an earlier release's, which stored none of these.
        return
    if inspect(db).has_table(sessions.name):  # A restore would also bring back those that have ended since.
        db.execute(delete(sessions))
    drop_secret_attributes(db, secret_attributes)
    for row in db.execute(select(user_tokens.c.hash, user_tokens.c.attributes)).all():
        if not json.loads(row.attributes).keys().isdisjoint(secret_attributes):
            # Without the value it would fail its tools, and a page can get a new one.
            db.execute(delete(user_tokens).where(user_tokens.c.hash == row.hash))
    _rewrite(db, graph_states, partial(_masked_state, scrub=scrub))
    _rewrite(db, store_items, partial(_masked_item, scrub=scrub))


def _rewrite(db: Connection, table: Table, change: Callable[[Row[Any]], dict[str, Any]]) -> None:
    """Changes one row at a time, since each may be large."""
    for place in db.execute(select(*table.primary_key)).all():
        here = tuple_(*table.primary_key) == tuple(place)
        row = db.execute(select(table).where(here)).one()
        if new := {column: value for column, value in change(row).items() if value != getattr(row, column)}:
            db.execute(update(table).where(here).values(new))


def _masked_state(row: Row[Any], scrub: Scrub) -> dict[str, Any]:
    state = GraphState.from_json(row.body)
    return {"body": _masked_text(replace(state, secrets=[]).as_json(), lambda text: scrub(state.masked(text)))}


def _masked_item(row: Row[Any], scrub: Scrub) -> dict[str, Any]:
    secrets = json.loads(row.secrets or "[]")
    return {"value": _masked_text(row.value, lambda text: scrub(masked(text, secrets))), "secrets": None}


def _masked_text(text: str, scrub: Scrub) -> str:
    """A text without secrets. One that is JSON, as an encoded value is, stays valid JSON."""
    try:
        data = json.loads(text) if text.startswith(("{", "[", '"')) else None
    except (ValueError, RecursionError):
        data = None
    if data is None:
        return scrub(text)
    clean = _masked(data, scrub)
    return text if clean == data else json.dumps(clean, separators=(",", ":"))


def _masked(data: Any, scrub: Scrub) -> Any:
    if isinstance(data, str):
        return _masked_text(data, scrub)
    if isinstance(data, list):
        return [_masked(each, scrub) for each in data]
    if not isinstance(data, dict):
        return data
    clean = {scrub(key): _masked(each, scrub) for key, each in data.items()}
    # An object that LangGraph has packed, such as a URL, has the secret in its bytes too.
    return clean["value"] if data.get(TYPE) == "library" and clean != data else clean
