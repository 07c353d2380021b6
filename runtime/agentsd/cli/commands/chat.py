"""`chat`: with the daemon's agent, or with one that runs here for as long as the command does."""

import asyncio
import contextlib
import json
import sys
import threading
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from agentsd.app.directory_lock import Role
from agentsd.cli.client import Client, agent_path, conversation_path
from agentsd.cli.daemon_or_host import daemon_or, prepare_process
from agentsd.cli.options import Agent, Dir, Env, Json, Url
from agentsd.cli.output import located, print_json, say, short, warn
from agentsd.cli.target import Target
from agentsd.conversation.request import Origin, conversation_name
from agentsd.errors import AgentsdError, InvalidInput
from agentsd.server.tokens import operator_token
from agentsd.settings import Settings
from agentsd.telemetry.events import Events

_RECALLED = 10  # messages that the prompt shows again when it opens
_POLL_SECONDS = 0.5  # between looks at an installation


def chat(
    agent: Agent,
    message: Annotated[str | None, typer.Argument(help="Without it, a prompt opens, or the input is read.")] = None,
    conversation: Annotated[
        str, typer.Option("--conversation", "-c", metavar="ID", help="The conversation to begin or continue.")
    ] = "default",
    user: Annotated[str | None, typer.Option(metavar="ID", help="Speak as this user.")] = None,
    candidate: Annotated[
        bool, typer.Option("--candidate", help="Try the change that is being rolled out. The turn is not scored.")
    ] = False,
    proposal: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Try a proposal. Tools are staged, and nothing is kept."),
    ] = None,
    confirm: Annotated[str | None, typer.Option(metavar="ID", help="Give the user's confirmation.")] = None,
    decline: Annotated[str | None, typer.Option(metavar="ID", help="Decline it.")] = None,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
    env: Env = None,
) -> None:
    """Send an agent one message, or talk with it. The conversation is kept.

    Without a daemon, it runs one for as long as it lasts.
    """
    conversation_name(conversation, Origin.OPERATOR)
    if sum(each is not None for each in (message, confirm, decline)) > 1:
        raise InvalidInput("give only one of a message, --confirm and --decline")
    if proposal and (candidate or confirm or decline):
        raise InvalidInput("--proposal goes with a message alone")
    target = Target(directory, url, env)
    with contextlib.ExitStack() as stack:
        client = daemon_or(
            target, agent, lambda found: found, lambda: stack.enter_context(_private_daemon(target.offline.settings))
        )
        client.user = user
        client.revision = f"proposal:{proposal}" if proposal else "candidate" if candidate else None
        status = _StatusWarnings(client, agent)
        status.before_the_chat(wants_candidate=candidate)
        if call := confirm or decline:
            _show_reply(client.confirm(call, approved=bool(confirm)), conversation, as_json)
        elif message is not None:
            _show_reply(client.chat(agent, message, conversation), conversation, as_json)
        elif sys.stdin.isatty():
            _prompt(client, agent, conversation, status)
        else:
            _show_reply(client.chat(agent, sys.stdin.read().strip(), conversation), conversation, as_json)
        status.after_a_reply()


class _StatusWarnings:
    """Says why the files that were just saved are not the ones that answer. A chat token is told nothing."""

    def __init__(self, client: Client, agent: str) -> None:
        self._client, self._agent = client, agent
        self._told: dict[str, Any] | None = None  # the last rejection

    def before_the_chat(self, *, wants_candidate: bool) -> None:
        """Waits for a first installation, and warns of a rejected edit or a missing candidate."""
        if (status := self._read()).get("installing"):
            warn(f"{self._agent}: waiting for its packages to be installed")
        while status.get("installing"):
            time.sleep(_POLL_SECONDS)
            status = self._read()
        self._warn_of_rejection(status)
        if wants_candidate and status and not (status["rollout"] or status["held"]):
            warn(f"{self._agent}: no change is being rolled out, so this is the revision that everyone gets")

    def after_a_reply(self) -> None:
        """Warns of an edit that has been rejected since the last look."""
        with contextlib.suppress(AgentsdError):  # The reply has come, whatever has become of the daemon.
            self._warn_of_rejection(self._read())

    def _read(self) -> dict[str, Any]:
        return self._client.get_if_allowed(agent_path(self._agent)) or {}

    def _warn_of_rejection(self, status: dict[str, Any]) -> None:
        if (error := status.get("error")) and error != self._told:
            serving = f" (still serving {short(status['commit'])})" if status["commit"] else ""
            warn(f"{self._agent}: rejected {located(error)}{serving}")
        self._told = error


