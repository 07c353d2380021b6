"""What the history and the overlay say about an agent, as plain data. Every function blocks."""

import contextlib
import difflib
from collections.abc import Iterator
from typing import Any

from agentsd.config import layout
from agentsd.config.document import decode
from agentsd.config.emit import to_yaml
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, FieldError
from agentsd.history.lineage import spec_as_of
from agentsd.history.rollout import with_verdicts
from agentsd.history.snapshots import served_before
from agentsd.history.source import Source
from agentsd_watcher import Commit


def effective_config(spec: Spec, *, defaults: bool = True) -> dict[str, Any]:
    """The effective configuration as JSON. `${VAR}` stays as it is written."""
    return spec.config.model_dump(mode="json") if defaults else spec.config.written()


def fields(spec: Spec) -> list[dict[str, Any]]:
    """The values that are set, each with where it comes from."""
    return [
        {
            "field": key,
            "source": "overlay" if key in spec.overlay.entries else "base",
            "file": spec.origin(key),
            "line": _line_of(spec, key),
            "text": value if isinstance(value, str) else to_yaml(value).removesuffix("\n...\n").rstrip(),
        }
        for key, value in flattened(spec.config.written()).items()
    ]


def _line_of(spec: Spec, key: str) -> int | None:
    """The line of a value in its YAML file. None if it comes from a file of another kind, or is a child's."""
    if "." in spec.name:
        return None
    place = spec.locate(FieldError(tuple(key.split(".", 1)), ""))
    is_from_there = spec.origin(key).partition(" (")[0] == place.file
    return place.line if is_from_there else None


def flattened(config: dict[str, Any]) -> dict[str, Any]:
    """A configuration with each section's entries as keys of their own, as in `tools.add`."""
    found: dict[str, Any] = {}
    for key, value in config.items():
        found |= (
            {f"{key}.{name}": part for name, part in value.items()}
            if value and isinstance(value, dict)
            else {key: value}
        )
    return found


def overlay_diff(spec: Spec) -> dict[str, Any]:
    """What an agent has changed about itself."""
    base = {"instructions": spec.base.instructions}
    changes = [{"key": key, "base": base.get(key), "live": value} for key, value in spec.overlay.entries.items()]
    return {"agent": spec.name, "changes": changes, "diff": spec_diff(spec.with_entries({}), spec, "base", "live")}


def spec_diff(old: Spec | None, new: Spec | None, old_label: str, new_label: str) -> str:
    """A unified diff of two effective configurations, and of their Python files and skills."""
    was, now = (to_yaml(spec.config.written()).splitlines() if spec else [] for spec in (old, new))
    lines = list(difflib.unified_diff(was, now, old_label, new_label, lineterm=""))
    before, after = (attached_files(spec) for spec in (old, new))
    for path in sorted({*before, *after}):
        if before.get(path) != after.get(path):
            lines += file_diff(path, before.get(path), after.get(path))
    return "\n".join(lines)


def attached_files(spec: Spec | None) -> dict[str, bytes]:
    """The files whose text is no part of the configuration: Python, and skills."""
    if spec is None:
        return {}
    skills = {path: data for name in spec.base.loaded_skills for path, data in spec.skill_files(name).items()}
    return skills | {path: source.encode() for path, source in spec.python_sources.items()}


def file_diff(path: str, old: bytes | None, new: bytes | None) -> list[str]:
    """The lines of a unified diff of one file."""
    try:
        was, now = (decode(path, each or b"").splitlines() for each in (old, new))
    except ConfigError:
        return [f"--- {path}", f"+++ {path}", "@@ it is not text, and differs @@"]
    return list(difflib.unified_diff(was, now, path, path, lineterm=""))


def log(source: Source, name: str | None, limit: int) -> list[dict[str, Any]]:
    """The branch's commits and the snapshots, newest first. Each agent `serves` from one of them."""
    serving = source.repo.refs.under(source.serving_ref(""))
    serving = {agent: commit for agent, commit in serving.items() if name in (None, agent)}
    commits = [
        commit
        for commit in _commits(source, name, limit)
        if commit.trailers.get("Action") != "snapshot" or commit.id in serving.values()
    ][:limit]
    commits = with_verdicts(source, name, commits, limit)
    listed = {commit.id for commit in commits}
    if name in serving and serving[name] not in listed:  # It loaded at a commit that changed none of its files.
        serving[name] = next((each.id for each in commits if source.repo.descends(serving[name], each.id)), "")
    entries = []
    for commit in commits:
        agents = sorted(agent for agent, each in serving.items() if each == commit.id)
        entries.append(describe_commit(commit) | {"serving": bool(agents), "serves": agents})
    return entries


