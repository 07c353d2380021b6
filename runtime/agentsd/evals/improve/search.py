"""Searches with `gepa` for a better text. It is given the open cases alone.

gepa blocks, so it runs in a thread and asks the event loop for each run. It swallows an `Exception`, and its budget is
soft, so the search is ended by a `BaseException`.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, TypeVar

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from agentsd.checks.runner import Checked
from agentsd.config.cases.case_file import Case
from agentsd.evals.budget import OutOfCalls
from agentsd.evals.improve.edits import Failure, with_answers, with_examples
from agentsd.util.threads import Tasks, in_own_thread

T = TypeVar("T")
_PART = "editable"
_MOST_SCORED, _MINIBATCH = 100, 8
_CANDIDATES = 5  # The calls must last for about so many.


class _Ended(BaseException):
    """Ends gepa's loop."""


@dataclass
class Search:
    """One search. Candidates are written from some cases and scored on others, so learning by heart is no use."""

    run: Callable[[str, Sequence[Case]], Coroutine[None, None, list[Checked]]]
    reflect: Callable[[str, Sequence[Failure]], Coroutine[None, None, str | None]]
    on_score: Callable[[int, int, int], Awaitable[None]]  # a candidate's number, its passes and the cases
    longest: int  # of a text
    scores: dict[str, int] = field(default_factory=dict)  # by text, the first being the present one

    propose_new_texts: Any = None  # gepa asks its adapter for this.

    def __post_init__(self) -> None:
        self._loop, self._tasks = asyncio.get_running_loop(), Tasks()
        self._is_over = False
        self._error: BaseException | None = None
        self._scored: list[Case] = []
        self._taught: list[Case] = []
        self._runs_left = self._edits = 0

    @property
    def scored_cases(self) -> int:
        """How many cases the scores are of."""
        return len(self._scored)

    async def best(self, text: str, cases: Sequence[Case], runs: int, seed: int) -> str:
        """The best text within so many runs of a case. Cached runs count too, so that it always takes the same way."""
        scored = max(1, min(_MOST_SCORED, len(cases) // 2, runs // _CANDIDATES))
        self._scored, self._taught, self._runs_left = list(cases[:scored]), list(cases[scored:] or cases), runs
        try:
            await in_own_thread(lambda: self._optimize(text, seed))
        finally:
            self._is_over = True
            await self._tasks.cancel()
        if self._error and not isinstance(self._error, OutOfCalls):
            raise self._error
        return max(self.scores, key=self.scores.__getitem__, default=text)

    def evaluate(self, batch: list[Case], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        """For gepa: the scores of a text on some cases."""
        text, is_scoring = candidate[_PART], batch == self._scored
        self._runs_left -= len(batch)
        results = self._on_the_loop(lambda: self.run(text, batch))
        scores = [float(each.state == "passed") for each in results]
        if is_scoring and text not in self.scores:
            self.scores[text] = int(sum(scores))
            self._on_the_loop(lambda: self.on_score(len(self.scores), self.scores[text], len(batch)))
        failures = [
            Failure(case, it) if it.state == "failed" else None for case, it in zip(batch, results, strict=True)
        ]
        return EvaluationBatch([None] * len(batch), scores, failures if capture_traces else None)

    def make_reflective_dataset(self, candidate: object, eval_batch: Any, components_to_update: object) -> Any:
        """For gepa: what the next edit is made from."""
        return {_PART: [{"failure": each} for each in eval_batch.trajectories if each]}

    def _optimize(self, text: str, seed: int) -> None:
        minibatch = min(_MINIBATCH, len(self._taught), max(2, len(self._scored) // 2))

        def is_done(gepa_state: object) -> bool:
            is_perfect = len(self._scored) in self.scores.values()
            return is_perfect or self._runs_left < 2 * minibatch + 1 + len(self._scored)

        with contextlib.suppress(_Ended):
            optimize(
                {_PART: text},
                self._taught,
                self._scored,
                adapter=self,
                custom_candidate_proposer=self._edited,
                reflection_minibatch_size=minibatch,
                stop_callbacks=is_done,
                logger=SimpleNamespace(log=lambda _: None),
                track_best_outputs=False,
                seed=seed,
            )

    def _edited(
        self, candidate: dict[str, str], reflective_dataset: Mapping[str, Any], components_to_update: object
    ) -> dict[str, str]:
        """Takes the kinds of edit in turn. One that has nothing new to offer gives way to the next."""
        text, failures = candidate[_PART], [each["failure"] for each in reflective_dataset[_PART]]

        def reflected() -> str | None:
            self._runs_left -= 1
            return self._on_the_loop(lambda: self.reflect(text, failures))

        kinds: list[Callable[[], str | None]] = [
            reflected,
            lambda: with_answers(text, self._taught),
            lambda: with_examples(text, failures),
        ]
        for _ in kinds if failures else ():
            new = kinds[self._edits % len(kinds)]()
            self._edits += 1
            if new and new != text and new not in self.scores and len(new) <= self.longest:
                return {_PART: new}
        return candidate

    def _on_the_loop(self, work: Callable[[], Awaitable[T]]) -> T:
        async def owned() -> T:
            if self._is_over:
                raise asyncio.CancelledError
            return await self._tasks.own(_awaited(work))

        if self._is_over:
            raise _Ended
        try:
            return asyncio.run_coroutine_threadsafe(owned(), self._loop).result()
        except CancelledError:
            raise _Ended from None
        except Exception as error:  # noqa: BLE001 - `best` raises it
            self._error = error
            raise _Ended from None


async def _awaited(work: Callable[[], Awaitable[T]]) -> T:
    return await work()
