"""Finds an agent's sides in its history: after a restart, on another node, in a fresh clone, or as of an old commit.

Every function blocks, and raises `ConfigError` if the stable side's files are not to be had.
"""

import contextlib
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from agentsd.config import layout
from agentsd.config.sides.units import OVERLAY, differing
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError
from agentsd.history.lineage import name_at, spec_as_of
from agentsd.history.sides.change import Cause, sides_after
from agentsd.history.sides.recorded import origin_at, recorded_sides
from agentsd.history.sides.records import has_sides, is_record, latest_record, records
from agentsd.history.sides.state import THIS, Record, Sides, in_force
from agentsd.history.sides.trailers import held_in, is_settled
from agentsd.history.sources.source import Source
from agentsd.history.trailers import Trailers, trailers_of
from agentsd_watcher import Commit, Files

_LONGEST_LINE = 5000


def sides_at(source: Source, files: Spec, tip: str | None) -> Sides:
    """What customers get from these files, on top of what the history up to `tip` records."""
    record = latest_record(source, files.name, tip) if has_sides(source, files) else None
    return _following(source, record, files, tip)


def sides_served(source: Source, files: Spec, commit: str) -> Sides:
    """What customers get from the commit that serves, whose files these are."""
    return served_as(source, sides_at(source, files, commit), commit)


def sides_as_of(source: Source, files: Spec, commit: str) -> Sides:
    """What customers got at an earlier commit, whose files these are. It need not be one of agentsd's."""
    if not has_sides(source, files):
        return Sides.of(files, commit)
    name, landed = name_at(source, files.name, source.repo.head(), commit), _landed_as(source, commit)
    record = latest_record(source, name, landed)
    if not is_record(source, name, source.repo.commit(landed)):
        # A person's commit has no trailers, and its record is the commit after it.
        later = next(reversed([*records(source, name, source.repo.head(), after=landed)]), None)
        if later and not trailers_of(later).verdict and _speaks_for(source, later, files, landed, record):
            record = later
    return served_as(source, _following(source, record, files, landed), commit)


def behaviour_as_of(source: Source, files: Spec, commit: str, *, skip_aborted: bool = False) -> Spec:
    """The newest behaviour that customers got at a commit. A candidate that was later aborted can be skipped."""
    try:
        sides = sides_as_of(source, files, commit)
    except ConfigError:
        return files  # A shallow clone lacks the stable side, and can still try a commit's files.
    if sides.candidate and skip_aborted:
        head, landed = source.repo.head(), _landed_as(source, commit)
        names = dict.fromkeys((files.name, name_at(source, files.name, head, commit)))
        later = [each for name in names for each in records(source, name, head, Trailers(verdict=""), after=landed)]
        if later and trailers_of(later[-1]).verdict == "aborted":
            return sides.stable
    return sides.latest


def served_as(source: Source, sides: Sides, commit: str) -> Sides:
    """Sides that name `commit` wherever they said "this commit" before it was made."""
    return sides.committed_as(origin_at(source, commit, sides.files))


def as_once_stable(source: Source, then: Sides, now: Sides | None) -> Sides:
    """The sides at an earlier commit, with its candidate or held edit as stable if that was finished at some time."""
    for later in _stable_near(source, then, now) if then.record.rollout else ():
        # The overlay may hide a held text, and equal behaviour then says nothing of that.
        is_released = differing(later.stable.units, then.files.units).isdisjoint(then.record.held)
        if (then.candidate or is_released) and _has_all_of(later.stable, then.candidate or then.files):
            then = served_as(source, sides_after(source, then, then.files, Cause(verdict="finished")), then.commit)
        if then.record.rollout is None:
            break
    return then


