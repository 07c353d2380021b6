"""The connections, their threads, and the migrations."""

import asyncio
import contextlib
import logging
import math
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, inspect, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError

from agentsd.errors import Unavailable
from agentsd.store.sqlite import file as sqlite_file
from agentsd.store.sqlite.group_commit import GroupCommit
from agentsd.util.threads import Pool, Worker, in_thread

if TYPE_CHECKING:
    from agentsd.store.postgres import Postgres

T = TypeVar("T")
log = logging.getLogger(__name__)
FILE_NAME = "state.db"
_MIGRATIONS = Path(__file__).with_name("migrations")
_ALEMBIC = threading.Lock()  # Alembic keeps the running migration in a global.
_THREADS = 6
_READERS, _TURN_READERS = 3, 2
_OLDEST_SQLITE = (3, 35)  # for RETURNING and MATERIALIZED
_REST_PER_WORK = 3  # So housekeeping takes a quarter of the time at most.
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON", "journal_size_limit=8388608")
_TAKE_LOCK = text("SELECT pg_advisory_xact_lock(hashtextextended(:name, 0))")

Fence = Callable[[Connection], None]
FENCE: ContextVar[Fence | None] = ContextVar("fence", default=None)
"""In a cluster, it raises `Superseded` at the start of each write of work that another node has taken over."""


class Database:
    """The state's database. Each piece of work is one transaction.

    On SQLite they run in the order given, and those that wait together share a sync. A `shared` database runs
    them side by side, for this node and for others, and so each write names a lock.

    A turn waits for `run` and `write`, so their work must be small, however much is stored. What grows with the data
    goes to `read`, or in small steps to `write_gently`.
    """

    def __init__(self, state_dir: Path, postgres: "Postgres | None" = None) -> None:
        self.postgres, self.shared = postgres, postgres is not None
        self.name = postgres.name if postgres else str(state_dir / FILE_NAME)
        self.engine = postgres.engine(_THREADS) if postgres else _sqlite_engine(self.name)
        readers = _READERS + _TURN_READERS
        self._reading_engine = (
            postgres.reading_engine(readers) if postgres else _sqlite_engine(self.name, "query_only=ON")
        )
        self._readers = Pool(readers, "agentsd-reader")
        self._free_readers, self._free_turn_readers = asyncio.Semaphore(_READERS), asyncio.Semaphore(_TURN_READERS)
        self._worker = Worker("store")
        self._groups = GroupCommit(self._worker, self.transact, self._explained)
        self._pool = Pool(_THREADS, "agentsd-store") if postgres else None
        self._enqueued: list[Future[Any]] = []
        self._closed = False
        self._file: os.stat_result | None = None  # SQLite's, as it was opened

    async def open(self) -> None:
        """Connects, and migrates the tables."""
        if not self.shared and sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            needed = ".".join(map(str, _OLDEST_SQLITE))
            raise Unavailable(f"agentsd needs SQLite {needed} or later, and this Python has {sqlite3.sqlite_version}")
        await self.write("migrations", self._migrate)
        self._file = None if self.shared else await in_thread(os.stat, self.name)

    async def close(self) -> None:
        """Finishes the work that was given, and disconnects."""
        self._closed = True
        if self._pool:
            await in_thread(self._pool.shutdown)
        await in_thread(self._readers.shutdown)
        await self._worker.run(self._disconnect)
        self._worker.close()
        if self.postgres:
            self.postgres.release_closed()

    async def probe(self) -> None:
        """Raises `Unavailable` if SQLite's file can't be used. PostgreSQL is left to the node's heartbeat."""
        if not self.shared:
            await self.run(lambda _: None)

    def poll_interval(self, seconds: float) -> float:
        """How long to wait before looking for other nodes' writes: `seconds`, or for ever if there are no others."""
        return seconds if self.shared else math.inf

    async def run(self, work: Callable[[Connection], T]) -> T:
        """Runs small work that needs no lock."""
        return await asyncio.wrap_future(self.submit(None, work))

    async def write(self, lock: str, work: Callable[[Connection], T]) -> T:
        """Runs work that no other of the same `lock` may overlap."""
        return await asyncio.wrap_future(self.submit(lock, work))

    async def write_gently(self, lock: str, work: Callable[[Connection], T]) -> T:
        """Runs one small step of housekeeping, and then rests in proportion, so that turns get their share."""

        def timed(connection: Connection) -> tuple[T, float]:
            began = time.monotonic()
            return work(connection), time.monotonic() - began

        result, seconds = await self.write(lock, timed)
        await asyncio.sleep(_REST_PER_WORK * seconds)
        return result

    async def read(self, work: Callable[[Connection], T], *, for_turn: bool = False) -> T:
        """Runs a read that may take long on a connection of its own. One `for_turn` waits behind no operator's."""
        earlier, free = self._enqueued, self._free_turn_readers if for_turn else self._free_readers

        def after_earlier_writes() -> T:
            wait(earlier)
            with self._transaction(self._reading_engine) as connection:
                return work(connection)

        def end(reading: asyncio.Future[T]) -> None:
            reading.exception()
            free.release()

        await free.acquire()
        try:
            self._require_open()
            reading = asyncio.wrap_future(self._readers.submit(after_earlier_writes))
        except BaseException:
            free.release()
            raise
        reading.add_done_callback(end)  # Its thread is busy until then, even if the caller leaves.
        return await asyncio.shield(reading)

    async def run_alone(self, work: Callable[[], None]) -> None:
        """Runs work that may replace SQLite's file, with every connection closed. Writes wait for the work alone."""

        def disconnected() -> None:
            self._require_file()
            self._disconnect()
            try:
                work()
            finally:
                self._file = Path(self.name).stat()

        async with contextlib.AsyncExitStack() as stack:
            for free in [self._free_readers] * _READERS + [self._free_turn_readers] * _TURN_READERS:  # the slow first
                await stack.enter_async_context(free)
            await self._worker.run(disconnected)

    def submit(self, lock: str | None, work: Callable[[Connection], T]) -> Future[T]:
        """Begins work, and returns its future."""
        self._require_open()
        if self._pool is None:
            return self._groups.submit(work)
        earlier, fence = self._enqueued, FENCE.get() if lock else None

        def in_turn() -> T:
            wait(earlier)
            return self.transact(work, lock, fence)

        return self._pool.submit(in_turn)

    def enqueue(self, lock: str, work: Callable[[Connection], T], *, awaited: bool = True) -> Future[T]:
        """Begins a write for a caller that can't wait. If it is `awaited`, whatever is asked afterwards sees it."""
        self._require_open()
        written = self._worker.submit(self.transact, work, lock) if self.shared else self._groups.submit(work)
        written.add_done_callback(_log_failure)
        self._enqueued = [written] if awaited else self._enqueued
        return written

    def transact(self, work: Callable[[Connection], T], lock: str | None = None, fence: Fence | None = None) -> T:
        """Runs work in one transaction, on this thread."""
        with self._transaction(self.engine) as connection:
            if lock:
                take_lock(connection, lock)
            if fence:
                fence(connection)
            return work(connection)

    @contextlib.contextmanager
    def _transaction(self, engine: Engine) -> Iterator[Connection]:
        self._require_file()
        try:
            with engine.begin() as connection:
                yield connection
        except (DBAPIError, sqlite3.Error) as error:
            raise self._explained(error) from error

    def _explained(self, error: Exception) -> Exception:
        """Our error in place of a driver's. Any other stays as it is."""
        if not isinstance(error, DBAPIError | sqlite3.Error):
            return error
        cause = error.orig if isinstance(error, DBAPIError) else error
        if self.postgres:
            return self.postgres.failure(cause)
        return Unavailable(f"the database {self.name} failed: {cause}")

    def _require_open(self) -> None:
        if self._closed:
            raise Unavailable(f"the database {self.name} is closed, because its agents have stopped")

    def _require_file(self) -> None:
        """SQLite goes on writing to a file that was deleted, and all of that would be lost."""
        with contextlib.suppress(FileNotFoundError):
            if self._file is None or os.path.samestat(self._file, Path(self.name).stat()):
                return
        raise Unavailable(f"the database {self.name} was deleted or replaced; restore a backup, and restart")

    def _disconnect(self) -> None:
        self._reading_engine.dispose()
        self.engine.dispose()

    def _migrate(self, connection: Connection) -> None:
        known = sorted(file.name.partition("_")[0] for file in (_MIGRATIONS / "versions").glob("*.py"))
        current = None
        if inspect(connection).has_table("alembic_version"):
            current = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if current == known[-1]:
            return
        if current and current not in known:
            raise Unavailable(f"the database {self.name} was written by a newer agentsd; upgrade agentsd")
        from alembic import command  # Slow to import, and seldom needed.
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        with _ALEMBIC:
            command.upgrade(config, "head")


