"""Runs checks against a revision."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from functools import partial
from typing import Literal, NamedTuple

from agentsd.checks.expectations import Miss, misses
from agentsd.checks.rehearsal import Rehearsal, given_results
from agentsd.config.schema.checks import CheckConfig, listed
from agentsd.conversation.message import Message
from agentsd.conversation.usage import Usage
from agentsd.conversation.user import User
from agentsd.errors import AgentsdError, ProviderError, TurnError
from agentsd.governance.budget import Budget
from agentsd.meta_tools.caller import AgentServices
from agentsd.models.base import Asked
from agentsd.models.judge import NoVerdict, judge
from agentsd.registry.handle import AgentHandle
from agentsd.util.text import cut, one_line

State = Literal["passed", "failed", "error"]
_REPLY_CHARS = 4000


class Checked(NamedTuple):
    """How a check or a case went. Its texts are those of one run, and hold no secret."""

    state: State
    reason: str = ""
    hint: str = ""  # the reason, for an agent
    reply: str = ""
    passed: int = 0  # how many of its runs did
    seconds: float = 0  # for one run, without the judge
    cost: float | None = 0  # likewise


class CheckRunner:
    """Runs checks as rehearsed conversations, a few side by side."""

    def __init__(self, services: AgentServices, judge_model: Asked, budget: Budget) -> None:
        self._services = services
        self._judge_model = judge_model
        self._budget = budget
        self._room = asyncio.Semaphore(services.settings.max_parallel_checks)

    async def results(
        self, handle: AgentHandle, checks: Mapping[str, CheckConfig]
    ) -> AsyncGenerator[tuple[str, Checked], None]:
        """Runs checks on what `handle` serves, and gives each name and result as it comes."""

        async def named(name: str) -> tuple[str, Checked]:
            return name, await self.run(handle, checks[name])

        tasks = [asyncio.create_task(named(name)) for name in checks]
        try:
            for result in asyncio.as_completed(tasks):
                yield await result
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def run(self, handle: AgentHandle, check: CheckConfig) -> Checked:
        """Runs one check, with its repeats."""
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._once(handle, check)) for _ in range(check.repeat)]
        runs, needed = [task.result() for task in tasks], check.passes_needed
        passed, failed = (sum(run.state == state for run in runs) for state in ("passed", "failed"))
        state = "passed" if passed >= needed else "failed" if len(runs) - failed < needed else "error"
        shown, scrub = next(run for run in runs if run.state == state), self._services.governor.scrub
        share = f"{passed} of {len(runs)} runs passed, and {needed} must; in one, " * (len(runs) > 1)
        reason, hint = (text and one_line(scrub(share + text), 500) for text in (shown.reason, shown.hint))
        reply = cut(scrub(shown.reply), _REPLY_CHARS)
        return shown._replace(reason=reason, hint=hint, reply=reply, passed=passed)

    async def _once(self, handle: AgentHandle, check: CheckConfig) -> Checked:
        user, limit = User.of(check.user) if check.user else None, self._services.settings.check_timeout
        async with self._room:
            rehearsal = Rehearsal(self._services, handle, self._budget, given_results(check.tool_results), user=user)
            usage, begun = Usage(), time.monotonic()
            try:
                async with asyncio.timeout(limit):
                    if server := await _server_without_tools(handle):
                        return _unchecked(f"the MCP server {server} is down, so its tools are unknown")
                    for text in listed(check.say):
                        usage += (await rehearsal.say(Message("user", text))).usage
                    seconds = time.monotonic() - begun
                    miss = await self._first_miss(check, rehearsal.messages)
            except TimeoutError:
                return _unchecked(f"it took longer than {limit:g} seconds")
            except AgentsdError as error:
                # A turn that never ends is the revision's fault. An outage or a spent budget says nothing about it.
                if isinstance(error, TurnError) and not isinstance(error, ProviderError | NoVerdict):
                    return Checked("failed", str(error), str(error), seconds=time.monotonic() - begun, cost=usage.cost)
                return _unchecked(str(error), "the judge gave no verdict" if isinstance(error, NoVerdict) else "")
        done = Checked("passed", reply=rehearsal.messages[-1].content, seconds=seconds, cost=usage.cost)
        return done._replace(state="failed", reason=miss.reason, hint=miss.hint) if miss else done

    async def _first_miss(self, check: CheckConfig, messages: list[Message]) -> Miss | None:
        quoted = one_line(self._services.governor.scrub(messages[-1].content), 200)
        if miss := next(misses(check.expect, messages, quoted), None):
            return miss
        for rubric in listed(check.expect.judge):
            verdict = await judge(partial(self._budget.ask, self._judge_model), rubric, messages)
            if not verdict.met:
                return Miss(f"the judge said no: {verdict.reason}", f"the judge said no; the reply was: {quoted}")
        return None


def _unchecked(reason: str, hint: str = "") -> Checked:
    return Checked("error", reason, hint or reason)


async def _server_without_tools(handle: AgentHandle) -> str | None:
    for name, server in handle.serving().resources.toolbox.servers.items():
        await server.tried.wait()
        if server.error and not server.listed:
            return name
    return None
