"""The evidence for a change: how it compares with the revision before it, on an agent's cases."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from agentsd.history.trailers import trailers_of
from agentsd.util.shapes import TypedDict
from agentsd.util.text import one_line, well_formed
from agentsd_watcher import Commit

if TYPE_CHECKING:
    from agentsd.config.spec import Spec
    from agentsd.store.evals import EvalRecords

Verdict = Literal["better", "worse", "unclear"]

_REASON_CHARS = 2000


class Difference(TypedDict):
    """A case that one revision passes, and the other does not."""

    id: str
    change: Literal["fixed", "broken"]
    input: str
    """What the user says."""
    reply: str
    reply_before: str
    reason: str
    """Why the one that fails does."""
    held_out: bool


class Failure(TypedDict):
    """A case that both revisions fail."""

    id: str
    input: str
    reply: str
    """The new revision's."""
    reason: str


class Passes(TypedDict):
    """How many of some cases each revision passes."""

    cases: int
    passed: int
    passed_before: int


class EvalFigures(Passes):
    """Two revisions, compared on one eval. A case that could not be checked on both counts as passed by neither."""

    agent: str
    name: str
    fixed: list[str]
    """The ids of the cases that only the new revision passes."""
    broken: list[str]
    """The ids of the cases that only the old one passes."""
    failing: list[Failure]
    """The first 50 of the cases that both fail."""
    p: float
    """The chance of so large a lead for whichever is ahead, if the two are equal: an exact one-sided sign test."""
    level: float
    """The largest `p` that gives a verdict."""
    verdict: Verdict
    """It holds however the `unchecked` cases would have gone."""
    unchecked: int
    """How many cases could not be checked."""
    why_unchecked: str
    labels: dict[str, dict[str, Passes]]
    """By label and value. A label with over 200 values is left out."""
    cost: float | None
    """Of one run of each case, without the judge. Null if a price is unknown."""
    cost_before: float | None
    latency: float
    """The mean seconds for a case."""
    latency_before: float


class EvalComparison(EvalFigures):
    """The figures of an eval, with both replies to the cases that differ."""

    differences: list[Difference]


class Evidence(TypedDict):
    """Why a change was made, and how it did. It has at most 50 fixed and 50 broken `differences` for each eval."""

    reason: str
    evals: list[EvalComparison]
    """Empty where the database lacks them. `reason` then has the figures, from the commit."""


class EvidenceNote(NamedTuple):
    """What a commit records of its evidence."""

    id: str  # under which the database has all of it
    figures: str


def grounds_of(new: "Spec", old: "Spec") -> str:
    """A digest of what the gate's verdict on a change rests on. While it is the same, so are verdict and evidence."""
    if not new.cases:
        return new.config_digest
    cases = [hashlib.sha256(new.contents[path] or b"").hexdigest() for path in sorted(new.case_paths)]
    return hashlib.sha256(" ".join([new.config_digest, old.config_digest, *cases]).encode()).hexdigest()[:16]


def recorded_reason(text: str, scrub: Callable[[str], str]) -> str:
    """Why a change was made, as one line without secrets."""
    return one_line(scrub(well_formed(text)), _REASON_CHARS)


def evidence_note(commit: Commit) -> EvidenceNote | None:
    """What a commit records of its evidence, if it has any."""
    found = trailers_of(commit).evidence
    return EvidenceNote(found, commit.body) if found else None


def figures_line(figures: EvalFigures | Mapping[str, Any]) -> str:
    """An eval's result, in one line that quotes no case."""
    if figures["unchecked"] == figures["cases"] > 0:
        return f"{figures['name']}: could not check {figures['unchecked']}"
    passed = f"{figures['passed_before']} -> {figures['passed']} of {figures['cases']} pass"
    moved = f"{len(figures['fixed'])} fixed, {len(figures['broken'])} broken"
    unchecked = f"; could not check {figures['unchecked']}" if figures["unchecked"] else ""
    if unchecked and figures["verdict"] == "unclear" and figures["p"] <= figures["level"]:
        unchecked += ", which could overturn that lead"
    return f"{figures['name']}: {figures['verdict']}, {passed} ({moved}, p = {figures['p']:.2g}){unchecked}"


async def keep_evidence(records: "EvalRecords", evidence: Evidence, turn: str | None, on: str = "") -> EvidenceNote:
    """Stores evidence, and returns what a commit is to say of it. `on` says on which cases, if not on all."""
    lines = [f"Eval {figures_line(each)}{on}" for each in evidence["evals"]]
    return EvidenceNote(await records.keep_evidence(evidence, turn), "\n".join(lines))


async def read_evidence(records: "EvalRecords", notes: Sequence[EvidenceNote | None]) -> list[Evidence | None]:
    """The evidence of each note."""
    stored = await records.evidence([note.id for note in notes if note]) if any(notes) else {}
    return [evidence_of(note, stored) for note in notes]


def evidence_of(note: EvidenceNote | None, stored: Mapping[str, Evidence]) -> Evidence | None:
    """The stored evidence of a note, or failing that the figures that its commit has."""
    return stored.get(note.id, Evidence(reason=note.figures, evals=[])) if note else None


@dataclass
class Comparisons:
    """Puts the events of a comparison together."""

    evals: list[EvalComparison] = field(default_factory=list)
    _differences: list[Any] = field(default_factory=list)

    def add(self, event: Mapping[str, Any]) -> None:
        """Takes one event, of any kind."""
        fields: Any = {key: value for key, value in event.items() if key != "event"}
        if event["event"] == "difference":
            self._differences.append(fields)
        elif event["event"] == "eval":
            self.evals.append(fields | {"differences": self._differences})
            self._differences = []
