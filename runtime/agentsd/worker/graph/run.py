"""One run of a graph: from the stored state or a paused run, to its end or its next question."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import END
from langgraph.store.base import BaseStore
from langgraph.types import Command, Interrupt
from pydantic import ValidationError

from agentsd.tools.python.encoding import Decoder, No
from agentsd.tools.python.wire import GraphFacts, Pause, RunRequest, RunResult
from agentsd.tools.tool import as_text
from agentsd.util.plain_data import as_plain_data
from agentsd.worker.channel import Channel
from agentsd.worker.graph.entrypoint import entrypoint_input, entrypoint_output
from agentsd.worker.graph.given import GivenMessages
from agentsd.worker.graph.implied_schemas import IMPLIED_SCHEMAS, ImpliedSchemas
from agentsd.worker.graph.progress import INTERRUPT, RunProgress
from agentsd.worker.graph.saver import Latest, LatestSaver, Place
from agentsd.worker.graph.shape import MESSAGES, Graph, Shape
from agentsd.worker.graph.values import StateValues

_STRUCTURED = "structured_response"
_TRIGGERS = ("branch:to:", "join:", "__pregel_tasks", "__start__")


class GraphRun:
    """Every run has a saver, so any graph can pause. Only one that `keeps_state` has its values stored."""

    def __init__(self, channel: Channel, number: int, request: RunRequest, shape: Shape, facts: GraphFacts) -> None:
        self._channel, self._number, self._request, self._shape, self._facts = channel, number, request, shape, facts
        self._root: Place = request["turn"]["conversation"] or request["turn"]["id"], ""
        self._saver = LatestSaver(self._after_step)
        self._given = GivenMessages(request, keeps_messages=facts["keeps_messages"])
        values = StateValues(request, shape, self._given) if facts["keeps_state"] else None
        self.progress = RunProgress(request, self._saver, self._root, self._given, values)
        if checkpoints := request["checkpoints"]:
            self.progress.restore(checkpoints, Decoder(shape.classes, self._given.from_log))
            self._input = self._resumption()
        else:
            self._input = self._start(values.load() if values else {})
        self.memo = self.progress.memo
        if values:
            values.begin_at(self.progress.lasting_checkpoints())

    async def run(self, config: RunnableConfig, context: Any, store: BaseStore) -> RunResult:
        """Runs the graph until it ends or pauses. Raises whatever its code does, and `StateRefused`."""
        has_store = self._shape.graph.store is not None or not self._facts["takes_agent"]
        own_limit = (self._shape.graph.config or {}).get("recursion_limit", config["recursion_limit"])
        config = {**config, "recursion_limit": min(own_limit, config["recursion_limit"])}
        graph = self._shape.graph.copy({"checkpointer": self._saver, "store": store if has_store else None})
        structured_before, interrupts, is_paused = self._version(_STRUCTURED), list[Interrupt](), False
        last_update: Any = None
        config["configurable"] = {**config["configurable"], IMPLIED_SCHEMAS: ImpliedSchemas(self._shape.bool_keys)}
        # Without `subgraphs`, what the nodes of a subgraph write would be lost.
        parts: AsyncIterator[Any] = graph.astream(
            self._input, config, context=context, stream_mode=["updates", "custom"], subgraphs=True, durability="sync"
        )
        try:
            async for subgraph, mode, data in parts:
                if mode == "custom":
                    if self._request["wants_events"]:
                        self._channel.write_event(self._number, data)
                elif not subgraph and INTERRUPT in data:
                    interrupts, is_paused = [*interrupts, *data[INTERRUPT]], True
                elif not subgraph:
                    last_update = next(iter(data.values())) or last_update
        except ValidationError as error:
            if not any("invalid_resume" in name for name in vars(error)):  # LangGraph has marked it.
                raise
            return RunResult(messages=[], misfit=error.errors()[0]["msg"])

        while is_paused and (under_way := [*self.progress.calls_under_way]):
            await asyncio.wait(map(asyncio.wrap_future, under_way))
        pause = await self._pause(graph, config, interrupts) if is_paused else None
        messages = self._final_messages() if not pause else self.progress.messages()
        result = cast(RunResult, self.progress.at_end(messages, is_paused=bool(pause)))
        if pause:
            result["pause"] = pause
        elif structured := self._structured(messages, is_fresh=self._version(_STRUCTURED) != structured_before):
            result["structured"] = structured
        elif messages and self._given.id_in_log(messages[-1]) and (words := self._last_words(last_update)):
            result["last_words"] = words
        return result

    def _start(self, values: dict[str, dict[str, Any]]) -> Any:
        """Puts the stored values and the earlier messages into the saver, and returns the graph's input."""
        earlier, new = self._given.earlier, self._given.new
        if self._facts["keeps_messages"]:
            values[""][MESSAGES] = earlier
        for namespace, found in values.items():
            checkpoint = empty_checkpoint()
            checkpoint["channel_values"], checkpoint["channel_versions"] = found, dict.fromkeys(found, 1)
            checkpoint["v"] = 4  # An older one would be migrated.
            self._saver.latest[self._root[0], namespace] = Latest(checkpoint, {"source": "loop", "step": -1})
        if self._shape.is_entrypoint:
            return entrypoint_input(self._shape, earlier, new)
        return {MESSAGES: new if self._facts["keeps_messages"] else [*earlier, *new]}

    def _resumption(self) -> Command[Any] | None:
        """The answer goes by its question's id. On a retry, it is given only if that question is still open."""
        answer = self._request["answer"]
        writes = (write for each in self._saver.latest.values() for write in each.writes.values())
        still_open = {interrupt.id for _, channel, value in writes if channel == INTERRUPT for interrupt in value}
        if not (answer and answer["id"] and answer["id"] in still_open):
            return None
        value = No(answer["value"]) if answer["is_no"] else answer["value"]
        self.progress.memo.take_answer(answer["id"], value)
        return Command(resume={answer["id"]: value})

    async def _after_step(self, place: Place) -> None:
        updated = self._saver.latest[place].checkpoint.get("updated_channels") or ()
        goes_on = any(channel.startswith(_TRIGGERS) for channel in updated)
        if place == self._root and goes_on and self.progress.is_worth_a_report():
            with self.progress.news() as news:
                stored = self._channel.ask("progress", [news, None], self._number)
            await asyncio.wrap_future(stored)

    async def _pause(self, graph: Graph, config: RunnableConfig, interrupts: Sequence[Interrupt]) -> Pause | None:
        """The first of the questions. The others are asked again once it is answered."""
        if interrupts:
            first = interrupts[0]
            value = as_plain_data(first.value, otherwise="(a question that can't be shown)")
            implied = config["configurable"][IMPLIED_SCHEMAS].of(first)
            return Pause(id=first.id, value=value, schema=getattr(first, "response_schema", None) or implied)
        following = (await graph.aget_state(config)).next
        return Pause(id=None, value=f"Go on with {', '.join(following)}?", schema=None) if following else None

    def _final_messages(self) -> list[BaseMessage]:
        if self._shape.is_entrypoint:
            return entrypoint_output(self._saver.latest[self._root].checkpoint["channel_values"].get(END))
        return self.progress.messages()

    def _structured(self, messages: Sequence[BaseMessage], *, is_fresh: bool) -> str | None:
        """The JSON of a `response_format` that the model gave by a tool call. A subgraph shows only that call."""
        if not (messages and isinstance(last := messages[-1], ToolMessage)):
            return None
        state = self._saver.latest[self._root].checkpoint["channel_values"]
        if is_fresh and state.get(_STRUCTURED) is not None:
            return as_text(as_plain_data(state[_STRUCTURED], otherwise=None))
        if not last.text.startswith("Returning structured response"):
            return None
        calls = (call for each in reversed(messages) if isinstance(each, AIMessage) for call in each.tool_calls)
        return next((as_text(call["args"]) for call in calls if call["id"] == last.tool_call_id), None)

    def _last_words(self, last_update: Any) -> str | None:
        """The reply of a run that has added no message: one that replaced its equal, or else the graph's output."""
        written = last_update.get(MESSAGES) if isinstance(last_update, dict) else None
        last = written[-1] if isinstance(written, list) and written else written
        if isinstance(last, AIMessage):
            return str(last.text)
        keys, state = self._shape.graph.output_channels, self._saver.latest[self._root].checkpoint["channel_values"]
        output = {} if MESSAGES in keys else {key: state[key] for key in keys if key in state}
        return as_text(as_plain_data(output, otherwise=None)) if output else None

    def _version(self, key: str) -> Any:
        root = self._saver.latest.get(self._root)
        return root.checkpoint["channel_versions"].get(key) if root else None
