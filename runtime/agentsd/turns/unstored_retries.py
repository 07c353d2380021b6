"""Tells a retry from a new turn, for a request without a conversation. None of its words may be stored.

So only the process that ran the turn can resume it, or give its answer again. For all others there is a mark in the
database, from before the first tool with an effect. A retry that meets the mark is refused, and runs no such tool.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from typing import Any

from cachetools import TTLCache

from agentsd.conversation.events import TurnEnded
from agentsd.conversation.graph_state import GraphState
from agentsd.conversation.message import Message
from agentsd.conversation.request import RetryHints, TurnRequest
from agentsd.errors import AgentsdError, AlreadyTried
from agentsd.meta_tools.catalogue import CATALOGUE
from agentsd.meta_tools.memory import STORE_MEMORY
from agentsd.models.window import missing_results
from agentsd.store.erasure.recent import user_digest
from agentsd.store.tool_marks import RETRY_SECONDS, ToolMark, ToolMarks, TurnState
from agentsd.tools.tool import Tool
from agentsd.turns.retries import Attempt
from agentsd.turns.transcript import ScratchTranscript
from agentsd.util.threads import being_cancelled

_KEPT_CHARS = 16_000_000
_BACKOFF_SECONDS = 10  # A client that retries by itself does so this soon after an error.
_SAFE_TO_REPEAT = {tool.name for tool in CATALOGUE if not (tool.changes_config or tool is STORE_MEMORY)}
_ALREADY_TRIED = (
    "this request was sent before, and a tool of that first try may have run, so none was run now. The first answer "
    "is not stored. Check what the tool did; to run it again, use other words or a new Idempotency-Key"
)


@dataclass(kw_only=True)
class _MarkingTranscript(ScratchTranscript):
    """A turn's transcript in memory, which stores a mark before the first tool with an effect."""

    marks: ToolMarks
    mark: ToolMark
    hints: RetryHints
    is_marked: bool = False
    failure: AgentsdError | None = None  # why the mark could not be stored
    _marking: asyncio.Lock = field(default_factory=asyncio.Lock)

    def marking(self, tool: Tool) -> Tool:
        """The tool, as one that runs only once the mark is stored."""
        if tool.is_harmless or (tool.name in _SAFE_TO_REPEAT and not tool.is_graphs_own):
            return tool

        async def run(arguments: dict[str, Any]) -> Any:
            await self._require_mark()
            return await tool.run(arguments)

        return replace(tool, run=run)

    async def append(self, message: Message, state: GraphState | None = None) -> None:
        """Keeps a message. A tool's error is only its result, so it is here that a turn without its mark ends."""
        if self.failure:
            raise self.failure
        await super().append(message, state)

    async def _require_mark(self) -> None:
        async with self._marking:
            if not (self.is_marked or self.failure):
                try:
                    await self._put_mark()
                except AgentsdError as error:
                    self.failure = error
        if self.failure:
            raise self.failure

    async def _put_mark(self) -> None:
        if not await self.marks.put(self.mark, yields_to=self._is_retry_of):
            raise AlreadyTried(_ALREADY_TRIED)
        self.is_marked = True

    def _is_retry_of(self, state: TurnState, since: float) -> bool:
        """True if this request retries an identical one, whose turn has been in that state since then."""
        if self.hints.is_marked_retry:
            return True
        if self.mark.user is None:  # Another customer may have said the same.
            return False
        return state == "running" or (state == "failed" and self.hints.arrived < since + _BACKOFF_SECONDS)


@dataclass
class _Ended:
    """What this process remembers of a turn that called a tool."""

    messages: list[Message]
    mark: ToolMark

    @property
    def size(self) -> int:
        """Its size in the cache, in characters."""
        images = sum(len(image.data or b"") for message in self.messages for image in message.images)
        return 1000 + images + sum(len(message.content) + 1000 for message in self.messages)


class UnstoredRetries:
    """Recognizes retries of requests without a conversation. A turn that ran a tool is kept in memory for a while."""

    def __init__(self, marks: ToolMarks) -> None:
        self._marks = marks
        self._running: dict[str, asyncio.Future[TurnEnded]] = {}
        self._ended: TTLCache[str, _Ended] = TTLCache(_KEPT_CHARS, RETRY_SECONDS, time.monotonic, lambda it: it.size)

    @contextlib.asynccontextmanager
    async def attempt(self, request: TurnRequest, *, has_tools: bool) -> AsyncIterator[Attempt]:
        """A try at a turn without a conversation. If an identical one is running, this one shares its end."""
        hints = request.retry_hints
        if not (hints and has_tools):  # Without tools it does no harm to answer twice.
            yield Attempt(ScratchTranscript(request.history))
            return
        if end := await self._end_of_running(hints.fingerprint):
            yield Attempt(ScratchTranscript(), end=end)
            return
        shared = self._running[hints.fingerprint] = asyncio.get_running_loop().create_future()
        try:
            async with self._taking_up(request, hints) as attempt:
                yield attempt
            assert attempt.end
            shared.set_result(attempt.end)
        except Exception as error:
            shared.set_exception(error)
            shared.exception()  # Perhaps nobody waits for it.
            raise
        finally:
            self._running.pop(hints.fingerprint).cancel()

    def forget(self, user: str) -> None:
        """Forgets the turns of the user with this digest."""
        for key in [key for key, ended in self._ended.items() if ended.mark.user == user]:
            del self._ended[key]

    @contextlib.asynccontextmanager
    async def _taking_up(self, request: TurnRequest, hints: RetryHints) -> AsyncIterator[Attempt]:
        """A try that goes on from what this process remembers of an earlier one."""
        earlier = self._ended.get(hints.fingerprint)
        left = earlier.messages if earlier else []
        if left and left[-1].is_answer:
            if hints.is_marked_retry:
                yield Attempt(ScratchTranscript(), end=TurnEnded.of(left))
                return
            left = []  # The user has said the same again.
        user = request.user and user_digest(request.user)
        mark = earlier.mark if earlier else ToolMark(hints.fingerprint, secrets.token_hex(8), user)
        begun = [*left, *missing_results(left)]
        transcript = _MarkingTranscript(request.history, turn=[*begun], marks=self._marks, mark=mark, hints=hints)
        attempt = Attempt(transcript, begun, wrap_tool=transcript.marking)
        state: TurnState = "over"
        try:
            yield attempt
        except AgentsdError:
            state = "failed"
            if failure := transcript.failure:  # A graph has made an error of its own of it.
                failure.ran_tools = bool(begun) or isinstance(failure, AlreadyTried)
                raise failure from None
            raise
        finally:
            has_calls = any(message.tool_calls for message in transcript.turn)
            ended = _Ended(transcript.turn if has_calls and not transcript.failure else begun, mark)
            self._ended.pop(hints.fingerprint, None)
            # After a try without a call, an earlier one's mark is still kept, so that it refuses no retry of this one.
            if (has_calls or earlier) and ended.size < _KEPT_CHARS:
                self._ended[hints.fingerprint] = ended
            if transcript.is_marked or begun:
                with contextlib.suppress(AgentsdError):  # The mark then stays `running`, which is safe.
                    await self._marks.end(mark, state)

    async def _end_of_running(self, fingerprint: str) -> TurnEnded | None:
        while running := self._running.get(fingerprint):
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:  # Its own client has left.
                if being_cancelled():
                    raise
        return None
