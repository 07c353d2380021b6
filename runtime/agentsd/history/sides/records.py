"""Finds the commits whose trailers record an agent's sides and verdicts. Every function blocks."""

import contextlib
from collections.abc import Iterator
from itertools import islice, pairwise

from agentsd.config.spec import Spec
from agentsd.errors import ConfigError
from agentsd.history.sides.returns import Stack, back_at, moved_on
from agentsd.history.sides.state import THIS
from agentsd.history.sides.trailers import is_running, is_settled
from agentsd.history.source import SEARCH_DEPTH, Source
from agentsd_watcher.commits import Commit

_VERSIONS_LOOKED_UP = 8


def records(source: Source, name: str, tip: str | None, *more: str, after: str | None = None) -> Iterator[Commit]:
    """The commits that record an agent's sides, newest first. Each also has a line that begins as `more` do."""
    lines, since = [f"Agent: {name}$", "Stable: ", *more], [f"^{after}"] if after else []
    found = _with_lines(source, tip, lines, 10 * SEARCH_DEPTH, *since)
    return (commit for commit in found if is_record(source, name, commit))


def is_record(source: Source, name: str, commit: Commit) -> bool:
    """True if this deployment made the commit for the agent, and it says what is stable."""
    is_this_deployments = source.is_editable or commit.trailers.get("Live", source.live_branch) == source.live_branch
    return source.is_ours(commit, name) and "Stable" in commit.trailers and is_this_deployments


def latest_record(source: Source, name: str, tip: str | None) -> Commit | None:
    """The newest commit that records an agent's sides."""
    if tip and is_record(source, name, commit := source.repo.commit(tip)):
        return commit
    return next(records(source, name, tip), None)


def recorded_stable(source: Source, name: str, serving: str) -> tuple[str, bool]:
    """The commit that names the stable side beside the one that serves, and whether a rollout runs."""
    record = latest_record(source, name, serving)
    if record is None or "Rollout" not in record.trailers:
        return serving, False
    stable = record.trailers.get("Stable-As") or record.trailers["Stable"].partition(" ")[0]
    return record.id if stable == THIS else stable, is_running(record.trailers)


def has_sides(source: Source, spec: Spec) -> bool:
    """True if an agent's customers may get something else than its files. A hold outlasts the key `rollout`."""
    return bool(spec.base.rollout) or was_ever_held(source, spec.name)


def was_ever_held(source: Source, name: str) -> bool:
    """True if a commit of the branch records a hold for this agent."""
    (searched, names), head = source.ever_held, source.repo.head()
    if head != searched:
        since = ["--ignore-missing", f"^{searched}"] if searched else []
        names |= {each.trailers.get("Agent", "") for each in _with_lines(source, head, ["Held: "], -1, *since)}
        source.ever_held = head, names
    return name in names


def stable_before(source: Source, stable: Spec, commit: str) -> Stack:
    """What was stable up to `commit`, from a history whose trailers do not list that."""
    versions = [(commit, stable), *islice(_stable_versions(source, stable, commit), _VERSIONS_LOOKED_UP)]
    stack: Stack = ()
    for (then, old), (_, new) in pairwise(reversed(versions)):
        returned = back_at(stack, new)
        stack = moved_on(stack, old, then, new) if returned is None else returned
    return stack


def _stable_versions(source: Source, spec: Spec, tip: str) -> Iterator[tuple[str, Spec]]:
    """Newest first: those that a record calls stable, and before the first record those without `rollout`."""
    seen = spec.behaviour_digest
    recorded = list(islice(records(source, spec.name, tip), SEARCH_DEPTH))
    settled = [each for each in recorded if is_settled(each.trailers)]
    earlier = source.repo.log([recorded[-1].id if recorded else tip], spec.files, SEARCH_DEPTH, first_parent=True)
    for commit in islice([*settled, *earlier], 3 * _VERSIONS_LOOKED_UP):
        with contextlib.suppress(ConfigError):
            if (then := source.spec_as_served(spec.name, commit.id)) is None:
                return
            if then.behaviour_digest != seen and (commit in settled or not then.base.rollout):
                seen = then.behaviour_digest
                yield commit.id, then


def with_verdicts(source: Source, name: str | None, commits: list[Commit], limit: int) -> list[Commit]:
    """A log, newest first, with the commits of rollouts put in: they may change no file, and so a log lacks them."""
    since = [f"--since={commits[-1].time.isoformat()}"] if commits else []
    tips = [(name, source.repo.head())]
    tips += [(each.trailers["Renamed-From"], each.id) for each in commits if name and "Renamed-From" in each.trailers]
    verdicts = [
        verdict
        for then, tip in tips
        for verdict in _with_lines(source, tip, ["Verdict: ", *([f"Agent: {then}$"] if then else [])], limit, *since)
    ]
    found = list(commits)
    for verdict in verdicts:
        if verdict.id not in {each.id for each in found}:
            earlier = (
                at for at, each in enumerate(found) if each.time < verdict.time or _follows(source, verdict, each)
            )
            found.insert(next(earlier, len(found)), verdict)
    return found[:limit]


def was_aborted(source: Source, name: str, commit: str) -> bool:
    """True if an abort has rolled this self-change back."""
    lines = [f"Agent: {name}$", "Verdict: aborted", f"Reverts: .*{commit}"]
    return any(_with_lines(source, source.repo.head(), lines, 1, f"^{commit}"))


def _follows(source: Source, commit: Commit, other: Commit) -> bool:
    return other.time == commit.time and source.repo.descends(commit.id, other.id)


def _with_lines(source: Source, tip: str | None, lines: list[str], limit: int, *more: str) -> Iterator[Commit]:
    options = [f"--max-count={limit}", "--all-match", *(f"--grep=^{line}" for line in lines), *more]
    options += [] if source.is_editable else ["--first-parent"]  # On a live branch, only that line has served.
    return map(source.repo.commit, source.repo.git.lines("rev-list", *options, tip, "--") if tip else ())
