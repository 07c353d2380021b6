"""`run`: the daemon."""

import asyncio
import logging
import resource
import signal
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from agentsd.app.directory_lock import Role
from agentsd.app.offline import Offline
from agentsd.cli.daemon_log import Log
from agentsd.cli.daemon_or_host import prepare_process
from agentsd.cli.options import Dir, Env, Url
from agentsd.cli.output import say, warn
from agentsd.cli.target import Target
from agentsd.errors import AgentsdError, InvalidInput, Unavailable
from agentsd.server.tokens import operator_token, sign_in_link
from agentsd.settings import Settings
from agentsd.telemetry.events import Event, Events
from agentsd.util.garbage import return_large_buffers
from agentsd.util.threads import as_ordinary, in_thread
from agentsd_watcher import GitError

if TYPE_CHECKING:
    from agentsd.app.host import Host

_CLUSTER_DRAIN_SECONDS = 5
_LAST_TASKS_SECONDS = 1
_OPEN_FILES = 10_240  # the most that macOS allows everywhere


def _following(metavar: str | None, text: str, default: str | bool = False) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=default, rich_help_panel="Following a remote")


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
    env: Env = None,
    log_format: Annotated[
        Literal["text", "json"] | None, typer.Option(help="json also has each turn and tool call.", show_default="text")
    ] = None,
    follow: Annotated[
        str | None, _following("URL", "A repository or plain directory; --dir is then the clone.")
    ] = None,
    branch: Annotated[str | None, _following("NAME", "The branch to follow.", "main")] = None,
    path: Annotated[str | None, _following("SUBDIR", "Where the agents are in the repository.")] = None,
    interval: Annotated[float | None, _following("SECONDS", "How often to fetch.", "30")] = None,
    push_branch: Annotated[str | None, _following("NAME", "Where agents' changes go.", "agentsd/live")] = None,
    push: Annotated[bool | None, _following(None, "Push agents' changes.", "push")] = None,
    verify_signatures: Annotated[
        Path | None, _following("ALLOWED_SIGNERS", "Deploy only what these keys signed.")
    ] = None,
    signing_key: Annotated[Path | None, _following("FILE", "An SSH key to sign our commits with.")] = None,
) -> None:
    """Run the agents, follow their files, and serve them over HTTP."""
    remote = {"branch": branch, "path": path, "interval": interval, "push_branch": push_branch, "push": push}
    signing = {"verify_signatures": verify_signatures, "signing_key": signing_key}
    here = {"dir": directory, "host": host, "port": port, "commit_edits": commit_edits, "log_format": log_format}
    settings = Settings.load_to_run(env=env, follow=follow, **here, **remote, **signing)
    if not settings.follow and (settings.verify_signatures or any(value is not None for value in remote.values())):
        raise InvalidInput(
            "--branch, --path, --interval, --push-branch, --no-push and --verify-signatures need --follow"
        )
    events = Events()
    log = Log(events, as_json=settings.log_format == "json")
    try:
        _require_no_daemon(settings, directory)
        _run(settings, events, log)
    except (AgentsdError, GitError, OSError) as error:
        if not log.as_json:
            raise
        log.failure(error)
        raise typer.Exit(1) from None


def _require_no_daemon(settings: Settings, directory: Path | None) -> None:
    holder = None if settings.follow and not settings.follow_file.exists() else Offline.at(directory).holder()
    if holder and holder.role == Role.DAEMON and holder.url:
        raise Unavailable(f"another agentsd (pid {holder.pid}) is already running on {settings.dir}")


def _run(settings: Settings, events: Events, log: Log) -> None:
    prepare_process(settings)
    return_large_buffers()
    log.format_logging()
    from agentsd.telemetry.spans import export_if_configured

    _allow_many_open_files()
    flush_spans = export_if_configured()
    try:
        _run_loop(_serve(settings, events, log))
    finally:
        flush_spans()


