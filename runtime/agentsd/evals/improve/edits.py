"""The edits that a search tries on the editable part: a model's, and two that need none. All see only open cases."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from agentsd.checks.runner import Checked
from agentsd.config.cases.case_file import Case, comparable
from agentsd.config.schema.checks import listed
from agentsd.config.schema.editable import EditablePart
from agentsd.conversation.message import Message
from agentsd.models.base import Prompt
from agentsd.util.text import as_data, one_line

_INSTRUCTIONS = (
    "You improve one part of an AI agent's instructions, from cases that it got wrong. "
    "Keep what is there, unless it causes a failure. Add or mend a few short, general rules that would also help "
    "with similar cases, and quote no case. Answer with the whole new text of that part, in a Markdown code block."
)
_FENCED = re.compile(r"^[ \t]*(`{3,})[\w-]*[ \t]*\n(.*)\n[ \t]*\1[ \t]*$", re.DOTALL | re.MULTILINE)
_LONG_TEXT = 500  # A rewrite that halves a longer one has lost what it knew.
_EXAMPLES = "Examples:"
_MOST_EXAMPLES, _MOST_ANSWERS, _MOST_WORDS = 6, 30, 8
_WORD = re.compile(r"[^\W\d_]{3,30}")


class Failure(NamedTuple):
    """An open case that a text got wrong."""

    case: Case
    result: Checked


def reflection(part: EditablePart, failures: Sequence[Failure]) -> Prompt:
    """Asks a model for a better text for the part."""
    cases = [{"user": case.say, "agent": one_line(it.reply, 600), "fault": it.reason} for case, it in failures]
    question = [
        as_data("The part of the instructions that stays", f"{part.before}\n\n{part.after}".strip()),
        as_data("The part to improve", part.text),
        as_data("What went wrong", "\n".join(json.dumps(each, ensure_ascii=False) for each in cases)),
    ]
    return Prompt(_INSTRUCTIONS, (), [Message("user", "\n\n".join(question))], ())


def reflected_text(answer: str, old: str) -> str | None:
    """The new text in a model's answer. None if it has no code block, or has collapsed the old text."""
    found = _FENCED.search(answer)
    text = found[2].strip() if found else ""
    return text if text and not (len(old) > _LONG_TEXT and len(text) < len(old) / 2) else None


def with_examples(text: str, failures: Sequence[Failure]) -> str:
    """The text, with what was expected in a few of the cases that failed."""
    lines = [line for case, _ in failures if (line := _example(case)) and line not in text][:_MOST_EXAMPLES]
    ends_in_examples = text.rpartition("\n\n")[2].startswith(_EXAMPLES)
    start = text if ends_in_examples else f"{text}\n\n{_EXAMPLES}"
    return "\n".join([start, *lines]).strip() if lines else text


def with_answers(text: str, cases: Sequence[Case]) -> str:
    """The text, with the few answers that these cases choose from, and the words that are typical of each."""
    inputs: dict[str, list[set[str]]] = defaultdict(list)
    for case in cases:
        if answers := listed(case.expect.equals):
            inputs[one_line(answers[0], 60)].append(set(_WORD.findall(comparable(listed(case.say)[-1]))))
    heading = "Answer with exactly one of these, and nothing else:"
    total = sum(map(len, inputs.values()))
    if not 1 < len(inputs) <= min(_MOST_ANSWERS, total / 3) or heading in text:
        return text
    everywhere = Counter(word for each in inputs.values() for words in each for word in words)
    lines = []
    for answer, each in sorted(inputs.items()):
        here = Counter(word for words in each for word in words)
        typical = [word for word, count in here.items() if count > 1 and count >= 0.6 * everywhere[word]]
        typical.sort(key=lambda word: (-here[word] / math.sqrt(everywhere[word]), word))
        lines.append(f"- {answer}" + (f" (for: {', '.join(typical[:_MOST_WORDS])})" if typical else ""))
    return "\n".join([text, "", heading, *lines]).strip()


def _example(case: Case) -> str | None:
    expect = case.expect
    wanted = [
        *listed(expect.equals)[:1],
        *([] if expect.json_ is None else [json.dumps(expect.json_, ensure_ascii=False)]),
        *(f"(a reply that contains {text!r})" for text in listed(expect.contains)),
        *(f"(call {call.name})" for call in expect.calls),
        *(f"({rubric})" for rubric in listed(expect.judge)),
    ]
    said = json.dumps(one_line(listed(case.say)[-1], 300), ensure_ascii=False)
    return f"{said} -> {one_line(' '.join(wanted), 400)}" if wanted else None
