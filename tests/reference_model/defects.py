"""Defects that a daemon plants in itself, to show that the reference model would notice them."""

from collections.abc import Callable
from dataclasses import replace as changed
from typing import NamedTuple

from agentsd.conversation.user import User
from faults.sabotage import does_nothing, replace
from reference_model.customers import Customers
from reference_model.developers import Developers
from reference_model.operators import Operators
from reference_model.shoppers import Shoppers
from reference_model.web_staff import Staff
from reference_model.web_visitors import Visitors


def _returning(value):
    async def nothing(*_, **__):
        return value

    return lambda _: nothing


def _trusts_the_spelling(apply_rule):
    async def as_written(given):
        return {"dry_run": False} | given

    return lambda *arguments: apply_rule(*arguments[:-1], as_written)


def _twice(start_tool):
    async def start(*arguments):
        await start_tool(*arguments)
        return await start_tool(*arguments)

    return start


def _everyone_on_the_stable_side(revision_for):
    return lambda handle, turn: revision_for(handle, turn and changed(turn, candidate_of=None))


def _without_values(append):
    return lambda transcript, message, state=None: append(transcript, message, state and changed(state, values={}))


def _as_its_own_user(find):
    async def trusting(answers, customer, call_id):
        call = await answers.store.calls.get(call_id)
        return await find(answers, changed(customer, user=User(call.user)), call_id)

    return trusting


def _with_every_result(end):
    return lambda part, result: end(part, result) or part.update(result=result.content)


def _without_a_persons_words(_):
    return lambda message: changed(message, content="A person has answered.")


class Defect(NamedTuple):
    target: str
    wrap: Callable
    found_by: Callable  # the actor whose steps show it, or the one step
    complaint: str


DEFECTS = {
    "one memory for all": Defect(
        "agentsd.meta_tools.memory:scope_of", lambda _: lambda *_, **__: "", Customers, "in another's prompt"
    ),
    "an open door": Defect(
        "agentsd.turns.ownership:_may_join", _returning(True), Customers, "entered another's conversation"
    ),
    "copies stay": Defect(
        "agentsd.store.erasure.attributions:Attributions.note_quotes",
        _returning(None),
        Customers,
        "erased user is in the state",
    ),
    "a rule reads the spelling": Defect(
        "agentsd.turns.tool_call:apply_rule", _trusts_the_spelling, Customers, "without its approval"
    ),
    "an approved call runs twice": Defect("agentsd.turns.waiting_calls:start_tool", _twice, Customers, "ran twice"),
    "an approved call is dropped": Defect(
        "agentsd.turns.waiting_calls:start_tool", _returning("done"), Customers, "has not run"
    ),
    "a revert is rolled out": Defect(
        "agentsd.history.sides.change:_Draft.go_back", lambda _: lambda _: None, Operators, "gets what was taken back"
    ),
    "the candidate serves nobody": Defect(
        "agentsd.registry.handle:AgentHandle.revision_for",
        _everyone_on_the_stable_side,
        Operators,
        "do not get what the status says",
    ),
}

GRAPH_DEFECTS = {
    "an answer goes to the newest code": Defect(
        "agentsd.turns.user_graph.questions:_move_to", _returning(None), Developers.finish, "not done what it was told"
    ),
    "no value is stored": Defect(
        "agentsd.turns.transcript:StoredTranscript.append", _without_values, Shoppers.add, "state is not the model's"
    ),
    "an abort withdraws nothing": Defect(
        "agentsd.history.sides.since:_first_verdict", does_nothing, Developers.abort, "code that was taken back"
    ),
    "an erasure leaves the state": Defect(
        "agentsd.store.erasure.redaction:drop_states", does_nothing, Shoppers.erase, "erased user is in the state"
    ),
}

WEB_DEFECTS = {
    "anyone may confirm": Defect(
        "agentsd.customers.answers:Answers.find", _as_its_own_user, Visitors.forge_a_decision, "forged decision"
    ),
    "a yes runs the tool twice": Defect(
        "agentsd.turns.waiting_calls:start_tool", _twice, Visitors.confirm, "not run once for each yes"
    ),
    "a reload shows every result": Defect(
        "agentsd.customers.view:_end", _with_every_result, Visitors.read, "a client got"
    ),
    "a promise is forgotten": Defect(
        "agentsd.turns.model_call:_with_author", _without_a_persons_words, Staff.reply, "lacks a person's words"
    ),
}


def plant(name):
    defect = (DEFECTS | GRAPH_DEFECTS | WEB_DEFECTS)[name]
    replace(defect.target, defect.wrap)
