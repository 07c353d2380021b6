"""Connections to a cluster's PostgreSQL. The URL goes to libpq as it is, so all that libpq knows can be in it."""

import contextlib
import os
import re
import socket
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, Select, create_engine, event

from agentsd.errors import AgentsdError, DatabaseAway, InvalidInput, Unavailable
from agentsd.util.text import one_line

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.pq import TransactionStatus
except ImportError:
    raise InvalidInput("PostgreSQL needs an extra; in agentsd's source folder, run pip install '.[cluster]'") from None

# Without these a connection to a machine that has vanished would hang for a quarter of an hour.
_DEFAULTS = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 1}
RECONNECT_SECONDS = 0.5
_FOR_LONG_READS = (
    "SET max_parallel_workers_per_gather = 0; SET jit = off; SET work_mem = '64MB';"
    " SET plan_cache_mode = force_custom_plan"
)
_MORE_THAN_A_READ = re.compile(r"FOR (UPDATE|SHARE|KEY|NO KEY)|pg_|RETURNING")  # It locks, notifies or writes.
AnyConnection = TypeVar("AnyConnection", bound=psycopg.BaseConnection[Any])


class Postgres:
    """Opens connections to one PostgreSQL database. `client` is their name in `pg_stat_activity`."""

    def __init__(self, url: str, client: str) -> None:
        try:
            given = conninfo_to_dict(url) if url.startswith(("postgresql://", "postgres://")) else None
        except psycopg.Error:  # Its message quotes the URL, and so the password.
            given = None
        if given is None:
            raise InvalidInput("a database URL looks like postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
        # libpq takes the rest of such a password for the host or the database, which messages name.
        if any("@" in str(given.get(key, "")) for key in ("host", "port", "dbname")):
            raise InvalidInput("in a database URL's user and password, write @ as %40 and / as %2F")
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "application_name": client, "client_encoding": "utf8"}
        host = ":".join(str(given[key]) for key in ("host", "port") if key in given)
        self.name = f"postgresql://{host}/{given.get('dbname', '')}"
        self.is_given_up = False  # It has stopped answering, so until a probe gets through, nothing waits for it.
        self._sockets: dict[psycopg.BaseConnection[Any], socket.socket] = {}
        self._sockets_lock = threading.Lock()

    def reading_engine(self, size: int) -> Engine:
        """An engine for long reads. Each keeps to one of the server's cores, and is planned for its own values."""
        engine = self.engine(size, pings=True)  # No chore uses it, so nothing else would find its dead connections.
        event.listen(engine, "connect", lambda connection, _: connection.execute(_FOR_LONG_READS))
        return engine

    def engine(self, size: int, *, pings: bool = False) -> Engine:
        """The store's engine. A transaction begins at its first statement that is not a plain `select()`.

        Under READ COMMITTED a read sees the same outside a transaction, and there it takes one round trip, not three.
        """
        engine = self.plain_engine(size, autocommit=True, pings=pings)
        event.listen(engine, "before_cursor_execute", _begin_unless_reading)
        return engine

    def plain_engine(
        self, size: int, patient: Callable[[], bool] | None = None, *, autocommit: bool = False, pings: bool = False
    ) -> Engine:
        """A SQLAlchemy engine with a pool of `size` connections.

        While `patient()` is true, a new connection waits for the database. Afterwards it raises one of our errors.
        """

        def connect() -> psycopg.Connection[Any]:
            while True:
                try:
                    self._require_hope()
                    return self._watched(psycopg.connect(autocommit=autocommit, **self._options))
                except psycopg.OperationalError as error:
                    if patient is None:
                        raise
                    if not patient():
                        raise self.failure(error) from error
                time.sleep(RECONNECT_SECONDS)

        # A ping before each use doubles the transactions, and a node's chores find a dead pool within a second.
        pool = {"pool_size": size, "max_overflow": 2, "pool_recycle": 300, "pool_use_lifo": True}
        return create_engine(
            "postgresql+psycopg://", creator=connect, hide_parameters=True, pool_pre_ping=pings, **pool
        )

    async def connect(self, *, probe: bool = False) -> psycopg.AsyncConnection[Any]:
        """Opens an async connection in autocommit mode, outside any pool. A `probe` is tried even after `give_up`."""
        if not probe:
            self._require_hope()
        return self._watched(await psycopg.AsyncConnection.connect(autocommit=True, **self._options))

    def give_up(self) -> None:
        """Breaks every connection, so that all who wait on one get an error.

        A frozen server's machine still acknowledges each packet, so no timeout of TCP or libpq would end their wait.
        """
        self.is_given_up = True
        with self._sockets_lock:
            for each in self._sockets.values():
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    def release_closed(self) -> None:
        """Lets go of the sockets of the connections that have been closed."""
        with self._sockets_lock:
            for closed in [each for each in self._sockets if each.closed]:
                self._sockets.pop(closed).close()

    def _require_hope(self) -> None:
        if self.is_given_up:
            raise psycopg.OperationalError("no answer in time")

    def _watched(self, connection: AnyConnection) -> AnyConnection:
        """Keeps a descriptor of our own, since libpq's may be closed and used again by the time that we give up."""
        self.release_closed()
        with self._sockets_lock:
            self._sockets[connection] = socket.socket(fileno=os.dup(connection.fileno()))
        return connection

    def failure(self, error: BaseException | None) -> AgentsdError:
        """Turns a driver's error into ours: `InvalidInput`, `DatabaseAway` or `Unavailable`."""
        cause = one_line(str(error).partition("\n")[0] or "no answer in time", 300)
        state = getattr(error, "sqlstate", None) or "08"
        if isinstance(error, psycopg.DataError):
            return InvalidInput(f"the database can't take this: {cause}")
        if state.startswith(("08", "57P")):
            return DatabaseAway(f"the database {self.name} is away: {cause}")
        return Unavailable(f"the database {self.name} failed: {cause}")


def _begin_unless_reading(_db: Connection, cursor: Any, sql: str, _values: object, context: Any, _many: bool) -> None:
    is_read = isinstance(context.invoked_statement, Select) and not _MORE_THAN_A_READ.search(sql)
    if not is_read and cursor.connection.pgconn.transaction_status == TransactionStatus.IDLE:
        cursor.connection.execute("BEGIN", prepare=False)
