"""One run of `improve`, from its plan to its proposal. It never changes what serves."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

from agentsd.changes.change import Outcome
from agentsd.changes.planners.improvement import Improvement
from agentsd.checks.judge_model import JudgeModel
from agentsd.checks.runner import Checked
from agentsd.checks.side_revisions import SideRevisions
from agentsd.config.cases.case_file import Case
from agentsd.config.layers import provider_of
from agentsd.config.overlay import digest
from agentsd.config.schema import ModelConfig
from agentsd.config.spec import Spec
from agentsd.errors import FieldError, InvalidInput, NotFound, Reason, Refusal, Unavailable, Unreachable
from agentsd.evals.budget import OutOfCalls
from agentsd.evals.comparison import Comparison
from agentsd.evals.gate import require_checks
from agentsd.evals.improve.edits import Failure, reflected_text, reflection
from agentsd.evals.improve.split import Split, held_out
from agentsd.evals.improve.tries import Tries
from agentsd.evals.progress import Improved, Reporter, SearchBegin
from agentsd.evals.runner import CaseRunner
from agentsd.evals.sign_test import level_of_try, sign_test
from agentsd.evals.subject import Subject, model_fingerprint
from agentsd.history.evidence import EvalComparison, Evidence, grounds_of, keep_evidence
from agentsd.history.sides.state import Sides
from agentsd.util.text import well_formed
from agentsd.util.threads import in_own_thread

Propose = Callable[[Improvement], Awaitable[Outcome]]
SEARCH_CALLS = 1000
"""What the search gets, unless there is a limit on the whole run."""
_FEWEST_RUNS = 12


@dataclass(frozen=True)
class ImproveRequest:
    """What a person asks of `improve`."""

    agent: str
    max_calls: int | None = None
    model: str | None = None  # that writes the edits; by default, the judge's
    by: str = ""


async def improve(revisions: SideRevisions, request: ImproveRequest, propose: Propose, reporter: Reporter) -> None:
    """Runs `improve`, and tells the reporter what came of it. Raises if it can't begin, or could not check."""
    live = revisions.live(request.agent)
    if not (live and live.baseline):
        await revisions.git.run(revisions.subject, request.agent, None)  # It says what is wrong with the files.
        raise NotFound(f"{request.agent} does not run here")
    live.require_own_files()
    _require_improvable(live.baseline.sides.latest)
    if live.baseline.sides.candidate:
        raise InvalidInput(f"a change of {request.agent} is being rolled out; wait for its end")
    if await revisions.git.run(lambda: revisions.source.repo.head()) is None:
        raise InvalidInput("a proposal is a commit, and this repository has none yet; commit the files first")
    try:
        await in_own_thread(lambda: import_module("agentsd.evals.improve.search"))
    except ModuleNotFoundError:
        raise InvalidInput(
            "improve needs the package gepa; in agentsd's source folder, run pip install '.[improve]'"
        ) from None
    await _Run(revisions, request, propose, reporter, live.baseline.sides).run()


def _require_improvable(spec: Spec) -> None:
    if not spec.cases:
        raise InvalidInput(f"{spec.name} has no cases; add `evals: {{NAME: {{cases: FILE}}}}` to {spec.base_path}")
    if not spec.base.editable_part:
        example = "`- {file: prompts/lessons.md, editable: true}`"
        raise InvalidInput(f"{spec.name} has no editable part; add one to its instructions, as in {example}")


