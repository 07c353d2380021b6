"""Tells a client's retry from a new turn, so that one call runs a tool once.

With an `Idempotency-Key` the key decides. Without one, an identical request takes up a turn that is running or has
failed. After an answer it is a new turn, unless the client marks it as a retry.
`unstored_retries.py` does the same for a request without a conversation.
"""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, replace

from agentsd.config.schema import ProcessConfig
from agentsd.conversation.events import TurnEnded
from agentsd.conversation.message import Message
from agentsd.conversation.request import RetryHints
from agentsd.conversation.turn import Turn
from agentsd.errors import InvalidInput
from agentsd.models.window import missing_results
from agentsd.store.tool_marks import RETRY_SECONDS
from agentsd.tools.tool import Tool
from agentsd.turns.branching import follow_client, with_attachments_of, without_reply
from agentsd.turns.pauses import Close, close_unanswered, last_turn, paused_turn
from agentsd.turns.transcript import StoredTranscript, Transcript


@dataclass
class Attempt:
    """One try at a turn: where it writes, and what earlier tries have left."""

    transcript: Transcript
    begun: Sequence[Message] = ()  # the messages that the turn has so far
    end: TurnEnded | None = None  # set from the start if an earlier try has the answer
    is_repeat: bool = False  # An earlier try at this very request has stored something.
    wrap_tool: Callable[[Tool], Tool] = lambda tool: tool  # gives each tool as this try must run it


@contextlib.asynccontextmanager
async def stored_attempt(
    transcript: StoredTranscript, turn: Turn, config: ProcessConfig, close: Close
) -> AsyncIterator[Attempt]:
    """A try at a turn of a stored conversation. Raises `InvalidInput` for a retry that can't be taken up."""
    await transcript.open(config.conversation_max_messages)
    begun = await _stored_earlier(transcript, turn)
    if begun and begun[-1].is_answer:
        yield Attempt(transcript, end=TurnEnded.of(begun))
        return
    if unanswered := missing_results(transcript.recent):
        await transcript.close_open_calls(unanswered)
    paused = [] if config.graph else paused_turn(transcript.recent, turn.request)
    if paused and turn.is_shared and paused[0].user != turn.owner:
        paused = []
    if whole := paused or begun:
        transcript.resume(whole)
        key = begun[-1].request_key if begun else turn.request.key
        turn.request = replace(turn.request, id=whole[0].turn or turn.id, key=key)
        yield Attempt(transcript, [*whole, *unanswered], is_repeat=bool(begun))
    else:
        if turn.is_from_user:
            await close_unanswered(transcript, turn, close)
        await follow_client(transcript, turn)
        turn.request = replace(turn.request, messages=_without_resent(turn.request.messages, transcript.recent))
        yield Attempt(transcript)


async def _stored_earlier(transcript: StoredTranscript, turn: Turn) -> Sequence[Message]:
    """What an earlier try at this very turn has stored."""
    request = turn.request
    begun = await _by_key(transcript, turn) or await _identical(transcript, request.retry_hints)
    begun = begun or _unfinished(transcript.recent, turn)
    if begun and not begun[-1].is_answer and transcript.recent[-1].request_key != begun[-1].request_key:
        if request.call and request.key:  # The outcome is told in a new turn, which does not run the call again.
            await transcript.conversations.forget_request(transcript.agent, transcript.name, request.key)
            return []
        raise InvalidInput("the turn that this request repeats was cut short, and the conversation has gone on")
    return begun


def _unfinished(recent: Sequence[Message], turn: Turn) -> Sequence[Message]:
    """The last turn, if it got no reply and the client sends its message again under the same id."""
    place, last = turn.request.place, last_turn(recent)
    if not (place and last) or last[0].user not in (None, turn.owner):
        return []
    if last[-1].is_answer and not (turn.is_handed_off and last[-1].is_in_handoff):
        return []
    if last[0].public_id != place.message:
        return []
    return last if _said(last) == _said([with_attachments_of(last[0], *turn.request.messages)]) else []


def _without_resent(said: Sequence[Message], recent: Sequence[Message]) -> Sequence[Message]:
    """The new messages, less those that got no reply, which a front end sends again though the log has them."""
    if len(said) < 2:
        return said
    unanswered = _said([each for turn in without_reply(recent) for each in turn])
    counts = range(min(len(said) - 1, len(unanswered)), 0, -1)
    return said[next((count for count in counts if _said(said[:count]) == unanswered[-count:]), 0) :]


async def _by_key(transcript: StoredTranscript, turn: Turn) -> Sequence[Message]:
    request = turn.request
    if request.key is None or (request.retry_hints and not turn.is_resumed):
        return []
    begun = await transcript.conversations.by_request(transcript.agent, transcript.name, request.key)
    if not begun or request.call or request.resumes:
        return begun
    is_anothers = turn.is_shared and begun[0].user != turn.owner
    if is_anothers or _said(begun) != _said(request.messages)[-len(_said(begun)) :]:
        raise InvalidInput("this Idempotency-Key was already used with another message")
    return begun


async def _identical(transcript: StoredTranscript, hints: RetryHints | None) -> Sequence[Message]:
    if hints is None:
        return []
    same = (each for each in reversed(transcript.recent) if (each.request_key or "").startswith(hints.fingerprint))
    if (last := next(same, None)) is None or last.request_key is None:
        return []
    is_retry = hints.is_marked_retry and hints.arrived - last.created < RETRY_SECONDS
    was_running = last.created >= hints.arrived
    is_unfinished = last is transcript.recent[-1] and not last.is_answer
    where = (transcript.agent, transcript.name, last.request_key)
    if is_retry or is_unfinished or (was_running and last.is_answer):
        return await transcript.conversations.by_request(*where)
    # The user has said the same again. If this turn fails, its retry must not get the earlier answer.
    await transcript.conversations.forget_request(*where)
    return []


def _said(messages: Sequence[Message]) -> list[str]:
    return [message.content for message in messages if message.role == "user"]
