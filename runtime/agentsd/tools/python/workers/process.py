"""One worker process as the daemon sees it: requests, their deadlines, and how it ends."""

import asyncio
import contextlib
import itertools
import logging
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from agentsd import errors
from agentsd.errors import AgentsdError
from agentsd.tools.python.wire import CANCEL, FAILURE, LONGEST_LINE, RESULT, Failure, Frame, read_json
from agentsd.util.processes import kill_group
from agentsd.util.text import each_text
from agentsd.util.threads import Tasks

log = logging.getLogger(__name__)
_SECONDS_TO_STOP = 0.8  # for a call that is cancelled at its deadline
_SECONDS_TO_EXIT = 2  # for `atexit` handlers


class CodeFailed(Exception):
    """An agent's Python has raised an error."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure["cause"])
        self.text, self.traceback = failure["text"], failure["traceback"]
        self.at = (failure["at"][0], failure["at"][1]) if failure["at"] else None


class WorkerLost(Exception):
    """The worker has ended during a request. The message goes on from "its worker"."""


class Caller(Protocol):
    """Answers what a worker asks, or tells, within one of the daemon's requests."""

    def answer(self, kind: str, body: Any) -> Awaitable[Any]:
        """The answer to a request."""

    def notice(self, kind: str, body: Any) -> None:
        """Takes a notice."""


@dataclass(eq=False)
class _Request:
    """A request that the worker has yet to answer, though nobody may be waiting any more."""

    caller: Caller | None
    outcome: asyncio.Future[Frame | WorkerLost] = field(default_factory=asyncio.Future)
    raised: dict[int | None, Exception] = field(default_factory=dict)  # by the worker's request that they answered
    overdue: asyncio.TimerHandle | None = None
    is_stuck: bool = False


