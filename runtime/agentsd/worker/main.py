"""A worker's main thread: takes the daemon's requests, and runs each where it holds up no other."""

import asyncio
import atexit
import contextlib
import faulthandler
import logging
import os
import socket
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from agentsd.tools.isolation import DefaultExecutor, RunningCall, Threads, contain_exits
from agentsd.tools.python.wire import CANCEL, FAILURE, RESULT, Failure, Frame, Start
from agentsd.tools.tool import error_text
from agentsd.util.garbage import return_large_buffers
from agentsd.util.plain_data import as_plain_data
from agentsd.util.text import cut
from agentsd.util.threads import as_ordinary
from agentsd.worker.channel import Channel
from agentsd.worker.modules import RevisionModules

if TYPE_CHECKING:
    from agentsd.worker.graph.graphs import Graphs
    from agentsd.worker.tools import FileTools

_POLL_SECONDS = 0.05
_SPARE_RECURSION = 100  # so that whatever the daemon could write can be read


def serve_daemon(connection: socket.socket, packages: list[str]) -> NoReturn:
    """Serves until the daemon hangs up. `packages` are the places of the agent's `requirements`."""
    channel = Channel(connection)
    requests = channel.requests()
    if first := next(requests, None):
        _set_up_process(first.body, packages, channel)
        worker = _Worker(channel, first.body)
        channel.send(Frame(first.id, RESULT, os.getpid()))
        for frame in requests:
            worker.take(frame)
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)


def _set_up_process(start: Start, packages: list[str], channel: Channel) -> None:
    os.environ.clear()
    os.environ.update(start["variables"])
    os.chdir(start["cwd"])
    sys.path[:] = [*packages, *start["path"]]
    sys.setrecursionlimit(sys.getrecursionlimit() + _SPARE_RECURSION)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # A worker may be killed at any moment.
    sys.dont_write_bytecode = True  # A __pycache__ in the directory would show in `git status`.
    faulthandler.enable()
    return_large_buffers()
    logging.basicConfig(format="%(message)s", handlers=[_ToDaemon(channel)], force=True)
    for logger, level in start["log_levels"].items():
        logging.getLogger(logger).setLevel(level)


