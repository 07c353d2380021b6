"""Decides what a turn is to the agent's graph: a new run, the answer to a question, or a retry of either.

An answer goes only to the code that asked. Where it can't, the user is told, and the graph does not run.
"""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace

from agentsd.agent.revision import Revision
from agentsd.config.overlay import digest
from agentsd.conversation.graph_state import QUESTION_SECONDS, Asker, GraphState, MessageEdits, Question, Run
from agentsd.conversation.message import Message
from agentsd.conversation.turn import Turn
from agentsd.errors import FieldError, NotFound, Unavailable
from agentsd.models.window import paired
from agentsd.turns.context import TurnContext
from agentsd.turns.user_graph.answers import AnswerMisfit, answer_to, is_no, is_yes
from agentsd.turns.user_graph.edits import edited, edits_between
from agentsd.turns.user_graph.messages import GraphMessages
from agentsd.turns.user_graph.run import Start, run_user_graph
from agentsd.turns.user_graph.state import left_by
from agentsd.util.text import one_line
from agentsd.util.threads import in_thread

_WITHDRAWN = "My last question has been withdrawn, since {}. Nothing was done with your answer. Please ask again."
_ANSWERED = "That question has been answered already, and nothing was done again. The reply was:\n\n{}"
_MISFIT = "That answer does not fit: {}\n\n{}"
_MOVED_ON = "the conversation has moved on"
_TOO_NEW = "a client went back further than the graph's state is kept, which is two turns; the older one is used"


async def answer_by_graph(context: TurnContext, messages: Sequence[Message]) -> Message | None:
    """The turn's reply. None if it answers no question and the agent has no graph, so that the usual loop is to run."""
    found, turn = await context.transcript.graph_state(), context.turn
    context.agent.take_newest_revision()
    state, stored = found.state, None if found.is_too_new or found.redoes_answer else found.state
    if found.is_too_new:
        context.publish("warning", _TOO_NEW)
    said = next(each.content for each in reversed(messages) if each.role == "user")
    asked_of = turn.owner or "" if turn.is_shared else next(iter(state.questions), "")

    if found.redoes_answer:
        state = await _with_what_was_done(context, state)
        earlier = [each.content for each in context.transcript.taken_back if each.role == "user"]
        if is_yes(said) or is_no(said) or said in earlier or asked_of in state.questions:
            return await _tell_answered(context, state)
    elif state.run and _is_retry(context, state.run, said):
        if reply := await _retry(context, messages, state, state.run):
            return reply
        state = replace(found.before, turn=state.turn, follows=state.follows)
    elif (question := state.questions.get(asked_of)) and turn.is_from_user:
        state = replace(state, questions={user: it for user, it in state.questions.items() if it is not question})
        if asked_of != (turn.owner or ""):  # The conversation has become a user's since.
            return await _withdraw(context, state, _MOVED_ON)
        if reply := await _answer(context, messages, question, said, Start(state, stored)):
            return reply
    if context.agent.revision.resources.graph is None:
        return None
    return await run_user_graph(context, messages, Start(state, stored))


def _is_retry(context: TurnContext, run: Run, said: str) -> bool:
    """True if a run was cut short in this very turn, or in one that gave it this very answer."""
    is_same_answer = run.answer and run.answer["said"] == digest([context.turn.owner, said])
    return run.turns[-1] == context.turn.id or bool(is_same_answer and context.turn.is_from_user)


def _is_unseen(turn: Turn, question: Question, said: str) -> bool:
    """True if a message may well have been written without this question in mind."""
    return (
        turn.request.asked < question.asked  # as by a double click
        or question.hides_another
        or (question.is_from_runtime and bool(turn.request.history))
        # A chat's first message has no history that would show that its reply is being regenerated.
        or (question.prompted_by == digest(said) and not (is_yes(said) or is_no(said)))
    )


async def _answer(
    context: TurnContext, messages: Sequence[Message], question: Question, said: str, start: Start
) -> Message | None:
    """Resumes the run with what the user has said. None if that is to begin a new run instead."""
    turn = context.turn
    if turn.redoes and turn.request.depth:  # The caller's turn that led to the question has been taken back.
        return None
    if question.asked + QUESTION_SECONDS < time.time():
        return await _withdraw(context, start.state, "it is over a day old")
    if question.run is None:
        return await _withdraw(context, start.state, _MOVED_ON)
    follows_a_person = any(each.is_in_handoff for each in (await context.transcript.history(1))[-1:])
    if follows_a_person or _is_unseen(turn, question, said):
        return await _ask_again(context, start.state, question, question.text)
    if question.id is None and not is_yes(said):  # It is a breakpoint.
        return None
    async with contextlib.AsyncExitStack() as stack:
        try:
            await _move_to(context, question.run.asker, stack)
        except NotFound as reason:
            return await _withdraw(context, start.state, str(reason))
        try:
            answer = await in_thread(answer_to, question, said, turn.owner)
            return await run_user_graph(context, messages, replace(start, run=replace(question.run, answer=answer)))
        except AnswerMisfit as misfit:
            if is_no(said):
                return await _withdraw(context, start.state, "you have turned it down")
            return await _ask_again(
                context, start.state, question, _MISFIT.format(one_line(str(misfit)), question.text)
            )


