"""Group commit for SQLite: the pieces of work that wait together share one transaction, and so one sync."""

import sqlite3
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from agentsd.util.threads import Worker

Work = Callable[[Connection], Any]
_GROUP_SECONDS = 0.02  # the longest that finished work waits for more to join it


@dataclass
class _Piece:
    """One caller's work. Its future is set only once the transaction is on disk."""

    work: Work
    future: Future[Any] = field(default_factory=Future)
    result: Any = None
    error: Exception | None = None


@dataclass(eq=False, repr=False)
class GroupCommit:
    """Runs work on one thread, in order. A piece that fails is undone alone, and no read fails with a write."""

    _worker: Worker
    _transact: Callable[[Work], Any]
    _explain: Callable[[Exception], Exception]  # turns the driver's errors into ours
    _waiting: deque[_Piece] = field(default_factory=deque)

    def submit(self, work: Work) -> Future[Any]:
        """Queues work, and returns its future."""
        piece = _Piece(work)
        self._waiting.append(piece)
        self._worker.submit(self._run_group)
        return piece.future

    def _run_group(self) -> None:
        if (first := self._next()) is None:
            return  # An earlier group has taken it.
        group = [first]
        is_shared = bool(self._waiting)
        try:
            if is_shared:
                self._transact(partial(self._run_each, group))
            else:
                first.result = self._transact(first.work)
        except Exception as error:  # noqa: BLE001 - handed to the callers
            for piece in group:
                piece.error = piece.error or error
                if is_shared:
                    self._read_again(piece)
        for piece in group:
            if piece.error:
                piece.future.set_exception(piece.error)
            else:
                piece.future.set_result(piece.result)

    def _run_each(self, group: list[_Piece], db: Connection) -> None:
        driver: Any = db.connection.driver_connection
        # A transaction that has read can't wait for another process's write any more, so this one locks first.
        driver.execute("COMMIT")
        driver.execute("BEGIN IMMEDIATE")
        deadline = time.monotonic() + _GROUP_SECONDS
        while True:
            piece = group[-1]
            driver.execute("SAVEPOINT piece")
            try:
                piece.result = piece.work(db)
            except Exception as error:
                if not driver.in_transaction:  # A full disk, for one, undoes the whole of it.
                    raise
                driver.execute("ROLLBACK TO piece")
                piece.error = self._explain(error)
            if time.monotonic() > deadline or (following := self._next()) is None:
                return
            group.append(following)

    def _read_again(self, piece: _Piece) -> None:
        """Runs a piece of a failed group alone, since what it saw there is undone. If it writes, its error stays."""

        def without_writing(db: Connection) -> Any:
            driver: Any = db.connection.driver_connection
            driver.execute("PRAGMA query_only = ON")
            try:
                return piece.work(db)
            finally:
                driver.execute("PRAGMA query_only = OFF")

        try:
            piece.result, piece.error = self._transact(without_writing), None
        except Exception as error:  # noqa: BLE001 - handed to the caller
            if not isinstance(error.__cause__, DBAPIError | sqlite3.Error):
                piece.error = error

    def _next(self) -> _Piece | None:
        while self._waiting:
            piece = self._waiting.popleft()
            if piece.future.set_running_or_notify_cancel():
                return piece
        return None
