"""For each field of an agent's effective configuration, the commit that gave it its value. Every function blocks."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from agentsd.config import layout
from agentsd.config.overlay import Entries, digest
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError
from agentsd.history.lineage import commits_of, maker_of, self_changes
from agentsd.history.reports import CommitDict, FieldSource, describe_commit, flattened
from agentsd.history.snapshots import uncommitted_edits
from agentsd.history.sources.source import Source
from agentsd.history.trailers import trailers_of
from agentsd.util.shapes import Time, TypedDict
from agentsd_watcher import Commit

Fields = dict[str, Any]


class BlameEntry(CommitDict, FieldSource):
    """A key that is set, with the commit that gave it its value."""

    value: Any
    """For a file of Python or of requirements, a digest."""
    promoted_in: str | None
    """The commit that moved this self-change into the base file."""
    said: str | None
    """What the user said in the turn of a self-change."""


def blame(source: Source, spec: Spec, serving: str) -> list[BlameEntry]:
    """Each field that is set, with its value and the commit that gave it that."""
    own = dict(spec.overlay.entries)
    base = {key: value for key, value in _fields(spec).items() if key not in own}
    base_tip = source.origin_of_base(spec, serving)

    def base_at(name: str, commit: str) -> Fields | None:
        try:
            found = source.spec_at(name, commit)
        except ConfigError:
            return None
        return _fields(found) if found else {}

    prompts = [path for path in spec.base_files if path not in layout.base_paths(spec.name)]
    people = _origins(source, spec.name, base_tip, base, lambda name: [*layout.base_paths(name), *prompts], base_at)
    agents = overlay_commits(source, spec.name, serving, own)
    edits = uncommitted_edits(source, spec.name)
    report: list[BlameEntry] = []
    for key, value in (base | own).items():
        commit = (agents if key in own else people).get(key) or source.repo.commit(serving)
        if key not in own and trailers_of(commit).snapshot:
            commit = _first_with(edits, commit, partial(base_at, spec.name), key, value)
        made = None if key in own else _promoted(source, commit, serving, key, value)
        report.append(
            {
                "field": key,
                "value": value,
                "source": "overlay" if key in own else "base",
                "file": spec.origin(key),
                **describe_commit(made or commit),
                "promoted_in": commit.id if made else None,
                "said": None,
            }
        )
    return report


def overlay_commits(source: Source, name: str, serving: str, entries: Entries) -> dict[str, Commit]:
    """The commit that made each of these entries of an agent's overlay."""
    tip = source.repo.commit(serving)
    if source.is_ours(tip, name) and all(maker_of([tip], key, value) for key, value in entries.items()):
        return dict.fromkeys(entries, tip)
    # A rollback or a merge may have put an entry back, but a self-change is where it came from.
    in_force = list(self_changes(source, name, serving)) if entries else []
    made = {key: commit for key, value in entries.items() if (commit := maker_of(in_force, key, value))}
    others = {key: value for key, value in entries.items() if key not in made}
    written = _origins(source, name, serving, others, lambda then: [layout.overlay_path(then)], source.entries_at)
    return {key: made.get(key) or written.get(key) or tip for key in entries}


def _first_with(
    edits: list[Commit], latest: Commit, fields_at: Callable[[str], Fields | None], key: str, value: Any
) -> Commit:
    """The uncommitted edit that gave a field its value. Each later snapshot has that value too."""
    found = latest
    for edit in reversed(edits):
        if (fields_at(edit.id) or {}).get(key) != value:
            break
        found = edit
    return found


def _promoted(source: Source, commit: Commit, serving: str, key: str, value: Any) -> Commit | None:
    """The self-change that `commit` moved into the base file, if it is a promotion."""
    name = trailers_of(commit).agent
    if trailers_of(commit).action != "promote" or not name or not commit.parents:
        return None
    return source.promoted_change(name, commit, serving, key, value)


def _fields(spec: Spec) -> Fields:
    """The fields that the base files set. A file of Python or of requirements is one, whose value is a digest."""
    files = {path: digest(source) for path, source in spec.python_sources.items()}
    if spec.requirements:
        files[spec.requirements.path] = spec.requirements.digest
    return flattened(spec.base.written()) | files


def _origins(
    source: Source,
    name: str,
    tip: str,
    wanted: Fields,
    paths: Callable[[str], list[str]],
    fields_at: Callable[[str, str], Mapping[str, Any] | None],
) -> dict[str, Commit]:
    """For each field, the oldest commit of the latest run that has its value. At a merge it follows its own side."""

    def unchanged(keys: set[str], fields: Mapping[str, Any]) -> set[str]:
        return {key for key in keys if key in fields and fields[key] == wanted[key]}

    origins: dict[str, Commit] = {}
    lines = [(name, tip, set(wanted))] if wanted else []
    while lines:
        name, tip, keys = lines.pop()
        for then, commit in commits_of(source, name, tip, paths):
            if (fields := fields_at(then, commit.id)) is not None:
                keys = unchanged(keys, fields)
                origins |= dict.fromkeys(keys, commit)
            if keys and len(commit.parents) > 1:
                for parent in commit.parents:
                    if theirs := unchanged(keys, fields_at(then, parent) or {}):
                        lines.append((then, parent, theirs))
                        keys = keys - theirs
                break
            if not keys:
                break
    return origins


class OverlayCommit(TypedDict):
    """The commit that set an entry of the overlay."""

    commit: str
    time: Time


Origins = dict[str, OverlayCommit]  # by the key of an entry


def origins_of(source: Source, name: str, serving: str, entries: Entries) -> Origins:
    """Looks up where these entries of an agent's overlay came from. Blocks."""
    commits = overlay_commits(source, name, serving, entries)
    return {key: origin_of(commit) for key, commit in commits.items()}


def origin_of(commit: Commit) -> OverlayCommit:
    """A commit as status names it."""
    return {"commit": commit.id, "time": commit.time.isoformat()}
