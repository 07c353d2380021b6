"""Changes that an agent makes to itself."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from agentsd.changes.change import Change, Gates, Kind, Step
from agentsd.changes.file_state import FileState
from agentsd.config.overlay import Entries, Overlay
from agentsd.config.spec import Spec
from agentsd.config.validation_errors import describe
from agentsd.errors import Reason, Refusal
from agentsd.history.ledger import self_change_ids
from agentsd.history.sides.change import Cause
from agentsd.history.sources.source import Source
from agentsd.history.trailers import Trailers
from agentsd.registry.handle import AgentHandle
from agentsd.util.text import well_formed
from agentsd_watcher import GitBusy, Identity


@dataclass(frozen=True)
class SelfChange:
    """What a meta-tool asks for."""

    action: str  # the meta-tool
    permission: str | None  # None for `improve`, which needs an editable part in its place
    summary: str
    edit: Callable[[Spec], Entries]  # gives the new overlay, from whatever serves when its turn comes
    epoch: int  # of the revision that the model call ran on
    conversation: str | None = None
    turn: str | None = None
    private: tuple[str, ...] = ()  # the ids of its user and conversation, which must not go into git
    reason: str = ""


def plan_self_change(source: Source, handle: AgentHandle, state: FileState, request: SelfChange) -> Change | None:
    """Plans the commit to an agent's overlay. None if it would change nothing."""
    before = handle.baseline
    permission = request.permission
    if not (before and (before.spec.base.allows(permission) if permission else before.spec.base.editable_part)):
        needs = f"open mode and {permission}" if permission else "an editable part of the instructions"
        raise Refusal(Reason.NOT_ALLOWED, f"{request.action} is not allowed: it needs {needs}")
    if request.epoch != handle.state.epoch:
        raise Refusal(
            Reason.STALE,
            "a person changed or rolled back your configuration since you asked for this, so nothing was changed",
        )
    if obstacle := source.repo.obstacle() or state.blocked_reason:
        raise GitBusy(obstacle)
    path = before.spec.overlay_path
    if state.reading is None or handle.state.deferred:
        raise GitBusy("an earlier change has yet to be committed")
    reading = state.reading.after({})
    if reading.look(path) != before.spec.files[path]:
        raise Refusal(Reason.CONFLICT, f"a person has edited {path}, and it must be mended or rolled back first")

    old, new = before.spec.overlay.entries, request.edit(before.spec)
    _refuse_ids(request, {key: value for key, value in new.items() if old.get(key) != value})
    improved = Overlay(instructions=new.get("instructions"), improved=True) if permission is None else Overlay()
    spec = _validated(source, before.spec, new, improved)
    if spec.overlay.entries == old:
        return None
    turn, conversation = request.turn or "", (request.conversation or "").strip() or "none"
    trailers = Trailers(
        conversation=conversation, turn=turn, change=" ".join(self_change_ids(old, spec.overlay.entries))
    )
    author = Identity(f"{handle.name} (agent)", f"{handle.name}@agentsd.invalid")
    step = Step(request.action, request.summary, {path: spec.files[path]}, author, trailers=trailers)
    gates = Gates(capped=True, needs_approval=spec.base.open_mode.needs_approval(request.action))
    ledger, cause = before.ledger.counted(), Cause(self_change=(turn, conversation))
    change = Change(Kind.SELF_CHANGE, request.summary, spec, ledger, (step,), reading, gates=gates, cause=cause)
    return replace(change, reason=request.reason)


def _refuse_ids(request: SelfChange, entries: Entries) -> None:
    """Refuses entries that quote a private id. A plain word or a short number may be there by chance."""
    telling = [each for each in request.private if len(each) >= 4 and not each.isalpha()]
    if any(re.search(rf"(?<!\w){re.escape(each)}(?!\w)", text, re.I) for each in telling for text in _texts(entries)):
        raise Refusal(
            Reason.INVALID, "the change contains the id of a user or a conversation, and those never go into git"
        )


def _validated(source: Source, serving: Spec, entries: Entries, origin: Overlay) -> Spec:
    """The spec with these entries, read back as a restart would read it."""
    loader = source.loader
    if any(text != well_formed(text) for text in _texts(entries)):
        raise Refusal(Reason.INVALID, "the change contains half of a character")
    if any(loader.environment.find_secret(text) is not None for text in _texts(entries)):
        raise Refusal(Reason.INVALID, "the change contains the value of a secret, and secrets never go into git")
    try:
        files = serving.with_entries(entries, origin).files
    except ValidationError as error:
        raise Refusal(Reason.INVALID, describe(error.errors()[0])) from None
    if len(files[serving.overlay_path] or b"") > loader.limits.file_bytes:
        raise Refusal(Reason.INVALID, f"the overlay would pass the limit of {loader.limits.file_bytes:,} bytes")
    spec = loader.load(serving.name, files.get)
    assert spec
    return spec


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(part)
