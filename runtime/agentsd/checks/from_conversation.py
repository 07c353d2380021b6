"""Makes a check of a stored conversation."""

from dataclasses import dataclass, replace
from typing import Any

from agentsd.checks.recorded import as_check, stand_in_user, turns_of
from agentsd.config.spec import Spec
from agentsd.config.variables import Environment
from agentsd.errors import NotFound
from agentsd.store.store import Store
from agentsd.util.text import each_text

_RECORDED_MESSAGES = 2000


@dataclass(frozen=True)
class CheckRequest:
    """Which turns a check is made of, and what it is to expect in place of a guess."""

    conversation: str
    turns: int = 10
    worst: bool = False  # It ends at the worst-rated turn.
    turn: str | None = None  # It ends at this one, whose reply was bad.
    equals: str | None = None
    contains: list[str] | None = None
    judge: str | None = None
    eval: str | None = None  # that it is to be a case of


async def check_from(store: Store, spec: Spec, environment: Environment, request: CheckRequest) -> dict[str, Any]:
    """The check, as plain data in which known secrets are masked. Raises `NotFound`."""
    name, conversation = spec.name, request.conversation
    stored = await store.conversations.tail(name, conversation, _RECORDED_MESSAGES)
    expect = {"equals": request.equals, "contains": request.contains, "judge": request.judge}
    if request.worst or request.turn:
        ratings = await store.feedback.worst(name, 100, within=conversation)
        rating = next((each for each in ratings if request.turn in (None, each["id"])), None)
        last = request.turn or (rating and rating["id"])
        if not (ends := [at for at, message in enumerate(stored, 1) if last and message.turn == last]):
            raise NotFound(f"no recent turn of {conversation!r} {'has that id' if request.turn else 'was rated badly'}")
        stored = stored[: ends[-1]]
        complaint = f" The user said of it: {rating['comment']}" if rating and rating["comment"] else ""
        if not any(expect.values()):
            expect["judge"] = f"The reply helps more than this one did: {stored[-1].content[:500]}{complaint}"
    messages = [replace(message, content=environment.scrub(message.content)) for message in stored]
    answered = [turn for turn in turns_of(messages) if (turn.describe()["reply"] or "").strip()]
    if not answered:
        raise NotFound(f"{name} has no answered turn in a conversation {conversation!r}")
    cases = spec.cases.get(request.eval or "")
    is_row = cases is not None and cases.is_table
    if is_row and not any(expect.values()):
        expect["equals"] = answered[-1].describe()["reply"]
    turns = answered[-1:] if is_row else answered[-request.turns :]
    judge = spec.base.judge_settings or spec.base.model_settings
    check = as_check(turns, has_judge=environment.expand(judge.name) != "echo")
    check["expect"] = each_text({key: it for key, it in expect.items() if it}, environment.scrub) or check["expect"]
    owner = await store.conversations.owner(name, conversation)
    if (owner and owner.user) or turns[-1].messages[0].user:
        check["user"] = stand_in_user(spec).as_dict()  # Her own id stays out of git.
    return {key: value for key, value in check.items() if value}
