"""Answers the requests of a running graph: its calls of the model, the tools and the store."""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentsd.agent.user_graph import UserGraph
from agentsd.conversation.events import GraphEvent
from agentsd.conversation.message import Message
from agentsd.errors import TurnError
from agentsd.models.base import Prompt
from agentsd.models.request import GO_ON
from agentsd.models.window import paired
from agentsd.tools.python.wire import (
    WAITS,
    CallSite,
    GraphMessage,
    ModelCall,
    OwnModelCall,
    OwnModelEnd,
    Progress,
    RunRequest,
    RunResult,
    ToolRequest,
    node_of,
)
from agentsd.tools.tool import Tool
from agentsd.turns.context import TurnContext
from agentsd.turns.model_call import ask_model, make_prompt, schema_note
from agentsd.turns.tool_call import run_tool
from agentsd.turns.user_graph.log import GraphLog
from agentsd.turns.user_graph.messages import GraphMessages, refusals
from agentsd.turns.user_graph.own_calls import OwnCalls
from agentsd.turns.user_graph.store import use_store
from agentsd.util.text import well_formed
from agentsd.util.threads import Tasks, in_thread

_TRIES_FOR_VALID_CALLS = 2
_Site = tuple[tuple[str, ...], int]  # a node, and the number of a model call in it


