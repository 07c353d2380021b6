"""`review_feedback`: the worst-rated recent exchanges, for an agent that learns from them."""

import json
import time
from functools import partial

from pydantic import Field

from agentsd.config.cases.case_file import input_hash
from agentsd.config.schema.checks import listed
from agentsd.config.spec import Spec
from agentsd.meta_tools.caller import Arguments, Caller, MetaTool
from agentsd.util.text import as_data, cut
from agentsd.util.threads import in_thread

_RECENT_SECONDS = 30 * 24 * 3600
_QUOTED_CHARS = 1000
_LOOKED_AT = 200


class _Review(Arguments):
    limit: int = Field(5, ge=1, le=20)


async def _review_feedback(caller: Caller, given: _Review) -> str:
    store, exchanges = caller.services.store, []
    ratings = await store.feedback.worst(caller.handle.name, _LOOKED_AT, since=time.time() - _RECENT_SECONDS)
    held_out = await in_thread(_held_out_inputs, caller.revision.spec) if ratings else set()
    for rating in ratings:
        read = partial(store.conversations.by_turn, rating["agent"], rating["conversation"], rating["id"])
        if held_out and any(input_hash(each.content) in held_out for each in (await read())[:1]):
            continue
        await _note_whose(caller, rating["id"])
        if messages := await read():
            texts = {"asked": messages[0].content, "answered": messages[-1].content, "comment": rating["comment"]}
            exchanges.append(
                {"score": rating["score"], **{key: cut(text, _QUOTED_CHARS) for key, text in texts.items()}}
            )
        if len(exchanges) == given.limit:
            break
    if not exchanges:
        return "No recent reply was rated badly."
    return as_data("What users said and how they rated it", json.dumps(exchanges, ensure_ascii=False, indent=1))


def _held_out_inputs(spec: Spec) -> set[str]:
    """The hash of each message in a held-out case. An exchange that has become one would give its answer away."""
    cases = (
        case for name, each in spec.cases.items() for case in each if case.is_held_out(spec.base.evals[name].holdout)
    )
    return {input_hash(said) for case in cases for said in listed(case.say)}


async def _note_whose(caller: Caller, rated_turn: str) -> None:
    """Records the copy before the words are read, so that an erasure either finds it or has left nothing to read."""
    store, turn = caller.services.store, caller.turn
    if turn and (reply := await store.feedback.find_reply(rated_turn)):
        # A reply may repeat whatever else its conversation holds.
        others = [
            await store.attributions.users_in(reply.agent, reply.conversation, speakers=it) for it in (True, False)
        ]
        users = {*filter(None, [reply.owner])}.union(*others)
        await store.attributions.note_quotes(caller.handle.name, turn.conversation, turn.id, users)


REVIEW_FEEDBACK = MetaTool(
    "review_feedback",
    "Read your worst-rated recent exchanges, with the users' comments.",
    _Review,
    _review_feedback,
    "allow_feedback_review",
    reads_others=True,
)
