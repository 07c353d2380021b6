"""What the history and the overlay say about an agent, as plain data. Every function blocks."""

import difflib
from collections.abc import Callable
from typing import Annotated, Any, Literal

from agentsd.config import layout
from agentsd.config.schema import ProcessConfig
from agentsd.config.spec import Spec
from agentsd.config.yaml_text.document import decode
from agentsd.config.yaml_text.emit import to_yaml
from agentsd.errors import ConfigError, FieldError
from agentsd.history.trailers import Trailers, trailers_of
from agentsd.util.shapes import Time, TypedDict, shaped_like
from agentsd_watcher import Commit

EffectiveConfig = Annotated[dict[str, Any], shaped_like(ProcessConfig)]


class FieldSource(TypedDict):
    """A key that is set, and where."""

    field: str
    """Such as `instructions` or `tools.add`."""
    source: Literal["base", "overlay"]
    file: str


class ConfigField(FieldSource):
    """A key that is set, with its value and source."""

    line: int | None
    """Null if the value is not from a YAML file, or is a child's."""
    text: str
    """The value, as YAML unless it is a string."""
    commit: str | None
    """For a value that the newest files no longer have, the commit that `file` and `line` refer to."""


class OverlayChange(TypedDict):
    """An entry of the overlay."""

    key: str
    base: str | None
    """For `instructions`, the text that they replace."""
    live: Any


class OverlayDiff(TypedDict):
    """What an agent has changed about itself."""

    agent: str
    changes: list[OverlayChange]
    diff: str
    """A unified diff from the base file to what serves."""


def effective_config(spec: Spec, *, defaults: bool = True) -> EffectiveConfig:
    """The effective configuration as JSON. `${VAR}` stays as it is written."""
    return spec.config.model_dump(mode="json") if defaults else spec.config.written()


def fields(spec: Spec, written_in: Callable[[str], Spec]) -> list[ConfigField]:
    """The values that are set, each with where it comes from. `written_in` gives the files that have a value."""
    return [
        {
            "field": key,
            "source": "overlay" if key in spec.overlay.entries else "base",
            "file": _file_of(written_in(key), key),
            "line": _line_of(written_in(key), key),
            "text": _text_of(spec, key, value),
            "commit": None,
        }
        for key, value in flattened(spec.config.written()).items()
    ]


def _text_of(spec: Spec, key: str, value: object) -> str:
    if key == "requirements" and spec.requirements:
        return f"# {value}\n{spec.requirements.listing}".rstrip()
    return value if isinstance(value, str) else to_yaml(value).removesuffix("\n...\n").rstrip()


def _file_of(spec: Spec, key: str) -> str:
    """Where the files of a value lie. A pinned agent reads copies of those that it shares."""

    def stored_at(path: str) -> str:
        copy = layout.pinned_copy(spec.name, path)
        return copy if copy.partition(" (")[0] in spec.files else path

    return ", ".join(map(stored_at, spec.origin(key).split(", ")))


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
        if value and isinstance(value, dict):
            found |= {f"{key}.{name}": part for name, part in value.items()}
        else:
            found[key] = value
    return found


def overlay_diff(spec: Spec) -> OverlayDiff:
    """What an agent has changed about itself."""
    base = {"instructions": spec.base.editable_text}
    changes = [OverlayChange(key=key, base=base.get(key), live=value) for key, value in spec.overlay.entries.items()]
    return {"agent": spec.name, "changes": changes, "diff": spec_diff(spec.with_entries({}), spec, "base", "live")}


def spec_diff(old: Spec | None, new: Spec | None, old_label: str, new_label: str) -> str:
    """A unified diff of two effective configurations, and of their packages, Python files and skills."""
    was, now = (to_yaml(spec.config.written()).splitlines() if spec else [] for spec in (old, new))
    lines = list(difflib.unified_diff(was, now, old_label, new_label, lineterm=""))
    before, after = (attached_files(spec) for spec in (old, new))
    for path in sorted({*before, *after}):
        if before.get(path) != after.get(path):
            lines += file_diff(path, before.get(path), after.get(path))
    return "\n".join(lines)


def attached_files(spec: Spec | None) -> dict[str, bytes]:
    """The files whose text is no part of the configuration: Python, skills, and a list of the packages."""
    if spec is None:
        return {}
    skills = {path: data for name in spec.base.loaded_skills for path, data in spec.skill_files(name).items()}
    packages = {"(packages)": spec.requirements.listing.encode()} if spec.requirements else {}
    return packages | skills | {path: source.encode() for path, source in spec.python_sources.items()}


def file_diff(path: str, old: bytes | None, new: bytes | None) -> list[str]:
    """The lines of a unified diff of one file."""
    try:
        was, now = (decode(path, each or b"").splitlines() for each in (old, new))
    except ConfigError:
        return [f"--- {path}", f"+++ {path}", "@@ it is not text, and differs @@"]
    return list(difflib.unified_diff(was, now, path, path, lineterm=""))


class CommitDict(TypedDict):
    """A commit, with who made it and why."""

    commit: str
    time: Time
    author: str
    email: str
    by: Literal["person", "agent", "runtime"]
    subject: str
    body: str
    agent: str | None
    action: str | None
    """Such as `edit`, `rollback` or a meta-tool's name. Null if agentsd did not make the commit."""
    conversation: str | None
    """Where a self-change came from."""
    turn: str | None
    requested_by: str | None
    approved_by: str | None
    verdict: str | None
    """`finished` or `aborted`, if it ends a rollout."""
    snapshot: bool
    """True if it is not on the branch."""


def describe_commit(commit: Commit) -> CommitDict:
    """A commit as JSON, with who made it and why."""
    trailers = trailers_of(commit)
    by = _made_by(commit, trailers)
    is_nameless = by == "person" and commit.author.name == "agentsd"
    return {
        "commit": commit.id,
        "time": commit.time.isoformat(),
        "author": "a person without a git identity" if is_nameless else commit.author.name,
        "email": commit.author.email,
        "by": by,
        "subject": commit.subject,
        "body": commit.body,
        "agent": trailers.agent,
        "action": trailers.action,
        "conversation": trailers.conversation,
        "turn": trailers.turn,
        "requested_by": trailers.requested_by,
        "approved_by": trailers.approved_by,
        "verdict": trailers.verdict,
        "snapshot": trailers.is_off_the_branch,
    }


def _made_by(commit: Commit, trailers: Trailers) -> Literal["person", "agent", "runtime"]:
    if trailers.is_self_change:
        return "agent"
    # Our name also stands on what a person without a git identity did.
    is_asked_for = trailers.action in ("edit", "keep", "promote", "rename", "rollback")
    is_persons = is_asked_for and trailers.requested_by not in ("health", "rollout")
    return "runtime" if commit.author.name == "agentsd" and not is_persons else "person"
