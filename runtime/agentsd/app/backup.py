"""One file that holds a directory's state and history. Every function blocks."""

import contextlib
import json
import shutil
import sqlite3
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from sqlalchemy import URL, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from agentsd.app.directory_lock import DirectoryLock, Role, claim_state
from agentsd.app.environments import remember_env, remembered_env
from agentsd.config import layout
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, InvalidInput, Unavailable
from agentsd.gitops.clone import open_clone, remember
from agentsd.history.baseline import last_served
from agentsd.history.sources.opening import open_source, state_dir
from agentsd.history.sources.source import PROPOSALS, Source
from agentsd.settings import Settings
from agentsd.store.backup_secrets import remove_secrets
from agentsd.store.sqlite import file as sqlite_file
from agentsd.store.sqlite.clean_copy import holds_deleted_bytes, make_clean_copy
from agentsd.telemetry.events import DATABASE
from agentsd_watcher import Location, durable, locate
from agentsd_watcher.location import create
from agentsd_watcher.packs import PACK, SHALLOW, read_pack, unreached, write_pack
from agentsd_watcher.refs import TRACKING

VERSION = 1
_MANIFEST, _DATABASE = "manifest.json", "state.db"


class _Manifest(BaseModel, strict=True):
    version: int
    time: str
    conversations: int
    messages: int
    prefix: str
    namespace: str
    branch: str
    follow: dict[str, str | bool] | None
    refs: dict[str, str]
    env: str | None = None


def back_up(settings: Settings, source: Source, file: Path) -> dict[str, Any]:
    """Writes a backup, with no lock. The database is copied first, so the history has each commit that it names."""
    repo = source.repo
    if not (source.state_dir / _DATABASE).exists() and repo.refs.under(source.serving_ref("")):
        database = source.state_dir / _DATABASE
        raise Unavailable(f"agents have run here, but {database} is gone; if it lies elsewhere, set AGENTSD_STATE_DIR")
    with tempfile.TemporaryDirectory(prefix=".agentsd-backup-", dir=file.parent) as scratch:
        folder = Path(scratch)
        counts, named = _copy_database(source, folder / _DATABASE)
        prefixes = [source.namespace, f"refs/heads/{PROPOSALS}", *([TRACKING] if settings.follow else [])]
        refs = {prefix + name: commit for prefix in prefixes for name, commit in repo.refs.under(prefix).items()}
        branch = repo.refs.branch() or "refs/heads/main"
        refs |= {branch: head} if (head := repo.head()) else {}
        # A person may have rewritten the branch since a message was answered.
        refs |= {f"{source.namespace}restored/{commit}": commit for commit in unreached(repo, named, refs.values())}
        write_pack(repo, refs.values(), folder)
        manifest = {
            "version": VERSION,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            **counts,
            "prefix": source.location.prefix,
            "namespace": source.namespace,
            "branch": branch,
            "follow": settings.remembered() if settings.follow else None,
            "refs": refs,
            "env": remembered_env(source.location),
        }
        (folder / _MANIFEST).write_text(json.dumps(manifest, indent=2))
        members, draft = sorted(folder.iterdir()), folder / "draft"
        draft.touch(0o600)
        with tarfile.open(draft, "w:gz", compresslevel=3) as archive:
            for member in members:
                archive.add(member, member.name)
        durable.sync(draft)
        draft.replace(file)
    return manifest


def journal_backup(state_dir: Path, file: Path, by: str) -> None:
    """Records a backup. It goes around the store, which would upgrade a database that an older daemon is using."""
    if not (state_dir / _DATABASE).exists():
        return
    body = json.dumps({"message": f"wrote the backup {file}", "data": {"by": by}})
    try:
        with contextlib.closing(sqlite_file.connect(state_dir / _DATABASE)) as live:
            row = (datetime.now(UTC).timestamp(), DATABASE, "backup", body)
            live.execute("INSERT INTO journal (time, agent, kind, body) VALUES (?, ?, ?, ?)", row)
    except sqlite3.Error as error:
        raise Unavailable(f"the journal could not record this backup: {error}") from error


