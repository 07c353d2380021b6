"""Makes of a user's message the answer that a graph's question takes."""

import json
import re
from typing import Any

from agentsd.config.json_schema.output_schema import as_json
from agentsd.config.overlay import digest
from agentsd.conversation.graph_state import Question
from agentsd.tools.python.wire import NUMBER_OR_TEXT, YES_OR_NO, Answer

_POLITE = r"(?:[\s,.!]+(?:please|thanks|thank you))?[\s.!]*"
_YES = re.compile(
    r"(?:yes|y|yeah|yep|ok|okay|sure|true|go ahead|go on|accept|approved?|confirm(?:ed)?"
    rf"|ja|oui|sí|sì|sim|tak|да){_POLITE}",
    re.I,
)
_NO = re.compile(rf"(?:no|n|nope|false|cancel|stop|reject(?:ed)?|declined?|deny|denied){_POLITE}", re.I)
_BEGINS_WITH_NO = re.compile(
    r"(?:please\W+)?(?:no|n|nope|nah|not|never|don.?t|do not|false|cancel|stop|wait|abort|reject(?:ed)?|declined?"
    r"|deny|denied|nein|non|nee|nej|nie|não|нет)\b(?!-)",
    re.I,
)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?")


class AnswerMisfit(Exception):
    """An answer has not the form that its question takes. The message is for the user."""


def is_yes(text: str) -> bool:
    """True for a plain yes, with nothing that qualifies it."""
    return bool(_YES.fullmatch(text.strip()))


def is_no(text: str) -> bool:
    """True for a plain no."""
    return bool(_NO.fullmatch(text.strip()))


def answer_to(question: Question, text: str, user: str | None) -> Answer:
    """The answer in a message. Raises `AnswerMisfit`."""
    given = _as_data(text)
    if (decided := _review(question.value, given, text)) is not None:
        given = decided
    elif question.schema == NUMBER_OR_TEXT:
        given = json.loads(text.strip()) if _NUMBER.fullmatch(text.strip()) else given
    elif question.schema:
        given = _in_schema(question, given, text)
    refuses = isinstance(given, str) and not question.schema and bool(_BEGINS_WITH_NO.match(text.strip()))
    return Answer(id=question.id, value=given, is_no=refuses, said=digest([user, text]))


def _as_data(text: str) -> Any:
    """An object, a list, `true` or `false`, if the text is that JSON. A number stays text, as a postcode must."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return data if isinstance(data, dict | list | bool) else text


def _in_schema(question: Question, given: Any, text: str) -> Any:
    as_bool = [is_yes(text)] if is_yes(text) or _BEGINS_WITH_NO.match(text.strip()) else []
    if isinstance(given, dict) and isinstance(given.get("approved"), bool):  # as an AG-UI client confirms
        as_bool = [given["approved"]]
    misfit = ""
    for form in (json.dumps(given), text, *map(json.dumps, as_bool)):
        try:
            return json.loads(as_json(form, question.schema or {}))
        except ValueError as error:
            misfit = misfit or str(error)
    raise AnswerMisfit("please say yes or no" if question.schema == YES_OR_NO else misfit)


def _review(asked: Any, given: Any, text: str) -> Any:
    """The answer to a request of `HumanInTheLoopMiddleware`. None for any other question."""
    if not isinstance(asked, dict):
        return None
    if asked.get("type") == "tool_approval" and not isinstance(given, dict):
        return _decision(text, ["approve", "reject"])
    if not asked.keys() >= {"action_requests", "review_configs"}:
        return None
    allowed = [each["allowed_decisions"] for each in asked["review_configs"]]
    if isinstance(given, str | bool):
        return {"decisions": [_decision(text, each) for each in allowed]}
    decisions = given.get("decisions", [given]) if isinstance(given, dict) else given
    if not (isinstance(decisions, list) and len(decisions) == len(allowed)):
        raise AnswerMisfit(f"it needs as many decisions as there are actions, which is {len(allowed)}")
    for decision, types in zip(decisions, allowed, strict=True):
        if not (isinstance(decision, dict) and decision.get("type") in types):
            raise AnswerMisfit(f"a decision's type must be one of {', '.join(types)}")
    return {"decisions": decisions}


def _decision(text: str, allowed: list[str]) -> dict[str, str]:
    """Only a plain yes approves. Anything else goes to the model, as the reason for a refusal."""
    wanted = ["approve"] if is_yes(text) else ["reject", "respond"]
    if (kind := next((each for each in wanted if each in allowed), None)) is None:
        raise AnswerMisfit(f"the decisions that it allows are {', '.join(allowed)}")
    return {"type": kind} if kind == "approve" else {"type": kind, "message": text}
