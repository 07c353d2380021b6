"""Decides what a turn is to the agent's graph: a new run, the answer to a question, or a retry of either.

An answer goes only to the code that asked. Where it can't, the user is told, and the graph does not run.
"""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace

from agentsd.agent.revision import Revision
from agentsd.conversation.graph_state import QUESTION_SECONDS, Asker, GraphState, Question, Run, StartingState
from agentsd.conversation.message import Message
from agentsd.errors import FieldError, NotFound, Unavailable
from agentsd.turns.context import TurnContext
from agentsd.turns.user_graph.answers import answer_to, is_yes
from agentsd.turns.user_graph.run import AnswerMisfit, Start, run_user_graph
from agentsd.turns.user_graph.state import left_by
from agentsd.util.text import one_line
from agentsd.util.threads import in_thread

_WITHDRAWN = "My last question has been withdrawn, since {}. Nothing was done with your answer. Please ask again."
_ANSWERED = "That question has been answered already, and nothing was done again. The reply was:\n\n{}"
_TOO_NEW = "a client went back further than the graph's state is kept, which is two turns; the older one is used"


async def answer_by_graph(context: TurnContext, messages: Sequence[Message]) -> Message | None:
    """The turn's reply. None if it answers no question and the agent has no graph, so that the usual loop is to run."""
    found, turn = await context.transcript.graph_state(), context.turn
    context.agent.take_newest_revision()
    state, stored = found.state, None if found.is_too_new else found.state
    if found.is_too_new:
        context.publish("warning", _TOO_NEW)
    if found.redoes_answer:
        return await _tell_answered(context, state)
    if state.run and state.run.turns[-1] == turn.id:
        if reply := await _retry(context, messages, found, state.run):
            return reply
        state = replace(found.before, turn=state.turn, follows=state.follows)
    elif (question := state.questions.get(turn.owner or "")) and _may_answer(context):
        state = replace(state, questions={user: it for user, it in state.questions.items() if it is not question})
        if reply := await _answer(context, messages, question, Start(state, stored)):
            return reply
    if context.agent.revision.resources.graph is None:
        return None
    return await run_user_graph(context, messages, Start(state, stored))


def _may_answer(context: TurnContext) -> bool:
    """False for a trigger's event, a decided call's notice, and a front end's request for a title."""
    request = context.turn.request
    return request.use_tools and not (request.is_from_runtime or request.call)


async def _answer(
    context: TurnContext, messages: Sequence[Message], question: Question, start: Start
) -> Message | None:
    """Resumes the run with the turn's message. None if that is to begin a new run, as it turns down a breakpoint."""
    if question.asked + QUESTION_SECONDS < time.time():
        return await _withdraw(context, start.state, "it is over a day old")
    if question.run is None:
        return await _withdraw(context, start.state, "the conversation has moved on")
    if context.turn.request.asked < question.asked:  # It was sent before the question, as by a double click.
        return await _ask_again(context, start.state, question, question.text)
    text = "\n".join(each.content for each in messages if each.role == "user")
    if question.id is None and not is_yes(text):
        return None
    async with contextlib.AsyncExitStack() as stack:
        try:
            await _move_to(context, question.run.asker, stack)
            answer = await in_thread(answer_to, question, text)
        except NotFound as reason:
            return await _withdraw(context, start.state, str(reason))
        except ValueError as misfit:
            return await _ask_again(context, start.state, question, _with_misfit(question, misfit))
        try:
            return await run_user_graph(context, messages, replace(start, run=replace(question.run, answer=answer)))
        except AnswerMisfit as misfit:
            return await _ask_again(context, start.state, question, _with_misfit(question, misfit))


async def _retry(context: TurnContext, messages: Sequence[Message], found: StartingState, run: Run) -> Message | None:
    """Goes on where an earlier try at this turn has stopped. None if other code serves now, and is to begin again."""
    if not run.answer and context.agent.revision.spec.behaviour_digest != run.asker.behaviour:
        return None
    async with contextlib.AsyncExitStack() as stack:
        try:
            if run.answer:
                await _move_to(context, run.asker, stack)
        except NotFound as reason:
            return await _tell(context, found.state, f"The work on your answer has stopped halfway, since {reason}.")
        return await run_user_graph(context, messages, Start(found.state, None, run))


async def _move_to(context: TurnContext, asker: Asker, stack: contextlib.AsyncExitStack) -> None:
    """Puts the turn on the revision that asked. Raises `NotFound`, with the reason, if that must not run."""
    agent = context.agent
    handle, past = agent.caller.handle, agent.caller.services.past_revisions
    is_held = handle.state.rollout and handle.state.rollout.is_aborted
    serving = [agent.revision, *filter(None, [handle.state.stable, None if is_held else handle.revision])]
    if same := next((each for each in serving if each.spec.behaviour_digest == asker.behaviour), None):
        return agent.take(replace(same, commit=asker.commit))
    if past is None:
        raise NotFound("the version that asked it does not serve")
    await _require_tools(agent.revision, asker)
    return agent.take(await stack.enter_async_context(past.built(handle, asker)))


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


def _with_misfit(question: Question, misfit: Exception) -> str:
    return f"That answer does not fit: {one_line(str(misfit))}\n\n{question.text}"


async def _ask_again(context: TurnContext, state: GraphState, question: Question, text: str) -> Message:
    """Repeats a question. The graph will not see this turn, as it does not see the question."""
    run = question.run and replace(question.run, turns=[*question.run.turns, context.turn.id])
    questions = {**state.questions, context.turn.owner or "": replace(question, run=run)}
    return await _tell(context, replace(state, questions=questions), text, is_question=True)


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
