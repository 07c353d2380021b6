"""Finds the behaviour that served at some commit again, unless it has been taken back since. Every function blocks."""

import contextlib
from collections.abc import Iterator, Sequence

from agentsd.config.layout import base_paths, overlay_path, pin_path
from agentsd.config.sides.units import is_behaviour, version
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, NotFound
from agentsd.history.lineage import commits_of, name_at, reverted_by
from agentsd.history.sides.reading import sides_as_of
from agentsd.history.sides.records import stable_before
from agentsd.history.sides.returns import Stack, back_at, moved_on, undone_changes
from agentsd.history.sides.state import Sides
from agentsd.history.sources.source import SEARCH_DEPTH, Source
from agentsd.history.trailers import Trailers, trailers_of
from agentsd_watcher import Commit

_GONE = "the version that asked it is no longer in the agent's history"
_TAKEN_BACK = "the version that asked it has been taken back"


def standing_behaviour(source: Source, now: Sides, files_commit: str, behaviour: str) -> Spec:
    """The side of `files_commit` that has this digest. Raises `NotFound`, with the reason, if it must not serve."""
    repo, name, head = source.repo, now.files.name, source.repo.head()
    then = _sides_at(source, name, files_commit)
    sides = [then.stable, *filter(None, [then.candidate])] if then else []
    asked = next((each for each in sides if each.behaviour_digest == behaviour), None)
    if not (then and asked and head):
        raise NotFound(_GONE)
    if (anchor := repo.resolve(source.on_the_branch(files_commit))) and not repo.descends(head, anchor):
        raise NotFound(_GONE)

    def paths(called: str) -> list[str]:
        return [*{*asked.files, *now.files.files, *base_paths(called), overlay_path(called), pin_path(called)}]

    later = [commit for _, commit in commits_of(source, name, head, paths, after=anchor)][::-1]
    later = source.with_edits(name, later, head, files_commit)
    # Where edits are not committed, a rollback may change no file of the branch.
    rollbacks = source.search(head, Trailers(action="rollback"), SEARCH_DEPTH, *([f"^{anchor}"] if anchor else []))
    commit = then.stable_commit if asked is then.stable else files_commit
    if (
        len(later) > SEARCH_DEPTH
        or (asked is then.candidate and _first_verdict(source, name, files_commit, anchor) == "aborted")
        or any(_undoes(source, each, commit, asked) for each in (*later, *rollbacks))
        or _has_gone_back(asked, _before(source, then, asked), [now.files, *_versions(source, name, later)])
    ):
        raise NotFound(_TAKEN_BACK)
    return asked


def _sides_at(source: Source, name: str, commit: str) -> Sides | None:
    try:
        files = source.spec_as_served(name, commit) if source.repo.has(commit) else None
        return sides_as_of(source, files.without_outranked()[0], commit) if files else None
    except ConfigError:
        return None


def _before(source: Source, then: Sides, asked: Spec) -> Stack:
    """The versions that came before this side."""
    stack = then.record.earlier or stable_before(source, then.stable, then.stable_commit)
    return moved_on(stack, then.stable, then.stable_commit, asked)


def _has_gone_back(asked: Spec, before: Stack, later: Sequence[Spec]) -> bool:
    """True if a later version undoes a change that led to `asked`, whoever made it and however."""
    for spec in (each for each in later if each.behaviour_digest != asked.behaviour_digest):
        undone = (units for _, units in undone_changes(before, spec, in_part=False))
        is_partly_back = any(version(asked.units, key) != each for units in undone for key, each in units.items())
        if is_partly_back or back_at(before, spec) is not None:
            return True
    return False


def _first_verdict(source: Source, name: str, commit: str, anchor: str | None) -> str | None:
    head, since = source.repo.head(), [f"^{anchor}"] if anchor else []
    names = {name, name_at(source, name, head, commit)}
    verdicts = [*map(trailers_of, source.search(head, Trailers(verdict=""), SEARCH_DEPTH, *since))]
    return next((each.verdict for each in reversed(verdicts) if each.agent in names), None)


def _undoes(source: Source, later: Commit, commit: str, asked: Spec) -> bool:
    """True if a later commit says that it goes back to before `commit`, or reverts something that is part of it."""
    repo, trailers = source.repo, trailers_of(later)
    own = repo.resolve(source.on_the_branch(commit)) if repo.has(commit) else None
    if own is None or (trailers.action and trailers.agent != name_at(source, asked.name, repo.head(), later.id)):
        return False
    if restored := trailers.restores and repo.resolve(trailers.restores):
        target = repo.resolve(source.on_the_branch(restored))
        if target == own:  # Snapshots lie on the same commit, and follow each other.
            return not repo.descends(restored, repo.resolve(commit) or own)
        return bool(target and not repo.descends(target, own))
    if trailers.action == "rollback" and not trailers.reverts:
        return any(map(is_behaviour, asked.overlay.entries))
    return any(repo.has(each) and repo.descends(own, each) for each in reverted_by(source, later))


def _versions(source: Source, name: str, commits: Sequence[Commit]) -> Iterator[Spec]:
    for commit in commits:
        with contextlib.suppress(ConfigError):  # Those files never served.
            yield from filter(None, [source.spec_as_served(name, commit.id)])