def describe_commit(commit: Commit) -> dict[str, Any]:
    """A commit as JSON, with who made it and why."""
    trailers, by = commit.trailers, _made_by(commit)
    return {
        "commit": commit.id,
        "time": commit.time.isoformat(),
        "author": "a person without a git identity"
        if (by, commit.author.name) == ("person", "agentsd")
        else commit.author.name,
        "email": commit.author.email,
        "by": by,
        "subject": commit.subject,
        "body": commit.body,
        "agent": trailers.get("Agent"),
        "action": trailers.get("Action"),
        "conversation": trailers.get("Conversation"),
        "turn": trailers.get("Turn"),
        "requested_by": trailers.get("Requested-By"),
        "approved_by": trailers.get("Approved-By"),
        "verdict": trailers.get("Verdict"),
        "snapshot": "Snapshot" in trailers or "Deferred" in trailers,
    }


def _made_by(commit: Commit) -> str:
    trailers = commit.trailers
    if "Conversation" in trailers:
        return "agent"
    # Our name also stands on what a person without a git identity did.
    is_asked_for = trailers.get("Action") in ("edit", "keep", "promote", "rename", "rollback")
    is_persons = is_asked_for and trailers.get("Requested-By") not in ("health", "rollout")
    return "runtime" if commit.author.name == "agentsd" and not is_persons else "person"


def _commits(source: Source, name: str | None, limit: int) -> Iterator[Commit]:
    repo = source.repo
    prefixes = [
        source.serving_ref(name or ""),
        source.kept_ref(name, "") if name else f"{source.namespace}kept",
    ]
    aside = dict.fromkeys(tip for prefix in prefixes for tip in repo.refs.under(prefix, newest=2 * limit).values())
    pending = repo.refs.under(source.pending_ref(name or "")).values()
    tips = [tip for tip in (repo.head(), *pending, *filter(source.is_snapshot, aside)) if tip]
    while tips:
        for commit in repo.log(tips, _paths(source, name, tips), 2 * limit):
            yield commit
            if name and commit.trailers.get("Agent") == name and (old := commit.trailers.get("Renamed-From")):
                name, tips = old, list(commit.parents)
                break
        else:
            return


def _paths(source: Source, name: str | None, tips: list[str]) -> set[str]:
    if name is None:
        return {"."}
    paths = {*layout.base_paths(name), layout.overlay_path(name), layout.local_pin_path(name)}
    for tip in tips[:2]:
        try:
            spec = source.spec_at(name, tip)
        except ConfigError:
            continue
        paths.update(spec.files if spec else ())
    return paths


def commit_diff(source: Source, name: str, revision: str) -> dict[str, Any]:
    """A commit, with how it changed the agent's effective configuration."""
    return commit_with_specs(source, name, revision)[0]


def commit_with_specs(source: Source, name: str, revision: str) -> tuple[dict[str, Any], Spec | None, Spec | None]:
    """As `commit_diff`, and the agent before and after the commit."""
    commit = source.repo.commit(source.resolve(revision))
    try:
        after = source.spec_as_served(name, commit.id)
    except ConfigError as error:
        return describe_commit(commit) | {"diff": "", "error": error.as_dict()}, None, None
    before = _spec_before(source, name, commit)
    diff = spec_diff(before, after, "before", "after")
    return describe_commit(commit) | {"diff": diff, "error": None}, before, after


def _spec_before(source: Source, name: str, commit: Commit) -> Spec | None:
    if snapshot := served_before(source, name, commit):
        with contextlib.suppress(ConfigError):
            return spec_as_of(source, name, snapshot)
    # A person's commit may only record what served already. Its diff is then as git shows it.
    is_persons = source.is_editable and "Action" not in commit.trailers
    for earlier in source.repo.log(commit.parents[:1], ["."], 20, first_parent=True) if commit.parents else ():
        with contextlib.suppress(ConfigError):  # It never served.
            return spec_as_of(source, name, earlier.id) if is_persons else source.spec_as_served(name, earlier.id)
    return None