def _allow_many_open_files() -> None:
    """Each client takes a descriptor and each worker two, and many systems begin with a soft limit of 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _run_loop(daemon: Coroutine[None, None, None]) -> None:
    """Runs the daemon. `asyncio.run` would wait for ever for a tool that hangs, and end if a tool's callback exits."""
    import uvloop

    from agentsd.tools.isolation import DefaultExecutor

    loop = uvloop.new_event_loop()
    loop.set_default_executor(DefaultExecutor())
    main = loop.create_task(daemon)
    try:
        while not main.done():
            try:
                loop.run_until_complete(main)
            except (SystemExit, KeyboardInterrupt) as error:  # Not a signal: `_serve` has handlers for those.
                if not main.done():
                    logging.getLogger(__name__).error("a callback failed: %s", as_ordinary(error))
        main.result()
    finally:
        if left := [task for task in asyncio.all_tasks(loop) if task.cancel()]:
            loop.run_until_complete(asyncio.wait(left, timeout=_LAST_TASKS_SECONDS))
        loop.set_exception_handler(lambda *_: None)  # It would complain of those that are still there.
        loop.close()


def console(directory: Dir = None, url: Url = None) -> None:
    """Print a link that signs you in to the web console. It is good for 15 minutes."""
    target = Target(directory, url)
    client = target.client()
    if client is None:
        raise Unavailable("no daemon is running; start one with `agentsd run`")
    if target.remote and client.get("/api/me")["name"]:
        warn("Only the operator's token can make a sign-in link. Open this address, and sign in there.")
        return say(f"{client.url}/")
    return say(client.sign_in_link())


async def _serve(settings: Settings, events: Events, log: Log) -> None:
    from agentsd.app.startup import start_host
    from agentsd.server.listener import bind, serving

    stop = _stop_signal()
    early = list[Event]()
    with bind(settings) as listener:
        unsubscribe = events.subscribe(early.append)
        host = await start_host(settings, events, role=Role.DAEMON)
        try:
            async with serving(host, listener) as url:
                token = await in_thread(operator_token, settings, host.source.state_dir)
                unsubscribe()
                _print_banner(host, log.line)
                is_logged = log.as_json or not sys.stdout.isatty()  # The link would make a log's readers operators.
                link = f"{url}/ (`agentsd console` prints a sign-in link)" if is_logged else sign_in_link(url, token)
                log.line(f"console  {link}")
                events.subscribe(log.event)
                for event in early:
                    log.event(event)
                log.line(f"listening on {url}", bold=True, url=url)
                await stop.wait()
                log.line("stopping once running turns have finished; a second signal stops at once")
                host.lifetime.draining = True
                usual = _CLUSTER_DRAIN_SECONDS if host.node else 0
                await asyncio.sleep(usual if settings.drain_seconds is None else settings.drain_seconds)
        finally:
            await host.lifetime.stop()


def _stop_signal() -> asyncio.Event:
    stop, signals = asyncio.Event(), (signal.SIGINT, signal.SIGTERM)

    def on_signal() -> None:
        stop.set()
        for number in signals:
            signal.signal(number, signal.SIG_DFL)

    for number in signals:
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    return stop


def _print_banner(host: "Host", say: Callable[[str], None]) -> None:
    source = host.source
    edits = "yours too" if source.commit_edits else "your edits go live as snapshots, and are yours to commit"
    say(f"agents   {source.folder.path}" + (f", in the environment {host.settings.env}" if host.settings.env else ""))
    if host.syncer:
        sync = host.syncer.status()
        say(f"follows  {sync['branch']} of {sync['url']}, every {host.settings.interval:g} seconds")
        say(f"commits  go to {sync['push_branch']} there" if sync["push_branch"] else "commits  stay in this clone")
    else:
        say(f"commits  go to the checked-out branch of {source.location.root} ({edits})")
    say(f"state    {host.store.database.name}, as node {host.node.id}" if host.node else f"state    {source.state_dir}")
    say(f"token    {'from AGENTSD_TOKEN' if host.settings.token else source.state_dir / 'token'}")
