"""Tells a client's retry from a new turn, so that one call runs a tool once.

With an `Idempotency-Key` the key decides. Without one, an identical request takes up a turn that is running or has
failed. After an answer it is a new turn, unless the client marks it as a retry.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from cachetools import TTLCache

from agentsd.conversation.message import Message, split_turns
from agentsd.conversation.turn import Piece, Reply, Turn
from agentsd.errors import InvalidInput
from agentsd.store.erasure.recent import user_digest
from agentsd.turns.transcript import ScratchTranscript, StoredTranscript
from agentsd.util.threads import being_cancelled

RETRY_SECONDS = 900  # longer than a client's usual timeout of 600
_KEPT_CHARS = 16_000_000


async def earlier_attempt(transcript: StoredTranscript, turn: Turn) -> Sequence[Message]:
    """What an earlier try at this very turn has stored. Raises `InvalidInput` if it can't be taken up."""
    begun = await _by_key(transcript, turn) or await _identical(transcript, turn)
    if begun and not begun[-1].is_answer and transcript.recent[-1].request_key != begun[-1].request_key:
        if turn.call and turn.request_key:  # The outcome is told in a new turn, which does not run the call again.
            await transcript.conversations.forget_request(transcript.agent, transcript.name, turn.request_key)
            return []
        raise InvalidInput("the turn that this request repeats was cut short, and the conversation has gone on")
    return begun


def repeated(answer: Message, turn: Turn) -> Reply:
    """An earlier answer as this turn's reply. It is streamed too, if the turn streams."""
    return _passed_on(Reply.of(answer), turn)


def without_resent(said: Sequence[Message], recent: Sequence[Message]) -> Sequence[Message]:
    """The new messages, less those of a failed turn, which a front end sends again though the log has them."""
    if not recent or recent[-1].is_answer:
        return said
    failed = _said(split_turns(recent)[-1])
    return said[len(failed) :] if len(said) > len(failed) and _said(said[: len(failed)]) == failed else said


async def _by_key(transcript: StoredTranscript, turn: Turn) -> Sequence[Message]:
    if turn.request_key is None or (turn.request and not turn.resumed):
        return []
    begun = await transcript.conversations.by_request(transcript.agent, transcript.name, turn.request_key)
    if not begun or turn.call:
        return begun
    is_anothers = turn.is_shared and begun[0].user != turn.owner
    if is_anothers or _said(begun) != _said(turn.messages)[-len(_said(begun)) :]:
        raise InvalidInput("this Idempotency-Key was already used with another message")
    return begun


async def _identical(transcript: StoredTranscript, turn: Turn) -> Sequence[Message]:
    if (request := turn.request) is None:
        return []
    same = (each for each in reversed(transcript.recent) if (each.request_key or "").startswith(request.fingerprint))
    if (last := next(same, None)) is None or last.request_key is None:
        return []
    is_retry = request.is_marked_retry and request.arrived - last.created < RETRY_SECONDS
    was_running = last.created >= request.arrived
    is_unfinished = last is transcript.recent[-1] and not last.is_answer
    where = (transcript.agent, transcript.name, last.request_key)
    if is_retry or is_unfinished or (was_running and last.is_answer):
        return await transcript.conversations.by_request(*where)
    # The user has said the same again. If this turn fails, its retry must not get the earlier answer.
    await transcript.conversations.forget_request(*where)
    return []


def _said(messages: Sequence[Message]) -> list[str]:
    return [message.content for message in messages if message.role == "user"]


def _passed_on(reply: Reply, turn: Turn) -> Reply:
    if turn.on_piece:
        turn.on_piece(Piece(reply.text, reply.commit))
    return reply


@dataclass
class _Ended:
    """The messages of a turn that ran a tool."""

    messages: list[Message]
    user: str | None = None

    @property
    def size(self) -> int:
        """Its size in the cache, in characters."""
        return sum(len(it.content) + 1000 + sum(len(image.data or b"") for image in it.images) for it in self.messages)


class UnstoredRetries:
    """Recognizes retries of requests without a conversation. A turn that ran a tool is kept in memory for a while."""

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Future[Reply]] = {}
        self._ended: TTLCache[str, _Ended] = TTLCache(_KEPT_CHARS, RETRY_SECONDS, time.monotonic, lambda it: it.size)

    async def run(self, turn: Turn, answer: Callable[[ScratchTranscript], Awaitable[Reply]]) -> Reply:
        """Calls `answer` with what an earlier try left, unless that try has the answer or is about to."""
        if turn.request is None:
            return await answer(ScratchTranscript(turn.history))
        key = turn.request.fingerprint
        while running := self._running.get(key):
            try:
                return _passed_on(await asyncio.shield(running), turn)
            except asyncio.CancelledError:  # Its own client has left.
                if being_cancelled():
                    raise
        begun = self._ended.pop(key, _Ended([])).messages
        if begun and begun[-1].is_answer and not turn.request.is_marked_retry:
            begun = []
        transcript = ScratchTranscript(turn.history, turn=begun)

        async def attempt() -> Reply:
            try:
                return repeated(begun[-1], turn) if begun and begun[-1].is_answer else await answer(transcript)
            finally:
                del self._running[key]
                self._keep(key, _Ended(transcript.turn, turn.user and user_digest(turn.user)))

        self._running[key] = asyncio.ensure_future(attempt())
        return await self._running[key]

    def forget(self, user: str) -> None:
        """Forgets the turns of the user with this digest."""
        for key in [key for key, ended in self._ended.items() if ended.user == user]:
            del self._ended[key]

    def _keep(self, key: str, ended: _Ended) -> None:
        if any(message.tool_calls for message in ended.messages) and ended.size < _KEPT_CHARS:
            self._ended[key] = ended
