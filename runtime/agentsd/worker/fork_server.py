"""Forks workers, watches their memory, and ends them with the daemon. It has one thread, and runs no agent's code."""

import contextlib
import ctypes
import gc
import importlib
import os
import selectors
import signal
import socket
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import psutil

from agentsd.util.processes import kill_group

_TOOLS, _GRAPH = "agentsd.worker.tools", "agentsd.worker.graph.graphs"
_PRELOADS = {b"c": ["agentsd.worker.code"], b"t": [_TOOLS], b"g": [_TOOLS, _GRAPH, "langchain.agents"]}
_WATCH_SECONDS = 0.2
_OBJECTS_BETWEEN_COLLECTIONS = 10_000  # At Python's 700, a long turn's messages would be scanned again and again.
_PR_SET_PDEATHSIG = 1  # from Linux's prctl.h


@dataclass(eq=False)
class _Child:
    process: psutil.Process
    lifeline: socket.socket
    cause: str = ""  # why it was killed, where the daemon does not know

    def kill(self, cause: str = "") -> None:
        self.cause = self.cause or cause
        kill_group(self.process.pid)


def serve(daemons_path: list[str], most_bytes: int) -> NoReturn:
    """Takes the daemon's requests on standard input, until it has closed that and no worker is left."""
    gc.disable()  # A collection would touch, and so copy, the pages that workers share.
    requests = socket.socket(fileno=os.dup(0))
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    _ForkServer(requests, [each for each in sys.path if each not in daemons_path], most_bytes).run()
    os._exit(0)


class _ForkServer:
    def __init__(self, requests: socket.socket, packages: list[str], most_bytes: int) -> None:
        self._requests, self._packages, self._most_bytes = requests, packages, most_bytes
        self._children: dict[int, _Child] = {}
        self._parent = os.getppid()
        self._selector = selectors.PollSelector()  # Unlike epoll, it has no state that a fork would share.
        self._signals, self._signalled = socket.socketpair()
        self._watch_at = 0.0

    def run(self) -> None:
        self._signalled.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._signalled.fileno(), warn_on_full_buffer=False)
        for each in (self._requests, self._signals):
            self._selector.register(each, selectors.EVENT_READ)
        while self._children or self._requests.fileno() >= 0:
            for key, _ in self._selector.select(_WATCH_SECONDS):
                if key.fileobj is self._signals:
                    self._signals.recv(4096)
                elif key.fileobj is self._requests:
                    self._take_request()
                else:  # The daemon has let go of a lifeline, or has died.
                    self._selector.unregister(key.fileobj)
                    key.data.kill()
            self._reap()
            self._watch()

    def _take_request(self) -> None:
        preload, descriptors, _, _ = socket.recv_fds(self._requests, 1, 2)
        if not preload:
            self._stop_taking_requests()
            return
        channel, lifeline = (socket.socket(fileno=each) for each in descriptors)
        with channel:
            try:
                _import_before_forking(_PRELOADS[preload])
                pid = os.fork()
            except Exception as error:  # noqa: BLE001 - the requirements may have replaced a package with anything
                _tell(lifeline, f"failed with {type(error).__name__}: {error}")
                return
            if not pid:
                self._become_worker(channel, lifeline)
        with contextlib.suppress(OSError):  # The child does it too, and whichever comes first counts.
            os.setpgid(pid, pid)
        self._children[pid] = _Child(psutil.Process(pid), lifeline)
        self._selector.register(lifeline, selectors.EVENT_READ, self._children[pid])

    def _become_worker(self, channel: socket.socket, lifeline: socket.socket) -> NoReturn:
        try:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            others = (child.lifeline for child in self._children.values())
            for each in (lifeline, self._requests, self._signals, self._signalled, *others):
                each.close()
            if sys.platform == "linux":
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
                with contextlib.suppress(OSError):  # Short of memory, the kernel is to spare the daemon.
                    Path("/proc/self/oom_score_adj").write_text("1000")
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            gc.enable()
            from agentsd.worker.main import serve_daemon

            serve_daemon(channel, self._packages)
        except BaseException:  # noqa: BLE001 - it must never return into the server's loop
            traceback.print_exc()
        os._exit(1)

    def _reap(self) -> None:
        while self._children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if not (child := self._children.pop(ended[0], None)):
                continue
            code = os.waitstatus_to_exitcode(ended[1])
            own_end = f"exited with status {code}" if code >= 0 else f"was killed by {_signal_name(-code)}"
            cause = child.cause if child.cause and code == -signal.SIGKILL else own_end
            child.kill()  # whatever it has started
            with contextlib.suppress(KeyError):
                self._selector.unregister(child.lifeline)
            _tell(child.lifeline, cause)

    def _watch(self) -> None:
        if time.monotonic() < self._watch_at:
            return
        self._watch_at = time.monotonic() + _WATCH_SECONDS / 2
        is_orphaned = os.getppid() != self._parent  # A fork of the daemon may still hold its sockets open.
        if is_orphaned:
            self._stop_taking_requests()
        for child in self._children.values():
            with contextlib.suppress(psutil.Error):
                if is_orphaned:
                    child.kill()
                elif child.process.memory_info().rss > self._most_bytes:
                    child.kill(f"outgrew AGENTSD_MAX_WORKER_MEMORY_BYTES ({self._most_bytes:,})")

    def _stop_taking_requests(self) -> None:
        if self._requests.fileno() >= 0:
            self._selector.unregister(self._requests)
            self._requests.close()


def _import_before_forking(likely: list[str]) -> None:
    importlib.import_module("agentsd.worker.main")
    for module in likely:
        with contextlib.suppress(Exception):  # A worker that needs it meets the same error, and tells the daemon.
            importlib.import_module(module)
    gc.freeze()


def _tell(lifeline: socket.socket, cause: str) -> None:
    with lifeline, contextlib.suppress(OSError):  # The daemon may be gone.
        lifeline.sendall(cause.encode())


def _signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")
