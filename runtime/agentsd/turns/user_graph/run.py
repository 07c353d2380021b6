"""Runs a turn through the agent's own graph, on one revision throughout."""

import logging
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from agentsd.agent.user_graph import UserGraph
from agentsd.conversation.graph_state import Asker, GraphState, MessageEdits, Run
from agentsd.conversation.image import Image
from agentsd.conversation.message import Message
from agentsd.conversation.request import A_CONVERSATION
from agentsd.errors import FieldError, InvalidInput, TurnError
from agentsd.tools.python.wire import Answer, GraphFacts, GraphMessage, RunRequest
from agentsd.tools.python.workers.pool import NotStarted
from agentsd.tools.python.workers.process import CodeFailed, WorkerLost
from agentsd.turns.context import TurnContext
from agentsd.turns.model_call import make_prompt, typed, window_of, with_schema
from agentsd.turns.user_graph.answers import AnswerMisfit
from agentsd.turns.user_graph.calls import GraphCalls
from agentsd.turns.user_graph.edits import edited, from_front
from agentsd.turns.user_graph.log import GraphLog
from agentsd.turns.user_graph.messages import GraphMessages
from agentsd.turns.user_graph.state import MessageLists, StateKeeper
from agentsd.util.text import one_line

log = logging.getLogger(__name__)
_STEPS_FOR_EACH_CALL = 10
# What code raises over data of another shape than it was written for.
_OF_A_MISFIT = ("TypeError", "KeyError", "IndexError", "AttributeError", "ValueError", "ValidationError")


@dataclass(frozen=True)
class Start:
    """Where a turn's run begins."""

    state: GraphState
    stored: GraphState | None  # None if the turn must store its state in any case
    run: Run | None = None  # the one that it goes on with
    failed_turn: str | None = None  # in which that run was cut short, if not in this one


async def run_user_graph(context: TurnContext, messages: Sequence[Message], start: Start) -> Message:
    """Runs the graph on the turn's `messages`, and returns the reply. Raises `TurnError` for a fault in the graph."""
    name, graph = context.agent.name, context.agent.revision.resources.graph
    assert graph
    try:
        facts = await graph.build(context.agent.revision.resources.tools)
        turn = _GraphTurn(context, graph, facts, messages, start)
        try:
            return await turn.run()
        except CodeFailed as error:
            if not (suspects := turn.suspects(error)):
                raise
            return await _without(suspects, _GraphTurn(context, graph, facts, messages, start), error)
    except FieldError as error:
        raise _failed(context, str(error).removeprefix("graph: "), error.at) from None
    except CodeFailed as error:
        log.warning("the graph of %s failed\n%s", name, context.scrub(error.traceback))
        raise _failed(context, str(error).removeprefix("StateRefused: "), error.at) from None
    except NotStarted as error:
        raise TurnError(f"the graph of {name} did not run: {error}") from None
    except WorkerLost as cause:
        context.ran_tools = True  # Its nodes may have done anything.
        raise TurnError(f"the graph of {name} was cut short, and its outcome is unknown: its worker {cause}") from None


async def _without(suspects: list[str], turn: "_GraphTurn", first_failure: CodeFailed) -> Message:
    """Runs a turn again with these keys kept aside. If it fails again, they were not the cause, and stay in use."""
    try:
        return await turn.run(suspects)
    except CodeFailed:
        raise first_failure from None


def _failed(context: TurnContext, cause: str, at: tuple[str, int] | None) -> TurnError:
    where = f" at {at[0]}:{at[1]}" if at else ""
    return TurnError(f"the graph of {context.agent.name} failed{where}: {one_line(context.scrub(cause), 500)}")


