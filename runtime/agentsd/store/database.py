"""The connection, its thread, and the migrations."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError

from agentsd.errors import Unavailable
from agentsd.threads import Worker

T = TypeVar("T")
log = logging.getLogger(__name__)
FILE_NAME = "state.db"
_MIGRATIONS = Path(__file__).with_name("migrations")
_ALEMBIC = threading.Lock()  # Alembic keeps the running migration in a global.


class Database:
    """Each piece of work is one transaction, and they run in the order given."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / FILE_NAME
        self._engine = create_engine(URL.create("sqlite", database=str(self._path)), hide_parameters=True)
        event.listen(self._engine, "connect", _prepare_sqlite)
        # Left to itself, Python's sqlite3 runs schema changes outside the transaction.
        event.listen(self._engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        self._worker = Worker("store")
        self._closed = False

    async def open(self) -> None:
        await self.run(self._migrate)

    async def close(self) -> None:
        self._closed = True
        await self._worker.run(self._engine.dispose)
        self._worker.close()

    async def run(self, work: Callable[[Connection], T]) -> T:
        return await asyncio.wrap_future(self.submit(work))

    def submit(self, work: Callable[[Connection], T]) -> Future[T]:
        if self._closed:
            raise Unavailable(f"the database {self._path} is closed, because its agents have stopped")
        return self._worker.submit(self.transact, work)

    def enqueue(self, work: Callable[[Connection], T]) -> Future[T]:
        """For a caller that can't wait. Whatever is asked of the database afterwards sees the write."""
        future = self.submit(work)
        future.add_done_callback(_log_failure)
        return future

    def transact(self, work: Callable[[Connection], T]) -> T:
        """Blocks."""
        try:
            with self._engine.begin() as connection:
                return work(connection)
        except DBAPIError as error:
            raise Unavailable(f"the database {self._path} failed: {error.orig}") from error

    def _migrate(self, connection: Connection) -> None:
        known = sorted(file.name.partition("_")[0] for file in (_MIGRATIONS / "versions").glob("*.py"))
        current = None
        if inspect(connection).has_table("alembic_version"):
            current = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if current == known[-1]:
            return
        if current and current not in known:
            raise Unavailable(f"the database {self._path} was written by a newer agentsd; upgrade agentsd")
        from alembic import command  # Slow to import, and seldom needed.
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        with _ALEMBIC:
            command.upgrade(config, "head")


def _log_failure(done: Future[Any]) -> None:
    if done.exception():
        log.error("%s", done.exception())


def _prepare_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
