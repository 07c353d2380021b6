"""A real turn under watch: beside its limits, the agent's health, the journal's entries and the spans."""

import asyncio
import contextlib
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import asdict
from typing import Any

from opentelemetry.trace import Span

from agentsd.agent.revision import Revision
from agentsd.conversation.message import Message, ToolCall
from agentsd.conversation.turn import Turn
from agentsd.conversation.usage import Usage
from agentsd.errors import AgentsdError
from agentsd.governance.governor import Governor
from agentsd.governance.health import HealthMonitor, Looping
from agentsd.governance.limits import TurnLimits
from agentsd.models.base import Asked, OnText, Prompt
from agentsd.registry.handle import AgentHandle
from agentsd.telemetry.events import Event
from agentsd.telemetry.spans import model_attributes, span
from agentsd.tools.tool import error_text
from agentsd.util.text import one_line


class SupervisedTurn(TurnLimits):
    """The limits of a real turn, which also stop it for a suspension or a loop, and put it on record."""

    def __init__(
        self, governor: Governor, health: HealthMonitor, handle: AgentHandle, turn: Turn, max_model_calls: int
    ) -> None:
        super().__init__(governor.budget(handle, turn.owner), max_model_calls, is_counted=turn.is_resumed)
        self._governor = governor
        self._health = health
        self._handle = handle
        self._turn = turn
        self._revision = handle.serving(turn)
        self._model = self._revision.resources.model.name
        self._calls: Counter[str] = Counter()
        self._looping: Looping | None = None

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Admits the turn that the block runs, and puts its end in the journal and in a span."""
        with self._span("invoke_agent", self._handle.name, model_attributes(self._model)) as current:
            try:
                await self._admit_turn()
                async with self._recorded():
                    yield
            finally:
                current.set_attributes({"agentsd.commit": self._revision.commit, **_usage_attributes(self.usage)})

    async def ask(
        self, revision: Revision, prompt: Prompt, on_text: OnText | None, own: Asked | None = None
    ) -> Message:
        """Calls the model, unless the agent is suspended or the turn loops."""
        self.note_revision(revision)
        if self._looping:
            raise self._looping
        self._governor.suspensions.require_active(self._handle)
        names, before = model_attributes((own or revision.resources.model).name), self.usage
        with self._span("chat", names["gen_ai.request.model"], names) as current:
            answer = await super().ask(revision, prompt, on_text, own)
            self._model = answer.model or self._model
            current.set_attributes({**model_attributes(self._model), **_usage_attributes(self.usage, before)})
        return answer

    def note_revision(self, revision: Revision) -> None:
        """From here on the turn is put on record as this revision's."""
        self._revision = revision

    @contextlib.contextmanager
    def admitting(self, call: ToolCall) -> Iterator[None]:
        """Refuses a call while the agent is suspended, or the turn loops."""
        with self._failure_recorded(call):
            try:
                self._governor.suspensions.require_active(self._handle)
                self._require_no_loop(call)
                yield
            except Exception:
                with self._tool_span(call):  # A trace shows a refused call too, and none that only waits.
                    raise

    async def call(self, call: ToolCall, run: Callable[[], Awaitable[object]]) -> object:
        """Runs a tool. The journal gets its name; arguments and results are in the conversation alone."""
        begun, name = time.monotonic(), self._name_of(call)
        with self._failure_recorded(call), self._tool_span(call):
            result = await super().call(call, run)
        self._publish("tool_call", name, tool=name, seconds=_since(begun))
        return result

    @contextlib.contextmanager
    def _failure_recorded(self, call: ToolCall) -> Iterator[None]:
        begun, name = time.monotonic(), self._name_of(call)
        try:
            yield
        except Exception as error:
            cause = one_line(self._governor.scrub(error_text(error)), 200).removeprefix("Error: ")
            self._publish("tool_failed", f"{name}: {cause}", tool=name, seconds=_since(begun))
            raise
        except asyncio.CancelledError:
            self._publish("tool_failed", f"{name}: cancelled; its outcome is unknown", tool=name, seconds=_since(begun))
            raise

    def _tool_span(self, call: ToolCall) -> contextlib.AbstractContextManager[Span]:
        name = self._name_of(call)
        return self._span("execute_tool", name, {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call.id})

    def _name_of(self, call: ToolCall) -> str:
        return one_line(self._governor.scrub(call.name), 64)

    async def _admit_turn(self) -> None:
        await self._governor.suspensions.end_if_lapsed(self._handle)
        try:
            self._governor.suspensions.require_active(self._handle)
            await super()._admit_turn()
        except AgentsdError as error:
            self._publish("turn_refused", str(error))
            raise

    @contextlib.asynccontextmanager
    async def _recorded(self) -> AsyncIterator[None]:
        governor, handle, turn = self._governor, self._handle, self._turn
        begun = time.monotonic()
        try:
            yield
        except AgentsdError as error:
            self._publish_end("turn_failed", str(error), begun)
            if not self._revision.is_past:  # Its failure says nothing of what serves.
                await self._health.after_turn(handle, turn, self._revision.commit, error)
            raise
        except asyncio.CancelledError:
            self._publish_end("turn_failed", "the turn was cancelled", begun)
            raise
        except Exception as error:
            self._publish_end("turn_failed", f"an unexpected {type(error).__name__}", begun)
            raise
        whom = "a user" if turn.owner else f"in {turn.conversation or 'no conversation'}"
        self._publish_end("turn", f"answered {whom}", begun)
        await self._health.after_turn(handle, turn, self._revision.commit, None)
        # A visitor could talk the judge into a verdict, and so stop the agent's triggers for everyone.
        if self._revision.config.mission and turn.conversation and not turn.is_visitors:
            governor.judging.follow_up(governor.missions.after_turn(handle, self._revision, turn.conversation))

    def _require_no_loop(self, call: ToolCall) -> None:
        key = json.dumps([call.name, call.arguments if call.parsed is None else call.parsed], sort_keys=True)
        self._calls[key] += 1
        rules = self._revision.config.health
        if rules and self._calls[key] > rules.max_repeated_tool_calls:
            self._looping = Looping(f"a loop: {call.name} was called {self._calls[key]} times with the same arguments")
            raise self._looping

    def _span(
        self, operation: str, subject: str, attributes: dict[str, Any]
    ) -> contextlib.AbstractContextManager[Span]:
        conversation = self._turn.conversation and self._governor.scrub(self._turn.conversation)
        attributes = {"gen_ai.conversation.id": conversation, **attributes}
        return span(operation, subject, self._handle.name, self._revision.commit, attributes)

    def _publish_end(self, kind: str, message: str, begun: float) -> None:
        self._publish(kind, message, seconds=_since(begun), model=self._model, **asdict(self.usage))

    def _publish(self, kind: str, message: str, **data: Any) -> None:
        where = {"conversation": self._turn.conversation, "turn": self._turn.id, "origin": self._turn.origin}
        self._governor.events.publish(Event(self._handle.name, kind, message, self._revision.commit, where | data))


def _since(begun: float) -> float:
    return round(time.monotonic() - begun, 4)


def _usage_attributes(usage: Usage, before: Usage = Usage()) -> dict[str, int]:  # noqa: B008 - it is frozen
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens - before.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens - before.output_tokens,
    }
