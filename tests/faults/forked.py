"""Daemons that can be sabotaged, and what Linux tells of them."""

import contextlib
import os
import re
import signal
import sys
import time
from pathlib import Path

import httpx2
import pytest

from support.daemon import TOKEN, Daemon
from support.waiting import wait_for
from support.warm import Warm

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def _state_and_parent(pid):
    state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    return state, int(parent)


def _descriptors(pid):
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            yield str(link.readlink()), Path(f"/proc/{pid}/fdinfo/{link.name}").read_text()


class Forked(Daemon):
    """`trap` is a file that may name a boundary to die at. `defects` are keys of `sabotage.DEFECTS`."""

    def __init__(self, directory, trap=None, env=None):
        super().__init__(directory, env=env)
        self.trap, self.defects, self.pid = trap, [], None
        self.log = Path(directory).with_name("daemon.log")

    def spawn(self):
        self.log.write_text("")
        arguments = ["run", "--dir", self.directory, "--port", "0"]
        prepare = ["faults.sabotage:install", self.trap and str(self.trap), self.defects]
        with open(os.devnull) as nothing, self.log.open("a") as log:  # noqa: PTH123
            self.process = Warm(arguments, os.environ | self.env, [nothing.fileno(), *[log.fileno()] * 2], prepare)
        self.pid = self.process.pid

    def start(self):
        begun = time.monotonic()
        self.spawn()
        wait_for(lambda: re.search("listening on .*\n", self.log.read_text()) or self.dead(), 90)
        assert not self.dead(), self.log.read_text()
        self.seconds_to_start = time.monotonic() - begun
        self.url = re.search(r"listening on (http://[\w.:]+)", self.log.read_text())[1]
        if self.http:
            self.http.close()
        options = {"timeout": 90, "verify": False, "trust_env": False, "limits": httpx2.Limits(keepalive_expiry=1)}
        self.http = httpx2.Client(base_url=self.url, headers={"Authorization": f"Bearer {TOKEN}"}, **options)
        return self

    def dead(self):
        return _state_and_parent(self.pid)[0] == "Z"

    def _stopped(self):
        with contextlib.suppress(OSError):  # A thread has just ended.
            threads = Path(f"/proc/{self.pid}/task").iterdir()
            return all(_state_and_parent(thread.name)[0] in "TZ" for thread in threads)
        return False

    def kill(self, children_too=False):
        """A stopped container takes the daemon's git processes with it. A plain `kill -9` leaves them running."""
        if children_too:
            os.kill(self.pid, signal.SIGSTOP)
            wait_for(self._stopped)  # It then reaps no child, so their ids stay theirs.
            for child in self.children():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
        self.pid = None
        self.process.send_signal(signal.SIGKILL)
        assert self.process.wait() == -signal.SIGKILL, self.log.read_text()

    def close(self):
        if self.pid:
            self.kill()
        if self.http:
            self.http.close()

    def children(self):
        """Command lines by process id."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError, ValueError):
                if _state_and_parent(entry.name)[1] == self.pid:
                    found[int(entry.name)] = (entry / "cmdline").read_text()
        return found

    def mebibytes(self):
        return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) / 1024

    def descriptors(self, not_for=()):
        """What is open, but for the pipes to the children `not_for` and the handles on them."""
        pipes = {target for pid in not_for for target, _ in _descriptors(pid) if target.startswith("pipe:")}
        handles = [f"Pid:\t{pid}\n" for pid in not_for]
        opened = _descriptors(self.pid)
        return [target for target, about in opened if target not in pipes and not any(h in about for h in handles)]

    def connections(self):
        """TCP sockets, as `descriptors` names them."""
        rows = (row.split() for row in Path(f"/proc/{self.pid}/net/tcp").read_text().splitlines()[1:])
        return {f"socket:[{row[9]}]" for row in rows}

    def transcript(self, agent, conversation):
        messages, after = [], 0
        while after is not None:
            page = self.get(f"/api/agents/{agent}/conversations/{conversation}", after=after, limit=1000)
            messages, after = messages + page["messages"], page["next"]
        return messages
