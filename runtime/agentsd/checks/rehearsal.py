"""A conversation on the real model that leaves no trace but its cost."""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentsd.agent.revision import Revision
from agentsd.config.variables import Environment
from agentsd.conversation.message import Message
from agentsd.conversation.turn import Reply, Turn
from agentsd.conversation.user import User
from agentsd.governance.governor import Governor
from agentsd.governance.limits import TurnLimits
from agentsd.meta_tools.caller import Caller
from agentsd.meta_tools.catalogue import CATALOGUE
from agentsd.models.base import OnText, Prompt
from agentsd.registry.handle import AgentHandle
from agentsd.search.service import Search
from agentsd.settings import Settings
from agentsd.store.memory import ScratchMemory
from agentsd.store.store import Store
from agentsd.tools.isolation import ToolRunner
from agentsd.tools.tool import Tool, ToolError
from agentsd.turns.answering import answer_turn
from agentsd.turns.context import TurnContext
from agentsd.turns.serving import ServingAgent
from agentsd.turns.tool_rules import RuledCall
from agentsd.turns.transcript import ScratchTranscript
from agentsd.turns.waiting_calls import PENDING

Answers = Callable[[str, dict[str, Any]], str | None]
"""The result of a call by tool and arguments, if one is given."""

_HARMLESS = {tool.name for tool in CATALOGUE if not tool.changes_config}


@dataclass(frozen=True)
class RehearsalServices:
    """What rehearsals borrow from the real thing."""

    settings: Settings
    environment: Environment
    store: Store
    governor: Governor
    search: Search


class _RehearsalLimits(TurnLimits):
    async def ask(self, revision: Revision, prompt: Prompt, on_text: OnText | None) -> Message:
        if self.budget_error:
            raise self.budget_error  # What the model says after a refused call proves nothing.
        return await super().ask(revision, prompt, on_text)


class Rehearsal:
    """A conversation that goes through the real turn's graph, with scratch memory and tools that change nothing."""

    def __init__(
        self,
        services: RehearsalServices,
        revision: Revision,
        handle: AgentHandle,
        answers: Answers,
        history: Sequence[Message] = (),
        user: User | None = None,
    ) -> None:
        """The budget of `handle` pays for the conversation."""
        self._services = services
        self._revision = revision
        self._handle = handle
        self._answers = answers
        self._user = user
        self._memory = ScratchMemory()
        self._tool_runner = ToolRunner(services.settings.tool_timeout, services.settings.max_stuck_calls)
        self.budget = services.governor.budget(handle)
        self.messages = [*history]

    async def say(self, *messages: Message, speaker: str | None = None) -> Reply:
        """One turn. With a `speaker` it is that user's, in a shared conversation."""
        services, settings = self._services, self._services.settings
        turn = Turn(messages, "rehearsal", user=self._user)
        turn = replace(turn, user=User(speaker), is_shared=True) if speaker else turn
        caller = Caller(
            self._handle,
            self._revision,
            turn,
            None,
            settings,
            self._memory,
            services.governor,
            services.store,
            services.search,
        )
        transcript = ScratchTranscript(self.messages)
        limits = _RehearsalLimits(self.budget, settings.max_model_calls)
        with contextlib.closing(
            ServingAgent(caller, services.store.context(self._handle.name), lambda _: [], _held, self._staged)
        ) as agent:
            context = TurnContext(
                turn,
                agent,
                transcript,
                limits,
                self._tool_runner,
                settings,
                services.environment.scrub,
                services.store.images,
            )
            try:
                return await answer_turn(context)
            finally:
                self.messages += transcript.turn

    def _staged(self, tool: Tool) -> Tool:
        config = self._revision.config
        own = config.tools.get(tool.name)
        may_run = (
            tool.is_harmless
            or tool.name in _HARMLESS
            or bool(own and own.code and config.open_mode.sandbox_custom_tools)
        )

        async def run(arguments: dict[str, Any]) -> Any:
            if (given := self._answers(tool.name, arguments)) is not None:
                return given
            if may_run:
                return await tool.run(arguments)
            raise ToolError(f"{tool.name} does not run in a rehearsal, and no result is given for it")

        return replace(tool, run=run)


async def _held(agent: ServingAgent, call: RuledCall) -> str:
    return PENDING.format(f"the call of {call.tool.name}")


def given_results(results: Mapping[str, Any]) -> Answers:
    """Answers each call from a check's `tool_results`."""
    texts = {name: it if isinstance(it, str) else json.dumps(it, ensure_ascii=False) for name, it in results.items()}
    return lambda name, _: texts.get(name)
