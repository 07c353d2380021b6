"""Runs checks against a revision, and is the pipeline's gate."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import Literal

from agentsd.agent.revision import Resources, Revision
from agentsd.checks.rehearsal import Rehearsal, given_results
from agentsd.config.schema.checks import CheckConfig, Expectation, listed
from agentsd.config.spec import Spec
from agentsd.conversation.message import Message
from agentsd.conversation.user import User
from agentsd.errors import AgentsdError, FieldError, ProviderError, TurnError, Unreachable
from agentsd.history.baseline import Baseline
from agentsd.history.ledger import Ledger
from agentsd.meta_tools.caller import AgentServices
from agentsd.models.judge import NoVerdict, judge
from agentsd.registry.handle import AgentHandle, ServingState
from agentsd.util.shapes import TypedDict
from agentsd.util.text import one_line

State = Literal["passed", "failed", "error"]


class CheckResult(TypedDict):
    """How one check went."""

    event: Literal["result"]
    agent: str
    check: str
    state: State
    """`error` if it could not be checked."""
    reason: str
    passed: int
    """How many of the `runs` passed."""
    runs: int
    seconds: float


def stand_in(spec: Spec, commit: str, resources: Resources) -> AgentHandle:
    """A handle for a revision that does not serve."""
    revision = Revision(spec, resources, commit, 0, rolled_back=False)
    return AgentHandle(spec.name, ServingState(Baseline(spec, commit, Ledger()), revision))


class CheckRunner:
    """Runs checks as rehearsed conversations."""

    def __init__(self, services: AgentServices) -> None:
        self._services = services

    async def gate(self, spec: Spec, resources: Resources) -> None:
        """Runs a candidate's checks. Raises `FieldError` if one fails, or `Unreachable` if one could not be run."""
        handle, unchecked = stand_in(spec, "candidate", resources), None
        async with aclosing(self.results(handle.serving(), handle, spec.base.checks)) as results:
            async for result in results:
                check, reason = result["check"], result["reason"]
                if result["state"] == "failed":
                    raise FieldError(("checks", check), f"the check {check} failed: {reason}")
                if result["state"] == "error" and not unchecked:
                    unchecked = Unreachable(("checks", check), f"could not check {check}: {reason}")
        if unchecked:
            raise unchecked

    async def results(
        self, revision: Revision, payer: AgentHandle, checks: Mapping[str, CheckConfig]
    ) -> AsyncGenerator[CheckResult, None]:
        """Runs checks side by side, and gives each result as it comes."""
        room = asyncio.Semaphore(self._services.settings.max_parallel_checks)
        tasks = [asyncio.create_task(self._check(revision, payer, name, check, room)) for name, check in checks.items()]
        try:
            for result in asyncio.as_completed(tasks):
                yield await result
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _check(
        self, revision: Revision, payer: AgentHandle, name: str, check: CheckConfig, room: asyncio.Semaphore
    ) -> CheckResult:
        begun = time.monotonic()
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._once(revision, payer, check, room)) for _ in range(check.repeat)]
        runs = [task.result() for task in tasks]
        failed, errors = ([why for state, why in runs if state == wanted] for wanted in ("failed", "error"))
        passed = len(runs) - len(failed) - len(errors)
        state: State = "failed" if len(runs) - len(failed) < check.passes_needed else "error"
        state = "passed" if passed >= check.passes_needed else state
        reason = "" if state == "passed" else (failed if state == "failed" else errors)[0]
        if reason and check.repeat > 1:
            reason = f"{passed} of {check.repeat} runs passed, and {check.passes_needed} must; in one, {reason}"
        reason = one_line(self._services.governor.scrub(reason), 500)
        return CheckResult(
            event="result",
            agent=revision.spec.name,
            check=name,
            state=state,
            reason=reason,
            passed=passed,
            runs=len(runs),
            seconds=round(time.monotonic() - begun, 3),
        )

    async def _once(
        self, revision: Revision, payer: AgentHandle, check: CheckConfig, room: asyncio.Semaphore
    ) -> tuple[State, str]:
        user = User.of(check.user) if check.user else None
        rehearsal = Rehearsal(self._services, revision, payer, given_results(check.tool_results), user=user)
        seconds = self._services.settings.check_timeout
        try:
            async with room, asyncio.timeout(seconds):
                for name, server in revision.resources.toolbox.servers.items():
                    await server.tried.wait()
                    if server.error and not server.listed:
                        return "error", f"the MCP server {name} is down, so its tools are unknown"
                for text in listed(check.say):
                    await rehearsal.say(Message("user", text))
                fault = next(_faults(check.expect, rehearsal.messages, self._services.governor.scrub), None)
                for rubric in () if fault else listed(check.expect.judge):
                    ask = partial(rehearsal.budget.ask, revision.resources.model)
                    verdict = await judge(ask, rubric, rehearsal.messages)
                    if not verdict.met:
                        return "failed", f"the judge said no: {verdict.reason}"
        except TimeoutError:
            return "error", f"it took longer than {seconds:g} seconds"
        except AgentsdError as error:
            # A turn that never ends is the revision's fault. An outage or a spent budget says nothing about it.
            own_fault = isinstance(error, TurnError) and not isinstance(error, ProviderError | NoVerdict)
            return "failed" if own_fault else "error", str(error)
        return ("failed", fault) if fault else ("passed", "")


def _faults(expect: Expectation, messages: Sequence[Message], scrub: Callable[[str], str]) -> Iterator[str]:
    reply, called = messages[-1].content, {call.name for message in messages for call in message.tool_calls}
    said = f"; it was: {one_line(scrub(reply), 200)}"
    yield from (f"the reply does not contain {text!r}{said}" for text in listed(expect.contains) if text not in reply)
    yield from (f"the reply contains {text!r}{said}" for text in listed(expect.not_contains) if text in reply)
    yield from (f"the reply does not match {it!r}{said}" for it in listed(expect.matches) if not re.search(it, reply))
    yield from (f"{tool} was not called" for tool in listed(expect.calls_tool) if tool not in called)
    yield from (f"{tool} was called" for tool in listed(expect.never_calls) if tool in called)
