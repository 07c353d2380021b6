"""What a conversation keeps for its agent's graph beside the messages: values, open questions, and a run to resume.

The fields are a stored format. Values and checkpoints are JSON texts that a worker makes and reads.
"""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NotRequired, Self

from agentsd.conversation.waiting import WaitingDict
from agentsd.util.plain_data import as_plain_data
from agentsd.util.shapes import Time, TypedDict, iso_time

QUESTION_SECONDS = 86_400
TYPE = "$type"
"""In encoded data, the key of an object that stands for anything but a plain dict. Its content is under `value`."""


class Version(TypedDict):
    """One value of a key of the state."""

    data: str
    type: str  # a digest of the type that the key was declared with
    code: str  # a digest of the code that wrote it
    is_aside: bool  # It did not fit some later code.
    not_for: NotRequired[str]  # the code that failed with it, and worked without


Values = Mapping[str, list[Version]]
"""For each key, the value in use if there is one, and then those that are kept aside."""


@dataclass(frozen=True)
class MessageEdits:
    """How the graph's own list of messages differs from the log. Messages go by their ids."""

    front: str | None = None  # The graph has none of the messages before this one.
    removed: list[str] = field(default_factory=list)
    changed: Mapping[str, Any] = field(default_factory=dict)
    added: Mapping[str, list[Any]] = field(default_factory=dict)  # by the message before them, or "" at the top
    moved: list[str] = field(default_factory=list)  # These share their places in the log, in this order.


@dataclass(frozen=True)
class Asker:
    """The revision that a run began on, and to which it is bound."""

    commit: str  # that its replies name
    files_commit: str  # of which it was a side
    behaviour: str
    tools: Sequence[str]


@dataclass(frozen=True)
class Run:
    """A run of the graph that has not ended: it is paused, or its turn is under way or was cut short."""

    id: str
    checkpoints: str
    asker: Asker
    turns: Sequence[str]  # that have taken part in it
    front: str  # the oldest message of the log that its checkpoints may refer to
    added: Sequence[str] = ()  # the messages that it began with, and that the log lacks
    answer: Mapping[str, Any] | None = None  # with which its last turn resumed it

    @classmethod
    def from_json(cls, data: dict[str, Any] | None) -> Self | None:
        """Reads a run, if there is one."""
        return replace(cls(**data), asker=Asker(**data["asker"])) if data else None


@dataclass(frozen=True)
class Question:
    """What a graph has paused for."""

    id: str | None  # LangGraph's, and None for a breakpoint
    text: str
    value: Any
    schema: Mapping[str, Any] | None  # of the answer
    asked: float
    turn: str
    run: Run | None  # None once it can't be resumed
    prompted_by: str = ""  # a digest of the message that began the run, for the run's first question
    is_from_runtime: bool = False  # A trigger or a notice led to it, so no client's history has it.
    hides_another: bool = False  # It has taken the place of one that the user may think she is answering.

    def as_waiting(self, turn: str) -> WaitingDict:
        """The question as its user may see it, in a turn that asks it or asks it again."""
        schema = dict(self.schema) if self.schema else None
        return {"id": f"question-{turn}", "kind": "question", "value": self.value, "schema": schema}


class QuestionDict(TypedDict):
    """A question of the agent's graph that has not been answered."""

    value: Any
    """What the graph gave to `interrupt()`."""
    user: str | None
    """Who was asked."""
    commit: str
    """The revision that asked, and that will get the answer."""
    expires: Time


