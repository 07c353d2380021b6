"""`test --against` and `improve`. Each gives its progress as plain events."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import partial
from itertools import chain

from agentsd.checks.judge_model import JudgeModel
from agentsd.checks.progress import CONFIGURATION, check_result
from agentsd.checks.runner import Checked
from agentsd.checks.service import CheckService
from agentsd.checks.side_revisions import SideRevisions
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, NotFound
from agentsd.evals.comparison import Comparison
from agentsd.evals.improve.run import ImproveRequest, Propose, improve
from agentsd.evals.progress import ComparisonBegin, ImproveEvent, NotCompared, Reporter, TestEvent, streamed
from agentsd.evals.runner import CaseRunner
from agentsd.history.evidence import Difference


@dataclass(eq=False, repr=False)
class EvalService:
    """Compares revisions on cases, and searches for a better one."""

    _revisions: SideRevisions
    checks: CheckService
    _propose: Propose

    async def test(self, name: str, at: str | None, against: str | None) -> AsyncGenerator[TestEvent, None]:
        """Runs an agent's checks, and with `against` compares it with that commit on today's cases."""
        commit, old = await self._revisions.git.run(self._baseline, name, against) if against else (None, "")
        has_loaded = True
        async with contextlib.aclosing(self.checks.test(name, at, old if isinstance(old, Spec) else None)) as results:
            async for result in results:
                has_loaded = has_loaded and result.get("check") != CONFIGURATION
                yield result
        if commit and has_loaded:
            try:
                async with contextlib.aclosing(self.compare(name, at, commit)) as events:
                    async for event in events:
                        yield event
            except ConfigError as error:
                yield check_result(name, CONFIGURATION, Checked("error", f"could not compare: {error}"), 0)

    def compare(self, name: str, at: str | None, against: str) -> AsyncGenerator[TestEvent, None]:
        """Compares the present files, or those `at` a commit, with a commit. Raises `ConfigError`."""
        return streamed(partial(self._compare, name, at, against))

    def improve(self, request: ImproveRequest) -> AsyncGenerator[ImproveEvent, None]:
        """Searches for a better editable part, and proposes it if it is better on the held-out cases."""
        return streamed(partial(improve, self._revisions, request, self._propose))

    def _baseline(self, name: str, against: str) -> tuple[str, Spec | str]:
        """The commit, and the agent at it, or else why there is none."""
        commit = self._revisions.source.resolve(against)
        try:
            return commit, self._revisions.spec_at(name, commit)
        except NotFound:
            return commit, f"it is new since {commit[:7]}"
        except ConfigError as error:
            return commit, f"it does not load at {commit[:7]}: {error}"

    async def _compare(self, name: str, at: str | None, against: str, reporter: Reporter) -> None:
        revisions = self._revisions
        commit, old = await revisions.git.run(self._baseline, name, against)
        spec, tried, today = await revisions.git.run(revisions.subject, name, at)
        if not today.cases or isinstance(old, str):
            reason = old if today.cases and isinstance(old, str) else "it has no cases"
            await reporter.tell(
                NotCompared(event="not_compared", agent=name, has_cases=bool(today.cases), reason=reason)
            )
            return

        async def on_difference(difference: Difference) -> None:
            await reporter.tell({"event": "difference", **difference})

        runner = CaseRunner(revisions, today, JudgeModel.of(revisions.builder, today, old))
        async with revisions.built(old, commit) as was, revisions.built(spec, tried) as now, runner.running():
            before, after = await runner.subject(was), await runner.subject(now)
            count = sum(cases.count for cases in today.cases.values())
            calls = await runner.calls_needed([before, after], chain(*today.cases.values()))
            is_same = _without_cases(old) == _without_cases(spec)
            await reporter.tell(
                ComparisonBegin(
                    event="comparing", agent=name, against=commit, cases=count, calls=calls, same_files=is_same
                )
            )
            reporter.step = lambda: runner.done, 2 * count
            for each, cases in today.cases.items():
                comparison = Comparison(name, each, today.base.evals[each].holdout)
                figures = await comparison.run(runner, before, after, cases, on_difference)
                await reporter.tell({"event": "eval", **figures})


def _without_cases(spec: Spec) -> dict[str, bytes | None]:
    return {path: data for path, data in spec.files.items() if path not in spec.case_paths}
