"""`test`, `replay` and `bisect`: revisions that are built on the side. Each gives its progress as plain events."""

import contextlib
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from agentsd.agent.builder import Builder
from agentsd.changes.pipeline.build import with_location
from agentsd.checks.progress import BisectEvent, FailingCommit, ReplayEvent, TestEvent
from agentsd.checks.recorded import RecordedTurn, Recording, turns_of
from agentsd.checks.rehearsal import Rehearsal
from agentsd.checks.runner import CheckResult, CheckRunner, State, stand_in
from agentsd.config import layout
from agentsd.config.schema.checks import CheckConfig
from agentsd.config.spec import Spec
from agentsd.conversation.user import User
from agentsd.errors import (
    AgentsdError,
    ConfigError,
    InvalidInput,
    NotFound,
    ProviderError,
    TurnError,
    Unavailable,
)
from agentsd.history.baseline import last_served
from agentsd.history.lineage import commits_of
from agentsd.history.reports import CommitDict, describe_commit
from agentsd.history.sides.reading import behaviour_as_of
from agentsd.history.sides.records import with_verdicts
from agentsd.history.sources.source import Source
from agentsd.history.trailers import trailers_of
from agentsd.meta_tools.caller import AgentServices
from agentsd.registry.handle import AgentHandle
from agentsd.util.text import did_you_mean
from agentsd.util.threads import Worker

Progress = AsyncGenerator[Mapping[str, Any], None]
_REPLAYED_MESSAGES = 5000
_MOST_VERDICTS = 5000
_REFERS = re.compile(rb"file|extends|graph|skills|requirements")  # A base file without these words names no other file.