def is_recorded(source: Source, sides: Sides, tip: str | None) -> bool:
    """True if a fresh clone of `tip` would find these sides in the newest record."""
    files, record = sides.files, latest_record(source, sides.files.name, tip)
    if record is None:
        return not (files.base.rollout or sides.record.held)
    with contextlib.suppress(ConfigError):
        if is_settled(record) and files.base.rollout:
            then = spec_as_of(source, files.name, record.id)
            if then is None or _with_credentials(then) != _with_credentials(files):
                return False
        if files.base.rollout or held_in(record):
            return recorded_sides(source, record, files).record == sides.record
        return is_settled(record) and not sides.record.held
    return False


def _with_credentials(spec: Spec) -> object:
    return spec.behaviour_digest, spec.base.model, spec.base.mcp_servers, spec.base.tools


def _following(source: Source, record: Commit | None, files: Spec, tip: str | None) -> Sides:
    """The sides that follow from a record, where people may have edited the files since."""
    if record is None:
        return Sides.of(files, THIS)
    is_pinned, held = source.pinned_to(files.name, files) is not None, held_in(record)
    if not (files.base.rollout or in_force(held, files)):
        return Sides.of(files, THIS, Record(held=held if is_pinned else {}))
    return sides_after(source, recorded_sides(source, record, files), files, Cause(tip, is_pinned=is_pinned))


def _landed_as(source: Source, commit: str) -> str:
    """The merge or deployment that brought a commit to the branch's first-parent line, or the commit itself."""
    repo, head = source.repo, source.repo.head()
    if head is None or source.trailers(commit).is_off_the_branch:
        return commit
    line = [*repo.git.lines("rev-list", "--first-parent", f"--max-count={_LONGEST_LINE}", head, f"^{commit}")][::-1]
    if not 0 < len(line) < _LONGEST_LINE or repo.commit(line[0]).parent == commit:
        return commit
    at = bisect_left(line, True, key=lambda each: repo.descends(each, commit))
    return line[at] if at < len(line) else commit


def _speaks_for(source: Source, later: Commit, files: Spec, commit: str, earlier: Commit | None) -> bool:
    """True if a record says more of a commit before it than the `earlier` record does."""
    if trailers_of(later).action == "rollout" and not source.repo.differing(later.id, files.base_files):
        return True
    named = trailers_of(later).stable
    stable = source.repo.resolve(named.split()[0]) if named and named != THIS else None
    return bool(earlier is None and stable and source.repo.descends(commit, stable))


def _stable_near(source: Source, then: Sides, now: Sides | None) -> Iterator[Sides]:
    """The sides that the nearest finished rollouts left, on either side of a commit, and those of today."""
    name, head, finished = then.files.name, source.repo.head(), Trailers(verdict="finished")
    landed = _landed_as(source, then.commit)
    for each in dict.fromkeys((name_at(source, name, head, then.commit), name)):
        later = [*records(source, each, head, finished, after=landed)][::-1]
        for verdict in (*later[:2], *islice(records(source, each, landed, finished), 1)):
            with contextlib.suppress(ConfigError):
                yield recorded_sides(source, verdict, then.files)
    yield from filter(None, [now])


def _has_all_of(stable: Spec, spec: Spec) -> bool:
    """True if `spec` is the stable behaviour, with at most some entries of the overlay left out."""
    others = differing(stable.units, spec.units)
    is_part = all(key.startswith(OVERLAY) and key not in spec.units for key in others)
    return is_part or stable.behaviour_digest == spec.behaviour_digest


def sides_of(source: Source, before: Sides | None, spec: Spec, cause: Cause, written: Files) -> Sides:
    """What customers get from a change that writes these files. A preview asks this too. Blocks."""
    head = source.repo.head()
    if before is None and cause.restores is None:
        return sides_at(source, spec, head)
    pin = layout.pin_path(spec.name)
    is_pinned = written[pin] if pin in written else source.pinned_to(spec.name, spec)
    return sides_after(
        source, before or Sides.of(spec, THIS), spec, replace(cause, tip=head, is_pinned=bool(is_pinned))
    )
