"""The proposal that `improve` makes. It is a self-change that always waits for a person."""

from dataclasses import dataclass, replace

from agentsd.changes.change import Change
from agentsd.changes.file_state import FileState
from agentsd.changes.planners.self_change import SelfChange, plan_self_change
from agentsd.config.overlay import Entries
from agentsd.config.spec import Spec
from agentsd.errors import Reason, Refusal
from agentsd.history.evidence import EvidenceNote, grounds_of
from agentsd.history.sources.source import Source
from agentsd.history.trailers import Trailers
from agentsd.registry.handle import AgentHandle

IMPROVE = "improve"
"""The `Action` of its commit."""


@dataclass(frozen=True)
class Improvement:
    """A text for the editable part that has done better on the held-out cases."""

    agent: str
    text: str
    behaviour: str  # the digest of the files' behaviour when the search began
    checked: str  # the `grounds_of` its checks and its evidence
    evidence: EvidenceNote
    by: str


def plan_improvement(source: Source, handle: AgentHandle, state: FileState, found: Improvement) -> Change | None:
    """Plans the proposal. Refuses if the agent no longer behaves as the one that it was compared with."""

    def edit(spec: Spec) -> Entries:
        if spec.behaviour_digest != found.behaviour:
            raise Refusal(Reason.STALE, f"{spec.name} has changed during the search, so nothing was proposed")
        return spec.entries_with_instructions(found.text)

    request = SelfChange(IMPROVE, None, "improve the editable instructions", edit, handle.state.epoch)
    if (change := plan_self_change(source, handle, state, request)) is None:
        return None
    assert change.spec and handle.baseline
    checked = grounds_of(change.spec, handle.baseline.sides.latest) == found.checked
    step = replace(change.steps[0], trailers=change.steps[0].trailers | Trailers(requested_by=found.by))
    gates = replace(change.gates, needs_approval=True, checked=checked)
    return replace(change, steps=(step,), gates=gates).with_evidence(found.evidence)
