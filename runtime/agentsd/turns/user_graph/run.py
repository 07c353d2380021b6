"""Runs a turn through the agent's own graph, on one revision throughout."""

import asyncio
import contextvars
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentsd.agent.user_graph import UserGraph
from agentsd.conversation.events import GraphEvent
from agentsd.conversation.message import Message
from agentsd.errors import FieldError, TurnError
from agentsd.models.base import Prompt
from agentsd.models.request import GO_ON
from agentsd.models.window import paired
from agentsd.tools.python.wire import GraphMessage, ModelCall, node_of
from agentsd.tools.python.workers.pool import NotStarted
from agentsd.tools.python.workers.process import CodeFailed, WorkerLost
from agentsd.tools.tool import Tool
from agentsd.turns.context import TurnContext
from agentsd.turns.model_call import ask_model, make_prompt, schema_note, typed, window_of, with_schema
from agentsd.turns.tool_call import run_tool
from agentsd.turns.user_graph.log import GraphLog
from agentsd.turns.user_graph.messages import GraphMessages, refusals
from agentsd.util.text import one_line
from agentsd.util.threads import Tasks

log = logging.getLogger(__name__)
_STEPS_FOR_EACH_CALL = 10
_TRIES_FOR_VALID_CALLS = 2


async def run_user_graph(context: TurnContext, graph: UserGraph, messages: Sequence[Message]) -> Message:
    """Runs the graph on the turn's `messages`, and returns the answer. Raises `TurnError` for a fault in the graph."""
    name = context.agent.name
    try:
        await graph.build(context.agent.revision.resources.tools)
    except FieldError as error:
        raise _failed(context, str(error).removeprefix("graph: "), error.at) from None
    try:
        return await _GraphTurn(context, graph, await window_of(context, messages), messages).run()
    except CodeFailed as error:
        log.warning("the graph of %s failed\n%s", name, context.scrub(error.traceback))
        raise _failed(context, str(error), error.at) from None
    except NotStarted as error:
        raise TurnError(f"the graph of {name} did not run: {error}") from None
    except WorkerLost as cause:
        context.ran_tools = True  # Its nodes may have done anything.
        raise TurnError(f"the graph of {name} was cut short, and its outcome is unknown: its worker {cause}") from None


def _failed(context: TurnContext, cause: str, at: tuple[str, int] | None) -> TurnError:
    where = f" at {at[0]}:{at[1]}" if at else ""
    return TurnError(f"the graph of {context.agent.name} failed{where}: {one_line(context.scrub(cause), 500)}")