class GraphCalls:
    """The graph runs in the worker, and its calls come back here. `begun` is what an earlier try has stored."""

    def __init__(
        self, context: TurnContext, graph: UserGraph, messages: GraphMessages, log: GraphLog, begun: Sequence[Message]
    ) -> None:
        self._context, self._graph, self._messages, self._log = context, graph, messages, log
        self.own = OwnCalls(context, graph, log)
        self._begun = begun
        self._variables = contextvars.copy_context()
        self._tasks = Tasks()
        self._idle = asyncio.timeout(None)
        self._busy = 0
        self._has_ended = False
        self._calls_in: Counter[str] = Counter()
        self._streaming: dict[str, _Site] = {}  # the one of the graph's own calls that streams, by its id
        self._pieces = ""  # of that call's reply. A model that can't stream sends none.
        self._streamed: list[tuple[_Site, Message]] = []
        self.has_shown = False  # The client or the store has had something of this run.

    async def run(self, request: RunRequest) -> RunResult:
        """Has the worker run the graph. Raises what a lease's request does, or `TurnError` for a node that hangs."""
        self._tool_names = {tool["name"] for tool in request["source"]["tools"]}
        self._earlier = _earlier_results(self._begun, by_id=request["checkpoints"] is not None)
        try:
            async with self._idle:
                self._idle.reschedule(self._deadline())
                result: RunResult = await self._graph.lease.request("run", request, self._deadline, self)
        except TimeoutError:
            if not self._idle.expired():
                raise
            what = "a model of the graph took" if self.own.models_running else "a node of the graph ran for"
            without = "" if self.own.models_running else " without calling the model or a tool"
            raise TurnError(f"{what} {self._patience():g} seconds{without}") from None
        finally:
            self._has_ended = True
            await self._tasks.cancel()
            await self.own.close()
        return result

    async def answer(self, kind: str, body: Any) -> Any:
        """Does what the graph asks, in the turn's context. The clock for an idle graph stops meanwhile."""
        if self._has_ended or self._idle.expired():
            raise TurnError("the turn has ended")
        if kind == "store":
            self.has_shown = self.has_shown or body[0] == "put"
            return await self._tasks.own(use_store(self._context, body), self._variables.copy())
        self._busy += 1
        self._idle.reschedule(None)
        try:
            return await self._tasks.own(self._step(kind, *body), self._variables.copy())
        finally:
            self._busy -= 1
            if not (self._busy or self._has_ended):
                self._idle.reschedule(self._deadline())

    def notice(self, kind: str, body: Any) -> None:
        """Passes on a piece of an own model's reply, or what a node has written, without known secrets."""
        if kind == "text":
            self._pieces += well_formed(body)
            self._context.stream(well_formed(body))
        else:
            self._context.emit(GraphEvent, self._context.event_data(body, otherwise=None))

    def stream_the_rest(self, answer: Message) -> None:
        """Sends what the client lacks of the answer, and learns which calls not to stream again."""
        texts = [(site, message.content) for site, message in self._streamed if message.is_answer]
        self._graph.chatter.update(site for site, text in texts if not answer.content.startswith(text))
        sent = texts[-1][1] if texts and answer.content.startswith(texts[-1][1]) else ""
        if rest := answer.content.removeprefix(sent):
            self._context.stream(rest, goes_on=bool(sent))

    async def _step(self, kind: str, progress: Progress | None, body: Any) -> Any:
        if progress:
            await self._log.take_progress(progress)
        if kind in ("tool", "own_tool"):  # Its stored call carries the state.
            return self._earlier_result(body) or await (self._tool if kind == "tool" else self.own.begin_tool)(body)
        if progress and "checkpoints" in progress:
            await self._log.save_state()
        steps: dict[str, Any] = {
            "model": self._ask,
            "own_model": self._begin_own_model,
            "own_model_ended": self._end_own_model,
            "own_tool_ended": self.own.end_tool,
        }
        return await steps[kind](body) if kind in steps else None

    def _patience(self) -> float:
        settings = self._context.settings
        return max(settings.model_timeout, settings.tool_timeout) if self.own.models_running else settings.tool_timeout

    def _deadline(self) -> float:
        """When the node that runs now will have been idle for too long."""
        return self._idle.when() or asyncio.get_running_loop().time() + self._patience()

    def _streaming_site(self, call: CallSite) -> _Site | None:
        """Where a call is made, if its text may be the answer."""
        self._calls_in[call["task"]] += 1
        site = node_of(call["task"]), self._calls_in[call["task"]]
        streams = call["may_stream"] and call["is_last"] and site not in self._graph.chatter
        if not streams or self._context.agent.output_schema is not None:
            return None
        self.has_shown = self.has_shown or bool(self._context.turn.events)
        return site

    def _note_streamed(self, site: _Site | None, message: Message) -> None:
        if site:
            self._streamed.append((site, message))
            self._context.end_text(message)

    async def _ask(self, call: ModelCall) -> GraphMessage:
        site = None if call["output_schema"] else self._streaming_site(call)
        has_images = any(not isinstance(each, str) and "images" in each for each in call["messages"])
        prompt = await in_thread(self._prompt, call) if has_images else self._prompt(call)
        for _ in range(_TRIES_FOR_VALID_CALLS):  # Most graphs would end at an invalid call, without an answer.
            message = await ask_model(self._context, prompt, streams=bool(site))
            self._note_streamed(site, message)
            if not (refused := refusals(message)):
                break
            added = [message, *refused]
            prompt = replace(prompt, messages=[*prompt.messages, *added], turn_length=prompt.turn_length + len(added))
        answer = self._messages.answer_for_graph(message)
        self._note_answer(answer)
        return answer

    def _note_answer(self, answer: GraphMessage) -> None:
        self._log.note_answer(answer)
        for call in answer.get("calls", ()):  # Some providers give each reply's calls the same ids.
            self._earlier.pop(call["id"], None)

    def _prompt(self, call: ModelCall) -> Prompt:
        given = [(each, self._messages.spelt_out(each)) for each in call["messages"]]
        system = "\n\n".join(each["text"] for _, each in given if each["role"] == "system")
        messages = paired([self._messages.for_model(it) for it, each in given if each["role"] != "system"])
        offered = self._context.agent.shown_tools  # Fewer than the graph was built with, for a turn with fewer rights.
        tools = [
            offered.get(it["name"]) or Tool.described(it["name"], it.get("description", ""), it.get("parameters", {}))
            for it in call["tools"]
            if it["name"] in offered or it["name"] not in self._tool_names
        ]
        prompt = make_prompt(self._context, system, messages or [Message("user", GO_ON)], tools)
        if schema := call["output_schema"] or (call["is_last"] and self._context.agent.output_schema):
            prompt = replace(prompt, notes=[*prompt.notes, schema_note(schema)])
        return replace(prompt, must_call=call["must_call"] and bool(tools), output_schema=call["output_schema"])

    async def _begin_own_model(self, call: OwnModelCall) -> bool:
        """True if the worker is to send the reply's pieces."""
        await self.own.begin_model(call)
        if not self._streaming and (site := self._streaming_site(call)):  # The pieces of two would mingle.
            self._streaming[call["id"]] = site
        return call["id"] in self._streaming

    async def _end_own_model(self, end: OwnModelEnd) -> None:
        site, answer = self._streaming.pop(end["id"], None), await self.own.end_model(end)
        if answer:
            self._note_streamed(site, replace(answer, content=self._pieces) if site else answer)
            self._messages.for_graph(answer, end["message"]["id"] or "")
            self._note_answer(end["message"])
        self._pieces = "" if site else self._pieces

    def _earlier_result(self, request: ToolRequest) -> list[str] | None:
        """The id and the text of a call's result, if an earlier try at this turn has made the call."""
        results = self._earlier.get(request["call_id"] or (request["name"], request["arguments"]))
        return results.pop(0) if results else None

    async def _tool(self, request: ToolRequest) -> list[str]:
        call = await self._log.open_call(request)
        self._context.ran_tools = True
        result = await run_tool(self._context, call, request["key"])
        await self._log.close_call(result, request["key"], call.name)
        self._messages.note_result(result)
        return [request["key"], result.content]


def _earlier_results(begun: Sequence[Message], *, by_id: bool) -> dict[object, list[list[str]]]:
    """The results of the calls that a node makes by itself, and `by_id` of those that a model has asked for.

    A graph that begins again has the latter among its messages. One that goes on from its checkpoints may not.
    """
    messages = paired(begun)
    results = {
        it["call_id"]: [it["id"] or "", it["text"]] for it in GraphMessages().from_log(messages) if "call_id" in it
    }
    found: dict[object, list[list[str]]] = {}
    for message in messages:
        for call in (each for each in message.tool_calls if results[each.id][1] != WAITS):
            if message.source == "graph":
                found.setdefault((call.name, call.arguments), []).append(results[call.id])
            if by_id:
                found[call.id] = [results[call.id]]
    return found
