"""The `checks` and `evals` sections."""

import math
import re
from typing import Annotated, Self

from pydantic import Discriminator, Field, JsonValue, Tag, model_validator

from agentsd.config.schema.section import Section, fault

_Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[
    Annotated[_Text, Tag("[text]")] | Annotated[list[_Text], Field(max_length=200), Tag("[list]")],
    Discriminator(lambda value: "[list]" if isinstance(value, list) else "[text]"),
]


def listed(texts: str | list[str]) -> list[str]:
    """A value that may be one text or several, as a list."""
    return [texts] if isinstance(texts, str) else texts


class ExpectedCall(Section):
    """A tool call, with some of its arguments."""

    name: _Text
    """The tool."""
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """Arguments that the call must have. It may have others."""


_Call = Annotated[
    Annotated[_Text, Tag("[text]")] | Annotated[ExpectedCall, Tag("[mapping]")],
    Discriminator(lambda value: "[mapping]" if isinstance(value, dict | ExpectedCall) else "[text]"),
]
_Calls = Annotated[
    Annotated[_Call, Tag("[one]")] | Annotated[list[_Call], Field(max_length=200), Tag("[list]")],
    Discriminator(lambda value: "[list]" if isinstance(value, list) else "[one]"),
]


class Expectation(Section):
    """What a check expects of the agent. Each key takes one value or a list, and all must hold."""

    equals: Texts = Field(default_factory=list)
    """The whole last reply, case and outer spaces aside. Of a list, any one will do."""
    json_: dict[str, JsonValue] | list[JsonValue] | None = Field(None, alias="json")
    """What the last reply must have, as JSON. Its objects may have further keys."""
    contains: Texts = Field(default_factory=list)
    """Text that the last reply must contain. Case counts."""
    not_contains: Texts = Field(default_factory=list)
    """Text that the last reply must not contain. Case counts."""
    matches: Texts = Field(default_factory=list)
    """A regular expression that is found in the last reply."""
    calls_tool: _Calls = Field(default_factory=list)
    """A tool that the agent must call at some point of the conversation: its name, or `name` and `arguments`."""
    never_calls: Texts = Field(default_factory=list)
    """A tool that the agent must not call in any turn. A misspelt name is never called, and so passes."""
    judge: Texts = Field(default_factory=list)
    """A rubric. The judge's model, asked in a call of its own, must say that the conversation meets it."""

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not self.written():
            raise fault(f"give at least one of {', '.join(self.keys())}")
        for pattern in listed(self.matches):
            try:
                re.compile(pattern)
            except (re.error, RecursionError, OverflowError) as error:
                raise fault(f"matches is not a valid regular expression: {error}", "matches") from None
        return self

    @property
    def calls(self) -> list[ExpectedCall]:
        """`calls_tool`, in its long form."""
        given = self.calls_tool if isinstance(self.calls_tool, list) else [self.calls_tool]
        return [ExpectedCall(name=each) if isinstance(each, str) else each for each in given]


class CheckConfig(Section):
    """A test conversation: what the user says, and what is expected of the agent."""

    say: Texts
    """The user's messages, a turn each; at most 200."""
    expect: Expectation
    """What is expected of the agent. Each key takes one value or a list, and all must hold."""
    tool_results: dict[str, JsonValue] = Field(default_factory=dict)
    """What each tool answers, by its name: text, or any JSON value."""
    user: (
        Annotated[
            Annotated[str, Tag("[name]")] | Annotated[dict[str, JsonValue], Tag("[mapping]")],
            Discriminator(lambda value: "[mapping]" if isinstance(value, dict) else "[name]"),
        ]
        | None
    ) = None
    """Who speaks: an id, or a mapping of `id` and attributes."""
    repeat: int = Field(1, ge=1, le=100)
    """How often the check is run; at most 100."""
    pass_rate: float = Field(1, gt=0, le=1)
    """The share of the runs that must pass, rounded up."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.say and all(text.strip() for text in listed(self.say))):
            raise fault("say needs at least one message, and no empty one", "say")
        if self.user is not None and not (self.user.get("id") if isinstance(self.user, dict) else self.user):
            raise fault("user needs an id", "user")
        return self

    @property
    def passes_needed(self) -> int:
        """How many of the repeats must pass."""
        return max(1, math.ceil(round(self.repeat * self.pass_rate, 6)))

    @property
    def model_calls(self) -> int:
        """How many model calls its runs make, if no tool is called."""
        return self.repeat * (len(listed(self.say)) + len(listed(self.expect.judge)))


class EvalConfig(Section):
    """A set of cases. What counts is how many of them a change fixes, and how many it breaks."""

    cases: _Text
    """A `.csv`, `.tsv`, `.jsonl` or `.yaml` file inside the directory."""
    holdout: float = Field(0.3, ge=0, le=1)
    """The share of the cases that the agent and the optimiser never see. A hash of each input decides."""
