"""Holds a conversation against what a check expects of it, the judge's rubrics aside."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agentsd.config.cases.case_file import comparable
from agentsd.config.json_schema.output_schema import unfenced
from agentsd.config.schema.checks import Expectation, listed
from agentsd.conversation.message import Message


class Miss(NamedTuple):
    """An expectation that is not met."""

    reason: str
    hint: str  # for the agent, which must not learn the answer that is expected


def misses(expect: Expectation, messages: Sequence[Message], quoted: str) -> Iterator[Miss]:
    """Each expectation that the messages do not meet. `quoted` is the last reply, as a reason may show it."""
    reply, calls = messages[-1].content, [call for message in messages for call in message.tool_calls]
    said = f"; it was: {quoted}"
    wrong = f"the reply is not as expected{said}"
    if (answers := listed(expect.equals)) and comparable(reply) not in map(comparable, answers):
        yield Miss(f"the reply is not {' or '.join(map(repr, answers))}{said}", wrong)
    if expect.json_ is not None and not is_subset(expect.json_, _as_json(reply)):
        yield Miss(f"the reply is no JSON that has {_spelt(expect.json_)}{said}", wrong)
    for text in listed(expect.contains):
        if text not in reply:
            yield Miss(f"the reply does not contain {text!r}{said}", wrong)
    for text in listed(expect.not_contains):
        if text in reply:
            yield _plain(f"the reply contains {text!r}{said}")
    for pattern in listed(expect.matches):
        if not re.search(pattern, reply):
            yield Miss(f"the reply does not match {pattern!r}{said}", wrong)
    for wanted in expect.calls:
        given = [call.parsed or {} for call in calls if call.name == wanted.name]
        if not given:
            yield _plain(f"{wanted.name} was not called")
        elif not any(is_subset(wanted.arguments, arguments) for arguments in given):
            reason = f"{wanted.name} was not called with {_spelt(wanted.arguments)}, but with {_spelt(given[-1])}"
            yield Miss(reason, f"{wanted.name} was not called with the expected arguments")
    for tool in listed(expect.never_calls):
        if any(call.name == tool for call in calls):
            yield _plain(f"{tool} was called")


def is_subset(wanted: Any, given: Any) -> bool:
    """True if two JSON values are equal, except that the objects in `given` may have further keys."""
    if isinstance(wanted, dict):
        return isinstance(given, dict) and all(key in given and is_subset(it, given[key]) for key, it in wanted.items())
    if isinstance(wanted, list):
        return isinstance(given, list) and len(wanted) == len(given) and all(map(is_subset, wanted, given))
    return bool(wanted == given) and isinstance(wanted, bool) == isinstance(given, bool)


def _plain(reason: str) -> Miss:
    return Miss(reason, reason)


def _spelt(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _as_json(reply: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(unfenced(reply))
    return None