class WorkerProcess:
    """A worker is *retired* when its code serves no more, or a call is stuck in it. It ends after its other calls."""

    def __init__(self, tasks: Tasks, scrub: Callable[[str], str], on_failure: Callable[[str], None]) -> None:
        self.pid: int | None = None
        self.is_retired = False
        self._tasks, self._scrub, self._on_failure = tasks, scrub, on_failure
        self._requests: dict[int, _Request] = {}
        self._answering: dict[int | None, asyncio.Task[None]] = {}
        self._numbers = itertools.count(1)
        self._lost: WorkerLost | None = None
        self._kill_timer: asyncio.TimerHandle | None = None

    async def connect(self, channel: socket.socket, lifeline: socket.socket) -> None:
        """Takes over the two sockets of a new worker."""
        lines, self._channel = await asyncio.open_unix_connection(sock=channel, limit=LONGEST_LINE)
        cause, self._lifeline = await asyncio.open_unix_connection(sock=lifeline)
        self.ended = self._tasks.start(self._watch(lines, cause))

    async def request(self, kind: str, body: Any, deadline: Callable[[], float], caller: Caller | None = None) -> Any:
        """The result of a request. Raises `CodeFailed` or `WorkerLost`.

        If the caller is cancelled, so is the work. What has not stopped by `deadline()` is stuck.
        """
        if self._lost:
            raise self._lost
        number, request = next(self._numbers), _Request(caller)
        self._send(Frame(number, kind, body))
        self._requests[number] = request
        try:
            outcome = await asyncio.shield(request.outcome)
        except asyncio.CancelledError:
            await self._cancel(number, request, deadline())
            raise
        if isinstance(outcome, WorkerLost):
            raise outcome
        if outcome.kind == FAILURE:
            raise request.raised.get(outcome.body["origin"]) or CodeFailed(outcome.body)
        return outcome.body

    def tell(self, kind: str, body: Any) -> None:
        """Sends a notice."""
        self._send(Frame(None, kind, body))

    def retire(self) -> None:
        """Ends it after its last call that is not stuck."""
        self.is_retired = True
        if self._requests and all(request.is_stuck for request in self._requests.values()):
            self.kill()
        elif not self._requests:
            self.end()

    def end(self) -> None:
        """Asks it to exit, and kills it if it does not."""
        self.is_retired = True
        if not (self._kill_timer or self._lost):
            self._kill_timer = asyncio.get_running_loop().call_later(_SECONDS_TO_EXIT, self.kill)
            with contextlib.suppress(OSError, RuntimeError):  # It has ended by itself.
                self._channel.write_eof()

    def kill(self) -> None:
        """Ends it now, with every process that it has started."""
        with contextlib.suppress(OSError, RuntimeError):  # It has ended by itself.
            self._lifeline.write_eof()

    async def _cancel(self, number: int, request: _Request, deadline: float) -> None:
        if request.outcome.done():
            return
        self._send(Frame(number, CANCEL))
        request.caller, loop = None, asyncio.get_running_loop()
        left = max(0, deadline - loop.time())
        request.overdue = loop.call_later(left + _SECONDS_TO_STOP, self._give_up, request)
        if left < _SECONDS_TO_STOP:  # The caller's next call must not go to a worker that is blocked.
            await asyncio.wait([request.outcome], timeout=left + _SECONDS_TO_STOP)

    def _give_up(self, request: _Request) -> None:
        request.is_stuck = True
        if not self.is_retired:
            self._on_failure("has a call that did not stop at its timeout")
        self.retire()

    def _send(self, frame: Frame) -> None:
        if not (self._kill_timer or self._channel.is_closing()):
            self._channel.write(frame.encoded())

    async def _watch(self, lines: asyncio.StreamReader, cause: asyncio.StreamReader) -> None:
        reading, told = asyncio.create_task(self._read(lines)), b""
        try:
            with contextlib.suppress(ConnectionError):
                told = await cause.read()
            if self.pid and not told:  # The fork server has died, and can't end what the worker had started.
                kill_group(self.pid)
            await asyncio.wait([reading], timeout=0.2)  # for what it sent last
        finally:
            reading.cancel()
            self._close(told.decode() or "lost the process that had started it")

    def _close(self, cause: str) -> None:
        self._lost = WorkerLost(cause)
        self._channel.transport.abort()
        self._lifeline.transport.abort()
        if self._kill_timer:
            self._kill_timer.cancel()
        if not self.is_retired:
            self._on_failure(cause)
        self.is_retired = True
        for number in list(self._requests):
            self._settle(number, WorkerLost(cause))

    async def _read(self, lines: asyncio.StreamReader) -> None:
        try:
            while True:
                self._take(Frame(*read_json(await lines.readuntil())))
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        except (asyncio.LimitOverrunError, ValueError, TypeError, RecursionError):
            log.warning("a worker sent what can't be read, or more than %d bytes at once", LONGEST_LINE)
        finally:
            self.kill()

    def _take(self, frame: Frame) -> None:
        request = self._requests.get(frame.within or 0)
        if frame.kind in (RESULT, FAILURE):
            self._settle(frame.id or 0, frame)
        elif frame.kind == CANCEL:
            if task := self._answering.get(frame.id):
                task.cancel()
        elif frame.kind == "log":
            record = logging.makeLogRecord(each_text(frame.body, self._scrub))
            logging.getLogger(record.name).handle(record)  # The worker's own logger has judged its level.
        elif not (request and request.caller):
            if frame.id:
                self._send(Frame(frame.id, FAILURE, _as_data(errors.TurnError("the turn has ended"))))
        elif frame.id:
            answer = self._answer(frame, request, request.caller)
            self._answering[frame.id] = self._tasks.start(answer)
            self._answering[frame.id].add_done_callback(lambda _: self._answering.pop(frame.id))
        else:
            request.caller.notice(frame.kind, frame.body)

    async def _answer(self, frame: Frame, request: _Request, caller: Caller) -> None:
        try:
            self._send(Frame(frame.id, RESULT, await caller.answer(frame.kind, frame.body)))
        except Exception as error:  # noqa: BLE001 - the code that asked may catch it, or let it come back
            request.raised[frame.id] = error
            self._send(Frame(frame.id, FAILURE, _as_data(error)))
        except asyncio.CancelledError:
            self._send(Frame(frame.id, FAILURE, _as_data(errors.TurnError("the turn has ended"))))
            raise

    def _settle(self, number: int, outcome: Frame | WorkerLost) -> None:
        if request := self._requests.pop(number, None):
            if request.overdue:
                request.overdue.cancel()
            request.outcome.set_result(outcome)
        if self.is_retired:
            self.retire()


def _as_data(error: Exception) -> list[Any]:
    """An error as the name of its class in `agentsd.errors`, its message, and its plain attributes."""
    kind = next((each for each in type(error).__mro__ if each.__module__ == errors.__name__), AgentsdError)
    plain = {name: value for name, value in vars(error).items() if isinstance(value, str | int | float | None)}
    return [kind.__name__, str(error), plain]
