"""`Stage`: a real daemon on a scratch directory, with all that a demo does to it printed."""

import contextlib
import itertools
import os
import shlex
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from agentsd.cli.client import Client, agent_path
from agentsd.cli.output import say, short
from agentsd.errors import AgentsdError, NotFound

_TOKEN = os.urandom(16).hex()
_PATIENCE_SECONDS = 60


class Stage:
    """One agent of a live daemon, and one conversation with it."""

    def __init__(self, directory: Path, client: Client, agent: str, numbers: Iterator[int]) -> None:
        self.directory, self.file = directory, directory / f"{agent}.yaml"
        self._client, self._agent, self._numbers = client, agent, numbers
        self._said: list[str] = []

    def for_agent(self, agent: str) -> "Stage":
        """The stage for another agent of this daemon. The numbers of the steps go on."""
        return Stage(self.directory, self._client, agent, self._numbers)

    @contextlib.contextmanager
    def step(self, title: str) -> Iterator[None]:
        """Prints a step's title and, after it, checks that the conversation has all that was said."""
        say(f"\n{next(self._numbers)}. {title}", bold=True)
        yield
        messages = self._client.get(agent_path(self._agent, "conversations", "demo"))["messages"]
        if [message["content"] for message in messages if message["role"] == "user"] != self._said:
            raise AgentsdError("the stored conversation is not what was said")
        commit = short(self._status()["commit"])
        whole = f"conversation whole: {len(messages)} messages, from {messages[0]['content']!r}"
        say(f"  => serving {commit}; {whole}", "green")

    def chat(self, text: str) -> None:
        """Sends a message, and prints it with its reply."""
        self._said.append(text)
        say(f"  you> {text}", "cyan")
        reply = "".join(
            it["choices"][0]["delta"].get("content", "") for it in self._client.chat(self._agent, text, "demo")
        )
        say("  bot> " + textwrap.indent(reply, " " * 7).lstrip())

    def save(
        self, data: bytes, noticed: Callable[[dict[str, Any]], object], file: Path | None = None
    ) -> dict[str, Any]:
        """Saves the agent's file or another, and returns the agent's status once `noticed` holds for it."""
        (file or self.file).write_bytes(data)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not ((status := self._status()) and noticed(status)):
            if time.monotonic() > deadline:
                raise AgentsdError(f"the daemon did not take the edit: {status.get('error') or status.get('blocked')}")
            time.sleep(0.02)
        return status

    def command(self, *words: str) -> None:
        """Runs a command in the directory, and prints it with its output."""
        say(f"  $ {shlex.join(words)}", "cyan")
        command = [sys.executable, "-m", *words] if words[0] == "agentsd" else words
        done = subprocess.run(command, **_surroundings(self.directory), capture_output=True, text=True)
        if done.returncode:
            raise AgentsdError(f"{shlex.join(words)} failed: {done.stderr.strip()}")
        say(textwrap.indent(done.stdout.rstrip(), "  "))

    def _status(self) -> dict[str, Any]:
        try:
            return dict(self._client.get(agent_path(self._agent)))
        except NotFound:  # The daemon has yet to see a new agent's file.
            return {}


def _surroundings(directory: Path) -> dict[str, Any]:
    """A subprocess's `cwd` and `env`, without the user's settings: the demo must not reach their state or model."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("AGENTSD_")}
    return {"cwd": directory, "env": variables | {"AGENTSD_DIR": str(directory), "AGENTSD_TOKEN": _TOKEN}}


@contextlib.contextmanager
def staged(directory: Path, agent: str) -> Iterator[Stage]:
    """Runs a daemon on the directory, and gives the stage for one of its agents."""
    command = [sys.executable, "-m", "agentsd", "run", "--port", "0"]
    with subprocess.Popen(command, **_surroundings(directory), stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next((line.split()[-1] for line in process.stdout or () if line.startswith("listening on")), None)
            if url is None:
                raise AgentsdError("the daemon did not start")
            yield Stage(directory, Client(url, _TOKEN), agent, itertools.count(1))
        finally:
            process.terminate()
            process.communicate()