@dataclass(eq=False, repr=False)
class CheckService:
    """Builds revisions on the side, to test, replay or bisect them."""

    _services: AgentServices
    _builder: Builder
    _git: Worker
    _source: Source | None
    _on_disk: Callable[[str], Spec]  # It blocks, and gives an agent's present files.
    _live: Callable[[str], AgentHandle | None]  # gives the agent whose budget pays

    async def test(self, names: Sequence[str], at: str | None) -> AsyncGenerator[TestEvent, None]:
        """Runs the agents' checks. They are today's, also `at` a commit from before they were written.

        An agent without checks has its code loaded all the same, since a daemon would reject it if that fails.
        """
        for name in names:
            try:
                spec, commit, checks = await self._git.run(self._subject, name, at)
                yield {"event": "begin", "agent": name, "checks": list(checks)}
                if checks:
                    async with self._results(spec, commit, checks) as results:
                        async for result in results:
                            yield result
                else:
                    async with with_location(spec, self._services.governor.scrub):
                        await self._builder.load_code(spec)
            except ConfigError as error:
                yield CheckResult(
                    event="result",
                    agent=name,
                    check="(configuration)",
                    state="error",
                    reason=str(error),
                    passed=0,
                    runs=0,
                    seconds=0,
                )

    async def replay(
        self, name: str, conversation: str, at: str | None, limit: int
    ) -> AsyncGenerator[ReplayEvent, None]:
        """The last `limit` turns. What came before them is shown to the model as it really was."""
        spec, commit, _ = await self._git.run(self._subject, name, at)
        turns = turns_of(await self._services.store.conversations.tail(name, conversation, _REPLAYED_MESSAGES))
        if not turns:
            raise NotFound(f"{name} has no conversation {conversation[:200]!r}")
        owner = await self._services.store.conversations.owner(name, conversation)
        recording, history = Recording(turns), [message for turn in turns[:-limit] for message in turn.messages]
        replayed_turns = {turn.messages[0].turn for turn in turns[-limit:]}
        stored = await self._services.store.conversations.graph_states(name, conversation)
        state = next((it.state for it in stored if not it.is_retracted and it.state.turn not in replayed_turns), None)
        yield {"event": "begin", "agent": name, "commit": commit, "turns": len(turns[-limit:])}
        async with self._built(spec, commit) as handle:
            user = User(owner.user) if owner and owner.user else None
            rehearsal = Rehearsal(
                self._services, handle.serving(), self._payer(handle), recording.answer, history, user, state
            )
            for turn in turns[-limit:]:
                recording.begin(turn)
                before, failure = len(rehearsal.messages), None
                try:
                    await rehearsal.say(*turn.sent, speaker=turn.messages[0].user)
                except ProviderError:
                    raise
                except TurnError as error:  # A turn without an answer is a finding about the revision.
                    failure = str(error)
                replayed = RecordedTurn(rehearsal.messages[before:]).describe() | {"commit": commit, "error": failure}
                yield {"event": "turn", "user": turn.said, "real": turn.describe(), "replayed": replayed}

    async def bisect(self, name: str, check_name: str, good: str | None) -> AsyncGenerator[BisectEvent, None]:
        """Finds the first commit at which a check fails."""
        check, commits, passing = await self._git.run(self._suspects, name, check_name, good)
        yield {"event": "begin", "agent": name, "check": check_name, "commits": len(commits)}
        left, skipped = list(range(len(commits))), list[int]()  # Oldest first.
        failing: FailingCommit | None = None
        low, high, runs = -1, len(commits), 0
        while left:  # The newest is tried first, and then the middle of what is left.
            index = left.pop(len(left) // 2 if failing else -1)
            state, reason = await self._try(name, commits[index]["commit"], check_name, check)
            yield {"event": "step", **commits[index], "state": state, "reason": reason}
            if state == "skipped":
                skipped.append(index)
                continue
            if state == "error":
                raise Unavailable(f"could not check {check_name} at {commits[index]['commit'][:12]}: {reason}")
            if state == "failed":
                failing, high = {**commits[index], "reason": reason}, index
            else:
                passing, low = commits[index], index
            left, runs = [each for each in left if low < each < high], runs + 1
        in_doubt = [commits[each]["commit"] for each in sorted(skipped) if low < each < high]
        yield {"event": "end", "first_bad": failing, "last_good": passing, "runs": runs, "skipped": in_doubt}

    async def _try(
        self, name: str, commit: str, check_name: str, check: CheckConfig
    ) -> tuple[Literal[State, "skipped"], str]:
        """The state and its reason. It is "skipped" if the agent could not have served at that commit."""
        try:
            spec = await self._git.run(partial(self._spec_at, name, commit, skip_aborted=True))
            async with self._results(spec, commit, {check_name: check}) as results:
                result = await anext(results)
        except (ConfigError, NotFound) as error:
            return "skipped", str(error)
        return result["state"], result["reason"]

    def _suspects(
        self, name: str, check_name: str, good: str | None
    ) -> tuple[CheckConfig, list[CommitDict], CommitDict | None]:
        """The check, the commits to search, and the one that is taken to be good."""
        source, spec = self._repository(), self._present(name)
        if check_name not in spec.base.checks:
            raise NotFound(f"{name} has no check {check_name[:100]!r}{did_you_mean(check_name, spec.base.checks)}")
        repo = source.repo
        served = repo.refs.read(source.serving_ref(name))
        tip = served if served and not repo.differing(served, spec.files) else repo.head()
        if tip is None:
            raise NotFound(f"{name} has no history yet")
        after = source.resolve(good) if good else None
        anchor = after and source.on_the_branch(after)
        anchor = anchor and repo.resolve(anchor)
        if after and anchor and not repo.descends(tip, anchor):
            raise InvalidInput(f"{after[:12]} is not in the history of {name}")
        prompts = {*spec.base_files} - {*layout.base_paths(name)}
        for then, commit in commits_of(source, name, tip, layout.base_paths, first_parent=True):
            with contextlib.suppress(ConfigError, OSError):
                if any(_REFERS.search(repo.read(commit.id, path) or b"") for path in layout.base_paths(then)):
                    earlier = source.spec_at(then, commit.id)
                    prompts |= {*(earlier.base_files if earlier else ())} - {*layout.base_paths(then)}

        def paths(then: str) -> list[str]:
            own = (layout.overlay_path(then), layout.pin_path(then), layout.local_pin_path(then))
            return [*layout.base_paths(then), *own, *prompts]

        found = [commit for _, commit in commits_of(source, name, tip, paths, after=anchor, first_parent=True)][::-1]
        line = source.with_edits(name, found, tip, after)
        # A verdict changes what customers get, and often no file.
        line = with_verdicts(source, name, line[::-1], len(line) + _MOST_VERDICTS)[::-1]
        line = [it for it in line if not (anchor and trailers_of(it).verdict and repo.descends(anchor, it.id))]
        commits = [describe_commit(commit) for commit in line]
        return spec.base.checks[check_name], commits, describe_commit(repo.commit(after)) if after else None

    def _present(self, name: str) -> Spec:
        """An agent's files on disk, or while they are broken those that last served."""
        try:
            return self._on_disk(name)
        except ConfigError:
            if served := last_served(self._repository(), name):
                return served.spec
            raise

    def _subject(self, name: str, at: str | None) -> tuple[Spec, str, dict[str, CheckConfig]]:
        if at is None:
            spec = self._on_disk(name)
            return spec, "files", spec.base.checks
        commit = self._repository().resolve(at)
        spec = self._spec_at(name, commit)
        try:
            return spec, commit, self._present(name).base.checks or spec.base.checks
        except AgentsdError:
            return spec, commit, spec.base.checks

    def _spec_at(self, name: str, commit: str, *, skip_aborted: bool = False) -> Spec:
        source = self._repository()
        spec = source.spec_as_served(name, commit)
        if spec is None:
            raise NotFound(f"{name} has no base file at {commit[:12]}")
        return behaviour_as_of(source, spec.without_outranked()[0], commit, skip_aborted=skip_aborted)

    def _repository(self) -> Source:
        if self._source is None:
            raise InvalidInput("the directory is in no git repository yet, so it has no history")
        return self._source

    def _payer(self, handle: AgentHandle) -> AgentHandle:
        """The revision on trial, under the budget of the agent that runs."""
        return AgentHandle(handle.name, handle.state, parent=self._live(handle.name))

    @contextlib.asynccontextmanager
    async def _results(
        self, spec: Spec, commit: str, checks: Mapping[str, CheckConfig]
    ) -> AsyncIterator[AsyncIterator[CheckResult]]:
        async with self._built(spec, commit) as handle:
            results = CheckRunner(self._services).results(handle.serving(), self._payer(handle), checks)
            async with contextlib.aclosing(results):
                yield results

    @contextlib.asynccontextmanager
    async def _built(self, spec: Spec, commit: str) -> AsyncIterator[AgentHandle]:
        async with with_location(spec, self._services.governor.scrub):
            resources = await self._builder.build(spec)
        try:
            await resources.servers_tried(self._services.settings.mcp_connect_seconds)
            async with with_location(spec, self._services.governor.scrub):
                code = {key: part for key, part in self._builder.parts(spec).items() if part.section != "mcp_servers"}
                await self._builder.prove(spec, resources, code)
            yield stand_in(spec, commit, resources)
        finally:
            resources.release()
