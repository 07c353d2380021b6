"""Finds the commits whose trailers record an agent's sides and verdicts. Every function blocks."""

import contextlib
from collections.abc import Iterator
from itertools import islice, pairwise
from urllib.parse import quote, unquote

from agentsd.config import layout
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError
from agentsd.history.sides.returns import Stack, back_at, moved_on
from agentsd.history.sides.state import THIS
from agentsd.history.sides.trailers import is_running, is_settled
from agentsd.history.sources.source import SEARCH_DEPTH, Source
from agentsd.history.trailers import Trailers, trailers_of
from agentsd_watcher.commits import Commit

_VERSIONS_LOOKED_UP = 8
_ANY = Trailers()


def records(
    source: Source, name: str, tip: str | None, having: Trailers = _ANY, *, after: str | None = None
) -> Iterator[Commit]:
    """The commits that record an agent's sides, newest first. Each also has trailers that begin as in `having`."""
    wanted, since = having._replace(agent=f"{name}$", stable=""), [f"^{after}"] if after else []
    found = source.search(tip, wanted, 10 * SEARCH_DEPTH, *since)
    return (commit for commit in found if is_record(source, name, commit))


def is_record(source: Source, name: str, commit: Commit) -> bool:
    """True if this deployment made the commit for the agent, and it says what is stable."""
    is_its_record = source.is_ours(commit, name) and bool(trailers_of(commit).stable)
    return is_its_record and source.is_for_this_deployment(commit) and not _is_for_another_directory(source, commit)


def directory_of(source: Source) -> str:
    """The directory's name in its records, since another in the repository may have an agent of the same name."""
    return quote(f"/{source.location.prefix}", errors="surrogateescape")


def _is_for_another_directory(source: Source, commit: Commit) -> bool:
    theirs, name = trailers_of(commit).directory, trailers_of(commit).agent or ""
    if theirs is None or theirs == directory_of(source):
        return False
    if any(source.repo.entry(commit.id, path) for path in layout.base_paths(name)):
        return True
    if (key := ("left unsettled", theirs, name, source.repo.head())) not in source.searches:
        source.searches[key] = _has_left_unsettled(source, name, theirs)
    return not source.searches[key]


def _has_left_unsettled(source: Source, name: str, directory: str) -> bool:
    """True if an agent left a directory during a rollout or a hold. It may have moved here, so those still count."""
    head, folder = source.repo.head(), unquote(directory, errors="surrogateescape").removeprefix("/")
    last = next(source.search(head, Trailers(agent=f"{name}$", directory=f"{directory}$"), 1), None)
    if not (head and last and trailers_of(last).rollout):
        return False
    paths = [folder + path for path in layout.base_paths(name)]
    return not source.repo.git.text("ls-tree", "--full-tree", head, "--", *paths)


def latest_record(source: Source, name: str, tip: str | None) -> Commit | None:
    """The newest commit that records an agent's sides."""
    if tip and is_record(source, name, commit := source.repo.commit(tip)):
        return commit
    return next(records(source, name, tip), None)


def recorded_stable(source: Source, name: str, serving: str) -> tuple[str, bool]:
    """The commit that names the stable side beside the one that serves, and whether a rollout runs."""
    record = latest_record(source, name, serving)
    if record is None or not (trailers := trailers_of(record)).rollout:
        return serving, False
    stable = trailers.stable_as or (trailers.stable or "").partition(" ")[0]
    return record.id if stable == THIS else stable, is_running(record)


def rollout_began_with(source: Source, name: str, serving: str) -> str:
    """The commit that began the rollout which is under way. A later edit of a rule is on both sides."""
    record = latest_record(source, name, serving)
    rollout = ((record and trailers_of(record).rollout) or "").partition(" ")[0]
    of_rollout = [*records(source, name, serving, Trailers(rollout=f"{rollout} running"))]
    return of_rollout[-1].id if of_rollout else serving


def has_sides(source: Source, spec: Spec) -> bool:
    """True if an agent's customers may get something else than its files. A hold outlasts the key `rollout`."""
    return bool(spec.base.rollout) or was_ever_held(source, spec.name)


def was_ever_held(source: Source, name: str) -> bool:
    """True if a commit of the branch records a hold for this agent."""
    (searched, names), head = source.ever_held, source.repo.head()
    if head != searched:
        since = ["--ignore-missing", f"^{searched}"] if searched else []
        names |= {trailers_of(each).agent or "" for each in source.search(head, Trailers(held=""), -1, *since)}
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
    """Earlier stable versions, newest first: those that records name, and before that those without `rollout`."""
    seen = spec.behaviour_digest
    recorded = list(islice(records(source, spec.name, tip), SEARCH_DEPTH))
    settled = [each for each in recorded if is_settled(each)]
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
    tips += [(old, each.id) for each in commits if name and (old := trailers_of(each).renamed_from)]
    verdicts = [
        verdict
        for then, tip in tips
        for verdict in source.search(tip, Trailers(agent=f"{then}$" if then else None, verdict=""), limit, *since)
        if not _is_for_another_directory(source, verdict)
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
    wanted = Trailers(agent=f"{name}$", verdict="aborted", reverts=f".*{commit}")
    return any(source.search(source.repo.head(), wanted, 1, f"^{commit}"))


def _follows(source: Source, commit: Commit, other: Commit) -> bool:
    return other.time == commit.time and source.repo.descends(commit.id, other.id)
