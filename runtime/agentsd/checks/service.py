"""`test`, `replay` and `bisect`: revisions that are built on the side. Each gives its progress as plain events."""

import contextlib
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from agentsd.changes.pipeline.build import with_location
from agentsd.checks.judge_model import JudgeModel
from agentsd.checks.progress import CONFIGURATION, BisectEvent, CheckEvent, FailingCommit, ReplayEvent, check_result
from agentsd.checks.recorded import RecordedTurn, Recording, stand_in_user, turns_of
from agentsd.checks.rehearsal import Rehearsal
from agentsd.checks.runner import Checked, CheckRunner, State
from agentsd.checks.side_revisions import SideRevisions
from agentsd.config import layout
from agentsd.config.schema.checks import CheckConfig
from agentsd.config.spec import Spec
from agentsd.errors import (
    ConfigError,
    InvalidInput,
    NotFound,
    ProviderError,
    TurnError,
    Unavailable,
)
from agentsd.history.lineage import commits_of
from agentsd.history.reports import CommitDict, describe_commit
from agentsd.history.sides.records import with_verdicts
from agentsd.history.trailers import trailers_of
from agentsd.util.text import did_you_mean

Progress = AsyncGenerator[Mapping[str, Any], None]
_REPLAYED_MESSAGES = 5000
_MOST_VERDICTS = 5000
_REFERS = re.compile(rb"file|extends|graph|skills|requirements")  # A base file without these words names no other file.


@dataclass(eq=False, repr=False)
class CheckService:
    """Tests, replays or bisects revisions that do not serve."""

    _revisions: SideRevisions

    def __post_init__(self) -> None:
        self._services, self._git = self._revisions.services, self._revisions.git

    async def test(self, name: str, at: str | None, stable: Spec | None = None) -> AsyncGenerator[CheckEvent, None]:
        """Runs an agent's checks. They are today's, also `at` a commit from before they were written.

        An agent without checks has its code loaded all the same, since a daemon would reject it if that fails.
        `stable` has the judge's model, in place of the revision that last served.
        """
        try:
            spec, commit, today = await self._git.run(self._revisions.subject, name, at)
            checks = today.base.checks or spec.base.checks
            yield {"event": "begin", "agent": name, "checks": list(checks)}
            if checks:
                async with self._results(spec, commit, checks, await self._judge(today, stable)) as results:
                    async for check, result in results:
                        yield check_result(name, check, result, checks[check].repeat)
            else:
                async with with_location(spec, self._services.governor.scrub):
                    await self._revisions.builder.load_code(spec)
        except ConfigError as error:
            yield check_result(name, CONFIGURATION, Checked("error", str(error)), 0)

    async def replay(
        self, name: str, conversation: str, at: str | None, limit: int
    ) -> AsyncGenerator[ReplayEvent, None]:
        """The last `limit` turns. What came before them is shown to the model as it really was."""
        spec, commit, _ = await self._git.run(self._revisions.subject, name, at)
        turns = turns_of(await self._services.store.conversations.tail(name, conversation, _REPLAYED_MESSAGES))
        if not turns:
            raise NotFound(f"{name} has no conversation {conversation[:200]!r}")
        owner = await self._services.store.conversations.owner(name, conversation)
        recording, history = Recording(turns), [message for turn in turns[:-limit] for message in turn.messages]
        replayed_turns = {turn.messages[0].turn for turn in turns[-limit:]}
        stored = await self._services.store.conversations.graph_states(name, conversation)
        state = next((it.state for it in stored if not it.is_retracted and it.state.turn not in replayed_turns), None)
        yield {"event": "begin", "agent": name, "commit": commit, "turns": len(turns[-limit:])}
        async with self._revisions.built(spec, commit) as handle:
            user = stand_in_user(spec, owner.user) if owner and owner.user else None
            budget = self._services.governor.budget(handle)
            rehearsal = Rehearsal(self._services, handle, budget, recording.answer, history, user, state)
            for turn in turns[-limit:]:
                recording.begin(turn)
                before, failure = len(rehearsal.messages), None
                speaker = turn.messages[0].user
                try:
                    await rehearsal.say(*turn.sent, speaker=stand_in_user(spec, speaker) if speaker else None)
                except ProviderError:
                    raise
                except TurnError as error:  # A turn without an answer is a finding about the revision.
                    failure = str(error)
                replayed = RecordedTurn(rehearsal.messages[before:]).describe() | {"commit": commit, "error": failure}
                yield {"event": "turn", "user": turn.said, "real": turn.describe(), "replayed": replayed}

    async def bisect(self, name: str, check_name: str, good: str | None) -> AsyncGenerator[BisectEvent, None]:
        """Finds the first commit at which a check fails."""
        today = await self._git.run(self._revisions.present, name)
        check, commits, passing = await self._git.run(self._suspects, today, check_name, good)
        judge = await self._judge(today)
        yield {"event": "begin", "agent": name, "check": check_name, "commits": len(commits)}
        left, skipped = list(range(len(commits))), list[int]()  # Oldest first.
        failing: FailingCommit | None = None
        low, high, runs = -1, len(commits), 0
        while left:  # The newest is tried first, and then the middle of what is left.
            index = left.pop(len(left) // 2 if failing else -1)
            state, reason = await self._try(name, commits[index]["commit"], check_name, check, judge)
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
        self, name: str, commit: str, check_name: str, check: CheckConfig, judge: JudgeModel
    ) -> tuple[Literal[State, "skipped"], str]:
        """The state and its reason. It is "skipped" if the agent could not have served at that commit."""
        try:
            spec = await self._git.run(partial(self._revisions.spec_at, name, commit, skip_aborted=True))
            async with self._results(spec, commit, {check_name: check}, judge) as results:
                _, result = await anext(results)
        except (ConfigError, NotFound) as error:
            return "skipped", str(error)
        return result.state, result.reason

    def _suspects(
        self, spec: Spec, check_name: str, good: str | None
    ) -> tuple[CheckConfig, list[CommitDict], CommitDict | None]:
        """The check, the commits to search, and the one that is taken to be good."""
        source, name = self._revisions.source, spec.name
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

    async def _judge(self, today: Spec, stable: Spec | None = None) -> JudgeModel:
        stable = stable or await self._git.run(self._revisions.stable, today.name)
        return JudgeModel.of(self._revisions.builder, today, stable)

    @contextlib.asynccontextmanager
    async def _results(
        self, spec: Spec, commit: str, checks: Mapping[str, CheckConfig], judge: JudgeModel
    ) -> AsyncIterator[AsyncIterator[tuple[str, Checked]]]:
        async with self._revisions.built(spec, commit) as handle:
            runner = CheckRunner(self._services, judge, self._services.governor.budget(handle))
            async with contextlib.aclosing(runner.results(handle, checks)) as results:
                yield results
