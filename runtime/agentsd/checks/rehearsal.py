"""A conversation on the real model that leaves no trace but its cost."""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentsd.agent.revision import Revision
from agentsd.conversation.events import TurnEnded, TurnEvents
from agentsd.conversation.graph_state import GraphState
from agentsd.conversation.message import Message
from agentsd.conversation.reply import Reply
from agentsd.conversation.request import TurnRequest
from agentsd.conversation.turn import Turn
from agentsd.conversation.user import User
from agentsd.governance.budget import Budget
from agentsd.governance.limits import TurnLimits
from agentsd.meta_tools.caller import AgentServices, Caller
from agentsd.meta_tools.catalogue import CATALOGUE
from agentsd.models.base import Asked, OnText, Prompt
from agentsd.registry.handle import AgentHandle
from agentsd.store.items import ScratchItems
from agentsd.store.memory import ScratchMemory
from agentsd.tools.isolation import ToolRunner
from agentsd.tools.tool import Tool, ToolError
from agentsd.turns.answering import answer_turn
from agentsd.turns.context import TurnContext
from agentsd.turns.serving import ServingAgent
from agentsd.turns.tool_rules import RuledCall
from agentsd.turns.transcript import ScratchTranscript

Answers = Callable[[str, dict[str, Any]], str | None]
"""The result of a call by tool and arguments, if one is given."""

_ANY = {"type": "object", "properties": {}, "additionalProperties": True}  # No page is there to describe its tools.
_HARMLESS = {tool.name for tool in CATALOGUE if not tool.changes_config}


class _RehearsalLimits(TurnLimits):
    async def ask(
        self, revision: Revision, prompt: Prompt, on_text: OnText | None, own: Asked | None = None
    ) -> Message:
        if self.budget_error:
            raise self.budget_error  # What the model says after a refused call proves nothing.
        return await super().ask(revision, prompt, on_text, own)


class Rehearsal:
    """A conversation that takes a real turn's steps, with scratch memory and state, and tools that change nothing."""

    def __init__(
        self,
        services: AgentServices,
        handle: AgentHandle,
        budget: Budget,
        answers: Answers,
        history: Sequence[Message] = (),
        user: User | None = None,
        state: GraphState | None = None,
    ) -> None:
        """The conversation is with what `handle` serves, and `budget` pays for it."""
        self._services = replace(
            services, memory=ScratchMemory(), items=ScratchItems(), operations=None, past_revisions=None
        )
        self._revision = handle.serving()
        self._handle = handle
        self._answers = answers
        self._user = user
        self._tool_runner = ToolRunner(services.settings.tool_timeout, services.settings.max_stuck_calls)
        self._budget = budget
        self.messages = [*history]
        self.state = state or GraphState()

    async def say(self, *messages: Message, speaker: User | None = None) -> Reply:
        """Rehearses one turn. With a `speaker` it is that user's, in a shared conversation."""
        return (await self.take_turn(messages, speaker=speaker)).reply

    async def take_turn(
        self, messages: Sequence[Message], *, speaker: User | None = None, events: TurnEvents | None = None
    ) -> TurnEnded:
        """As `say`, with the turn's events and its whole end."""
        tools = [{"name": name, "description": "", "parameters": _ANY} for name in self._revision.config.client_tools]
        request = TurnRequest(messages, "rehearsal", user=speaker or self._user, client_tools=tools)
        turn = Turn(request, events, is_shared=bool(speaker))
        transcript = ScratchTranscript(self.messages, state=self.state)
        caller = Caller(self._services, self._handle, self._revision, turn)
        limits = _RehearsalLimits(self._budget, self._services.settings.max_model_calls)
        with contextlib.closing(ServingAgent(caller, lambda _: [], _ask_nobody, self._staged)) as agent:
            try:
                return await answer_turn(TurnContext(turn, agent, transcript, limits, self._tool_runner))
            finally:
                self.messages += transcript.turn
                self.state = transcript.state

    def _staged(self, tool: Tool) -> Tool:
        config = self._revision.config
        own = config.tools.get(tool.name)
        is_sandboxed = bool(own and own.code and config.open_mode.sandbox_custom_tools)
        may_run = not tool.is_graphs_own and (tool.is_harmless or tool.name in _HARMLESS or is_sandboxed)

        async def run(arguments: dict[str, Any]) -> Any:
            if (given := self._answers(tool.name, arguments)) is not None:
                return given
            if may_run:
                return await tool.run(arguments)
            raise ToolError(f"{tool.name} does not run in a rehearsal, and no result is given for it")

        return replace(tool, run=run, is_clients=False)


async def _ask_nobody(agent: ServingAgent, call: RuledCall) -> None:
    """The call is not stored."""


def given_results(results: Mapping[str, Any]) -> Answers:
    """Answers each call from a check's `tool_results`."""
    texts = {name: it if isinstance(it, str) else json.dumps(it, ensure_ascii=False) for name, it in results.items()}
    return lambda name, _: texts.get(name)
