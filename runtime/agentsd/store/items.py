"""The items of the key-value store that graphs and tools get. Each lies in a scope, as a memory does."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, tuple_, update

from agentsd.config.overlay import digest
from agentsd.conversation.graph_state import masked, secrets_in, shown, texts_in
from agentsd.errors import TurnError
from agentsd.store.database import Database
from agentsd.store.memory import WHOLE_AGENT
from agentsd.store.sqlite.wipes_owed import owe_wipe
from agentsd.store.tables import store_items
from agentsd.util.shapes import Time, TypedDict, iso_time

_AT_ONCE = 100
_row = store_items.c


@dataclass(frozen=True)
class Item:
    """A value under a namespace and a key."""

    namespace: tuple[str, ...]
    key: str
    value: str  # encoded, as a state's values are
    created: float = 0
    updated: float = 0
    lifetime: float | None = None  # seconds from its last use
    writers: tuple[str, ...] = ()  # the users whose turns have put it
    secrets: tuple[str, ...] = ()  # those in its value, which are masked wherever it is shown or copied

    @property
    def digest(self) -> str:
        """Equal for items in the same place."""
        return digest([self.namespace, self.key])


class Room(NamedTuple):
    """The limits of one scope."""

    items: int
    bytes: int


class UserItem(TypedDict):
    """An item that a graph or a tool has stored for a user."""

    agent: str
    namespace: list[str]
    key: str
    value: Any
    updated: Time


class Items:
    """The items in the database."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, agent: str, scope: str, prefix: Sequence[str], key: str | None = None) -> list[Item]:
        """The items whose namespace begins with `prefix`, oldest first. With a key, just the one in that namespace."""
        if key is None:
            begins = json.dumps(list(prefix)).removesuffix("]")
            which = func.substr(_row.namespace, 1, len(begins)) == begins
        else:
            which = _row.digest == Item(tuple(prefix), key, "").digest
        is_alive = _row.expires.is_(None) | (_row.expires > time.time())
        query = select(store_items).where(*_within(agent, scope), which, is_alive).order_by(_row.created)
        return await self._database.read(lambda db: [*map(_item, db.execute(query))], for_turn=True)

    async def put(self, agent: str, scope: str, item: Item, room: Room) -> None:
        """Stores an item in place of any that was there. Raises `TurnError` if the scope has no room for it."""
        here, now, value = _within(agent, scope), time.time(), json.dumps(item.value)
        place = {"namespace": json.dumps(item.namespace), "key": json.dumps(item.key), "digest": item.digest}
        size = len(value) + len(place["namespace"]) + len(place["key"])

        def write(db: Connection) -> None:
            _delete(db, [*here, _row.expires <= now])
            old = db.execute(
                delete(store_items).where(*here, _row.digest == item.digest).returning(store_items)
            ).first()
            count, used = db.execute(select(func.count(), func.coalesce(func.sum(_row.size), 0)).where(*here)).one()
            if count >= room.items or used + size > room.bytes:
                raise TurnError(f"the store is full: it holds {room.items:,} items or {room.bytes:,} bytes in a scope")
            writers = sorted({*item.writers, *(json.loads(old.writers) if old else ())})
            secrets = secrets_in([item.value], [*item.secrets, *(_secrets(old) if old else ())])
            times = {"created": old.created if old else now, "updated": now, "lifetime": item.lifetime}
            row = {"agent": agent, "scope": scope, "value": value, "size": size, "writers": json.dumps(writers)}
            row["secrets"] = json.dumps(secrets) if secrets else None
            db.execute(
                insert(store_items).values(**row, **place, **times, expires=item.lifetime and now + item.lifetime)
            )

        await self._database.write(f"items {agent}", write)

    async def delete(self, agent: str, scope: str, item: Item) -> None:
        """Deletes what is in an item's place."""
        which = (*_within(agent, scope), _row.digest == item.digest)
        await self._database.write(f"items {agent}", lambda db: _delete(db, which))

    async def note_use(self, agent: str, scope: str, items: Sequence[Item]) -> None:
        """Begins the lifetimes of these items anew."""
        if mortal := [each.digest for each in items if each.lifetime]:
            renewal = update(store_items).where(*_within(agent, scope), _row.digest.in_(mortal))
            await self._database.write(
                f"items {agent}", lambda db: db.execute(renewal.values(expires=_row.lifetime + time.time()))
            )

    async def of_user(self, user: str, clean: Callable[[str], str]) -> list[UserItem]:
        """The items that only this user's turns have put, with every agent. Each text passes through `clean`."""
        found = await self._written_by(user)
        return [_describe(agent, item, clean) for agent, _, item in found if item.writers == (user,)]

    async def for_everyone_from(self, user: str) -> list[str]:
        """The texts of the items in an agent's scope that a user's turn has put."""
        found = await self._written_by(user)
        return [" ".join(texts_in(item.value)) for _, scope, item in found if scope == WHOLE_AGENT]

    async def forget(self, user: str) -> bool:
        """Deletes each item that a user's turn has ever put. False if there was none."""
        places = [(agent, scope, item.digest) for agent, scope, item in await self._written_by(user)]
        for start in range(0, len(places), _AT_ONCE):
            which = tuple_(*store_items.primary_key).in_(places[start : start + _AT_ONCE])
            await self._database.write_gently("items", partial(_delete, which=[which]))
        return bool(places)

    async def _written_by(self, user: str) -> list[tuple[str, str, Item]]:
        perhaps = select(store_items).where(_row.writers.contains(json.dumps(user), autoescape=True))

        def read(db: Connection) -> list[tuple[str, str, Item]]:
            found = ((row.agent, row.scope, _item(row)) for row in db.execute(perhaps.order_by(_row.created)))
            return [(agent, scope, item) for agent, scope, item in found if user in item.writers]

        return await self._database.read(read)


