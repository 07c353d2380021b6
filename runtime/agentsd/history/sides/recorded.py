"""Loads the sides that one commit's trailers record. Every function blocks, and may raise `ConfigError`."""

import contextlib
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from itertools import islice

from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, Refusal
from agentsd.history.sides.holds import held_against
from agentsd.history.sides.records import records, was_ever_held
from agentsd.history.sides.state import THIS, Origin, Sides, in_force, unusable_stable
from agentsd.history.sides.trailers import held_in, record_in
from agentsd.history.snapshots import own_snapshot
from agentsd.history.sources.source import SEARCH_DEPTH, Source
from agentsd.history.trailers import Trailers, trailers_of
from agentsd_watcher import Commit


def origin_at(source: Source, commit: str, spec: Spec) -> Origin:
    """The files that served as a commit."""
    return Origin(commit, spec, source.trailers(commit).snapshot or "")


def sides_when_held(source: Source, files: Spec, keys: Collection[str], tip: str) -> Sides | None:
    """The last sides that held one of these units in the version that `files` have."""
    found = records(source, files.name, tip, Trailers(held="")) if was_ever_held(source, files.name) else ()
    for commit in islice(found, SEARCH_DEPTH):
        if any(key in keys for key in in_force(held_in(commit), files)):
            return recorded_sides(source, commit, files)
    return None


def recorded_sides(source: Source, commit: Commit, newest: Spec) -> Sides:
    """The sides that one commit records."""

    @cache
    def load(*commits: str) -> Origin:
        return _origin(source, newest, [commit.id if each == THIS else each for each in commits])

    if not (source.repo.differing(commit.id, newest.files) or own_snapshot(source, newest.name, commit.id)):
        own = origin_at(source, commit.id, newest)
    elif trailers_of(commit).stable == THIS:
        own = load(THIS)
    else:
        own = Origin(commit.id, _files_at(source, commit, newest))
    record = record_in(commit, lambda commits: own if commits[:1] == [THIS] else load(*commits))
    if (recipe := record.stable) and recipe.known_as and not source.repo.has(recipe.known_as):
        nearest = next(iter(recipe.taken.values()), recipe.main).commit  # It was known by a snapshot.
        rollout = record.rollout and replace(record.rollout, stable=nearest)
        record = replace(record, stable=replace(recipe, known_as=nearest), rollout=rollout)
    sides = Sides.of(own.spec, commit.id, record)
    if record.rollout and record.rollout.is_aborted and not record.held:
        # Earlier releases did not list what is held. The record may lack an edit that was not yet committed.
        held = held_against(own.spec, sides.stable) or held_against(newest, sides.stable)
        return replace(sides, record=replace(record, held=held))
    return sides


def _files_at(source: Source, commit: Commit, newest: Spec) -> Spec:
    """The files that served with a commit. They only tell what was edited since, so the newest can stand in."""
    with contextlib.suppress(ConfigError):
        if spec := source.spec_as_served(newest.name, commit.id):
            return spec.without_outranked()[0]
    return newest


def _origin(source: Source, newest: Spec, commits: list[str]) -> Origin:
    """The first of these commits that the clone has, and whose files may serve."""
    why = "this clone lacks it"
    for commit in filter(source.repo.has, commits):
        try:
            if spec := source.spec_as_served(newest.name, commit):
                if source.signatures.verifies:
                    source.restoring(spec, commit)  # It refuses files that no signed commit has.
                return origin_at(source, commit, spec.without_outranked()[0])
            why = "the agent was not in this directory then"
        except (ConfigError, Refusal) as error:
            why = str(error)
    raise unusable_stable(newest, next(iter(commits), "?"), why)
