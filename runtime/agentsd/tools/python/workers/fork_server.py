"""Starts the process that forks workers, and asks it for one. A fork has the slow imports made already."""

import asyncio
import contextlib
import json
import socket
import sys
from dataclasses import dataclass, field
from pathlib import Path

from agentsd.tools.python.wire import Preload
from agentsd.util.threads import Tasks, in_thread

PYTHON = (sys.executable, "-P")
# agentsd itself is always the daemon's, and is imported before the packages can hide anything.
_MAIN = """\
# agentsd worker
import json, site, sys
path, packages, most_bytes = json.loads(sys.argv.pop())
sys.path[:] = path
import agentsd
if packages:
    site.addsitedir(packages)
    sys.path[:] = [*(each for each in sys.path if each not in path), *path]
from agentsd.worker.fork_server import serve
serve(path, most_bytes)
"""
_SECONDS_TO_END = 5


@dataclass(eq=False)
class ForkServer:
    """The parent of all workers that have the same `requirements`. It ends them if the daemon is gone."""

    packages: Path | None
    _most_bytes: int
    _tasks: Tasks
    users: int = 0
    _socket: socket.socket | None = None
    _process: asyncio.subprocess.Process | None = None
    _starting: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def fork(self, preload: Preload) -> tuple[socket.socket, socket.socket]:
        """The channel to a new worker, and its lifeline.

        To close the lifeline kills the worker and its process group. The cause of its end comes on it, as text.
        """
        with contextlib.ExitStack() as on_failure:
            (channel, its_channel), (lifeline, its_lifeline) = socket.socketpair(), socket.socketpair()
            on_failure.enter_context(channel)
            on_failure.enter_context(lifeline)
            with its_channel, its_lifeline:
                request = [preload[:1].encode()], [its_channel.fileno(), its_lifeline.fileno()]
                async with self._starting:
                    try:
                        await in_thread(socket.send_fds, self._socket or await self._start(), *request)
                    except ConnectionError:  # Something has killed it.
                        await in_thread(socket.send_fds, await self._start(), *request)
            on_failure.pop_all()
        return channel, lifeline

    def close(self) -> None:
        """Lets it end, once its last worker has."""
        if self._socket:
            self._socket.close()
        self._socket = None

    async def stop(self) -> None:
        """Ends it now. Its workers must have ended."""
        self.close()
        if self._process:
            try:
                await asyncio.wait_for(self._process.wait(), _SECONDS_TO_END)
            except TimeoutError:
                self._process.kill()

    async def _start(self) -> socket.socket:
        self.close()
        ours, its = socket.socketpair()
        arguments = json.dumps([sys.path, self.packages, self._most_bytes], default=str)
        with its:
            self._process = await asyncio.create_subprocess_exec(
                *PYTHON, "-c", _MAIN, arguments, stdin=its.fileno(), start_new_session=True
            )
        self._socket = ours
        self._tasks.start(self._process.wait())
        return ours
