"""Rename: the base file and the overlay move in one commit."""

from dataclasses import replace

from agentsd.changes.change import Change, Kind, Step
from agentsd.changes.file_state import FileState
from agentsd.changes.planners.promote import require_in_order
from agentsd.changes.planners.rollback_notes import sweeping_notes
from agentsd.config import layout
from agentsd.config.local_pin import moved_listing
from agentsd.errors import Reason, Refusal
from agentsd.history.sources.source import Source
from agentsd.history.trailers import Trailers
from agentsd.registry.handle import AgentHandle


def plan_rename(source: Source, old: AgentHandle, state: FileState, new: AgentHandle, by: str) -> Change:
    """Plans the commit that moves an agent's files to a new name."""
    before = require_in_order(source, old, state)
    spec, overlay = before.spec, layout.overlay_path(new.name)
    assert state.reading
    reading = state.reading.after({})
    for path in (*layout.base_paths(new.name), overlay, layout.local_pin_path(new.name)):
        if reading.look(path) is not None:
            raise Refusal(Reason.CONFLICT, f"{path} exists already")
    moves = {spec.base_path: new.name + spec.base_path.removeprefix(old.name), spec.overlay_path: overlay}
    before_pin, after_pin = layout.pinned_copy(old.name, ""), layout.pinned_copy(new.name, "")
    if spec.pin:
        moves[layout.local_pin_path(old.name)] = layout.local_pin_path(new.name)
        moves |= {path: after_pin + path.removeprefix(before_pin) for path in spec.files if path.startswith(before_pin)}
    moved = {target: spec.files[was] for was, target in moves.items()}
    moved |= {
        path: moved_listing(data, before_pin, after_pin) for path, data in moved.items() if layout.is_listing(path)
    }
    renamed = source.loader.load(new.name, {**spec.files, **moved}.get)
    summary = f"rename from {old.name}"
    trailers = Trailers(renamed_from=old.name, requested_by=by)
    files = {path: data for path, data in {**dict.fromkeys(moves), **moved}.items() if not layout.is_listing(path)}
    step = Step("rename", summary, files, source.repo.user, trailers=trailers)
    notes = tuple(sweeping_notes(source, source.repo.head(), {spec.base_path: spec.files[spec.base_path]}))
    change = Change(Kind.RENAME, summary, renamed, before.ledger, (step,), reading, notes=notes)
    return replace(change, from_disk=True, succeeds=old)
