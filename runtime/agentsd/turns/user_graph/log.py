"""Stores what a user's graph adds to the conversation, in an order that survives a crash.

A tool call is stored before it runs, and its result as it comes. A text is stored with whatever follows it, so that the
log never ends on one that a retry would take for the answer. The graph's state goes with the messages that led to it.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import takewhile

from agentsd.conversation.message import Message, ToolCall
from agentsd.conversation.message_fields import ToolOutcome
from agentsd.tools.python.wire import WAITS, GraphMessage, Pause, Progress, Reported, RunResult, ToolRequest
from agentsd.turns.context import TurnContext
from agentsd.turns.user_graph.messages import GraphMessages, new_call_id
from agentsd.turns.user_graph.reply import question_text, reply_in_place_of_an_answer
from agentsd.turns.user_graph.state import MessageLists, StateKeeper
from agentsd.util.text import well_formed


class GraphLog:
    """Writes one turn of a user's graph to its transcript."""

    def __init__(self, context: TurnContext, messages: GraphMessages, lists: MessageLists, state: StateKeeper) -> None:
        self._context, self._messages, self._lists, self._state = context, messages, lists, state
        # What is stored, or was there before.
        self._done = {*lists.added, *(each["id"] for each in (*lists.logged, *lists.kept))}
        # What is no word of the run's: all from before it, and what the user has said in it.
        self._before = (self._done - lists.own) | {each["id"] for each in lists.logged if each["role"] == "user"}
        self._texts: dict[str | None, Message] = {}  # those in the state that are not stored yet
        self._asked: dict[str, GraphMessage] = {}  # the model's messages, by the ids of their calls
        self._stored_calls: dict[str, ToolCall] = {}
        self._open: set[str] = set()  # those without a result
        self._results: dict[str, str] = {}  # the ids of those that are stored and yet to show in the state, by call
        self._held: dict[str, Message] = {}  # results of the graph's own tools, which a middleware may still change
        self._lock = asyncio.Lock()
        self.has_stored = False

    def note_answer(self, answer: GraphMessage) -> None:
        """Takes note of what a model said, since the graph may run its calls before the state shows them."""
        for call in answer.get("calls", ()):
            self._asked[call["id"] or ""] = answer

    async def take_progress(self, progress: Progress, *, is_last: bool = False) -> None:
        """Stores what is new in the graph's messages. A user's or a system message that it adds is its own affair."""
        async with self._lock:
            self._state.take(progress)
            state = self._lists.kept = [self._cleaned(each) for each in progress["messages"]]
            self._texts = {}
            new = [each for each in state if each["id"] not in self._done and each["role"] in ("assistant", "tool")]
            if new or is_last:
                await self._store_held(but={each.get("call_id") for each in new})
            for each in new:
                await self._take(each)
            shown = {each["id"] for each in state}
            self._results = {call: key for call, key in self._results.items() if key not in shown}

    async def save_state(self) -> None:
        """Stores the state by itself, if that is due and no message has carried it."""
        async with self._lock:
            context, unsaved = self._context, self._context.transcript.unsaved
            if (state := self._state.under_way(self._lists)) and unsaved:
                self.has_stored = True
                await context.store(unsaved.pop(), state)
            elif state:
                await context.transcript.save_graph_state(context.agent.revision.commit, state)

    async def open_call(self, request: ToolRequest, *, is_own: bool = False) -> ToolCall:
        """Makes sure that a call is in the log, and returns it as it is to run."""
        call_id = request["call_id"] or ""
        async with self._lock:
            logged_before = len(self._lists.logged)
            in_state = request["asked_in"] and self._messages.spelt_out(request["asked_in"])
            for asked in (in_state, self._asked.pop(call_id, None)):
                if asked and asked["id"] not in self._done and call_id not in self._open:
                    self._done.add(asked["id"])
                    await self._store(self._messages.for_log(asked))
            stored = self._stored_calls[call_id] if call_id in self._open else None
            if stored and stored.parsed is None:
                return stored  # The graph saw no arguments in it, and the model must hear why.
            call = ToolCall(call_id or new_call_id(), request["name"], request["arguments"])
            if stored is None:
                await self._store_call(call)
            if is_own:
                self._lists.asides.update(each["id"] for each in self._lists.logged[logged_before:])
        await self.save_state()
        return call

    async def close_call(self, result: Message, key: str, name: str) -> Message:
        """Stores a call's result, which the graph will know by the id `key`."""
        async with self._lock:
            self._results[result.tool_call_id or ""] = key
            return await self._store(replace(result, graph={"id": key, "name": name}))

    async def close_own_call(self, result: Message, request: ToolRequest) -> None:
        """Takes the result of one of the graph's own tools. If a model asked for it, the state may yet show it."""
        self._lists.asides.add(request["key"])
        if request["call_id"]:
            self._held[request["call_id"]] = replace(result, graph={"id": request["key"], "name": request["name"]})
        else:
            await self.close_call(result, request["key"], request["name"])

    async def give_up(self) -> None:
        """Stores what is known of a run that has failed, so that no call's outcome is unknown that need not be."""
        async with self._lock:
            await self._store_held(but=set())

    async def finish(
        self, result: RunResult, check: Callable[[Message], Awaitable[Message]], *, is_resumed: bool
    ) -> Message:
        """Stores the turn's reply: the graph's question, or its answer as `check` gives it. Raises `TurnError`."""
        await self.take_progress(result, is_last=True)
        kept = self._lists.kept
        last = self._texts.get(kept[-1]["id"]) if kept else None
        if pause := result.get("pause"):
            question = well_formed(self._context.scrub(question_text(pause["value"], last.content if last else "")))
            for call_id in [*self._open]:
                await self._store(Message("tool", WAITS, tool_call_id=call_id))
            return await self._store(Message("assistant", question, finish="paused"), is_reply=True, pause=pause)
        if last:
            del self._texts[kept[-1]["id"]]
            self._lists.kept = kept[:-1]  # The graph will find it as it was replied.
            return await self._store(replace(await check(last), graph=last.graph), is_reply=True, joins_state=True)
        new = [*takewhile(lambda each: each["id"] not in self._before, reversed(kept))][::-1]
        text = well_formed(reply_in_place_of_an_answer(result, new, is_resumed=is_resumed))
        joins_state = "last_words" in result or bool(new and new[-1]["role"] == "tool")
        return await self._store(await check(Message("assistant", text)), is_reply=True, joins_state=joins_state)

    def _cleaned(self, message: Reported) -> GraphMessage:
        """A reported message, and if it is a tool's result, without known secrets."""
        if isinstance(message, str) or message["role"] != "tool":
            return self._messages.spelt_out(message)
        cleaned = message.copy()
        cleaned["text"] = self._context.scrub(message["text"])
        if "extra" in message:
            cleaned["extra"] = self._context.scrub(message["extra"])
        return cleaned

    async def _take(self, new: GraphMessage) -> None:
        message = self._messages.for_log(new)
        if message.is_answer:
            self._texts[new["id"]] = message
            return
        self._done.add(new["id"])
        if message.role != "tool":
            if any(call.id not in self._stored_calls for call in message.tool_calls) or not self._is_stand_in(message):
                await self._store(message)
            return
        call_id = new["call_id"]
        if self._results.pop(call_id, None):
            return
        if call_id not in self._open and (earlier := self._paused_call(call_id)):
            await self._store_call(earlier)
        stored = await self._store(message)
        if not self._held.pop(call_id, None):  # A node has answered the call without any tool.
            outcome: ToolOutcome = "error" if new["failed"] else "ok"
            call = self._stored_calls.get(call_id)
            self._context.end_call(call_id, call.name if call else new.get("name", ""), stored.content, outcome)

    def _is_stand_in(self, message: Message) -> bool:
        """True if these calls have run before the state showed them, and are not new ones with the same ids."""
        return all(call.id in self._open or call.id in self._results for call in message.tool_calls)

    def _paused_call(self, call_id: str) -> ToolCall | None:
        calls = (call for message in reversed(self._lists.logged) for call in message.get("calls", ()))
        return next((ToolCall(call_id, it["name"], it["arguments"]) for it in calls if it["id"] == call_id), None)

    async def _store_call(self, call: ToolCall) -> None:
        await self._store(Message("assistant", "", (call,), source="graph"))

    async def _store_held(self, but: set[str | None]) -> None:
        for call_id in [each for each in self._held if each not in but]:
            await self._store(self._held.pop(call_id))

    async def _store(
        self, message: Message, *, is_reply: bool = False, joins_state: bool = False, pause: Pause | None = None
    ) -> Message:
        context, lists = self._context, self._lists
        message = message if message.graph else replace(message, graph={"id": _new_id()})
        texts = [context.stamped(replace(each, source="graph")) for each in self._texts.values() if each.content]
        context.transcript.unsaved = [*context.transcript.unsaved, *texts]
        self._done.update(self._texts)
        self._texts = {}
        self._stored_calls |= {call.id: call for call in message.tool_calls}
        self._open = self._open - {message.tool_call_id} | {call.id for call in message.tool_calls}
        logged = GraphMessages().from_log([*texts, message])
        lists.logged += logged
        self._done.update(each["id"] for each in logged)
        lists.own.update(each["id"] for each in logged)
        self.has_stored = True
        if joins_state:
            lists.kept = [*lists.kept, logged[-1]]
        if is_reply:
            return await context.store(message, self._state.at_end(lists, message.content, pause))
        return await context.store(message, self._state.under_way(lists))


def _new_id() -> str:
    return uuid.uuid4().hex[:16]
