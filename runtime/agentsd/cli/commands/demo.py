"""`demo`: the whole loop, shown on a real daemon and a scratch copy of a directory."""

import asyncio
import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from agentsd.cli.client import Client, agent_path
from agentsd.cli.commands.init import STARTER
from agentsd.cli.output import located, say, short
from agentsd.config.yaml_text.document import Limits
from agentsd.config.yaml_text.splice import splice
from agentsd.errors import AgentsdError, InvalidInput
from agentsd.settings import MIB
from agentsd_watcher.location import create

AGENT, FILE, ACCOUNT = "incident-bot", "incident-bot.yaml", "4471"
_TOOL = (
    'def severity(service: str):\n    """How bad an outage of this service is."""\n    return f"{service} is SEV3"\n'
)
_TOKEN = os.urandom(16).hex()
_PATIENCE_SECONDS = 60
_LIMITS = Limits(MIB, 64)


def demo(
    topic: Annotated[
        Literal["rollout"] | None, typer.Argument(help="`rollout` shows two changes being judged.")
    ] = None,
    directory: Annotated[Path | None, typer.Option("--dir", help="Copy this directory, and not the starter.")] = None,
) -> None:
    """Show the whole loop on a scratch copy: edit, self-change, broken file, Python tool, rollback. It needs no key."""
    if topic:
        return _demo_rollout()
    source = directory or STARTER
    if not (source / FILE).is_file():
        raise InvalidInput(f"the demo needs {FILE} in {source}; without --dir it uses the starter directory")
    with tempfile.TemporaryDirectory(prefix="agentsd-demo-") as folder:
        scratch = Path(folder, "agents.d")
        shutil.copytree(source, scratch, ignore=shutil.ignore_patterns(".*", "overlays"))
        create(scratch)
        say(f"Starting the daemon on a scratch copy, {scratch}, with echo, the offline stand-in for a model.")
        with _daemon(scratch) as client:
            return _Tour(scratch, client).run()


def _demo_rollout() -> None:
    from agentsd.cli.commands.demo_rollout import show_rollouts

    for name in [name for name in os.environ if name.startswith("AGENTSD_")]:
        del os.environ[name]  # The demo must not reach the user's state or model, nor read their `.env`.
    with tempfile.TemporaryDirectory(prefix="agentsd-demo-") as folder, contextlib.chdir(folder):
        create(Path(folder))
        asyncio.run(show_rollouts(Path(folder)))


