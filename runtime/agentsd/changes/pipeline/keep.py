"""The pipeline's keep stage: saves the bytes that a rollback is about to overwrite, if no commit has them."""

import contextlib
import filecmp
import secrets
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from agentsd.changes.change import Change, Kind
from agentsd.config.variables import may_hold_credential
from agentsd.config.yaml_text.document import decode
from agentsd.errors import ConfigError
from agentsd.history.sources.source import Source
from agentsd.history.trailers import Trailers
from agentsd.registry.handle import AgentHandle
from agentsd_watcher import FileReading, Files


@dataclass
class KeptFiles:
    """The files as they were found, the refs that keep them, and what to tell the person."""

    reading: FileReading
    refs: dict[str, str | None] = field(default_factory=dict)
    copies: dict[Path, Path] = field(default_factory=dict)  # where each file goes that git can't have
    notes: list[str] = field(default_factory=list)


def with_kept_files(source: Source, handle: AgentHandle, change: Change) -> Change:
    """The change with the refs and copies that keep what it overwrites. Only a rollback overwrites anything."""
    is_rollback = change.kind is not Kind.SELF_CHANGE and any(step.action == "rollback" for step in change.steps)
    if not is_rollback or change.git.is_deferred:
        return change
    kept = keep_uncommitted(source, handle, change.files)
    git = replace(change.git, refs={**kept.refs, **change.git.refs}, copies=kept.copies)
    return replace(change, reading=kept.reading, git=git, notes=(*change.notes, *kept.notes))


def keep_uncommitted(source: Source, handle: AgentHandle, files: Files) -> KeptFiles:
    """Keeps what `files` would overwrite and no commit has: in a commit of its own, or else beside the repository."""
    repo, head = source.repo, source.repo.head()
    kept_files = KeptFiles(FileReading(source.reader(handle.name)))
    serving = handle.spec.files if handle.spec else {}
    loose = {}
    for path in source.editable(files):
        try:
            data = kept_files.reading.read(path)
        except OSError:
            data = None
            if (file := source.folder.path / path).is_file() and not file.is_symlink():
                _plan_copy(source, file, kept_files)
        if data is None or data == serving.get(path) or not repo.differing(head, {path: data}):
            continue
        if may_be_secret(source, path, data):
            _plan_copy(source, source.folder.target(path), kept_files)
        else:
            loose[path] = data
    if loose:
        subject = f"{handle.name}: keep uncommitted files that are to be overwritten"
        message = Trailers(agent=handle.name, action="keep").message(subject)
        commit = repo.draft(head, loose, message, repo.user)
        kept_files.refs[source.kept_ref(handle.name, commit)] = commit
        kept_files.notes.append(f"the uncommitted {', '.join(loose)} is kept in commit {commit[:12]}")
    return kept_files


def may_be_secret(source: Source, path: str, data: bytes) -> bool:
    """True if a file must stay out of git and of messages."""
    try:
        text = decode(path, data)
    except ConfigError:
        return True
    return source.loader.environment.find_secret(text) is not None or may_hold_credential(text)


def _plan_copy(source: Source, file: Path, kept_files: KeptFiles) -> None:
    """For what must not, or can't, go into git. Only the commit stage makes the copy, so a refusal leaves none."""
    copy = kept_files.copies[file] = source.location.private_dir / f"kept-{secrets.token_hex(4)}" / file.name
    kept_files.notes.append(f"the uncommitted {file.name} can't go into git, and is kept as {copy}")


@contextlib.contextmanager
def set_aside(copies: Mapping[Path, Path]) -> Iterator[None]:
    """Copies each file to its place, in a new folder. If the block fails, a file that is still as it was keeps none."""
    try:
        for file, copy in copies.items():
            copy.parent.mkdir(0o700)
            try:
                copy.hardlink_to(file)  # It needs no right to read the file, and no room.
            except OSError:
                shutil.copyfile(file, copy)
    except OSError:
        for copy in copies.values():
            shutil.rmtree(copy.parent, ignore_errors=True)
        raise
    try:
        yield
    except Exception:
        for file, copy in copies.items():
            with contextlib.suppress(OSError):
                if file.samefile(copy) or filecmp.cmp(file, copy, shallow=False):
                    shutil.rmtree(copy.parent)
        raise
