"""Real daemons that start in a fraction of a second, one at a time, and what Linux tells of them."""

import atexit
import contextlib
import functools
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import pytest

from faults import fork_server
from support.daemon import TOKEN, Daemon
from support.waiting import wait_for

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@functools.cache
def _server():
    command = [sys.executable, "-P", fork_server.__file__]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(server.communicate)
    return server


def _ask(request):
    print(json.dumps(request), file=_server().stdin, flush=True)
    return int(_server().stdout.readline())


def _state_and_parent(pid):
    state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    return state, int(parent)


def _descriptors(pid):
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            yield str(link.readlink()), Path(f"/proc/{pid}/fdinfo/{link.name}").read_text()


class Forked(Daemon):
    """`trap` is a file that may name a boundary to die at. `defects` are keys of `fork_server.DEFECTS`."""

    def __init__(self, directory, trap=None, env=None):
        super().__init__(directory, env=env)
        self.trap, self.defects, self.pid = trap, [], None
        self.log = Path(directory).with_name("daemon.log")

    def spawn(self):
        self.log.write_text("")
        life = {"arguments": ["run", "--dir", self.directory, "--port", "0"], "environment": os.environ | self.env}
        self.pid = _ask(life | {"log": str(self.log), "trap": self.trap and str(self.trap), "defects": self.defects})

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
        assert _ask("kill") == -signal.SIGKILL, self.log.read_text()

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