def restore(directory: Path | None, file: Path, *, force: bool) -> tuple[dict[str, Any], list[str]]:
    """Restores a backup, and returns its manifest and notes. A repository that is there only gains what it lacks."""
    with tempfile.TemporaryDirectory(prefix="agentsd-restore-") as scratch, contextlib.ExitStack() as stack:
        folder = Path(scratch)
        manifest = _unpack(file, folder)
        settings, location = _destination(Settings.load(dir=directory), manifest)
        if holder := DirectoryLock(location).holder():
            raise Unavailable(f"agentsd (pid {holder.pid}) is running here; stop it first. Nothing was changed")
        database = state_dir(settings, location) / _DATABASE
        _require_replaceable(database, force)
        if claimed := database.exists():  # Another directory's daemon may be using it.
            stack.enter_context(claim_state(database.parent))
        _make_repository(settings, location, manifest)
        settings = settings.model_copy(update={"env": settings.env or manifest.get("env")})
        source, lock = open_source(settings, location), DirectoryLock(location)
        stack.callback(source.close)
        lock.acquire(Role.COMMAND)
        stack.callback(lock.release)
        if not claimed:
            stack.enter_context(claim_state(database.parent))
            _require_replaceable(database, force)
        remember_env(location, settings.env)
        notes = _restore_history(source, manifest, folder)
        return manifest, notes + _restore_database(folder / _DATABASE, database)


def _require_replaceable(database: Path, force: bool) -> None:
    if database.exists() and not force:
        raise InvalidInput(f"{database} exists; with --force it is set aside and replaced. Nothing was changed")


def _copy_database(source: Source, target: Path) -> tuple[dict[str, int], set[str]]:
    """Copies the database without its secrets. Returns how much it holds, and the commits that its messages name."""
    original, counts = source.state_dir / _DATABASE, {"conversations": 0, "messages": 0}
    if not original.exists():
        return counts, set()
    try:
        with contextlib.closing(sqlite3.connect(target)) as copy:
            with contextlib.closing(sqlite_file.connect(original)) as live:  # An erasure waits until it is closed.
                if holds_deleted_bytes(live):  # They would last as long as the backup.
                    make_clean_copy(original, target)
                else:
                    live.backup(copy)  # One step, and so one moment, which in WAL mode holds up no writer.
            copy.execute("PRAGMA journal_mode=DELETE")
            _remove_secrets(source, target)
            standing = "SELECT count(*), total(length) FROM conversations WHERE agent != ''"  # not being deleted
            counts = dict(zip(counts, map(int, copy.execute(standing).fetchone()), strict=True))
            return counts, {commit for (commit,) in copy.execute('SELECT DISTINCT "commit" FROM messages') if commit}
    except (sqlite3.Error, DBAPIError) as error:
        raise Unavailable(f"could not copy {original}: {error}") from error


def _remove_secrets(source: Source, copy: Path) -> None:
    specs = [*_known_specs(source)]  # Loading them also tells the environment which of its values are secrets.
    attributes = {name for spec in specs for name in spec.base.secret_attributes}
    engine = create_engine(URL.create("sqlite", database=str(copy)), poolclass=NullPool, hide_parameters=True)
    with engine.begin() as db:
        remove_secrets(db, source.loader.environment.scrub, attributes)
    with contextlib.closing(sqlite3.connect(copy)) as raw:  # Its unused space has these, and those of earlier rows.
        raw.execute("VACUUM INTO ?", [str(clean := copy.with_suffix(".clean"))])
    clean.replace(copy)


def _known_specs(source: Source) -> Iterator[Spec]:
    """Each agent as its files have it, if they are valid, and as it has last served."""
    for name in layout.agent_names(source.names()):
        with contextlib.suppress(ConfigError):
            yield from filter(None, [source.loader.load(name, source.reader(name))])
        if served := last_served(source, name):
            yield from (served.spec, served.sides.stable)


