"""Works out the state to store at each point of a graph's turn, from what its worker has reported."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from agentsd.config.overlay import digest
from agentsd.conversation.graph_state import QUESTION_SECONDS, GraphState, MessageEdits, Question, Run, Values
from agentsd.tools.python.wire import GraphFacts, GraphMessage, Pause, Progress
from agentsd.turns.context import TurnContext
from agentsd.turns.user_graph.edits import edits_between

_MOST_QUESTIONS = 100


def left_by(context: TurnContext, state: GraphState) -> GraphState:
    """A state that was made from a stored one, marked as this turn's."""
    if state.turn == context.turn.id:
        return state
    return replace(state, turn=context.turn.id, follows=state.turn)


@dataclass
class MessageLists:
    """The messages of a run, as the log has them and as its graph does."""

    logged: list[GraphMessage]  # from the front of the window
    kept: Sequence[GraphMessage]
    own: set[str | None]  # logged by the turns of this run
    unseen: set[str | None]  # logged by other turns while the run was paused
    added: Sequence[str]  # from before the run, and never logged
    asides: set[str | None] = field(default_factory=set)  # logged because the graph has called a tool of its own


class StateKeeper:
    """The state of one turn. `run` says how a run of it would be resumed, but for the checkpoints.

    It begins with `start`, which may differ from the `stored` state, as by a question that is closed.
    """

    def __init__(
        self, context: TurnContext, start: GraphState, stored: GraphState | None, facts: GraphFacts, run: Run
    ) -> None:
        self._context, self._start, self._facts, self._run = context, start, facts, run
        self._values = start.values
        self._stored = stored
        self.is_unsaved = bool(run.answer)  # Its question must close before anything acts on the answer.

    def take(self, progress: Progress) -> None:
        """Takes note of the values and the checkpoints that the worker has sent."""
        if "values" in progress:
            self._values = {key: each for key, each in {**self._start.values, **progress["values"]}.items() if each}
        if "checkpoints" in progress:
            self._run, self.is_unsaved = replace(self._run, checkpoints=progress["checkpoints"]), True

    def under_way(self, lists: MessageLists) -> GraphState | None:
        """The state to store with the next message of a run that goes on. None if it is stored already."""
        if not self.is_unsaved:
            return None
        self.is_unsaved, self._stored = False, None
        return replace(self._now(lists, has_ended=False), run=self._run).noting_secrets(self._context.secrets())

    def at_end(self, lists: MessageLists, reply: str, pause: Pause | None) -> GraphState | None:
        """The state to store with the turn's reply. None if the stored one says the same."""
        context, state = self._context, self._now(lists, has_ended=not pause)
        if pause:
            user, question = context.turn.owner or "", self._question(pause, reply, state)
            others = [each for each in state.questions.items() if each[0] != user]
            state = replace(state, questions=dict([*others[-_MOST_QUESTIONS:], (user, question)]))
        self._report_set_aside()
        state = state.noting_secrets(context.secrets())
        if state == self._stored:
            return None
        return replace(state, reply=reply if state.has_answered else "")

    def _question(self, pause: Pause, text: str, state: GraphState) -> Question:
        turn = self._context.turn
        earlier, is_from_runtime = state.questions.get(turn.owner or ""), not turn.is_from_user
        return Question(
            id=pause["id"],
            text=text,
            value=self._context.event_data(pause["value"], otherwise=None),
            schema=pause["schema"],
            asked=time.time(),
            turn=turn.id,
            run=replace(self._run, answer=None),
            prompted_by="" if self._run.answer else digest(turn.request.messages[-1].content),
            is_from_runtime=is_from_runtime,
            hides_another=is_from_runtime and earlier is not None,
        )

    def _now(self, lists: MessageLists, *, has_ended: bool) -> GraphState:
        start, is_changed = self._start, _in_use(self._values) != _in_use(self._start.values)
        questions = {  # A paused run has the values as they were, and would undo what this one has changed.
            user: replace(it, run=None) if is_changed or it.asked + QUESTION_SECONDS < time.time() else it
            for user, it in start.questions.items()
        }
        state = replace(start, values=self._values, edits=self._edits(lists, has_ended), questions=questions)
        return left_by(self._context, replace(state, run=None, has_answered=bool(self._run.answer), reply=""))

    def _edits(self, lists: MessageLists, has_ended: bool) -> MessageEdits:
        old, logged = self._start.edits, [each["id"] for each in lists.logged]
        if not self._facts["keeps_messages"]:  # It gets the whole window, less what is there only for the record.
            kept = {each["id"] for each in lists.kept}
            asides = (lists.own if self._run.answer else lists.asides) - kept - lists.unseen if has_ended else set()
            hidden = [key for key in logged if key and (key in asides or key in old.removed)]
            return replace(old, removed=hidden)
        edits = edits_between(lists.logged, lists.kept, lists.unseen if has_ended else lists.unseen | lists.own, old)
        is_plain = edits == MessageEdits(logged[0]) and not old.front
        return MessageEdits() if is_plain else edits

    def _report_set_aside(self) -> None:
        before, now = _in_use(self._start.values), _in_use(self._values)
        for key, versions in self._values.items():
            is_aside = any(each["is_aside"] and each["data"] == before.get(key) for each in versions)
            if is_aside and before.get(key) != now.get(key):
                message = f"`{key}` in the graph's state does not fit the code that serves, and is kept aside"
                self._context.publish("state_set_aside", message, key=key)


def _in_use(values: Values) -> dict[str, str]:
    """The data of each key. An empty one counts as none, since a middleware may add such a key at any time."""
    found = {key: versions[0]["data"] for key, versions in values.items() if not versions[0]["is_aside"]}
    return {key: data for key, data in found.items() if data not in ("{}", "[]", "null")}