class _GraphTurn:
    """The graph runs in the worker. Its calls of the model and the tools come back here."""

    def __init__(
        self, context: TurnContext, graph: UserGraph, window: Sequence[Message], begun: Sequence[Message]
    ) -> None:
        self._context = context
        self._graph = graph
        self._source = graph.source(context.agent.revision.resources.tools)
        self._tool_names = {tool["name"] for tool in self._source["tools"]}
        self._messages = GraphMessages()
        self._given = [self._messages.for_graph(message) for message in window]
        self._log = GraphLog(context, self._messages, self._given)
        self._earlier = _direct_calls(begun)
        self._variables = contextvars.copy_context()
        self._tasks = Tasks()
        self._idle = asyncio.timeout(None)
        self._busy = 0
        self._has_ended = False
        self._calls_in: Counter[str] = Counter()
        self._streamed: list[tuple[tuple[tuple[str, ...], int], Message]] = []

    async def run(self) -> Message:
        context, lease = self._context, self._graph.lease
        request = {
            "source": self._source,
            "messages": self._given,
            "turn": context.info().as_dict(),
            "most_steps": _STEPS_FOR_EACH_CALL * context.settings.max_model_calls,
            "wants_events": bool(context.turn.events),
        }
        try:
            async with self._idle:
                self._idle.reschedule(self._deadline())
                await lease.request("run", request, self._deadline, self)
        except TimeoutError:
            if not self._idle.expired():
                raise
            seconds = context.settings.tool_timeout
            raise TurnError(
                f"a node of the graph ran for {seconds:g} seconds without calling the model or a tool"
            ) from None
        finally:
            self._has_ended = True
            await self._tasks.cancel()
        answer = await self._log.finish(self._typed)
        self._stream_the_rest(answer)
        return answer

    async def answer(self, kind: str, body: Any) -> Any:
        """Does what the graph asks, in the turn's context. The clock for an idle graph stops meanwhile."""
        if self._has_ended or self._idle.expired():
            raise TurnError("the turn has ended")
        steps: dict[str, Any] = {"model": self._ask, "tool": self._run_tool, "state": self._log.take_state}
        self._busy += 1
        self._idle.reschedule(None)
        try:
            return await self._tasks.own(steps[kind](body), self._variables.copy())
        finally:
            self._busy -= 1
            if not (self._busy or self._has_ended):
                self._idle.reschedule(self._deadline())

    def notice(self, kind: str, body: Any) -> None:
        """Passes on what a node has written, without known secrets."""
        self._context.emit(GraphEvent, self._context.event_data(body, otherwise=None))

    def _deadline(self) -> float:
        """When the node that runs now will have been idle for too long."""
        return self._idle.when() or asyncio.get_running_loop().time() + self._context.settings.tool_timeout

    async def _ask(self, call: ModelCall) -> GraphMessage:
        context = self._context
        self._calls_in[call["task"]] += 1
        site = node_of(call["task"]), self._calls_in[call["task"]]
        streams = call["may_stream"] and call["is_last"] and site not in self._graph.chatter
        streams = streams and context.agent.output_schema is None
        prompt = self._prompt(call)
        for _ in range(_TRIES_FOR_VALID_CALLS):  # Most graphs would end at an invalid call, without an answer.
            message = await ask_model(context, prompt, streams=streams)
            if streams:
                self._streamed.append((site, message))
                context.end_text(message)
            if not (refused := refusals(message)):
                break
            added = [message, *refused]
            prompt = replace(prompt, messages=[*prompt.messages, *added], turn_length=prompt.turn_length + len(added))
        answer = self._messages.for_graph(message)
        self._log.note_answer(answer, message)
        return answer

    def _prompt(self, call: ModelCall) -> Prompt:
        system = "\n\n".join(each["text"] for each in call["messages"] if each["role"] == "system")
        messages = paired([self._messages.from_graph(it) for it in call["messages"] if it["role"] != "system"])
        offered = self._context.agent.shown_tools  # Fewer than the graph was built with, for a turn with fewer rights.
        tools = [
            offered.get(it["name"]) or Tool.described(it["name"], it.get("description", ""), it.get("parameters", {}))
            for it in call["tools"]
            if it["name"] in offered or it["name"] not in self._tool_names
        ]
        prompt = make_prompt(self._context, system, messages or [Message("user", GO_ON)], tools)
        if (schema := self._context.agent.output_schema) and call["is_last"]:
            prompt = replace(prompt, notes=[*prompt.notes, schema_note(schema)])
        return replace(prompt, must_call=call["must_call"] and bool(tools))

    async def _typed(self, answer: Message) -> Message:
        """The graph's answer, made to fit the output schema. A repair sees the turn's question and that answer."""
        context = self._context
        prompt = make_prompt(context, context.agent.revision.config.instructions, context.turn.request.messages, [])
        return await typed(context, with_schema(context, prompt), answer)

    async def _run_tool(self, asked: tuple[str, str, str | None]) -> str:
        name, arguments, call_id = asked  # It has no id unless a model asked for it.
        # A turn that is taken up again starts the graph afresh, and a node's own call must not run twice.
        if call_id is None and (results := self._earlier.get((name, arguments))):
            return results.pop(0)
        call = await self._log.open_call(name, arguments, call_id)
        self._context.ran_tools = True
        result = await run_tool(self._context, call)
        await self._log.close_call(result)
        self._messages.note_result(result)
        return result.content

    def _stream_the_rest(self, answer: Message) -> None:
        """Sends what the client lacks of the answer, and learns which calls not to stream again."""
        texts = [(site, message.content) for site, message in self._streamed if message.is_answer]
        self._graph.chatter.update(site for site, text in texts if not answer.content.startswith(text))
        sent = texts[-1][1] if texts and answer.content.startswith(texts[-1][1]) else ""
        if rest := answer.content.removeprefix(sent):
            self._context.stream(rest, goes_on=bool(sent))


def _direct_calls(begun: Sequence[Message]) -> dict[tuple[str, str], list[str]]:
    """The results of the calls that nodes made by themselves in an earlier try at this turn."""
    results = {message.tool_call_id: message.content for message in paired(begun)}
    found: dict[tuple[str, str], list[str]] = {}
    for call in (call for message in begun if message.source == "graph" for call in message.tool_calls):
        found.setdefault((call.name, call.arguments), []).append(results[call.id])
    return found
