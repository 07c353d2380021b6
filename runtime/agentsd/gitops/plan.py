"""What a commit would change in each agent. It builds nothing and connects to nothing. Every function blocks."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from agentsd.changes.planners.edit import describe_edit
from agentsd.config import layout
from agentsd.config.agent_files import Read
from agentsd.config.requirements import requirement_warnings
from agentsd.config.requirements.lines import package_changes
from agentsd.config.spec import Spec, skill_body
from agentsd.errors import ConfigError, NotFound
from agentsd.gitops.overlays import Overlays
from agentsd.history.reports import flattened
from agentsd.history.sides.change import Cause, sides_after
from agentsd.history.sides.reading import sides_served
from agentsd.history.sides.reports import describe_sides, notes_on, sides_diff
from agentsd.history.sides.state import THIS, Sides
from agentsd.history.sources.source import SERVING, Source
from agentsd.history.sources.upstream import Pin
from agentsd.settings import Settings
from agentsd_watcher.clone import Clone
from agentsd_watcher.refs import TRACKING

_CONNECTION = {"command", "args", "env", "cwd", "url", "headers", "transport"}


def plan(settings: Settings, source: Source, revision: str | None, against: str | None) -> dict[str, Any]:
    """Compares a commit, or with None the files on disk, with what is live."""
    repo = source.repo
    label, notes = (against, []) if against else source.what_is_live()
    if label == SERVING and not against:
        live, tip = repo.refs.under(source.serving_ref("")), repo.head()
    else:
        tip = source.resolve(label) if against else repo.resolve(label)
        live = dict.fromkeys(layout.agent_names(repo.names(tip)), tip) if tip else {}
    names = {*layout.agent_names(repo.names(revision) if revision else source.folder.names()), *live}
    if not names:
        raise NotFound(f"there is no base file in {settings.agents_dir}; name the agents' folder with --dir")
    planner = _Planner(settings, source, revision, tip)
    agents = [planner.agent(name, live.get(name)) for name in sorted(names)]
    return {
        "revision": revision,
        "against": label,
        "ok": not any(agent["error"] for agent in agents),
        "agents": agents,
        "notes": [] if against else [*notes, *_notes(settings, source, revision)],
    }


def _notes(settings: Settings, source: Source, revision: str | None) -> Iterator[str]:
    repo = source.repo
    commit, followed = revision or repo.head(), repo.refs.read(TRACKING + settings.branch)
    # A shallow checkout has no common ancestor, and can't tell.
    if commit and followed and Clone(repo).merge_base(commit, [followed]) not in (None, followed):
        yield f"it lacks commits of origin/{settings.branch}, and what they changed is shown as undone"
    if revision and not source.signatures.deploys(revision):
        yield f"{revision[:7]} is not signed by an allowed signer, so it deploys only under a commit that is"


class _Planner:
    def __init__(self, settings: Settings, source: Source, revision: str | None, tip: str | None) -> None:
        self._source, self._repo, self._clone, self._tip = source, source.repo, Clone(source.repo), tip
        self._read: Read = partial(self._repo.read, revision) if revision else source.folder.read
        self._commit = commit = revision or self._repo.head()
        fork = self._clone.merge_base(commit, [tip]) if commit and tip else None
        self._fork = fork or self._repo.refs.read(TRACKING + settings.branch)

    def agent(self, name: str, live: str | None) -> dict[str, Any]:
        found: dict[str, Any] = {"agent": name, "action": "none", "summary": "", "diff": "", "error": None}
        found |= {"dropped": {}, "folded": [], "permissions": [], "rollout": None, "mcp_servers": {}, "triggers": {}}
        found |= {"sides": None, "notes": [], "packages": []}
        pin = Pin.parse(self._at(self._tip, layout.pin_path(name)))
        if pin and pin.applies(self._read):
            return found | {"summary": f"stays pinned to {pin.commit[:7]}"}
        old = self._live(name, live, pin) if live else None
        before, notes = self._sides(old, live) if old and live else (None, [])
        try:
            loaded = self._source.loader.load(name, partial(self._planned, name, live))
            new, dropped = loaded.without_outranked() if loaded else (None, {})
            after = self._sides_after(before, new) if new else None
        except ConfigError as error:
            return found | {"action": "reject", "summary": "would be rejected", "error": error.as_dict()}
        found["sides"] = describe_sides(after, defaults=False) if after and not notes else None
        if (old and old.meaning) == (new and new.meaning):
            return found | {"summary": "ends its pin" if pin else ""}
        had, now = (flattened(spec.config.written()) if spec else {} for spec in (old, new))
        folded = [key for key in (old.overlay.entries if old and new else ()) if _is_folded(key, had, now, new)]
        allowed = old.base.permissions() if old else []
        return found | {
            "action": "add" if old is None else "remove" if new is None else "change",
            "summary": describe_edit(old, loaded) + (", which ends its pin" if pin else ""),
            "diff": sides_diff(before, after, "live", "planned"),
            "dropped": {key: why for key, why in dropped.items() if key not in folded},
            "folded": folded,
            "rollout": _rollout_steps(before, after),
            "notes": [*notes, *(notes_on(before, after) if after else ()), *_package_warnings(new)],
            "packages": package_changes(*(each.latest.requirements if each else None for each in (before, after))),
            "permissions": [each for each in (new.base.permissions() if new else ()) if each not in allowed],
            "mcp_servers": dict(_moves(_servers(before), _servers(after), "restart")),
            "triggers": dict(_moves(old.config.triggers if old else {}, new.config.triggers if new else {}, "change")),
        }

    def _live(self, name: str, live: str, pin: Pin | None) -> Spec | None:
        """The agent as it serves. A live branch has upstream's base files even while others serve in their place."""
        overlay = layout.overlay_path(name)

        def bases() -> Iterator[str]:
            if pin and self._repo.resolve(pin.commit):
                yield pin.commit
            yield live
            yield from (commit.id for commit in self._source.history(live, ["."]))

        def read(base: str, path: str) -> bytes | None:
            return self._repo.read(live if path == overlay else base, path)

        for base in bases():
            with contextlib.suppress(ConfigError):
                spec = self._source.loader.load(name, partial(read, base))
                return spec.without_outranked()[0] if spec else None
        return None

    def _sides(self, old: Spec, live: str) -> tuple[Sides, list[str]]:
        """What customers get now, and a note if this checkout can't tell."""
        try:
            return sides_served(self._source, old, live), []
        except ConfigError:
            why = (
                "this checkout lacks the stable revision, so the files are compared, and customers may get less of them"
            )
            return Sides.of(old, live), [f"{why}; fetch the whole history"]

    def _sides_after(self, before: Sides | None, new: Spec) -> Sides:
        return sides_after(self._source, before, new, Cause(self._commit)) if before else Sides.of(new, THIS)

    def _planned(self, name: str, live: str | None, path: str) -> bytes | None:
        """The commit's files, with its edits of the overlay merged into the live one as a deployment merges them."""
        data = self._read(path)
        if live is None or path != layout.overlay_path(name):
            return data
        was, ours, file = self._at(self._fork, path), self._at(live, path), path.rpartition("/")[2]
        if data == was or ours == was:
            return ours if data == was else data
        sides = ({file: self._clone.store(side)} if side else {} for side in (was, ours, data))
        blob = Overlays(self._source, self._clone).merged(*sides).get(file)
        return self._clone.blob(blob) if blob else None

    def _at(self, commit: str | None, path: str) -> bytes | None:
        try:
            return self._repo.read(commit, path)
        except OSError:
            return None


