"""Runs a turn through the agent's own graph, on one revision throughout."""

import asyncio
import contextvars
import logging
import traceback
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, SystemMessage, convert_to_messages

from agentsd.agent.current import CURRENT_TURN
from agentsd.agent.graph_adapters import RUNNING_TURN, ModelCall
from agentsd.agent.user_graph import BuiltGraph, UserGraph
from agentsd.conversation.events import GraphEvent
from agentsd.conversation.message import Message
from agentsd.errors import AgentsdError, TurnError
from agentsd.models.base import Prompt
from agentsd.models.request import GO_ON
from agentsd.models.window import paired
from agentsd.tools.python.packages import LoadError
from agentsd.tools.tool import Tool, as_text
from agentsd.turns.context import TurnContext
from agentsd.turns.model_call import ask_model, make_prompt, schema_note, typed, window_of, with_schema
from agentsd.turns.tool_call import run_tool
from agentsd.turns.user_graph.log import GraphLog
from agentsd.turns.user_graph.messages import GraphMessages, refusals
from agentsd.util.side_loop import on_side_loop
from agentsd.util.text import one_line
from agentsd.util.threads import Tasks

T = TypeVar("T")
log = logging.getLogger(__name__)
_STEPS_FOR_EACH_CALL = 10
_TRIES_FOR_VALID_CALLS = 2
_NO_JSON = "[a value that can't be given as JSON]"


async def run_user_graph(context: TurnContext, graph: UserGraph, messages: Sequence[Message]) -> Message:
    """Runs the graph on the turn's `messages`, and returns the answer. Raises `TurnError` for a fault in the graph."""
    try:
        built = await graph.compiled(context.agent.revision.resources.tools)
        return await _GraphTurn(context, built, await window_of(context, messages), messages).run()
    except AgentsdError:
        raise
    except Exception as error:  # noqa: BLE001 - a graph is anyone's code
        name, package = context.agent.name, graph.package
        log.warning("the graph of %s failed\n%s", name, context.scrub(traceback.format_exc().rstrip()))
        cause, at = (
            (str(error), error.at)
            if isinstance(error, LoadError)
            else (package.describe(error), package.place_of(error))
        )
        where = f" at {at[0]}:{at[1]}" if at else ""
        raise TurnError(f"the graph of {name} failed{where}: {one_line(context.scrub(cause), 500)}") from None