def is_postgres(connection: Connection) -> bool:
    """True unless it is SQLite."""
    return connection.dialect.name == "postgresql"


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT in the database's own dialect, which can say what to do on a conflict."""
    return postgresql.insert(table) if is_postgres(connection) else sqlite.insert(table)


def sqlite_connection(connection: Connection) -> sqlite3.Connection:
    """The driver's own connection, within the same transaction."""
    return cast(sqlite3.Connection, connection.connection.driver_connection)


def take_lock(connection: Connection, name: str) -> None:
    """Holds a lock until the transaction ends. SQLite needs none, since it runs one transaction at a time."""
    if is_postgres(connection):
        connection.execute(_TAKE_LOCK, {"name": f"agentsd write {name}"})


def _log_failure(done: Future[Any]) -> None:
    if done.exception():
        log.error("%s", done.exception())


def _sqlite_engine(file: str, *more_pragmas: str) -> Engine:
    def prepare(connection: Any, _: object) -> None:
        for pragma in (*_PRAGMAS, *more_pragmas):
            connection.execute(f"PRAGMA {pragma}")

    connect = partial(sqlite_file.connect, Path(file), create=True)
    engine = create_engine(URL.create("sqlite", database=file), creator=connect, hide_parameters=True)
    event.listen(engine, "connect", prepare)
    # Left to itself, Python's sqlite3 runs schema changes outside the transaction.
    event.listen(engine, "begin", lambda connection: sqlite_connection(connection).execute("BEGIN"))
    return engine
