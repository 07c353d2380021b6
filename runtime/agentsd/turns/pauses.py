"""A turn that pauses for its user: which request resumes it, and what becomes of it if she writes something else.

Each waiting call has a stand-in for its result, and the turn ends with an empty reply. So the log is whole whatever
comes next. An answer resumes the turn while that is still the last. Otherwise it is told in a turn of its own.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import takewhile

from agentsd.conversation.message import Message, still_waiting
from agentsd.conversation.request import TurnRequest
from agentsd.conversation.turn import Turn
from agentsd.conversation.waiting import WaitingDict
from agentsd.errors import InvalidInput
from agentsd.turns.context import TurnContext
from agentsd.turns.tool_call import result_message
from agentsd.turns.transcript import StoredTranscript
from agentsd.util.text import as_data

Close = Callable[[WaitingDict], Awaitable[Message | None]]
"""Ends something that waits, and gives the result in its place. None if its outcome will be told by other means."""

NO_RESULT = "Error: outcome unknown. The user's app gave no result before she wrote again."


def last_turn(messages: Sequence[Message]) -> list[Message]:
    """The messages at the end that have one turn's id."""
    return [*takewhile(lambda each: each.turn == messages[-1].turn, reversed(messages))][::-1]


def paused_turn(recent: Sequence[Message], request: TurnRequest) -> list[Message]:
    """The conversation's last turn, if the built-in loop has paused it for what this request answers."""
    answered = {request.call} if request.call else request.results.keys() if request.resumes else ()
    if not (answered and (turn := last_turn(recent))) or turn[0].role != "user" or any(each.graph for each in turn):
        return []
    is_over = turn[-1].is_answer and turn[-1].finish != "waiting"
    own = (it for each in turn for it in each.waiting if it.get("tool_call_id") == each.tool_call_id)
    return turn if not is_over and any(each["id"] in answered for each in own) else []


def waiting_for(turn: Turn, messages: Sequence[Message]) -> list[WaitingDict]:
    """What waits for the user of this turn."""
    return still_waiting(each for each in messages if each.user in (None, turn.owner))


async def take_results(context: TurnContext, recent: Sequence[Message]) -> list[Message]:
    """Stores the results of the client's tools. Any other that the request has is ignored."""
    results = context.turn.request.results
    calls = [each for each in waiting_for(context.turn, recent) if each["kind"] == "client_tool"]
    answers = [
        (call, result_message(context, call["id"], results[call["id"]])) for call in calls if call["id"] in results
    ]
    if not answers:
        raise InvalidInput("no call of the client's waits for this result; the last message must be the user's")
    if context.so_far:
        return [await context.store(replace(result, settles=[call["id"]])) for call, result in answers]
    told = [as_data(f"The result of your earlier call of {call['tool']}", result.content) for call, result in answers]
    settles = [call["id"] for call, _ in answers]
    return [await context.store(Message("user", "\n".join(told), source="runtime", settles=settles))]


async def close_unanswered(transcript: StoredTranscript, turn: Turn, close: Close) -> None:
    """Ends what still waits for a user who has written a new message, and tells the model."""
    closing, notes = list[Message](), list[str]()
    for each in waiting_for(turn, transcript.recent):
        if result := await close(each):
            asked = next(it for it in reversed(transcript.recent) if each in it.waiting)
            where = {"turn": asked.turn, "commit": asked.commit, "user": asked.user, "request_key": result.request_key}
            closing.append(replace(result, tool_call_id=each["tool_call_id"], settles=[each["id"]], **where))  # type: ignore[arg-type]
            closing.append(Message("assistant", "", **where))  # type: ignore[arg-type]
            if each["tool_call_id"] == each["id"] and each["kind"] == "confirmation":  # A delegate made that call.
                notes.append(result.content)
    if closing:
        await transcript.close_open_calls(closing)
        await transcript.open(len(transcript.recent) + len(closing))
    if notes:
        *earlier, last = turn.request.messages
        noted = replace(last, note="\n".join(filter(None, [last.note, *notes])))
        turn.request = replace(turn.request, messages=[*earlier, noted])
