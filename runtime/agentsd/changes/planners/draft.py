"""The change that an editor's draft makes to the words of every agent that reads its files. Every function blocks."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from agentsd.changes.change import RUNTIME, Change, Gates, Kind, Step
from agentsd.changes.file_state import FileState
from agentsd.changes.planners.edit import dropping
from agentsd.changes.planners.promote import require_in_order
from agentsd.changes.planners.rollback_notes import sweeping_notes
from agentsd.config import layout
from agentsd.config.loader import Loader
from agentsd.config.overlay import digest
from agentsd.config.spec import Spec
from agentsd.config.words import INSTRUCTIONS, all_but_words, rewritten_files
from agentsd.errors import ConfigError, Reason, Refusal
from agentsd.history.baseline import Baseline, last_served
from agentsd.history.evidence import grounds_of
from agentsd.history.ledger import Ledger
from agentsd.history.sides.change import Cause
from agentsd.history.sides.reading import sides_of
from agentsd.history.sources.restore import paths_of_others, reads
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle
from agentsd_watcher import Files
from agentsd_watcher.listing import covers, members

DRAFT = "draft"
"""The `Action` of an editor's proposal. The commit that it lands as is an `edit`."""


@dataclass(frozen=True)
class FileEdit:
    """The files that a draft writes, with None for those that it removes."""

    files: Files
    was: str  # the `version_of` those files before it


class Effect(NamedTuple):
    """What an edit does to one agent."""

    before: Baseline
    change: Change


def version_of(spec: Spec, paths: Collection[str]) -> str:
    """A digest of what an agent has in these files, or of its own in their place. Line ends do not count."""
    own = None if rewritten_files(spec).isdisjoint(paths) else spec.overlay.instructions
    contents = ((path, spec.files.get(path)) for path in sorted(paths))
    return digest([own, *([path, it if it is None else _fingerprint(it)] for path, it in contents)])


def has_files(spec: Spec, files: Files) -> bool:
    """True if the agent has just these contents in those files."""
    return version_of(spec, files) == version_of(replace(spec, files=files), files)


def with_files(loader: Loader, spec: Spec, written: Files) -> Spec:
    """The agent with these files in place of its own. Raises `ConfigError`."""
    files = {**spec.files, **written}
    for listing in filter(layout.is_listing, spec.files):
        inside = {*members(spec.files[listing]), *(path for path in written if covers(listing, path))}
        files[listing] = "\n".join(sorted(path for path in inside if files.get(path) is not None)).encode() or None
    found = loader.load(spec.name, files.get)
    assert found
    return found


def readers_of(source: Source, name: str, paths: Collection[str]) -> list[str]:
    """The agents that read any of an agent's files, under whatever name. That agent comes first."""
    others = paths_of_others(source, name)
    real = {source.folder.route(path).real for path in paths}

    def is_reader(theirs: set[str]) -> bool:
        by_link = {source.folder.route(path).real for path in theirs}
        return any(reads(theirs, path) for path in paths) or any(reads(by_link, path) for path in real)

    return [name, *sorted(other for other, theirs in others.items() if is_reader(theirs))]


def own_effect(source: Source, handle: AgentHandle, edit: FileEdit) -> Effect:
    """What an edit does to the agent that it was made for. Raises `Refusal` or `ConfigError`."""
    before = require_editable(source, handle)
    if version_of(before.spec, edit.files) != edit.was:
        raise Refusal(Reason.STALE, f"{', '.join(edit.files)} changed after this draft was made")
    return Effect(before, _change_of(source, before, edit.files, may_replace=[INSTRUCTIONS]))


def effects_of(source: Source, handle: AgentHandle, edit: FileEdit, readers: Sequence[str]) -> list[Effect]:
    """What an edit does to each of its `readers` that has ever served."""
    others = filter(None, (last_served(source, name) for name in readers if name != handle.name))
    return [own_effect(source, handle, edit), *(Effect(it, _change_of(source, it, edit.files)) for it in others)]


