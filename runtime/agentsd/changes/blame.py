"""For each field of an agent's effective configuration, the commit that gave it its value. Every function blocks."""

from collections.abc import Callable, Iterator
from typing import Any

from agentsd.changes.ledger import change_ids
from agentsd.changes.reports import describe_commit
from agentsd.changes.workspace import Workspace
from agentsd.config import layout
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError
from agentsd_watcher import Commit

_DEPTH = 5000

Fields = dict[str, Any]


def blame(workspace: Workspace, spec: Spec, serving: str) -> list[dict[str, Any]]:
    """Fields that are left at their defaults are not listed."""
    own, upstream = dict(spec.overlay.entries), workspace.upstream
    base = {key: value for key, value in _fields(spec).items() if key not in own}
    base_tip = serving
    if upstream:
        pin = upstream.recorded_pin(spec.name)
        tips = filter(None, (upstream.commit, pin.commit if pin else None))
        base_tip = next((tip for tip in tips if not workspace.repo.differing(tip, spec.base_files)), serving)

    def base_at(name: str, commit: str) -> Fields | None:
        try:
            found = workspace.spec_at(name, commit)
        except ConfigError:
            return None
        return _fields(found) if found else {}

    prompts = [path for path in spec.base_files if path not in layout.base_paths(spec.name)]
    people = _origins(
        base, _commits(workspace, spec.name, base_tip, lambda n: [*layout.base_paths(n), *prompts]), base_at
    )
    overlay_commits = (
        list(_commits(workspace, spec.name, serving, lambda name: [layout.overlay_path(name)])) if own else []
    )
    agents = _origins(own, iter(overlay_commits), lambda name, commit: dict(workspace.entries_at(name, commit)))
    # A rollback or a merge may have put an entry back, but a self-change is where it came from.
    for key, change_id in zip(own, change_ids({}, own), strict=True):
        made = (commit for _, commit in overlay_commits if change_id in commit.trailers.get("Change", "").split())
        agents[key] = next(made, None) or agents.get(key) or workspace.repo.commit(serving)
    found = {**dict.fromkeys(base, workspace.repo.commit(serving)), **people, **agents}
    return [
        {
            "field": key,
            "value": (base | own)[key],
            "source": "overlay" if key in own else "base",
            **describe_commit(commit),
        }
        for key, commit in found.items()
    ]


def _fields(spec: Spec) -> Fields:
    fields: Fields = {}
    for key, value in spec.base.written().items():
        fields |= (
            {f"{key}.{name}": part for name, part in value.items()}
            if value and isinstance(value, dict)
            else {key: value}
        )
    return fields


def _commits(
    workspace: Workspace, name: str, tip: str | None, paths: Callable[[str], list[str]]
) -> Iterator[tuple[str, Commit]]:
    """Newest first and through renames, each with the name that the agent had then."""
    while tip:
        commits, tip = workspace.repo.log([tip], paths(name), _DEPTH), None
        for commit in commits:
            yield name, commit
            if workspace.is_ours(commit, name) and "Renamed-From" in commit.trailers:
                name, tip = commit.trailers["Renamed-From"], next(iter(commit.parents), None)
                break


def _origins(
    wanted: Fields, commits: Iterator[tuple[str, Commit]], fields_at: Callable[[str, str], Fields | None]
) -> dict[str, Commit]:
    """For each field, the oldest commit of the latest run of commits that have its value."""
    origins: dict[str, Commit] = {}
    open_keys = set(wanted)
    for name, commit in commits:
        if not open_keys:
            break
        if (fields := fields_at(name, commit.id)) is None:
            continue
        same = {key for key in open_keys if fields.get(key) == wanted[key]}
        open_keys -= origins.keys() - same
        origins |= dict.fromkeys(same, commit)
    return origins
