"""`CaseRunner`: runs an agent's cases, from the cache where it can, in memory that does not grow with them."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from agentsd.checks.judge_model import JudgeModel
from agentsd.checks.runner import Checked, CheckRunner
from agentsd.checks.side_revisions import SideRevisions
from agentsd.config.cases.case_file import Case
from agentsd.config.spec import Spec
from agentsd.evals.budget import EvalBudget
from agentsd.evals.subject import Subject, model_fingerprint
from agentsd.registry.handle import AgentHandle
from agentsd.store.evals import CachedResult
from agentsd.util.threads import Tasks, in_thread

_BATCH = 50  # Parsing so many takes a few milliseconds.
_SECONDS_APART, _PAUSES_FOR_A_TURN = 0.002, 15
_SAVE_SECONDS = 0.5
_ERRORS_IN_A_ROW = 20  # Then it is an outage, and no further case is tried.

OnResults = Callable[[Case, list[Checked]], Awaitable[None]]
_Running = list[tuple[Case, list["asyncio.Future[Checked]"]]]


class CaseRunner:
    """One run, on any number of revisions of one agent. It is used inside `running`."""

    def __init__(self, revisions: SideRevisions, today: Spec, judge: JudgeModel) -> None:
        """`today` has the budget."""
        services = self._services = revisions.services
        self._agent, self._records = today.name, services.store.evals
        self._environment = revisions.builder.environment
        self._judge = model_fingerprint(judge.settings, self._environment)
        self.budget = EvalBudget(services.store.spending, today)
        self.checks = CheckRunner(services, judge, self.budget)
        self._room = asyncio.Semaphore(services.settings.max_parallel_checks)
        self._unsaved: dict[str, CachedResult] = {}
        self._saving = asyncio.Lock()
        self._beginning = asyncio.Lock()
        self._errors_in_a_row = 0
        self.outage = ""  # why it has given up
        self.done = 0  # how many results it has had, from the cache or not

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Saves the results as they come, and the last of them when the block ends, however it does."""
        await self._records.drop_old_results()
        await self.budget.settle()
        tasks = Tasks()
        saver = tasks.start(self._keep_saving())
        try:
            yield
        finally:
            saver.cancel()
            await tasks.finish(self._save())

    async def subject(self, handle: AgentHandle, turn: str | None = None) -> Subject:
        """What a stand-in serves, ready to run cases."""
        return await in_thread(Subject.of, handle, self._services, self._environment, turn)

    async def calls_needed(self, subjects: Sequence[Subject], cases: Iterable[Case]) -> int:
        """How many model calls `run` would make, if no tool is called."""
        calls = 0
        for batch in _batches(cases):
            needed = {self._key(subject, case): case.model_calls for subject in subjects for case in batch}
            cached = await self.cached(list(needed))
            calls += sum(count for key, count in needed.items() if key not in cached)
        return calls

    async def run(self, subjects: Sequence[Subject], cases: Iterable[Case], on_results: OnResults) -> None:
        """Gives each case's results, one for each subject, in the order of the cases."""
        earlier: _Running = []
        tasks = Tasks()
        try:
            for batch in _batches(cases):  # One batch is begun ahead, so the slowest case of another holds up none.
                begun = await self._begin(subjects, batch, tasks)
                await _hand_over(earlier, on_results)
                earlier = begun
            await _hand_over(earlier, on_results)
        finally:
            await tasks.cancel()

    async def cached(self, keys: Sequence[str]) -> dict[str, Any]:
        """What `keep` was given for these keys, in this run or an earlier one."""
        async with self._saving:
            unsaved = {key: self._unsaved[key].body for key in keys if key in self._unsaved}
            return await self._records.results(self._agent, keys) | unsaved

    def keep(self, key: str, body: Any, turn: str | None = None) -> None:
        """Puts JSON data into the cache."""
        self._unsaved[key] = CachedResult(key, body, turn)

    async def _begin(self, subjects: Sequence[Subject], batch: list[Case], tasks: Tasks) -> _Running:
        # One subject after the other, so that a provider's cache of the prompt holds.
        wanted = {self._key(subject, case): (subject, case) for subject in subjects for case in batch}
        cached = await self.cached(list(wanted))
        results = {key: tasks.follow_up(self._result(key, *pair, cached.get(key))) for key, pair in wanted.items()}
        self.done += len(subjects) * len(batch) - len(wanted)
        return [(case, [results[self._key(subject, case)] for subject in subjects]) for case in batch]

    async def _result(self, key: str, subject: Subject, case: Case, cached: dict[str, Any] | None) -> Checked:
        result = Checked(**cached) if cached else await self._run(key, subject, case)
        self.done += 1
        return result

    async def _run(self, key: str, subject: Subject, case: Case) -> Checked:
        async with self._room:
            if self.outage:
                return Checked("error", self.outage)
            await self._give_way()
            result = await self.checks.run(subject.handle, case)
        if result.state != "error":
            self._errors_in_a_row = 0
            self.keep(key, result._replace(hint="")._asdict(), subject.turn)
        elif not self.budget.has_no_calls_left:
            self._errors_in_a_row += 1
            self.outage = self.outage or (result.reason if self._errors_in_a_row >= _ERRORS_IN_A_ROW else "")
        return result

    async def _give_way(self) -> None:
        """Begins runs one at a time, and far apart while a real turn runs, since they share its event loop."""
        async with self._beginning:
            await asyncio.sleep(_SECONDS_APART)
            for _ in range(_PAUSES_FOR_A_TURN):
                if self._services.governor.turns_running:
                    await asyncio.sleep(_SECONDS_APART)

    def _key(self, subject: Subject, case: Case) -> str:
        judge = self._judge if case.expect.judge else ""
        return hashlib.sha256(f"{subject.fingerprint} {case.digest} {judge}".encode()).hexdigest()[:32]

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_SECONDS)
            await asyncio.shield(self._save())

    async def _save(self) -> None:
        async with self._saving:
            results, self._unsaved = list(self._unsaved.values()), {}
            if results:
                await self._records.keep_results(self._agent, results)
            await self.budget.settle()


def _batches(cases: Iterable[Case]) -> Iterator[list[Case]]:
    rest = iter(cases)
    while batch := list(islice(rest, _BATCH)):
        yield batch


async def _hand_over(running: _Running, on_results: OnResults) -> None:
    for case, results in running:
        await on_results(case, [await each for each in results])
