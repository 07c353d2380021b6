"""A worker's connection to the daemon. It needs no event loop, so code that blocks one still gets its answers."""

import contextlib
import itertools
import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from typing import Any

from agentsd import errors
from agentsd.tools.python.wire import CANCEL, FAILURE, RESULT, Frame, read_json
from agentsd.util.garbage import note_allocation
from agentsd.util.plain_data import as_plain_data

_NO_JSON = "[a value that can't be given as JSON]"


class Channel:
    """Any thread may send. One reads."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._pid = os.getpid()
        self._sending = threading.RLock()
        self._numbers = itertools.count(1)
        self._asked: dict[int | None, Future[Any]] = {}
        connection.set_inheritable(False)

    @property
    def is_forked(self) -> bool:
        """True in a process that an agent's code has forked, which must leave the connection alone."""
        return os.getpid() != self._pid

    def send(self, frame: Frame) -> None:
        """Sends a frame. A forked process ends here, since it has come to the end of the call that forked it."""
        if self.is_forked:
            os._exit(0)
        line = frame.encoded()
        with self._sending, contextlib.suppress(ConnectionError):  # The reader sees that too, and ends the worker.
            self._socket.sendall(line)

    def write_event(self, within: int, data: object) -> None:
        """Sends what a node or a tool has given to LangGraph's stream writer."""
        self.send(Frame(None, "event", as_plain_data(data, otherwise=_NO_JSON), within))

    def ask(self, kind: str, body: Any, within: int) -> Future[Any]:
        """Sends a request. To cancel the future cancels it."""
        number, future = next(self._numbers), Future[Any]()

        def forget(_: object) -> None:
            del self._asked[number]
            if future.cancelled():
                self.send(Frame(number, CANCEL))

        self._asked[number] = future
        future.add_done_callback(forget)
        self.send(Frame(number, kind, body, within))
        return future

    def requests(self) -> Iterator[Frame]:
        """The daemon's requests and notices, until it hangs up. Answers go to those who wait for them."""
        with contextlib.suppress(ConnectionError):
            for line in self._socket.makefile("rb"):
                note_allocation(len(line))
                frame = Frame(*read_json(line))
                if frame.kind not in (RESULT, FAILURE):
                    yield frame
                elif future := self._asked.get(frame.id):
                    with contextlib.suppress(InvalidStateError):  # It was cancelled just now.
                        future.set_result(frame.body) if frame.kind == RESULT else future.set_exception(_error(frame))


def _error(frame: Frame) -> Exception:
    """The daemon's error as one of the same class, so that code can catch it."""
    name, message, attributes = frame.body
    kind = getattr(errors, name)
    error: Exception = kind.__new__(kind, message)
    vars(error).update(attributes, origin=frame.id)
    return error