def _rollout_steps(before: Sides | None, after: Sides | None) -> list[float] | None:
    """The percentages by which a change would be rolled out, if it would begin a rollout."""
    if not (before and after and after.candidate and after.files.base.rollout):
        return None
    ids = {each.record.rollout and each.record.rollout.id for each in (before, after)}
    return after.files.base.rollout.steps if len(ids) > 1 else None


def _package_warnings(spec: Spec | None) -> list[str]:
    return [*map(str, requirement_warnings(spec.requirements, spec.base))] if spec and spec.requirements else []


def _is_folded(key: str, had: dict[str, Any], now: dict[str, Any], new: Spec | None) -> bool:
    """True if an overlay entry goes because the base files now say the same."""
    if new is None or key in new.overlay.entries or key not in now:
        return False
    if key.startswith("skills.") and now[key].get("file"):
        return bool(had[key].get("body") == skill_body(new, key.removeprefix("skills.")))
    return bool(had.get(key) == now[key])


def _servers(sides: Sides | None) -> dict[str, Any]:
    servers = sides.latest.config.mcp_servers if sides else {}
    return {name: server.model_dump(include=_CONNECTION) for name, server in servers.items() if not server.disabled}


def _moves(old: Mapping[str, Any], new: Mapping[str, Any], altered: str) -> Iterator[tuple[str, str]]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield name, "start" if name not in old else "stop" if name not in new else altered
