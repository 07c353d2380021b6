"""Whether a commit serves, for `agentsd wait`."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from typing import Literal, NotRequired

from agentsd.changes.file_state import FileState, FileStates
from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.changes.reload.scanner import FileScanner
from agentsd.config import layout
from agentsd.config.sides.units import version
from agentsd.errors import ConfigError
from agentsd.gitops.syncer import Syncer
from agentsd.history.sides.records import was_aborted
from agentsd.history.sides.state import Sides, in_force
from agentsd.history.sources.source import Source
from agentsd.history.trailers import trailers_of
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.tools.python.imported_modules import changed_imports, check_imports
from agentsd.util.shapes import TypedDict
from agentsd.util.threads import in_thread

_Verdict = Literal["serving", "rejected", "pending"]


class RevisionState(TypedDict):
    """Whether a commit serves. One that a later good commit has replaced counts as serving."""

    state: _Verdict
    commit: str | None
    """Null if the revision is not known here."""
    problems: list[str]
    """Why it was rejected, or what it waits for."""
    serves: list[str]
    """The agents that have taken it."""
    rolling_out: NotRequired[list[str]]
    """The agents that roll it out, if their verdicts are all that it waits for."""
    notes: NotRequired[list[str]]


async def verdict(
    pipeline: Pipeline,
    registry: Registry,
    scanner: FileScanner,
    states: FileStates,
    syncer: Syncer | None,
    revision: str,
) -> RevisionState:
    """Says whether a commit is `serving`, `rejected` or `pending`. One that a later good one replaced is serving."""
    source, git, repo = pipeline.source, pipeline.git, pipeline.source.repo
    commit, head = await git.run(repo.resolve, revision), await git.run(repo.head)

    def answer(state: _Verdict, *problems: str, serves: Iterable[str] = ()) -> RevisionState:
        return {"state": state, "commit": commit, "problems": list(problems), "serves": sorted(serves)}

    async def reaches(tip: str | None) -> bool:
        return bool(tip and commit and await git.run(repo.descends, tip, commit))

    if commit is None:
        return answer("pending", f"{revision[:100]} is not known here")
    if syncer and syncer.last:
        last = syncer.last
        if not await reaches(last.upstream):
            if last.refusal and await reaches(last.attempted):
                return answer("rejected", last.refusal)
            is_live = await reaches(head) and await git.run(source.signatures.is_ours, commit)
            if not is_live:
                return answer("pending", f"{commit[:12]} is not on {syncer.status()['branch']}")
        if syncer.settled != last.upstream:
            return answer("pending", "the agents are taking it")
    elif not await reaches(head):
        return answer("pending", f"{commit[:12]} is not on the checked-out branch")
    else:
        await asyncio.shield(scanner.reconcile_all())
    agents = {handle.name: (handle, states[handle.name]) for handle in registry.roots()}
    if blocked := next((state.blocked_reason for state in states.values() if state.blocked_reason), None):
        return answer("pending", blocked)
    rejections = syncer.rejections.get(commit, ()) if syncer else ()
    known = [f"{e['agent']}: {ConfigError(e['file'], e['line'], e['message'])}" for e in rejections]
    problems = known or await git.run(lambda: list(_problems(source, agents, commit)))
    waiting, aborted = await git.run(_rollouts_of, source, registry, commit)
    problems = [*problems, *aborted]
    if waiting and not problems:
        return answer("pending", *waiting) | {"rolling_out": [line.partition(":")[0] for line in waiting]}
    serves = layout.agent_names(await git.run(repo.names, commit)) - {each.partition(":")[0] for each in problems}
    await in_thread(check_imports)
    stale = {spec.name: changed_imports(spec.config) for spec in registry.specs()}
    notes = [
        f"{name}: restart needed: {file} has changed since it was imported" for name in stale for file in stale[name]
    ]
    return answer("rejected" if problems else "serving", *problems, serves=serves) | {"notes": notes}


def _rollouts_of(source: Source, registry: Registry, commit: str) -> tuple[list[str], list[str]]:
    """A line for each agent that still rolls a commit out, and one for each that has aborted it."""
    waiting: list[str] = []
    aborted: list[str] = []
    for baseline in filter(None, (handle.baseline for handle in registry.roots())):
        name, sides = baseline.spec.name, baseline.sides
        if _is_held(source, sides, commit) or (sides.files.base.rollout and was_aborted(source, name, commit)):
            aborted.append(f"{name}: its rollout was aborted")
        elif _is_in_the_candidate(source, sides, commit):
            waiting.append(f"{name}: it is being rolled out")
    return waiting, aborted


def _is_in_the_candidate(source: Source, sides: Sides, commit: str) -> bool:
    config, found = sides.files.base.rollout, source.repo.commit(commit)
    if not (config and sides.candidate) or source.repo.descends(sides.stable_commit, commit):
        return False
    return config.of == "all" or (source.is_ours(found, sides.files.name) and trailers_of(found).is_self_change)


def _is_held(source: Source, sides: Sides, commit: str) -> bool:
    """True if a commit changed something that is held. A held edit is no fault of the commits that follow it."""
    repo, stable = source.repo, sides.record.stable
    if stable is None:
        return False
    origins = {key: stable.taken.get(key, stable.main).commit for key in in_force(sides.record.held, sides.files)}
    earlier = {each for each in set(origins.values()) if not repo.descends(each, commit)}
    keys = {key for key, origin in origins.items() if origin in earlier}
    with contextlib.suppress(ConfigError):
        specs = [source.spec_at(sides.files.name, each) for each in (commit, *repo.commit(commit).parents[:1]) if keys]
        return any(len({version(spec.units, key) for spec in specs if spec}) > 1 for key in keys)
    return True


def _problems(source: Source, agents: dict[str, tuple[AgentHandle, FileState]], commit: str) -> Iterator[str]:
    repo = source.repo
    for name in sorted(layout.agent_names(repo.names(commit))):
        handle, state = agents.get(name, (AgentHandle(name), FileState()))
        if handle.revision and not repo.differing(commit, handle.revision.spec.base_files):
            continue
        try:
            spec = source.spec_at(name, commit)
        except ConfigError as error:
            yield f"{name}: {error}"
            continue
        assert spec
        if state.error and state.reading and all(state.reading.seen.get(p) == d for p, d in spec.base_files.items()):
            yield f"{name}: {state.error}"
        elif state.error and not _serves_a_later_one(source, handle, commit):
            yield f"{name}: later files took its place before it served, and were rejected: {state.error}"
        elif handle.state.pinned and not repo.differing(source.newest_commit(), spec.base_files):
            parents = repo.commit(commit).parents
            if parents and repo.differing(parents[0], spec.base_files):
                yield f"{name}: it was rolled back, and is pinned to {handle.state.pinned[:12]}"


def _serves_a_later_one(source: Source, handle: AgentHandle, commit: str) -> bool:
    repo = source.repo
    tip = source.newest_commit()
    if handle.revision is None or tip is None:
        return False
    files = handle.revision.spec.base_files
    origin = next((each.id for each in source.history(tip, files) if not repo.differing(each.id, files)), None)
    return origin is None or repo.descends(origin, commit)  # Without a source it is an edit that was never committed.