def grounds_of_all(effects: Sequence[Effect]) -> str:
    """A digest of what the checks and the evidence of an edit rest on, for all its agents."""
    served = [(before.sides.latest, change.served) for before, change in effects]
    return digest([[old.name, grounds_of(old, old), new and new.config_digest] for old, new in served])


def require_editable(source: Source, handle: AgentHandle) -> Baseline:
    """The baseline. Refuses unless its files are the ones that people edit."""
    handle.require_own_files()
    if handle.baseline is None:
        raise Refusal(Reason.CONFLICT, f"{handle.name} has never served; mend its files first")
    if source.pinned_to(handle.name, handle.baseline.spec):
        message = f"{handle.name} is rolled back to an earlier version, and can't be edited until an admin ends that"
        raise Refusal(Reason.CONFLICT, message)
    return handle.baseline


def plan_draft(
    source: Source,
    handle: AgentHandle,
    state: FileState,
    edit: FileEdit,
    step: Step,
    *,
    checked: str,
    needs_approval: bool,
) -> Change:
    """Plans the proposal of an edit, or its commit. `checked` is the `grounds_of_all` on which it has passed."""
    spec = require_in_order(source, handle, state).spec
    effects = effects_of(source, handle, edit, readers_of(source, handle.name, edit.files))
    if grounds_of_all(effects) != checked:
        raise Refusal(Reason.CONFLICT, "an agent changed while this was being checked; try again")
    reading = state.reading and state.reading.after({})
    if reading is None or any(reading.look(path) != spec.files.get(path) for path in edit.files):
        raise Refusal(Reason.STALE, f"a person is changing {', '.join(edit.files)}; try again")
    change, head = effects[0].change, source.repo.head()
    configuration = {it.file: spec.files[it.file] for it in spec.layers.stack if it.file in edit.files}
    if sweeping_notes(source, head, configuration):  # Its rules and model would be committed as the editor's.
        message = f"{', '.join(configuration)} has an edit that is not committed; whoever made it must commit it first"
        raise Refusal(Reason.CONFLICT, message)
    swept = sweeping_notes(source, head, {path: spec.files.get(path) for path in edit.files})
    return replace(
        change,
        summary=step.summary,
        steps=(step, *change.steps[1:]),
        reading=reading,
        gates=replace(change.gates, checked=True, needs_approval=needs_approval),
        notes=(*change.notes, *swept),
        sides=None,  # The rollout stage sets them, and says what they mean.
    )


def _change_of(source: Source, before: Baseline, files: Files, may_replace: Collection[str] = ()) -> Change:
    """The change to one agent. Refuses one that reaches past its words, or drops what nobody was shown.

    `may_replace` has the entries of its overlay that the editor began from, and that the diff shows.
    """
    old, route = before.spec, source.folder.route
    by_place = {route(path).real: data for path, data in files.items()}
    linked = {path: by_place[place] for path in old.files if (place := route(path).real) in by_place}
    found = with_files(source.loader, old, {**by_place, **linked, **files})
    if all_but_words(found) != all_but_words(old):
        raise Refusal(Reason.NOT_ALLOWED, f"this would change more of {old.name} than its words")
    known = set(map(str, old.warnings))
    for warning in found.warnings:
        if warning.file in files and warning.file != old.base_path and str(warning) not in known:
            raise ConfigError(warning.file, warning.line, warning.message)
    spec, drop, notes = dropping(found, before)
    if lost := sorted(old.overlay.entries.keys() - spec.overlay.entries.keys() - {*may_replace}):
        message = f"this would drop what {old.name} has written itself ({', '.join(lost)})"
        raise Refusal(Reason.CONFLICT, f"{message}; an admin must first promote that, or roll it back")
    ledger = before.ledger if spec.base_digest == old.base_digest else Ledger()
    steps = (Step("edit", "", files, RUNTIME), *drop)
    sides = sides_of(source, before.sides, spec, Cause(), files)
    return Change(Kind.RELOAD, "", spec, ledger, steps, gates=Gates(is_draft=True), notes=notes, sides=sides)


def _fingerprint(data: bytes) -> str:
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()