class _GraphTurn:
    """One run of the graph within one turn."""

    def __init__(
        self, context: TurnContext, graph: UserGraph, facts: GraphFacts, begun: Sequence[Message], start: Start
    ) -> None:
        self._context, self._graph, self._facts, self._begun, self._start = context, graph, facts, begun, start
        self._messages = GraphMessages(keeps_extras=facts["keeps_state"], scrub=context.scrub)
        self._has_left_a_trace = context.ran_tools

    async def run(self, suspects: Sequence[str] = ()) -> Message:
        context, start = self._context, self._start
        window = await self._window()
        logged = from_front(self._messages.from_log(window), start.run.front if start.run else start.state.edits.front)
        edits = start.state.edits if self._facts["keeps_messages"] else MessageEdits(removed=start.state.edits.removed)
        added = [each["id"] for messages in edits.added.values() for each in messages]
        run = start.run or Run(uuid.uuid4().hex[:12], "", self._asker(), [], logged[0]["id"] or "", added)
        turns = [each for each in run.turns if any(message.turn == each for message in window)]
        run = replace(run, turns=[*dict.fromkeys([*turns, context.turn.id])])
        given = logged if start.run else edited(logged, edits)
        self._messages.note_given(given)
        lists = _lists(logged, window[-len(logged) :], given, run)
        graph_log = GraphLog(
            context, self._messages, lists, StateKeeper(context, start.state, start.stored, self._facts, run)
        )
        # A user may give her answer again in a new turn, after one that failed.
        tried = [each for each in window if start.failed_turn and each.turn == start.failed_turn]
        calls = GraphCalls(context, self._graph, self._messages, graph_log, [*tried, *self._begun])
        await graph_log.save_state()
        try:
            result = await calls.run(self._request(run, given, lists, suspects))
        except Exception as error:
            self._has_left_a_trace |= context.ran_tools or graph_log.has_stored or calls.has_shown
            await graph_log.give_up()
            if (
                isinstance(error, CodeFailed)
                and run.answer
                and not context.ran_tools
                and _is_no_data(run.answer, error)
            ):
                raise AnswerMisfit("it must be JSON") from None
            if isinstance(error, CodeFailed) and str(error) in calls.own.provider_errors:
                raise calls.own.provider_errors[str(error)] from None
            raise
        if "misfit" in result:
            raise AnswerMisfit(result["misfit"])
        if "pause" in result and context.turn.conversation is None:
            raise InvalidInput(f"{context.agent.name} has a question, and so needs {A_CONVERSATION}")
        answer = await graph_log.finish(result, partial(_typed, context), is_resumed=bool(run.answer))
        calls.stream_the_rest(answer)
        return answer

    def suspects(self, error: CodeFailed) -> list[str]:
        """The keys that other code wrote, if the run may have failed over their shape and can be made again."""
        if self._has_left_a_trace or self._start.run or not self._facts["keeps_state"]:
            return []
        in_use = {key: each[0] for key, each in self._start.state.values.items() if not each[0]["is_aside"]}
        foreign = {key: each["data"] for key, each in in_use.items() if each["code"] != self._graph.code}
        structures = [key for key, data in foreign.items() if data.startswith(("[", "{"))]
        return (structures or [*foreign]) if str(error).partition(":")[0] in _OF_A_MISFIT else []

    async def _window(self) -> list[Message]:
        """The turn's window. A resumed run gets all that it had, however far the window has moved since."""
        context, run = self._context, self._start.run
        window, size = await window_of(context, self._begun), context.agent.revision.config.conversation_max_messages
        while run and all(each["id"] != run.front for each in GraphMessages().from_log(window)):
            is_whole = len(await context.transcript.history(size := size * 2)) + len(self._begun) < size
            window = await window_of(context, self._begun, size)
            if is_whole:
                break
        return window if self._facts["takes_agent"] else await _with_image_bytes(context, window)

    def _asker(self) -> Asker:
        revision = self._context.agent.revision
        tools = [*revision.resources.tools, *self._facts["own_tools"]]
        return Asker(revision.commit, revision.files_commit or revision.commit, revision.spec.behaviour_digest, tools)

    def _request(self, run: Run, given: list[GraphMessage], lists: MessageLists, suspects: Sequence[str]) -> RunRequest:
        context, state = self._context, self._start.state
        first_new = next((place for place, each in enumerate(given) if each["id"] in lists.own), len(given) - 1)
        return RunRequest(
            id=run.id,
            source=self._graph.source(context.agent.revision.resources.tools),
            turn=context.info().as_dict(),
            messages=given,
            new_messages=len(given) - first_new,
            values=state.values if self._facts["keeps_state"] else {},
            code=self._graph.code,
            suspects=[*suspects],
            checkpoints=run.checkpoints or None,
            answer=cast(Answer | None, run.answer),
            most_steps=_STEPS_FOR_EACH_CALL * context.settings.max_model_calls,
            most_bytes=context.settings.max_graph_state_bytes,
            wants_events=bool(context.turn.events),
        )


def _is_no_data(answer: Mapping[str, Any], error: CodeFailed) -> bool:
    """True if the graph has failed by looking into a text answer as if it were an object."""
    is_of_text = re.search(r"^AttributeError: '(str|No)' object|^TypeError: string indices", str(error))
    return isinstance(answer["value"], str) and bool(is_of_text)


def _lists(logged: list[GraphMessage], stored: Sequence[Message], given: list[GraphMessage], run: Run) -> MessageLists:
    """Sorts the log's messages by whether they are the run's own, or came from other turns since it began."""
    is_own = [message.turn in run.turns for message in stored]
    since = [*zip(logged, is_own, strict=True)][is_own.index(True) :]
    own, others = ({each["id"] for each, is_its in since if is_its == wanted} for wanted in (True, False))
    return MessageLists([*logged], given, own, others, run.added)


async def _with_image_bytes(context: TurnContext, window: list[Message]) -> list[Message]:
    """The window with the bytes of its newest images, for a graph whose models the runtime does not call."""
    newest = [image for each in window if each.role == "user" for image in each.images][-context.settings.max_images :]
    sizes = await context.images.sizes({it.digest for it in newest if it.data is None}) if newest else {}
    read: dict[str, Image] = {}
    for image in (replace(each, stored_size=sizes[each.digest]) for each in newest if each.digest in sizes):
        read[image.digest] = replace(image, data=b"".join([piece async for piece in context.images.in_pieces(image)]))
    return [
        replace(it, images=tuple(read.get(each.digest, each) for each in it.images)) if it.images else it
        for it in window
    ]


async def _typed(context: TurnContext, answer: Message) -> Message:
    """The graph's answer, made to fit the output schema. A repair sees the turn's question and that answer."""
    prompt = make_prompt(context, context.agent.revision.config.instructions, context.turn.request.messages, [])
    return await typed(context, with_schema(context, prompt), answer)