class _Tour:
    """The steps of the demo, run against a live daemon."""

    def __init__(self, directory: Path, client: Client) -> None:
        self._directory, self._client, self._file = directory, client, directory / FILE
        self._steps = 0
        self._said: list[str] = []

    def run(self) -> None:
        """Runs and prints each step."""
        with self._step("Tell the agent something"):
            self._chat(f"The customer's account number is {ACCOUNT}.")
        with self._step("Edit the YAML. The live agent changes"):
            text = "You are a terse incident responder. Always name the severity first."
            good = splice(FILE, self._file.read_bytes(), ["instructions"], text, _LIMITS)
            say(f"  saving {FILE} with instructions: {text}")
            self._save(good, lambda status: status["reload_count"])
            self._chat("Who are you now?")
        with self._step("The agent rewrites its own instructions"):
            self._chat("/modify_instructions " + json.dumps({"new_instructions": "You answer only in haiku."}))
            self._command("agentsd", "diff", AGENT)
        with self._step("Git has every change, and who made it"):
            self._command("git", "log", "--format=%h %<(22)%an %s", "--", FILE, "overlays")
        with self._step("Break the file. The last good revision goes on serving"):
            say(f"  saving {FILE} with a misspelt key")
            status = self._save(good.replace(b"\ninstructions:", b"\ninstrutions:"), lambda status: status["error"])
            say(f"  rejected {located(status['error'])}", "red")
            self._chat("Still there?")
        with self._step("Roll back, with the file still broken. The agent's change goes, and yours stays"):
            self._command("agentsd", "rollback", AGENT)
            self._chat("Who are you now?")
        with self._step("Mend the file"):
            self._save(good, lambda status: not status["error"])
            self._command("agentsd", "log", AGENT)
        with self._step("Add a check. A self-change that fails it is refused, and nothing is committed"):
            check = {"say": "The site is down.", "expect": {"contains": "severity"}}
            say(f"  saving {FILE} with checks: names-the-severity: {json.dumps(check)}")
            checked = splice(FILE, good, ["checks", "names-the-severity"], check, _LIMITS)
            self._save(checked, lambda status: status["reload_count"] > 1)
            self._chat("/modify_instructions " + json.dumps({"new_instructions": "Always say that all is well."}))
        self._edit_a_tool(checked)
        say("\nThe conversation came through all of it. To go on by yourself: agentsd init && agentsd run", bold=True)

    def _edit_a_tool(self, base: bytes) -> None:
        file, ask = self._directory / "paging" / "severity.py", '/severity {"service": "checkout"}'
        with self._step("Give it a Python tool"):
            say("  saving paging/severity.py, and naming it under tools")
            file.parent.mkdir(exist_ok=True)
            file.write_text(_TOOL)
            entry = {"file": "paging/severity.py:severity"}
            first = self._save(splice(FILE, base, ["tools", "severity"], entry, _LIMITS), lambda it: it["tools"])
            self._chat(ask)
        with self._step("Edit the Python in mid-conversation. The next call runs the new code"):
            say("  saving paging/severity.py with SEV1 in place of SEV3")
            self._save(_TOOL.replace("SEV3", "SEV1").encode(), lambda it: it["commit"] != first["commit"], file)
            self._chat(ask)
        with self._step("Roll the code back"):
            self._command("agentsd", "rollback", AGENT, "--to", short(first["commit"]))
            self._chat(ask)

    @contextlib.contextmanager
    def _step(self, title: str) -> Iterator[None]:
        self._steps += 1
        say(f"\n{self._steps}. {title}", bold=True)
        yield
        messages = self._client.get(agent_path(AGENT, "conversations", "demo"))["messages"]
        if [message["content"] for message in messages if message["role"] == "user"] != self._said:
            raise AgentsdError("the stored conversation is not what was said")
        commit = short(self._client.get(agent_path(AGENT))["commit"])
        whole = f"conversation whole: {len(messages)} messages, from {messages[0]['content']!r}"
        say(f"  => serving {commit}; {whole}", "green")

    def _chat(self, text: str) -> None:
        self._said.append(text)
        say(f"  you> {text}", "cyan")
        reply = "".join(piece for piece, *_ in self._client.chat(AGENT, text, "demo"))
        say("  bot> " + textwrap.indent(reply, " " * 7).lstrip())

    def _save(
        self, data: bytes, noticed: Callable[[dict[str, Any]], object], file: Path | None = None
    ) -> dict[str, Any]:
        (file or self._file).write_bytes(data)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not noticed(status := self._client.get(agent_path(AGENT))):
            if time.monotonic() > deadline:
                raise AgentsdError(f"the daemon did not take the edit: {status['error'] or status['blocked']}")
            time.sleep(0.02)
        return dict(status)

    def _command(self, *words: str) -> None:
        say(f"  $ {shlex.join(words)}", "cyan")
        command = [sys.executable, "-m", *words] if words[0] == "agentsd" else words
        done = subprocess.run(command, **_surroundings(self._directory), capture_output=True, text=True)
        if done.returncode:
            raise AgentsdError(f"{shlex.join(words)} failed: {done.stderr.strip()}")
        say(textwrap.indent(done.stdout.rstrip(), "  "))


def _surroundings(directory: Path) -> dict[str, Any]:
    """A subprocess's `cwd` and `env`, without the user's settings: the demo must not reach their state or model."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("AGENTSD_")}
    return {"cwd": directory, "env": variables | {"AGENTSD_DIR": str(directory), "AGENTSD_TOKEN": _TOKEN}}


@contextlib.contextmanager
def _daemon(directory: Path) -> Iterator[Client]:
    command = [sys.executable, "-m", "agentsd", "run", "--port", "0"]
    with subprocess.Popen(command, **_surroundings(directory), stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next((line.split()[-1] for line in process.stdout or () if line.startswith("listening on")), None)
            if url is None:
                raise AgentsdError("the daemon did not start")
            yield Client(url, _TOKEN)
        finally:
            process.terminate()
            process.communicate()
