"""`backup`, `restore` and `migrate`."""

import asyncio
import contextlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from agentsd.app.directory_lock import DirectoryLock, Role, claim_state
from agentsd.app.offline import Offline
from agentsd.cli.daemon_or_host import who
from agentsd.cli.options import Dir, Json
from agentsd.cli.output import print_outcome
from agentsd.cli.target import refuse_url
from agentsd.errors import InvalidInput, NotFound, Unavailable
from agentsd.settings import Settings
from agentsd.store.sqlite.peek import has_database


def backup(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", show_default="agentsd-TIME.tar.gz")] = None,
    directory: Dir = None,
    as_json: Json = False,
) -> None:
    """Write the state and the git history to one file. The daemon may go on running."""
    from agentsd.app.backup import back_up, journal_backup

    refuse_url("backup", directory)
    offline, name = Offline.at(directory), f"agentsd-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.tar.gz"
    _require_no_cluster(offline.settings)
    if offline.source is None:
        raise NotFound(f"nothing has run in {offline.settings.dir}, so there is nothing to back up")
    offline.require_state()
    file = file / name if file and file.is_dir() else file or Path(name)
    file.parent.mkdir(parents=True, exist_ok=True)
    manifest, notes = back_up(offline.settings, offline.source, file.absolute()), []
    try:
        journal_backup(offline.source.state_dir, file.absolute(), who())
    except Unavailable as error:  # A backup is most needed when the disk is full.
        notes.append(str(error))
    _report("wrote", file, manifest, notes, as_json)


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False)],
    force: Annotated[bool, typer.Option("--force", help="Replace a database that is there. It is set aside.")] = False,
    directory: Dir = None,
    as_json: Json = False,
) -> None:
    """Bring a backup back, into a new folder or an existing checkout. It is refused while a daemon runs there."""
    from agentsd.app.backup import restore

    refuse_url("restore", directory)
    _require_no_cluster(Settings.load(dir=directory))
    _report("restored", file, *restore(directory, file, force=force), as_json)


def migrate(
    to: Annotated[
        str, typer.Option(metavar="URL", envvar="AGENTSD_DATABASE_URL", help="An empty PostgreSQL database.")
    ],
    directory: Dir = None,
    as_json: Json = False,
) -> None:
    """Move the state from SQLite to PostgreSQL, for a cluster. The daemon must be stopped."""
    refuse_url("migrate", directory)
    offline = Offline.at(directory)
    source = offline.source
    if offline.settings.cluster_marker.exists():
        raise InvalidInput(f"{offline.settings.dir} belongs to a cluster already")
    if source is None or not has_database(source.state_dir):
        raise NotFound(f"nothing has run in {offline.settings.dir}, so there is nothing to move")
    from agentsd.cluster.migrate import move_state

    with contextlib.ExitStack() as stack:
        lock = DirectoryLock(source.location)
        lock.acquire(Role.COMMAND)
        stack.callback(lock.release)
        stack.enter_context(claim_state(source.state_dir))
        source.repo.obstacle()  # It finishes a change that a crash cut short.
        name, rows = asyncio.run(move_state(source, to))
        if offline.settings.follow:
            offline.settings.cluster_marker.touch()
    advice = "commit and push this directory, with its overlays, for the nodes to follow"
    answer = {"database": name, "rows": rows, "notes": [] if offline.settings.follow else [advice]}
    counts = ", ".join(f"{count:,} in {table}" for table, count in rows.items() if count)
    print_outcome(answer, as_json, f"moved to {name}: {counts}")


def _require_no_cluster(settings: Settings) -> None:
    if settings.database_url or settings.cluster_marker.exists():
        raise InvalidInput("a cluster's state and history are all in PostgreSQL; use pg_dump and pg_restore")


def _report(verb: str, file: Path, manifest: dict[str, Any], notes: list[str], as_json: bool) -> None:
    answer = {"file": str(file), **{key: manifest[key] for key in ("time", "conversations", "messages")}}
    counts = (f"{manifest[key]:,} {key[:-1] if manifest[key] == 1 else key}" for key in ("messages", "conversations"))
    print_outcome(answer | {"notes": notes}, as_json, f"{verb} {file}: {' in '.join(counts)}, as of {manifest['time']}")
