"""The window: the part of a conversation that a model sees. The log keeps everything.

Its front holds still from turn to turn, so that a provider's prompt cache hits. For that, each edge lies on a grid of
positions in the log, and a long window moves by about a quarter at a time.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

from agentsd.conversation.image import IMAGE_TOKENS
from agentsd.conversation.message import Message, ToolCall
from agentsd.models.base import Prompt
from agentsd.models.images import NO_ROOM, with_placeholders
from agentsd.tools.load_skill import LOAD_SKILL, first_part, offset_in

NO_OUTPUT = "(no output)"
OUTCOME_UNKNOWN = "Error: outcome unknown. The call was cut short and was not run again; it may have taken effect."
_LONG_WINDOW = 40  # messages; a shorter one is cheap to send again, and needs all that it can hold
_SHORTENED_TOKENS = 100  # what is left of an old tool result
_FEWEST_TOKENS = 30  # what is left at least of one of this turn


def recent_turns(history: Sequence[Message], size: int, turn_length: int) -> list[Message]:
    """The end of `history` that fits beside a turn in a window of `size` messages. It begins at a user's message."""
    start = max(0, len(history) + turn_length - size)
    if _position(history, start):  # A history that fits is whole, even if the log's first messages are retracted.
        start = _next_user(history, _on_grid(history, start, size // 4 if start and size >= _LONG_WINDOW else 1))
    return paired(history[start:])


def fitted(prompt: Prompt, tokens: int) -> Prompt:
    """The prompt, made to fit in `tokens`, or as small as it can be.

    First old images go and old tool results are shortened, then old turns go, and then this turn's images and results
    give way. Loaded skills go last, and outlast their turns.
    """
    if prompt.tokens <= tokens:
        return prompt
    history, turn = prompt.history, prompt.turn
    room = tokens - (prompt.tokens - _tokens(history))
    skills = _lasting_skills(history, room + _tokens(turn) - _least_beside_skills(turn))
    reserved = sum(max(told.tokens, history[index].tokens) for index, told in skills.items())
    if room < reserved:
        turn_room = _tokens(turn) + room - reserved
        turn = _with_images_that_fit(turn, turn_room)
        if turn_room < _tokens(turn):
            return _carrying(prompt, [*skills.values()], _shortened_turn(turn, turn_room))
        return fitted(replace(prompt, messages=[*history, *turn]), tokens)
    short = [each if index in skills else _aged(each) for index, each in enumerate(history)]
    if _tokens(short) <= room:
        savings = [whole.tokens - cut.tokens for whole, cut in zip(history, short, strict=True)]
        edge = _edge(history, savings, _tokens(history) - room)
        return replace(prompt, messages=[*short[:edge], *history[edge:], *turn])
    savings = [0 if index in skills else each.tokens for index, each in enumerate(short)]
    front = _next_user(short, _edge(short, savings, sum(savings) + reserved - room))
    return _carrying(prompt, [each for index, each in skills.items() if index < front], [*short[front:], *turn])


def missing_results(messages: Sequence[Message]) -> list[Message]:
    """An "outcome unknown" result for each tool call that the end of `messages` leaves unanswered."""
    answered = set()
    for message in reversed(messages):
        if message.role != "tool":
            return [_unknown(call, message) for call in message.tool_calls if call.id not in answered]
        answered.add(message.tool_call_id)
    return []


def paired(messages: Sequence[Message]) -> list[Message]:
    """The messages with each call followed by its result, in order. Stray results and empty messages go."""
    backwards: list[Message] = []
    results: dict[str | None, Message] = {}
    for message in reversed(messages):
        if message.role == "tool":
            result = replace(message, content=NO_OUTPUT) if _is_empty(message) else message
            if not (message.waiting and message.tool_call_id in results):  # The answer takes its stand-in's place.
                results[message.tool_call_id] = result
        elif message.tool_calls:
            backwards += [
                results.pop(call.id) if call.id in results else _unknown(call, message)
                for call in reversed(message.tool_calls)
            ]
            backwards.append(message)
        elif not _is_empty(message):
            backwards.append(message)
    return backwards[::-1]


def _is_empty(message: Message) -> bool:
    return not message.images and (not message.content or message.content.isspace())


def _unknown(call: ToolCall, asked: Message) -> Message:
    return Message("tool", OUTCOME_UNKNOWN, (), call.id, asked.commit, asked.turn, asked.request_key)


def _tokens(messages: Sequence[Message]) -> int:
    return sum(message.tokens for message in messages)


def _position(messages: Sequence[Message], index: int) -> int:
    """How many messages of the log come before this one."""
    return index + (messages[0].seq - 1 if messages and messages[0].seq else 0)


def _on_grid(messages: Sequence[Message], index: int, step: int) -> int:
    return index + -_position(messages, index) % step


def _next_user(messages: Sequence[Message], start: int) -> int:
    return next((index for index in range(start, len(messages)) if messages[index].role == "user"), len(messages))


def _edge(messages: Sequence[Message], savings: Sequence[int], needed: int) -> int:
    """How many of the oldest messages must give up their `savings`. The step is a power of two, so grids nest."""
    least = next(count for count, saved in enumerate(accumulate(savings), 1) if saved >= needed)
    quarter = max(1, (len(messages) - least) / 4)
    return _on_grid(messages, least, 2 ** round(math.log2(quarter)))


def _skill_calls(messages: Sequence[Message]) -> dict[int, ToolCall]:
    """The call that each result of `load_skill` answers, by the result's index."""
    found, calls = {}, dict[str | None, ToolCall]()
    for index, message in enumerate(messages):
        if message.role != "tool":
            calls = {call.id: call for call in message.tool_calls if call.name == LOAD_SKILL}
        elif message.tool_call_id in calls and not message.content.startswith("Error: "):
            found[index] = calls[message.tool_call_id]
    return found


def _lasting_skills(history: Sequence[Message], room: int) -> dict[int, Message]:
    """The newest loaded skills that fit in `room`, by index, each as it is told once its turn has gone."""
    kept, seen = {}, set()
    for index, call in reversed(_skill_calls(history).items()):
        text = history[index].content
        told = Message("user", f"(Earlier, {LOAD_SKILL} {call.arguments} gave you this.)\n{text}\n\n")
        if text not in seen and (size := max(told.tokens, history[index].tokens)) <= room:
            kept[index] = told
            room -= size
        seen.add(text)
    return dict(sorted(kept.items()))


def _least_beside_skills(turn: Sequence[Message]) -> int:
    """The tokens that a turn keeps at least, for as long as an earlier turn's skill stays."""
    own = _skill_calls(turn)
    return sum(each.tokens if index in own else _tokens_beside_images(each) for index, each in enumerate(turn))


def _carrying(prompt: Prompt, skills: Sequence[Message], messages: Sequence[Message]) -> Prompt:
    return replace(prompt, summary="".join(each.content for each in skills) + prompt.summary, messages=messages)


def _aged(message: Message) -> Message:
    """What is left of an earlier turn's message when room is short."""
    message = with_placeholders(message, NO_ROOM)
    return _shortened(message, _SHORTENED_TOKENS) if message.role == "tool" else message


def _with_images_that_fit(turn: Sequence[Message], room: int) -> list[Message]:
    """Drops a turn's oldest images until the rest can fit, without any text being cut below an image's size."""
    kept = list(turn)
    for index in range(len(kept)):
        while kept[index].images and sum(map(_tokens_beside_images, kept)) > room:
            kept[index] = with_placeholders(kept[index], NO_ROOM, kept[index].images[1:])
    return kept


def _tokens_beside_images(message: Message) -> int:
    """The least that a message and its images are to take while the turn has any image."""
    spare = max(0, _text_tokens(message) - IMAGE_TOKENS) if _may_shorten(message) else 0
    return message.tokens - spare


def _text_tokens(message: Message) -> int:
    return message.tokens - IMAGE_TOKENS * len(message.images)


def _shortened_turn(turn: Sequence[Message], room: int) -> list[Message]:
    """Fits a turn in `room` tokens, shared among its tool results and a trigger's payload. A person's words stay.

    Its skills are cut only once all else is down to a quarter of the room.
    """
    skills = _skill_calls(turn)
    others = [index for index, message in enumerate(turn) if _may_shorten(message) and index not in skills]
    short = list(turn)
    room -= _tokens(turn) - sum(_text_tokens(turn[index]) for index in (*skills, *others))
    skill_sizes = [turn[index].tokens for index in skills]
    share = _share([_text_tokens(turn[index]) for index in others], max(room - sum(skill_sizes), room // 4))
    for index in others:
        short[index] = _shortened(turn[index], share)
    share = _share(skill_sizes, room - sum(_text_tokens(short[index]) for index in others))
    for index, call in skills.items():
        short[index] = _shortened(turn[index], share, partial(first_part, offset=offset_in(call.parsed or {})))
    return short


def _share(sizes: list[int], room: int) -> int:
    """The size to which the larger ones are cut, for all to fit in `room`."""
    sizes = sorted(sizes)
    while len(sizes) > 1 and sizes[0] <= room / len(sizes):
        room -= sizes.pop(0)
    return max(_FEWEST_TOKENS, room // max(1, len(sizes)))


def _may_shorten(message: Message) -> bool:
    return message.role == "tool" or (message.role == "user" and message.source == "runtime")


def _both_ends(text: str, kept: int) -> str:
    tail = kept // 4
    return f"{text[: kept - tail]}\n[{len(text) - kept:,} characters left out]\n{text[len(text) - tail :]}"


def _shortened(message: Message, tokens: int, cut: Callable[[str, int], str] = _both_ends) -> Message:
    """The message in about so many tokens beside its images. `cut` keeps so many characters of a text."""
    kept, short = len(message.content), message
    while _text_tokens(short) > tokens and kept:
        kept = int(kept * min(0.9, tokens / _text_tokens(short)))
        short = replace(message, content=cut(message.content, kept))
    return short if short.tokens < message.tokens else message
