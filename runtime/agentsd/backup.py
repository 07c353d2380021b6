"""One file that holds a directory's state and history. Every function blocks."""

import contextlib
import json
import shutil
import sqlite3
import tarfile
import tempfile
import zlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agentsd.changes.proposals import BRANCHES
from agentsd.changes.workspace import Workspace, open_folder
from agentsd.errors import ConfigError, InvalidInput, Unavailable
from agentsd.gitops.setup import open_clone, remember
from agentsd.lock import DirectoryLock, Role, claim_state
from agentsd.settings import Settings
from agentsd_watcher import durable, locate
from agentsd_watcher.location import create
from agentsd_watcher.packs import PACK, SHALLOW, read_pack, write_pack
from agentsd_watcher.remote import TRACKING

VERSION = 1
_MANIFEST, _DATABASE = "manifest.json", "state.db"


def back_up(settings: Settings, workspace: Workspace, file: Path) -> dict[str, Any]:
    """It takes no lock. The database is copied first, so the history has every commit that a message names."""
    repo = workspace.repo
    with tempfile.TemporaryDirectory(prefix=".agentsd-backup-", dir=file.parent) as scratch:
        folder = Path(scratch)
        counts = _copy_database(workspace.state_dir / _DATABASE, folder / _DATABASE)
        prefixes = [workspace.namespace, f"refs/heads/{BRANCHES}", *([TRACKING] if settings.follow else [])]
        refs = {prefix + name: commit for prefix in prefixes for name, commit in repo.refs.under(prefix).items()}
        branch = repo.refs.branch() or "refs/heads/main"
        refs |= {branch: head} if (head := repo.head()) else {}
        write_pack(repo, refs.values(), folder)
        manifest = {
            "version": VERSION,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            **counts,
            "prefix": workspace.location.prefix,
            "namespace": workspace.namespace,
            "branch": branch,
            "follow": settings.remembered() if settings.follow else None,
            "refs": refs,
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


def restore(directory: Path | None, file: Path, *, force: bool) -> tuple[dict[str, Any], list[str]]:
    """The manifest, and notes. A repository that is there keeps its branch and files, and gains what it lacks."""
    with tempfile.TemporaryDirectory(prefix="agentsd-restore-") as scratch, contextlib.ExitStack() as stack:
        folder = Path(scratch)
        manifest = _unpack(file, folder)
        workspace = _workspace(Settings.load(dir=directory), manifest)
        stack.callback(workspace.close)
        lock = DirectoryLock(workspace.location)
        if holder := lock.holder():
            raise Unavailable(f"agentsd (pid {holder.pid}) is running here; stop it first. Nothing was changed")
        lock.acquire(Role.COMMAND)
        stack.callback(lock.release)
        stack.enter_context(claim_state(workspace.state_dir))
        database = workspace.state_dir / _DATABASE
        if database.exists() and not force:
            raise InvalidInput(f"{database} exists; with --force it is set aside and replaced. Nothing was changed")
        notes = _restore_history(workspace, manifest, folder)
        return manifest, notes + _restore_database(folder / _DATABASE, database)


def _copy_database(source: Path, target: Path) -> dict[str, int]:
    if not source.exists():
        return {"conversations": 0, "messages": 0}
    try:
        with contextlib.closing(sqlite3.connect(source)) as live, contextlib.closing(sqlite3.connect(target)) as copy:
            live.backup(copy)  # One step, and so one moment, which in WAL mode holds up no writer.
            copy.execute("PRAGMA journal_mode=DELETE")
            return {
                table: copy.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
                for table in ("conversations", "messages")
            }
    except sqlite3.Error as error:
        raise Unavailable(f"could not copy {source}: {error}") from error


def _unpack(file: Path, folder: Path) -> dict[str, Any]:
    try:
        with tarfile.open(file, "r:gz") as archive:
            for member in archive:
                if member.name in (_MANIFEST, _DATABASE, PACK, SHALLOW) and member.isfile():
                    with (
                        archive.extractfile(member) or contextlib.nullcontext() as content,
                        (folder / member.name).open("wb") as out,
                    ):
                        assert content
                        shutil.copyfileobj(content, out)
            assert archive.fileobj
            while archive.fileobj.read(1 << 20):  # The checksum is at the very end.
                pass
        manifest: dict[str, Any] = json.loads((folder / _MANIFEST).read_bytes())
        if manifest["version"] > VERSION:
            raise InvalidInput(f"{file} was made by a newer agentsd; upgrade agentsd")
    except InvalidInput:
        raise
    except (tarfile.TarError, EOFError, zlib.error, OSError, ValueError, KeyError, TypeError) as error:
        raise InvalidInput(f"{file} is not a whole backup of agentsd: {error}") from None
    return manifest


def _workspace(settings: Settings, manifest: dict[str, Any]) -> Workspace:
    """Makes the repository, if there is none, where it was in relation to the directory."""
    if manifest["follow"]:
        fresh = not settings.follow_card.exists()
        settings = Settings.load_to_run(dir=settings.dir, **manifest["follow"]) if fresh else settings
        location = open_clone(settings)
        remember(settings)
        return Workspace(settings, location)
    directory, parts = settings.dir.resolve(), tuple(filter(None, manifest["prefix"].split("/")))
    found = locate(directory) if directory.is_dir() and any(directory.iterdir()) else None
    if found and found.prefix == manifest["prefix"]:
        return Workspace(settings, found)
    root = directory.parents[len(parts) - 1] if parts and directory.parts[-len(parts) :] == parts else directory
    if (parts and root == directory) or (root.exists() and any(path.is_file() for path in root.rglob("*"))):
        where = f"NEW-FOLDER/{manifest['prefix']}" if parts else "a new folder"
        raise InvalidInput(f"--dir must be a checkout like the one that was backed up, or {where}. Nothing was changed")
    directory.mkdir(parents=True, exist_ok=True)
    made = create(root, manifest["branch"].removeprefix("refs/heads/"))
    return Workspace(settings, type(made)(open_folder(settings).path, root, made.git_dir, made.common_dir))


def _restore_history(workspace: Workspace, manifest: dict[str, Any], folder: Path) -> list[str]:
    repo, fresh = workspace.repo, workspace.repo.head() is None
    read_pack(repo, folder)
    refs = {ref.replace(manifest["namespace"], workspace.namespace): tip for ref, tip in manifest["refs"].items()}
    tip = refs.pop(manifest["branch"], None)
    if not fresh or any(name[0] != "." for name in workspace.folder.names()):
        # What served then must stay reachable, but it is no longer what serves.
        kept = {f"{workspace.namespace}restored/{commit}": commit for commit in filter(None, [tip, *refs.values()])}
        waiting = {ref: commit for ref, commit in refs.items() if BRANCHES in ref and not repo.refs.read(ref)}
        repo.refs.update(kept | waiting, "restore")
        return (
            [f"the files and the branch stay as they are; `rollback AGENT --to {tip[:12]}` goes back"]
            if tip and tip != repo.head()
            else []
        )
    repo.refs.update(refs | ({repo.refs.branch() or "HEAD": tip} if tip else {}), "restore")
    if tip:
        repo.git.run("read-tree", "-u", "--reset", "HEAD")
    # An edit that served without being committed was on disk, and belongs there again.
    for name, commit in () if workspace.upstream else repo.refs.under(workspace.serving_ref("")).items():
        with contextlib.suppress(ConfigError):
            spec = workspace.spec_at(name, commit) if workspace.is_snapshot(commit) else None
            for path, data in repo.differing(tip, spec.base_files).items() if spec else ():
                target = workspace.folder.target(path)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink() if data is None else target.write_bytes(data)
    return []


def _restore_database(source: Path, database: Path) -> list[str]:
    notes, draft = [], database.with_suffix(".restoring")
    if source.exists():
        shutil.copyfile(source, draft)
        durable.sync(draft)
    if old := sorted(database.parent.glob(f"{_DATABASE}*")):
        aside = Path(tempfile.mkdtemp(prefix="replaced-", dir=database.parent))
        for each in old:
            each.rename(aside / each.name)
        notes.append(f"the database that was there is kept in {aside}")
    if source.exists():
        draft.replace(database)
    return notes