async def _retry(context: TurnContext, messages: Sequence[Message], state: GraphState, run: Run) -> Message | None:
    """Goes on where an earlier try has stopped. None if other code serves now, and is to begin the turn again."""
    if not run.answer and context.agent.revision.spec.behaviour_digest != run.asker.behaviour:
        return None
    failed_turn = run.turns[-1] if run.turns[-1] != context.turn.id else None
    async with contextlib.AsyncExitStack() as stack:
        try:
            if run.answer:
                await _move_to(context, run.asker, stack)
            return await run_user_graph(context, messages, Start(state, None, run, failed_turn))
        except (NotFound, AnswerMisfit) as reason:
            return await _tell(context, state, f"The work on your answer has stopped halfway: {reason}.")


async def _move_to(context: TurnContext, asker: Asker, stack: contextlib.AsyncExitStack) -> None:
    """Puts the turn on the revision that asked. Raises `NotFound`, with the reason, if that must not run."""
    agent = context.agent
    handle, past = agent.caller.handle, agent.caller.services.past_revisions
    is_held = handle.state.rollout and handle.state.rollout.is_aborted
    serving = [agent.revision, *filter(None, [handle.state.stable, None if is_held else handle.revision])]
    if same := next((each for each in serving if each.spec.behaviour_digest == asker.behaviour), None):
        agent.take(replace(same, commit=asker.commit))
    elif past is None:
        raise NotFound("the version that asked it does not serve")
    else:
        await _require_tools(agent.revision, asker)
        agent.take(await stack.enter_async_context(past.built(handle, asker)))
    context.limits.note_revision(agent.revision)


async def _require_tools(now: Revision, asker: Asker) -> None:
    """Raises `NotFound` if a tool of the asker's has been removed."""
    resources = now.resources
    try:
        own = (await resources.graph.build(resources.tools))["own_tools"] if resources.graph else []
    except FieldError as error:
        raise Unavailable(f"the graph of {now.spec.name} does not load now: {error}") from None
    if set(asker.tools) - {*resources.tools, *own}:
        if any(each.error or not each.tried.is_set() for each in resources.toolbox.servers.values()):
            raise Unavailable("a tool that the question needs is not there now, and one of the MCP servers is down")
        raise NotFound("one of my tools has been removed")


async def _withdraw(context: TurnContext, state: GraphState, reason: str) -> Message:
    reply = await _tell(context, state, _WITHDRAWN.format(reason))
    context.publish("question_withdrawn", f"a question of the graph is withdrawn, since {reason}")
    return reply


async def _ask_again(context: TurnContext, state: GraphState, question: Question, text: str) -> Message:
    """Repeats a question. The graph will not see this turn, as it does not see the question."""
    run = question.run and replace(question.run, turns=[*question.run.turns, context.turn.id])
    questions = {
        **state.questions,
        context.turn.owner or "": replace(question, run=run, is_from_runtime=False, hides_another=False),
    }
    return await _tell(context, replace(state, questions=questions), text, is_question=True)


async def _with_what_was_done(context: TurnContext, state: GraphState) -> GraphState:
    """The state in which the graph keeps the messages of an answer's turn, though the log is about to lose them."""
    history = await context.transcript.history(context.agent.revision.config.conversation_max_messages)
    standing, whole = (GraphMessages().from_log(paired([*history, *it])) for it in ((), context.transcript.taken_back))
    if not (state.edits.front and standing):  # The graph gets the log as it is, where the question is to show again.
        return replace(state, edits=MessageEdits())
    return replace(state, edits=edits_between(standing, edited(whole, state.edits), (), state.edits))


async def _tell_answered(context: TurnContext, state: GraphState) -> Message:
    """Answers a client that asks for another reply to an answer. A further question of that reply stays open."""
    user, text = context.turn.owner or "", _ANSWERED.format(state.reply)
    if (question := state.questions.get(user)) and question.run:
        run = replace(question.run, turns=[*question.run.turns, context.turn.id])
        state = replace(state, questions={**state.questions, user: replace(question, turn=context.turn.id, run=run)})
    return await _tell(context, state, text, is_question=bool(question and question.run), has_answered=True)


async def _tell(
    context: TurnContext, state: GraphState, text: str, *, is_question: bool = False, has_answered: bool = False
) -> Message:
    """Ends the turn with the runtime's own words."""
    left = left_by(context, replace(state, run=None, has_answered=has_answered))
    reply = await context.store(Message("assistant", text, finish="paused" if is_question else "stop"), left)
    context.stream(text)
    return reply
