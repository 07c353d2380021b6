"""Stores what a user's graph adds to the conversation, in an order that survives a crash.

A tool call is stored before it runs, and its result as it comes. A text is stored with whatever follows it, so that the
log never ends on one that a retry would take for the answer.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from agentsd.conversation.events import ToolEnded
from agentsd.conversation.message import Message, ToolCall, ToolOutcome
from agentsd.errors import TurnError
from agentsd.tools.python.wire import GraphMessage
from agentsd.turns.context import TurnContext
from agentsd.turns.user_graph.messages import GraphMessages, new_call_id
from agentsd.util.text import well_formed


class GraphLog:
    """Writes one turn of a user's graph to its transcript."""

    def __init__(self, context: TurnContext, messages: GraphMessages, given: Sequence[GraphMessage]) -> None:
        self._context = context
        self._messages = messages
        self._done: set[object] = {each["id"] for each in given}  # what is stored, or was there before
        self._texts: dict[object, Message] = {}  # those in the state that are not stored yet
        self._asked: dict[str, tuple[object, Message]] = {}  # the model's messages, by the ids of their calls
        self._stored_calls: dict[str, ToolCall] = {}
        self._results: Counter[str | None] = Counter()  # stored, and yet to show in the state
        self._last: GraphMessage | None = None
        self._lock = asyncio.Lock()

    def note_answer(self, answer: GraphMessage, message: Message) -> None:
        """Takes note of what the model said, since the graph may run its calls before the state shows them."""
        for call in message.tool_calls:
            self._asked[call.id] = answer["id"], message
            self._stored_calls.pop(call.id, None)

    async def take_state(self, state: Sequence[GraphMessage]) -> None:
        """Stores what is new in the graph's messages. A user's or a system message that it adds is its own affair."""
        async with self._lock:
            self._texts = {}
            self._last = state[-1] if state else None
            for each in state:
                key = each["id"]
                if key in self._done or each["role"] not in ("assistant", "tool"):
                    continue
                message = self._messages.from_graph(each)
                if message.is_answer:
                    self._texts[key] = message
                    continue
                self._done.add(key)
                if self._results[message.tool_call_id]:
                    self._results[message.tool_call_id] -= 1
                elif message.role == "tool" or any(call.id not in self._stored_calls for call in message.tool_calls):
                    stored = await self._store(message)
                    if each["role"] == "tool":  # of a tool that the graph holds itself
                        outcome: ToolOutcome = "error" if each["failed"] else "ok"
                        call = self._stored_calls.get(each["call_id"])
                        name = call.name if call else each["name"] or ""
                        self._context.emit(ToolEnded, each["call_id"], name, stored.content, outcome)

    async def open_call(self, name: str, arguments: str, call_id: str | None) -> ToolCall:
        """Makes sure that a call is in the log, and returns it as it is to run."""
        async with self._lock:
            if call_id in self._asked and call_id not in self._stored_calls:
                key, message = self._asked[call_id]
                self._done.add(key)
                await self._store(message)
            stored = self._stored_calls.get(call_id or "")
            if stored and stored.parsed is None:
                return stored  # The graph saw no arguments in it, and the model must hear why.
            call = ToolCall(call_id or new_call_id(), name, arguments)
            if stored is None:
                await self._store(Message("assistant", "", (call,), source="graph"))
            return call

    async def close_call(self, result: Message) -> None:
        """Stores a call's result."""
        async with self._lock:
            self._results[result.tool_call_id] += 1
            await self._context.store(result)

    async def finish(self, check: Callable[[Message], Awaitable[Message]]) -> Message:
        """Stores the graph's last message as the answer, as `check` gives it. Raises `TurnError` if it is none."""
        last = self._last
        answer = self._texts.pop(last and last["id"], None)
        if last and last.get("call_id") in self._stored_calls:
            answer = Message("assistant", well_formed(last["text"]))  # as a tool with `return_direct` asks
        if answer is None:
            raise TurnError("the graph ended without an answer: its last message must be a new one from the assistant")
        return await self._store(await check(answer))

    async def _store(self, message: Message) -> Message:
        context = self._context
        texts = [context.stamped(replace(each, source="graph")) for each in self._texts.values() if each.content]
        context.transcript.unsaved = [*context.transcript.unsaved, *texts]
        self._done.update(self._texts)
        self._texts = {}
        self._stored_calls |= {call.id: call for call in message.tool_calls}
        if message.role == "tool":
            message = replace(message, content=context.scrub(message.content))
        return await context.store(message)