@dataclass(frozen=True)
class GraphState:
    """The state as one turn has left it."""

    values: Values = field(default_factory=dict)
    edits: MessageEdits = field(default_factory=MessageEdits)
    questions: Mapping[str, Question] = field(default_factory=dict)  # by the user who was asked, or "" for nobody
    run: Run | None = None
    has_answered: bool = False  # Its turn gave a question its answer.
    reply: str = ""  # of such a turn, for a client that asks for it again
    secrets: list[str] = field(default_factory=list)  # in it, longest first; whoever shows it may not know them
    turn: str | None = field(default=None, compare=False)
    follows: str | None = field(default=None, compare=False)  # the turn whose state it was made from

    def as_json(self) -> str:
        """The state as a text to store."""
        return json.dumps(self, default=vars, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Reads what `as_json` wrote."""
        data = json.loads(text)
        questions = {
            user: Question(**each | {"run": Run.from_json(each["run"])}) for user, each in data["questions"].items()
        }
        parts = {"edits": MessageEdits(**data["edits"]), "questions": questions, "run": Run.from_json(data["run"])}
        return cls(**data | parts)

    def shown_values(self, clean: Callable[[str], str], *, with_aside: bool = False) -> dict[str, Any]:
        """The values in use as plain data, without secrets, and through `clean`. Blocks for a large state."""

        def cleaned(text: str) -> str:
            return clean(self.masked(text))

        return {
            f"{key} (aside {number})" if version["is_aside"] else key: shown(version["data"], cleaned)
            for key, versions in self.values.items()
            for number, version in enumerate(versions, 1)
            if with_aside or not version["is_aside"]
        }

    def masked(self, text: str) -> str:
        """A text of this state, with `[secret]` for each of its `secrets`."""
        return masked(text, self.secrets)

    def noting_secrets(self, known: Collection[str]) -> Self:
        """The state, whose `secrets` are those of the `known` ones, and of its own, that it holds now."""
        if not (candidates := {*known, *self.secrets}):
            return self
        texts = [*self._encoded(), json.dumps(self._edited_messages(), ensure_ascii=False)]
        return replace(self, secrets=secrets_in(texts, candidates))

    def texts(self) -> list[str]:
        """All the texts in it. Blocks for a large state."""
        in_values = (text for each in self._encoded() for text in texts_in(each))
        return [*in_values, *(each["text"] for each in self._edited_messages()), self.reply]

    def _encoded(self) -> list[str]:
        runs = filter(None, [self.run, *(each.run for each in self.questions.values())])
        return [*(it["data"] for each in self.values.values() for it in each), *(run.checkpoints for run in runs)]

    def _edited_messages(self) -> list[Any]:
        return [*self.edits.changed.values(), *(it for each in self.edits.added.values() for it in each)]

    def open_questions(self, now: float) -> list[QuestionDict]:
        """The questions that are neither answered nor known to be withdrawn."""
        return [
            {"value": it.value, "user": user or None, "commit": it.run.asker.commit, "expires": iso_time(expires)}
            for user, it in self.questions.items()
            if it.run and (expires := it.asked + QUESTION_SECONDS) > now
        ]


def shown(encoded: str, clean: Callable[[str], str] = str) -> Any:
    """An encoded value as plain data, without the names of its classes."""
    data = json.loads(encoded, object_hook=lambda each: each["value"] if TYPE in each else each)
    return as_plain_data(data, otherwise=None, clean=clean)


def secrets_in(encoded: Sequence[str], candidates: Collection[str]) -> list[str]:
    """Those of the candidates that any of these encoded values holds, the longest first."""
    written = {secret: json.dumps(secret, ensure_ascii=False)[1:-1] for secret in candidates}
    found = sorted(secret for secret in written if any(written[secret] in text for text in encoded))
    return sorted(found, key=len, reverse=True)


def masked(text: str, secrets: Sequence[str]) -> str:
    """The text with `[secret]` for each of these."""
    for secret in secrets:
        text = text.replace(secret, "[secret]")
    return text


def texts_in(encoded: str) -> list[str]:
    """The texts in an encoded value, without its keys."""
    found, waiting = [], [shown(encoded)]
    while waiting:
        if isinstance(data := waiting.pop(), str):
            found.append(data)
        elif isinstance(data, dict | list):
            waiting += data.values() if isinstance(data, dict) else data
    return found


class StoredState(NamedTuple):
    """A state, and whether a client has taken back the turn that left it."""

    state: GraphState
    is_retracted: bool


class StartingState(NamedTuple):
    """The state that a turn begins with."""

    state: GraphState = GraphState()
    before: GraphState = GraphState()  # the one before that, for a turn that has to begin again
    is_too_new: bool = False  # The client has gone back further than states are kept.
    redoes_answer: bool = False  # The turn takes the place of one that answered a question.


def starting_state(stored: Sequence[StoredState], retracted_turns: Collection[str | None] = ()) -> StartingState:
    """Picks among the stored states, newest first. `retracted_turns` are being taken back just now."""
    standing = [it.state for it in stored if not (it.is_retracted or it.state.turn in retracted_turns)]
    if not stored:
        return StartingState()
    newest, oldest = stored[0].state, stored[-1].state
    if standing and newest.has_answered and newest is not standing[0]:
        # What an answer has set off can't be undone, so the question must not be open again.
        kept = replace(newest, turn=standing[0].turn)
        return StartingState(kept, redoes_answer=newest.turn in retracted_turns)
    if standing:
        questions = {user: it for user, it in standing[0].questions.items() if it.turn not in retracted_turns}
        return StartingState(replace(standing[0], questions=questions), [*standing, GraphState()][1])
    if oldest.follows is None:
        return StartingState()
    return StartingState(replace(oldest, questions={}, run=None, has_answered=False), is_too_new=True)