class ScratchItems:
    """Throwaway `Items` of one scope, which begin empty."""

    def __init__(self) -> None:
        self._items: dict[str, Item] = {}

    async def find(self, agent: str, scope: str, prefix: Sequence[str], key: str | None = None) -> list[Item]:
        """As `Items.find`."""
        return [each for each in self._items.values() if lies_at(each, prefix, key)]

    async def put(self, agent: str, scope: str, item: Item, room: Room) -> None:
        """Keeps an item."""
        self._items[item.digest] = replace(item, created=time.time(), updated=time.time())

    async def delete(self, agent: str, scope: str, item: Item) -> None:
        """Deletes what is in an item's place."""
        self._items.pop(item.digest, None)

    async def note_use(self, agent: str, scope: str, items: Sequence[Item]) -> None:
        """Does nothing, since no item here lasts long."""


def lies_at(item: Item, prefix: Sequence[str], key: str | None) -> bool:
    """True if `find` gives this item for a prefix and a key."""
    if key is None:
        return item.namespace[: len(prefix)] == tuple(prefix)
    return (item.namespace, item.key) == (tuple(prefix), key)


def forget_scope(db: Connection, agent: str, scope: str) -> None:
    """Deletes the items of one conversation, within the caller's transaction."""
    _delete(db, _within(agent, scope))


def _delete(db: Connection, which: Sequence[ColumnElement[bool]]) -> None:
    if gone := list(db.scalars(delete(store_items).where(*which).returning(_row.writers))):
        owe_wipe(db, {user for writers in gone for user in json.loads(writers)})


def _within(agent: str, scope: str) -> tuple[ColumnElement[bool], ...]:
    return _row.agent == agent, _row.scope == scope


def _item(row: Any) -> Item:
    namespace, key, value, writers = map(json.loads, (row.namespace, row.key, row.value, row.writers))
    return Item(tuple(namespace), key, value, row.created, row.updated, row.lifetime, tuple(writers), _secrets(row))


def _secrets(row: Any) -> tuple[str, ...]:
    return tuple(json.loads(row.secrets or "[]"))


def _describe(agent: str, item: Item, clean: Callable[[str], str]) -> UserItem:
    value, updated = shown(item.value, lambda text: clean(masked(text, item.secrets))), iso_time(item.updated)
    return {"agent": agent, "namespace": list(item.namespace), "key": item.key, "value": value, "updated": updated}