class _ToDaemon(logging.Handler):
    """Hands log records to the daemon, which takes the secrets out and gives them its format."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        if self._channel.is_forked:
            return
        try:
            self.format(record)  # It fills in `exc_text`.
            fields = vars(record) | {"msg": record.getMessage(), "args": None, "exc_info": None}
            plain = {name: as_plain_data(value, otherwise=None) for name, value in fields.items()}
            self._channel.send(Frame(None, "log", plain))
        except Exception:  # noqa: BLE001 - as for every handler, a bad record must not fail its caller
            self.handleError(record)


class _Loop:
    """An event loop on a thread of its own, and the requests that run on it."""

    def __init__(self, name: str, reply: Callable[[int, Callable[[], Any]], None]) -> None:
        self._reply = reply
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(DefaultExecutor())
        self._loop.call_soon(contain_exits)
        self._calls: dict[int, RunningCall] = {}
        self._cancelled: set[int] = set()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def begin(self, number: int, threads: Threads, work: Callable[[], Awaitable[Any]]) -> None:
        self._loop.call_soon_threadsafe(self._begin, number, threads, work)

    def cancel(self, number: int) -> None:
        self._loop.call_soon_threadsafe(self._cancel, number)

    def _run(self) -> None:
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # The task that raised it has it as its error.
                self._loop.run_forever()

    def _begin(self, number: int, threads: Threads, work: Callable[[], Awaitable[Any]]) -> None:
        self._calls[number] = RunningCall(threads, work)
        self._calls[number].task.add_done_callback(lambda _: self._end(number))

    def _cancel(self, number: int) -> None:
        if number in self._calls:
            self._cancelled.add(number)
            self._calls[number].task.cancel()

    def _end(self, number: int) -> None:
        """Answers. A call that was cancelled must have left no thread running, or the daemon is to see it as stuck."""
        if number in self._cancelled and self._calls[number].is_running:
            self._loop.call_later(_POLL_SECONDS, self._end, number)
            return
        self._cancelled.discard(number)
        self._reply(number, self._calls.pop(number).task.result)


@dataclass(eq=False)
class _Worker:
    """Tools and graphs have a loop each, so that a node may wait for a tool without `await`."""

    _channel: Channel
    _start: Start
    _loops: dict[str, _Loop] = field(default_factory=dict)
    _threads: dict[str, Threads] = field(default_factory=dict)  # for each tool
    _loading: set[int] = field(default_factory=set)  # threads

    def __post_init__(self) -> None:
        self._modules = RevisionModules(Path(self._start["directory"]), self._start["roots"], self._start["sources"])
        self._modules.install()

    @cached_property
    def _tools(self) -> "FileTools":
        tools: FileTools = import_module("agentsd.worker.tools").FileTools(
            self._modules, self._channel, self._start["most_chars"]
        )
        return tools

    @cached_property
    def _graphs(self) -> "Graphs":
        graphs: Graphs = import_module("agentsd.worker.graph.graphs").Graphs(self._modules, self._channel)
        return graphs

    def take(self, frame: Frame) -> None:
        number, body, most_threads = frame.id or 0, frame.body, self._start["most_threads"]
        match frame.kind:
            case "describe":
                self._load(number, lambda: self._tools.describe(body))
            case "try":
                self._load(number, lambda: self._try_import(body))
            case "import":
                self._load(number, lambda: callable(self._modules.resolve(body)))
            case "build":
                self._load(number, lambda: self._graphs.check(body))
            case "call":
                threads = self._threads.setdefault(body["reference"], Threads(most_threads))
                self._loop("tools").begin(number, threads, lambda: self._tools.call(number, **body))
            case "run":
                self._loop("graphs").begin(number, Threads(most_threads), lambda: self._graphs.run(number, body))
            case "code":
                finish = partial(self._finish_code, number)
                import_module("agentsd.worker.code").run_code(*body, finish=finish)
            case "locate":
                self._reply(number, self._hangs_at)
            case "forget" if "_graphs" in vars(self):
                self._graphs.forget(body)
            case kind if kind == CANCEL:
                for loop in self._loops.values():
                    loop.cancel(number)

    def _loop(self, name: str) -> _Loop:
        if name not in self._loops:
            self._loops[name] = _Loop(name, self._reply)
        return self._loops[name]

    def _load(self, number: int, work: Callable[[], Any]) -> None:
        def load() -> None:
            self._loading.add(threading.get_ident())
            self._reply(number, work)
            self._loading.discard(threading.get_ident())

        threading.Thread(target=load, name="loading", daemon=True).start()

    def _try_import(self, reference: str) -> None:
        """Shows whether an import crashes or hangs. A mere error may come from a port that the serving worker has."""
        with contextlib.suppress(Exception):
            self._modules.resolve(reference)

    def _hangs_at(self) -> tuple[str, int] | None:
        frames = sys._current_frames()
        stacks = (traceback.walk_stack(frames[thread]) for thread in list(self._loading) if thread in frames)
        return next(filter(None, map(self._modules.innermost, stacks)), None)

    def _finish_code(self, number: int, worked: bool, text: str) -> NoReturn:
        self._channel.send(Frame(number, RESULT, [worked, text]))
        os._exit(0)

    def _reply(self, number: int, result: Callable[[], Any]) -> None:
        try:
            self._channel.send(Frame(number, RESULT, result()))
        except BaseException as error:  # noqa: BLE001 - it is anyone's code, and the daemon acts on its failure
            self._channel.send(Frame(number, FAILURE, self._failure(error)))

    def _failure(self, error: BaseException) -> Failure:
        most = self._start["most_chars"]
        try:
            text, cause = error_text(as_ordinary(error)), f"{type(error).__name__}: {error}"
        except Exception:  # noqa: BLE001 - its `__str__` is anyone's code too
            text, cause = f"Error: {type(error).__name__}", type(error).__name__
        if isinstance(error, ModuleNotFoundError) and "." not in (error.name or "."):
            cause += "; add its package to `requirements`"
        return Failure(
            text=cut(text, most),
            cause=cut(cause, most),
            at=self._modules.innermost(reversed(list(traceback.walk_tb(error.__traceback__)))),
            traceback=cut("".join(traceback.format_exception(error)).rstrip(), most),
            origin=vars(error).get("origin") if type(error).__module__ == "agentsd.errors" else None,
        )
