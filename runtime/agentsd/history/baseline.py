"""An agent's last good files, and how they are found again after a restart. Every function blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from agentsd.config.spec import Spec
from agentsd.errors import ConfigError
from agentsd.history.ledger import Ledger, ledger_at
from agentsd.history.sides.reading import sides_served
from agentsd.history.sides.state import Rollout, Sides
from agentsd.history.sources.source import Source


@dataclass(frozen=True)
class Baseline:
    """The last files of an agent that passed the pipeline."""

    spec: Spec
    commit: str
    ledger: Ledger
    split: Sides | None = None  # None where everyone gets just these files

    @property
    def sides(self) -> Sides:
        """What customers get."""
        return self.split or Sides.of(self.spec, self.commit)

    @property
    def rollout(self) -> Rollout | None:
        """The rollout that is under way, or was aborted and holds an edit."""
        return self.sides.record.rollout


def last_served(source: Source, name: str) -> Baseline | None:
    """What served when the agent last ran from this clone."""
    commit = source.repo.refs.read(source.serving_ref(name))
    try:
        spec = source.loader.load(name, partial(source.repo.read_as_checked_out, commit)) if commit else None
        sides = sides_served(source, spec, commit) if spec and commit else None
    except ConfigError:
        return None  # A limit was lowered since, or one of its words has become a secret.
    return Baseline(spec, commit, ledger_at(source, spec, commit), sides) if spec and commit else None


def earlier_versions(source: Source, name: str) -> Iterator[Baseline]:
    """The branch's versions of an agent that load, newest first, for a clone in which it has never run."""
    head, seen = source.repo.head(), set()
    if head is None:
        return
    for commit, read in source.earlier_files(name):
        try:
            spec = source.loader.load(name, read)
        except ConfigError:
            continue
        if spec is None:
            return
        if spec.base_digest in seen or not source.signatures.deploys(commit):
            continue
        seen.add(spec.base_digest)
        # The overlay is the newest, or a rollback made while the base file was broken would be forgotten.
        newest = source.entries_at(name, head)
        kept = {key: value for key, value in spec.overlay.entries.items() if newest.get(key) == value}
        current = spec if kept == spec.overlay.entries else spec.with_entries(kept)
        yield Baseline(current.without_outranked()[0], commit, ledger_at(source, current, head))
