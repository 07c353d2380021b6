"""`chat`: with the daemon's agent, or with one that runs here for as long as the command does."""

import asyncio
import contextlib
import sys
import threading
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from agentsd.app.directory_lock import Role
from agentsd.app.offline import Offline
from agentsd.cli.client import Client, agent_path
from agentsd.cli.daemon_or_host import daemon_or, prepare_process
from agentsd.cli.options import Agent, Dir, Env, Json
from agentsd.cli.output import located, print_json, say, short, warn
from agentsd.conversation.request import Origin, conversation_name
from agentsd.errors import AgentsdError
from agentsd.server.tokens import operator_token
from agentsd.settings import Settings
from agentsd.telemetry.events import Events

_RECALLED = 10  # messages that the prompt shows again when it opens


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
    directory: Dir = None,
    as_json: Json = False,
    env: Env = None,
) -> None:
    """Send an agent one message, or talk with it. The conversation is kept.

    Without a daemon, it runs one for as long as it lasts.
    """
    conversation_name(conversation, Origin.OPERATOR)
    offline = Offline.at(directory, env)
    with contextlib.ExitStack() as stack:
        client = daemon_or(
            offline, agent, lambda found: found, lambda: stack.enter_context(_private_daemon(offline.settings))
        )
        client.user = user
        client.wants_candidate = candidate
        status = client.get(agent_path(agent))
        if status["error"]:
            warn(f"{agent}: rejected {located(status['error'])}")
        if candidate and not (status["rollout"] or status["held"]):
            warn(f"{agent}: no change is being rolled out, so this is the revision that everyone gets")
        if message is not None:
            _exchange(client, agent, message, conversation, as_json)
        elif sys.stdin.isatty():
            _prompt(client, agent, conversation)
        else:
            _exchange(client, agent, sys.stdin.read().strip(), conversation, as_json)


def _exchange(client: Client, agent: str, text: str, conversation: str, as_json: bool = False) -> str:
    """Sends one message and prints the reply. Returns the commit that answered."""
    pieces, commit, reply = [], "", ""
    for piece, commit, reply in client.chat(agent, text, conversation):  # noqa: B007
        pieces.append(piece)
        if not as_json:
            say(piece, end="")
    if as_json:
        print_json({"id": reply, "text": "".join(pieces), "commit": commit, "conversation": conversation})
    else:
        say()
    return commit


def _prompt(client: Client, agent: str, conversation: str) -> None:
    with contextlib.suppress(ImportError):
        import_module("readline")  # Gives `input` line editing and the arrow keys.
    _recall(client, agent, conversation)
    serving = client.get(agent_path(agent))["commit"]
    say(f"{agent} at {short(serving)}, conversation {conversation}. Ctrl-D leaves.", "cyan")
    while True:
        try:
            if text := input("> ").strip():
                before, serving = serving, _exchange(client, agent, text, conversation)
                if serving != before:
                    say(f"(the configuration changed: now at {short(serving)})", "cyan")
        except EOFError:
            return say()
        except KeyboardInterrupt:
            say()
        except AgentsdError as error:
            warn(f"error: {error}", "red")


def _recall(client: Client, agent: str, conversation: str) -> None:
    path = agent_path(agent, "conversations", conversation)
    with contextlib.suppress(AgentsdError):  # A new conversation has nothing to show.
        after = max(0, client.get(f"{path}?limit=1")["total"] - _RECALLED)
        for message in client.get(f"{path}?after={after}")["messages"]:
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