def _show_reply(chunks: Iterator[Any], conversation: str, as_json: bool = False) -> tuple[str, dict[str, Any]]:
    """Prints a reply, and what it leaves waiting. Returns its text and its last chunk."""
    pieces, last = [], dict[str, Any]()
    for last in chunks:
        pieces.append(last["choices"][0]["delta"].get("content", ""))
        if not as_json:
            say(pieces[-1], end="")
    ending = {key: last[key] for key in ("waiting", "handed_off") if key in last}
    if as_json:
        commit = last["system_fingerprint"]
        print_json(
            {"id": last["id"], "text": "".join(pieces), "commit": commit, "conversation": conversation, **ending}
        )
        return "".join(pieces), last
    if any(pieces) or not ending:
        say()
    for each in ending.get("waiting", ()):
        arguments = json.dumps(each["arguments"], ensure_ascii=False)
        say(f"{each['tool']} {arguments} waits for the user: --confirm {each['id']}, or --decline", "yellow")
    if "handed_off" in ending:
        say("(a person has this conversation)", "cyan")
    return "".join(pieces), last


def _exchange(client: Client, agent: str, text: str, conversation: str, history: list[object]) -> str:
    """Sends one message at the prompt, and asks for each confirmation. Returns the commit that answered."""
    reply, last = _show_reply(client.chat(agent, text, conversation, history), conversation)
    if not _is_stored(client):  # The next message may reach another node.
        history += [{"role": "user", "content": text}, {"role": "assistant", "content": reply}]
    while waiting := last.get("waiting"):
        approved = input(f"Confirm {waiting[0]['id']}? [y/N] ").strip().lower() in ("y", "yes")
        _, last = _show_reply(client.confirm(waiting[0]["id"], approved=approved), conversation)
    return str(last["system_fingerprint"])


def _prompt(client: Client, agent: str, conversation: str, status: _StatusWarnings) -> None:
    with contextlib.suppress(ImportError):
        import_module("readline")  # Gives `input` line editing and the arrow keys.
    serving, history = None, list[object]()
    if _is_stored(client):
        _recall(client, agent, conversation)
        serving = (client.get_if_allowed(agent_path(agent)) or {}).get("commit")
    version = f" at {short(serving)}" if serving else ""
    say(f"{agent}{version}, conversation {conversation}. Ctrl-D leaves.", "cyan")
    while True:
        try:
            if text := input("> ").strip():
                before, serving = serving, _exchange(client, agent, text, conversation, history)
                if before and serving != before:
                    say(f"(the configuration changed: now at {short(serving)})", "cyan")
                status.after_a_reply()
        except EOFError:
            return say()
        except KeyboardInterrupt:
            say()
        except AgentsdError as error:
            warn(f"error: {error}", "red")


def _is_stored(client: Client) -> bool:
    """False for a chat with a proposal, which is no part of a stored conversation."""
    return client.revision in (None, "candidate")


def _recall(client: Client, agent: str, conversation: str) -> None:
    with contextlib.suppress(AgentsdError):  # A new conversation has nothing to show.
        after = max(0, client.get(conversation_path(agent, conversation, limit=1))["total"] - _RECALLED)
        for message in client.get(conversation_path(agent, conversation, after=after))["messages"]:
            if message["role"] != "tool" and message["content"] and "decision" not in message:
                say("> " * (message["role"] == "user") + message["content"], "bright_black")


@contextlib.contextmanager
def _private_daemon(settings: Settings) -> Iterator[Client]:
    """The daemon on a thread and a free port, so that there is one way to chat, and other commands reach it too."""
    from agentsd.app.startup import start_host
    from agentsd.server.listener import bind, serving

    settings = settings.model_copy(update={"host": "127.0.0.1", "port": 0, "shutdown_seconds": 1})
    prepare_process(settings)
    stack, loop = contextlib.AsyncExitStack(), asyncio.new_event_loop()

    async def start() -> tuple[str, Path]:
        listener = stack.enter_context(bind(settings))
        host = await start_host(settings, Events(), role=Role.COMMAND)
        stack.push_async_callback(host.lifetime.stop)
        return await stack.enter_async_context(serving(host, listener)), host.source.state_dir

    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        url, state_dir = asyncio.run_coroutine_threadsafe(start(), loop).result()
        yield Client(url, operator_token(settings, state_dir))
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
