"""`run`: the daemon."""

import asyncio
import logging
import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer
from dotenv import load_dotenv

from agentsd.cli.options import Dir
from agentsd.cli.output import say, short
from agentsd.errors import Unavailable
from agentsd.events import ROUTINE, Event, Events
from agentsd.lock import Role
from agentsd.offline import Offline
from agentsd.settings import Settings
from agentsd.text import one_line

if TYPE_CHECKING:
    from agentsd.host import Host

_COLORS = {
    **dict.fromkeys(("rejected", "turn_failed", "suspended", "mcp_down"), "red"),
    **dict.fromkeys(("refused", "waiting", "ignored", "warning", "trigger_dropped", "notify_failed"), "yellow"),
    "self_change": "cyan",
}


def run(
    directory: Dir = None,
    host: Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(help="0 takes a free one.", show_default="8417")] = None,
    commit_edits: Annotated[
        bool | None,
        typer.Option(
            "--commit-edits/--no-commit-edits",
            help="Commit each valid edit to the branch.",
            show_default="if the directory is its repository's root",
        ),
    ] = None,
) -> None:
    """Run the agents, follow their files, and serve them over HTTP."""
    settings = Settings.load(dir=directory, host=host, port=port, commit_edits=commit_edits)
    offline = Offline(settings)
    if (holder := offline.holder()) and holder.role == Role.DAEMON and holder.url:
        raise Unavailable(f"another agentsd (pid {holder.pid}) is already running on {settings.dir}")
    prepare_process(settings)
    asyncio.run(_serve(settings))


def prepare_process(settings: Settings) -> None:
    """For `import:` tools and providers' packages, which look at the process and not at our settings."""
    for file in reversed(settings.env_files):
        load_dotenv(file, encoding="utf-8-sig")
    sys.path += [os.fspath(settings.dir.resolve()), os.getcwd()]  # noqa: PTH109
    sys.dont_write_bytecode = True  # A __pycache__ beside the user's tools would show in `git status`.
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    # The SDK's own log quotes URLs, which may hold secrets. What goes wrong with a server is in the status.
    logging.getLogger("mcp").setLevel(logging.CRITICAL)


async def _serve(settings: Settings) -> None:
    from agentsd.host import Host
    from agentsd.server.listener import bind, serving

    stop = _stop_signal()
    events, early = Events(), list[Event]()
    host = Host(settings, events, role=Role.DAEMON)
    with bind(settings) as listener:
        unsubscribe = events.subscribe(early.append)
        await host.start()
        try:
            async with serving(host, listener) as url:
                unsubscribe()
                _print_banner(host)
                events.subscribe(print_event)
                for event in early:
                    print_event(event)
                say(f"listening on {url}", bold=True)
                await stop.wait()
                say("stopping once running turns have finished; a second signal stops at once")
        finally:
            await host.stop()


def _stop_signal() -> asyncio.Event:
    stop, signals = asyncio.Event(), (signal.SIGINT, signal.SIGTERM)

    def on_signal() -> None:
        stop.set()
        for number in signals:
            signal.signal(number, signal.SIG_DFL)

    for number in signals:
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    return stop


def _print_banner(host: "Host") -> None:
    workspace = host.workspace
    edits = "yours too" if workspace.commit_edits else "your edits go live as snapshots, and are yours to commit"
    say(f"agents   {workspace.folder.path}")
    say(f"commits  go to the checked-out branch of {workspace.location.root} ({edits})")
    say(f"state    {workspace.state_dir}")
    say(f"token    {'from AGENTSD_TOKEN' if host.settings.token else workspace.state_dir / 'token'}")


def print_event(event: Event) -> None:
    if event.kind in ROUTINE:
        return
    commit = f"{'still ' * (event.kind == 'rejected')}serving {short(event.commit)}" if event.commit else ""
    remarks = "; ".join(filter(None, [commit, *event.data.get("notes", ())]))
    text = f"{event.agent}: {event.kind.replace('_', '-')}: {event.message}" + (f" ({remarks})" if remarks else "")
    try:
        say(f"{event.time.astimezone():%H:%M:%S} {one_line(text, 2000)}", _COLORS.get(event.kind))
    except OSError:
        return  # A closed pipe or a full disk must not fail the change that is being reported.