@dataclass
class _Run:
    """The steps of one run, and what they share."""

    _revisions: SideRevisions
    _request: ImproveRequest
    _propose: Propose
    _reporter: Reporter
    _sides: Sides

    def __post_init__(self) -> None:
        self._spec, self._services = self._sides.latest, self._revisions.services
        judge = JudgeModel.of(self._revisions.builder, self._spec, self._sides.stable)
        name, own = self._request.model, self._spec.base.model_settings
        self._writer = JudgeModel(_named_model(name, own), self._revisions.builder) if name else judge
        self._runner = CaseRunner(self._revisions, self._spec, judge)
        self._tries = Tries(self._services.store.agent_state, self._spec.name)
        self._unchecked = ""  # why a case of the search could not be checked

    async def run(self) -> None:
        await self._tries.load()
        self._seed = self._tries.searches
        split = await in_own_thread(lambda: Split.of(self._spec, self._seed))
        search_calls, all_calls = self._plan(split)
        async with self._revisions.built(self._spec, "before") as serving, self._runner.running():
            held = sum(split.held_out_counts.values())
            name, count = self._spec.name, split.open_count
            await self._reporter.tell(
                SearchBegin(event="searching", agent=name, open_cases=count, held_out_cases=held, calls=all_calls)
            )
            text, reason = await self._search(split, search_calls)
            self._runner.budget.max_calls = all_calls if self._request.max_calls else None
            if text is None:
                await self._end(f"Nothing was proposed: {reason}.")
            else:
                await self._try(await self._runner.subject(serving), text, reason, split)

    def _plan(self, split: Split) -> tuple[int, int]:
        """The calls for the search, and for the whole run. Raises `InvalidInput` if no search could succeed."""
        name, most_held = self._spec.name, max(split.held_out_counts.values())
        level = level_of_try(self._tries.next_number(split.held_out_sample)) / len(split.held_out_counts)
        if most_held < 64 and sign_test(most_held, 0) > level:
            raise InvalidInput(
                f"{name} has {most_held} held-out cases, too few to show a change to be better; add more"
            )
        if len(split.open) < 2:
            raise InvalidInput(f"{name} has too few cases that are not held out; add more, or lower holdout")
        final = 2 * split.held_out_calls + sum(check.model_calls for check in self._spec.base.checks.values())
        total = self._request.max_calls or final + SEARCH_CALLS
        if total < (least := final + _FEWEST_RUNS * _calls_per_case(split.open)):
            raise InvalidInput(f"that needs at least {least:,} calls, of which the held-out cases take {final:,}")
        return total - final, total

    async def _search(self, split: Split, calls: int) -> tuple[str | None, str]:
        """The best text and what speaks for it, or None and why there is none."""
        from agentsd.evals.improve.search import Search

        async def on_score(number: int, passed: int, cases: int) -> None:
            await self._reporter.tell({"event": "candidate", "number": number, "passed": passed, "cases": cases})

        present, runs = self._spec.config.editable_text, calls // _calls_per_case(split.open)
        self._runner.budget.max_calls, self._reporter.step = calls, (lambda: self._runner.done, runs)
        search = Search(self._run_cases, self._reflect, on_score, self._services.settings.max_instructions_chars)
        best = await search.best(present, split.open, runs, self._seed)
        was, cases = search.scores.get(present, 0), f"of {search.scored_cases} cases that are not held out"
        if best == present:
            if self._unchecked:
                raise Unavailable(
                    f"could not check some cases, and found nothing better on the rest: {self._unchecked}"
                )
            return None, f"the present text passes {was} {cases}, and the search found none that passes more"
        others = f"It is the best of {len(search.scores) - 1} that the search scored"
        return best, f"{others}: it passes {search.scores[best]} {cases}, and the present text {was}."

    async def _run_cases(self, text: str, cases: Sequence[Case]) -> list[Checked]:
        results: list[Checked] = []

        async def keep(_: Case, found: list[Checked]) -> None:
            results.extend(found)

        async with self._revisions.built(self._with_text(text), "candidate") as candidate:
            await self._runner.run([await self._runner.subject(candidate)], cases, keep)
        if errors := [each.reason for each in results if each.state == "error"]:
            if self._runner.budget.has_no_calls_left:
                raise OutOfCalls(errors[0])
            if self._runner.outage or len(errors) == len(results):
                raise Unavailable(f"could not check: {errors[0]}")
            self._unchecked = errors[0]
        return results

    async def _reflect(self, text: str, failures: Sequence[Failure]) -> str | None:
        part, environment = self._spec.base.editable_part, self._revisions.builder.environment
        assert part
        part, writer = part._replace(text=text), model_fingerprint(self._writer.settings, environment)
        key = digest([self._seed, writer, part, [[case.digest, result.reason] for case, result in failures]])
        if (answer := (await self._runner.cached([key])).get(key)) is None:
            if self._runner.budget.has_no_calls_left:
                return None
            said = (await self._runner.budget.ask(self._writer, reflection(part, failures))).message.content
            self._runner.keep(key, answer := environment.scrub(well_formed(said)))
        new = reflected_text(answer, text)
        return new and part.without_the_rest(new)

    async def _try(self, before: Subject, text: str, reason: str, split: Split) -> None:
        """Runs the checks, and then the held-out cases, and proposes the text if it passes both."""
        spec, runner = self._with_text(text), self._runner
        async with self._revisions.built(spec, "candidate") as candidate:
            after = await runner.subject(candidate)
            try:
                await require_checks(runner.checks, after.handle)
            except Unreachable as error:
                raise Unavailable(str(error)) from None
            except FieldError as error:
                await self._end(f"Nothing was proposed: with the best text, {error}", text)
                return
            number, evals = await self._on_held_out(before, after, split)
        reason += f" The verdict is from the held-out cases alone, and this was try {number} on them."
        evidence = Evidence(reason=reason, evals=evals)
        is_better = any(each["verdict"] == "better" for each in evals)
        if not is_better or any(len(each["broken"]) > len(each["fixed"]) for each in evals):
            await self._end("Nothing was proposed: the held-out cases do not show it to be better.", text, evidence)
            return
        note = await keep_evidence(self._services.store.evals, evidence, None, ", held out")
        behaviour = self._sides.files.behaviour_digest
        found = Improvement(spec.name, text, behaviour, grounds_of(spec, self._spec), note, self._request.by)
        try:
            outcome = await self._propose(found)
        except Refusal as refusal:
            if refusal.reason is not Reason.UNDONE:
                raise
            await self._end(f"Nothing was proposed: {refusal}. The next search takes another way.", text, evidence)
            return
        message = " ".join([outcome.message, *(f"Note: {note}." for note in outcome.notes)])
        await self._end(message, text, evidence, outcome.proposal)

    async def _on_held_out(self, before: Subject, after: Subject, split: Split) -> tuple[int, list[EvalComparison]]:
        tried = digest([before.fingerprint, after.fingerprint, split.held_out_sample, split.held_out_counts])
        number = await self._tries.begin(split.held_out_sample, tried)
        names = [name for name, count in split.held_out_counts.items() if count]
        level, found, done = level_of_try(number) / len(names), [], self._runner.done
        await self._reporter.tell({"event": "held_out", "number": number, "level": level})
        self._reporter.step = lambda: self._runner.done - done, 2 * sum(split.held_out_counts.values())
        for name in names:
            comparison = Comparison(self._spec.name, name, self._spec.base.evals[name].holdout, level)
            figures = await comparison.run(self._runner, before, after, held_out(self._spec, name))
            if figures["unchecked"] and figures["verdict"] == "unclear":
                why = f"could not check {figures['unchecked']} held-out cases: {figures['why_unchecked']}"
                raise Unavailable(f"{why}; run it again, and it goes on from there")
            found.append(comparison.with_differences(figures))
        return number, found

    async def _end(
        self, message: str, text: str | None = None, evidence: Evidence | None = None, proposal: str | None = None
    ) -> None:
        await self._tries.end_search()
        self._reporter.step = None
        await self._reporter.tell(
            Improved(
                event="end",
                agent=self._spec.name,
                proposal=proposal,
                message=message,
                text=text,
                evidence=evidence,
                calls=self._runner.budget.calls,
            )
        )

    def _with_text(self, text: str) -> Spec:
        return self._spec.with_entries(self._spec.entries_with_instructions(text))


def _calls_per_case(cases: Sequence[Case]) -> int:
    return math.ceil(sum(case.model_calls for case in cases) / len(cases))


def _named_model(name: str, own: ModelConfig) -> ModelConfig:
    """A model by its name. One of the agent's own provider is reached as the agent's is."""
    if "$" in name or len(name.split()) != 1:
        raise InvalidInput("a model's name is one word, such as openai:NAME")
    if provider_of(name) != provider_of(own.name):
        return ModelConfig(name=name)
    connection = {key: value for key, value in own.written().items() if key in ("base_url", "api_key", "headers")}
    return ModelConfig(name=name, **connection)