class _GraphTurn:
    """The graph runs on the side loop. Its calls of the model and the tools come back here, to the turn's loop."""

    def __init__(
        self, context: TurnContext, built: BuiltGraph, window: Sequence[Message], begun: Sequence[Message]
    ) -> None:
        self._context = context
        self._built = built
        self._messages = GraphMessages()
        self._given = [self._messages.for_graph(message) for message in window]
        self._log = GraphLog(context, self._messages, self._given)
        self._earlier = _direct_calls(begun)
        self._loop = asyncio.get_running_loop()
        self._variables = contextvars.copy_context()
        self._tasks = Tasks()
        self._idle = asyncio.timeout(context.settings.tool_timeout)
        self._busy = 0
        self._has_ended = False
        self._calls_in: Counter[str] = Counter()
        self._streamed: list[tuple[tuple[tuple[str, ...], int], Message]] = []

    async def run(self) -> Message:
        try:
            async with self._idle:
                await on_side_loop(self._drive())
        except TimeoutError:
            if not self._idle.expired():
                raise
            seconds = self._context.settings.tool_timeout
            raise TurnError(
                f"a node of the graph ran for {seconds:g} seconds without calling the model or a tool"
            ) from None
        finally:
            self._has_ended = True
            await self._tasks.cancel()
        answer = await self._log.finish(self._typed)
        self._stream_the_rest(answer)
        return answer

    def ask(self, call: ModelCall) -> Future[AIMessage]:
        return self._submit(partial(self._ask, call))

    def run_tool(self, name: str, arguments: dict[str, Any], call_id: str | None) -> Future[str]:
        return self._submit(partial(self._run_tool, name, arguments, call_id))

    async def _drive(self) -> None:
        RUNNING_TURN.set(self)
        CURRENT_TURN.set(self._context.info())
        config: Any = {"recursion_limit": _STEPS_FOR_EACH_CALL * self._context.settings.max_model_calls}
        config["configurable"] = self._context.info().configurable
        # Without `subgraphs`, what the nodes of a subgraph write would be lost.
        parts: AsyncIterator[Any] = self._built.graph.astream(
            {"messages": list(self._given)}, config, stream_mode=["values", "custom"], subgraphs=True
        )
        async for subgraph, mode, data in parts:
            if mode == "custom":
                self._emit(data)
            elif subgraph:  # Its state is its own affair, and may be of any type.
                continue
            elif "__interrupt__" in data:
                raise TurnError("the graph called interrupt(), which needs a checkpointer, and so can't be used here")
            else:
                messages = convert_to_messages(data.get("messages", ()))
                await asyncio.wrap_future(self._submit(partial(self._log.take_state, messages)))

    def _emit(self, data: object) -> None:
        """Passes on what a node has written, as JSON data and without known secrets."""
        if self._context.turn.events:
            plain = self._context.event_data(data, otherwise=_NO_JSON)
            self._loop.call_soon_threadsafe(self._context.emit, GraphEvent, plain)

    def _submit(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        """Runs work on the turn's loop and in its context. The clock for an idle graph stops meanwhile."""

        async def watched() -> T:
            if self._has_ended or self._idle.expired():
                raise TurnError("the turn has ended")
            self._busy += 1
            self._idle.reschedule(None)
            try:
                return await self._tasks.own(work())
            finally:
                self._busy -= 1
                if not (self._busy or self._has_ended):
                    self._idle.reschedule(self._loop.time() + self._context.settings.tool_timeout)

        return self._variables.copy().run(asyncio.run_coroutine_threadsafe, watched(), self._loop)

    async def _ask(self, call: ModelCall) -> AIMessage:
        context = self._context
        node = self._node(call)
        self._calls_in[call.task] += 1
        site = node, self._calls_in[call.task]
        streams = call.may_stream and node in self._built.last_nodes and site not in self._built.chatter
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
        assert isinstance(answer, AIMessage)
        self._log.note_answer(answer, message)
        return answer

    def _prompt(self, call: ModelCall) -> Prompt:
        system = "\n\n".join(str(each.text) for each in call.messages if isinstance(each, SystemMessage))
        messages = paired([self._messages.from_graph(it) for it in call.messages if not isinstance(it, SystemMessage)])
        offered = self._context.agent.shown_tools  # Fewer than the graph was built with, for a turn with fewer rights.
        tools = [
            offered.get(it["name"]) or Tool.described(it["name"], it.get("description", ""), it.get("parameters", {}))
            for it in call.tools
            if it["name"] in offered or it["name"] not in self._built.tool_names
        ]
        prompt = make_prompt(self._context, system, messages or [Message("user", GO_ON)], tools)
        if (schema := self._context.agent.output_schema) and self._node(call) in self._built.last_nodes:
            prompt = replace(prompt, notes=[*prompt.notes, schema_note(schema)])
        return replace(prompt, must_call=call.must_call and bool(tools))

    @staticmethod
    def _node(call: ModelCall) -> tuple[str, ...]:
        return tuple(part.partition(":")[0] for part in call.task.split("|") if ":" in part)

    async def _typed(self, answer: Message) -> Message:
        """The graph's answer, made to fit the output schema. A repair sees the turn's question and that answer."""
        context = self._context
        prompt = make_prompt(context, context.agent.revision.config.instructions, context.turn.request.messages, [])
        return await typed(context, with_schema(context, prompt), answer)

    async def _run_tool(self, name: str, arguments: dict[str, Any], call_id: str | None) -> str:
        # A turn that is taken up again starts the graph afresh, and a node's own call must not run twice.
        if call_id is None and (results := self._earlier.get((name, as_text(arguments)))):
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
        self._built.chatter.update(site for site, text in texts if not answer.content.startswith(text))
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