def _unpack(file: Path, folder: Path) -> dict[str, Any]:
    try:
        with tarfile.open(file, "r:gz") as archive:
            for member in archive:
                is_wanted = member.name in (_MANIFEST, _DATABASE, PACK, SHALLOW) and member.isfile()
                if is_wanted and (content := archive.extractfile(member)):
                    with content, (folder / member.name).open("wb") as out:
                        shutil.copyfileobj(content, out)
            assert archive.fileobj
            while archive.fileobj.read(1 << 20):  # The checksum is at the very end.
                pass
        manifest: dict[str, Any] = json.loads((folder / _MANIFEST).read_bytes())
        if manifest["version"] > VERSION:
            raise InvalidInput(f"{file} was made by a newer agentsd; upgrade agentsd")
        _Manifest.model_validate(manifest)
        if not (folder / PACK).exists() or (manifest["messages"] and not (folder / _DATABASE).exists()):
            raise ValueError("a part is missing")
        if manifest["follow"] and not {"follow"} <= manifest["follow"].keys() <= set(Settings.REMEMBERED):
            raise ValueError("its settings are not those of a following clone")
    except InvalidInput:
        raise
    except (ValidationError, KeyError, TypeError, FileNotFoundError):
        raise InvalidInput(f"{file} is not a whole backup of agentsd: it has no valid {_MANIFEST}") from None
    except (tarfile.TarError, EOFError, zlib.error, OSError, ValueError) as error:
        raise InvalidInput(f"{file} is not a whole backup of agentsd: {error}") from None
    return manifest


def _destination(settings: Settings, manifest: dict[str, Any]) -> tuple[Settings, Location]:
    """The repository that is there, or where one belongs in relation to the directory. It changes nothing."""
    directory, is_clone = settings.dir.resolve(), settings.follow and settings.follow_file.exists()
    if manifest["follow"]:
        settings = settings if is_clone else Settings.load_to_run(dir=settings.dir, **manifest["follow"])
        return settings, Location(directory / settings.path, directory, directory / ".git", directory / ".git")
    settings = settings if is_clone else settings.model_copy(update={"follow": None})
    parts = tuple(filter(None, manifest["prefix"].split("/")))
    found = locate(directory) if directory.is_dir() and any(directory.iterdir()) else None
    if found and found.prefix == manifest["prefix"]:
        return settings, found
    root = directory.parents[len(parts) - 1] if parts and directory.parts[-len(parts) :] == parts else directory
    if (parts and root == directory) or any(path.is_file() and path.name != ".env" for path in root.rglob("*")):
        where = f"NEW-FOLDER/{manifest['prefix']}" if parts else "a new folder"
        raise InvalidInput(f"--dir must be a checkout like the one that was backed up, or {where}. Nothing was changed")
    return settings, Location(directory, root, root / ".git", root / ".git")


def _make_repository(settings: Settings, location: Location, manifest: dict[str, Any]) -> None:
    if manifest["follow"]:
        open_clone(settings)
        remember(settings)
    elif not location.git_dir.exists():
        location.directory.mkdir(parents=True, exist_ok=True)
        create(location.root, manifest["branch"].removeprefix("refs/heads/"))


def _restore_history(source: Source, manifest: dict[str, Any], folder: Path) -> list[str]:
    repo, fresh = source.repo, source.repo.head() is None
    read_pack(repo, folder)
    refs = {ref.replace(manifest["namespace"], source.namespace): tip for ref, tip in manifest["refs"].items()}
    tip = refs.pop(manifest["branch"], None)
    if not fresh or any(name[0] != "." for name in source.folder.names()):
        # What served then must stay reachable, but it is no longer what serves.
        kept = {f"{source.namespace}restored/{commit}": commit for commit in filter(None, [tip, *refs.values()])}
        waiting = {ref: commit for ref, commit in refs.items() if PROPOSALS in ref and not repo.refs.read(ref)}
        repo.refs.update(kept | waiting, "restore")
        if not tip or tip == repo.head():
            return []
        return [f"the files and the branch stay as they are; `rollback AGENT --to {tip[:12]}` goes back"]
    repo.refs.update(refs | ({repo.refs.branch() or "HEAD": tip} if tip else {}), "restore")
    if tip:
        repo.git.run("read-tree", "-u", "--reset", "HEAD")
    for path, data in source.edits_that_served().items():
        target = source.folder.target(path)
        if data is None:
            target.unlink(missing_ok=True)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data)
    source.folder.path.mkdir(parents=True, exist_ok=True)
    return []


def _restore_database(original: Path, database: Path) -> list[str]:
    notes, draft = [], database.with_suffix(".restoring")
    if original.exists():
        shutil.copyfile(original, draft)
        durable.sync(draft)
    if old := sorted(database.parent.glob(f"{_DATABASE}*")):
        aside = Path(tempfile.mkdtemp(prefix="replaced-", dir=database.parent))
        for each in old:
            each.rename(aside / each.name)
        notes.append(f"the database that was there is kept in {aside}")
    if original.exists():
        draft.replace(database)
    return notes
