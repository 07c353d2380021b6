"""A node's dedicated PostgreSQL connections, for advisory locks and notifications."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Callable
from typing import Any

import psycopg
from psycopg import sql

from agentsd.errors import DatabaseAway, Unavailable
from agentsd.store.postgres import RECONNECT_SECONDS, Postgres

EVERYONE = "agentsd"


class DedicatedConnection:
    """One connection outside the pool, reopened when needed. Each statement is a transaction."""

    def __init__(self, postgres: Postgres) -> None:
        self._postgres = postgres
        self._connection: psycopg.AsyncConnection[Any] | None = None
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, query: str, *parameters: object, reconnect: bool = True, probe: bool = False) -> list[Any]:
        """Runs a statement, and returns its rows.

        If it fails on an old connection, `reconnect` sends it again on a new one, so it must be safe to repeat.
        """
        async with self._one_at_a_time:
            if self._connection is not None:
                try:
                    return await self._ask(query, parameters, probe)
                except DatabaseAway:
                    if not reconnect:
                        raise
            if not reconnect:
                raise self._postgres.failure(ConnectionError("the connection was lost"))
            return await self._ask(query, parameters, probe)

    async def aclose(self) -> None:
        """Closes the connection. The next statement opens a new one."""
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()

    async def _ask(self, query: str, parameters: tuple[object, ...], probe: bool) -> list[Any]:
        try:
            self._connection = self._connection or await self._postgres.connect(probe=probe)
            cursor = await self._connection.execute(query.encode(), parameters or None)
            return await cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            await self.aclose()
            raise self._postgres.failure(error) from error
        except asyncio.CancelledError:  # It may have been granted a lock that nobody would release.
            await self.aclose()
            raise


class AdvisoryLock:
    """A cluster-wide lock. It ends with its connection, which the other nodes cut if this one falls silent."""

    def __init__(self, postgres: Postgres, name: str) -> None:
        self.connection, self._name, self._here = DedicatedConnection(postgres), f"agentsd {name}", asyncio.Lock()

    @contextlib.asynccontextmanager
    async def acquired(self) -> AsyncIterator[None]:
        """Waits for the lock, and holds it for the length of the `async with` block."""
        async with self._here:
            await self.connection.ask("SELECT pg_advisory_lock(hashtextextended(%s, 0))", self._name)
            try:
                yield
            finally:
                with contextlib.suppress(Unavailable):
                    await self.connection.ask("SELECT pg_advisory_unlock_all()", reconnect=False)

    async def confirm(self) -> None:
        """Raises `Unavailable` if the connection, and with it the lock, has been lost."""
        await self.connection.ask("SELECT 1", reconnect=False)


class Notifications:
    """Messages between nodes, by NOTIFY. They come in order, but some never come, so every reader also polls."""

    def __init__(self, postgres: Postgres, node: str) -> None:
        self._postgres, self._node = postgres, node
        self.listeners: dict[str, Callable[..., object]] = {}
        self._outgoing: asyncio.Queue[tuple[str, str]] = asyncio.Queue()

    def send(self, node: str, kind: str, *arguments: object) -> None:
        """Sends a message to a node's listener for `kind`. As JSON, it must stay under 8,000 bytes."""
        if node == self._node:
            self._hear(kind, *arguments)
        else:
            self._outgoing.put_nowait((node, json.dumps([kind, *arguments])))

    async def keep_sending(self) -> None:
        """Sends queued messages until cancelled. Those that meet a database outage are dropped."""
        async with contextlib.aclosing(DedicatedConnection(self._postgres)) as connection:
            while True:
                notes = [await self._outgoing.get()]
                notes += [self._outgoing.get_nowait() for _ in range(self._outgoing.qsize())]
                query = "SELECT pg_notify(node, note) FROM unnest(%s::text[], %s::text[]) AS notes(node, note)"
                with contextlib.suppress(Unavailable):
                    await connection.ask(query, *map(list, zip(*notes, strict=True)))

    async def keep_listening(self) -> None:
        """Passes incoming messages to `listeners` until cancelled, reconnecting after a failure."""
        while True:
            with contextlib.suppress(psycopg.Error):
                async with await self._postgres.connect() as connection:
                    for channel in (EVERYONE, self._node):
                        await connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(channel)))
                    async for note in connection.notifies():
                        self._hear(*json.loads(note.payload))
            await asyncio.sleep(RECONNECT_SECONDS)

    def _hear(self, kind: str, *arguments: object) -> None:
        if listener := self.listeners.get(kind):
            listener(*arguments)
