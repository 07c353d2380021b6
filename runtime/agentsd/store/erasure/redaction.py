"""Takes one user's words out of a conversation that goes on: a shared one, or one into which they were copied.

`repeats.py` says what goes. A message that goes leaves its place, since messages are numbered.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sqlalchemy import Connection, delete, select, update

from agentsd.conversation.graph_state import StoredState
from agentsd.conversation.message import Message
from agentsd.store import tables
from agentsd.store.calls import withdraw_calls
from agentsd.store.conversations.graph_states import drop_states
from agentsd.store.conversations.summaries import drop_summary_from
from agentsd.store.database import take_lock
from agentsd.store.erasure.attributions import attribute, remove_attributions
from agentsd.store.erasure.repeats import Log, mark_repeats
from agentsd.store.images import remove_images
from agentsd.store.items import forget_scope
from agentsd.store.journal import erase_quotes
from agentsd.store.sqlite.wipes_owed import owe_wipe
from agentsd.store.store import Store
from agentsd.store.text_search.message_index import LOCK, reindex
from agentsd.store.text_search.terms import telling_terms
from agentsd.util.threads import in_thread

ERASED = "[erased with a user's data]"
_MOMENT = 0.01  # Moving `updated` by it tells a reader that its copy is stale, and keeps the conversation as idle.


async def redact(store: Store, agent: str, name: str, user: str) -> None:
    """Takes a user's words out of a conversation and its delegates'. No turn of it may run meanwhile."""
    logs = await _read(store, agent, name, user, is_delegates=False)
    if not any(log.attributed for log in logs):
        return
    remembered = [*await store.memory.for_everyone_from(user), *await store.items.for_everyone_from(user)]
    changes = await in_thread(_changes, logs, user, remembered)
    states = [await store.conversations.graph_states(log.agent, log.name) for log in logs]
    tainted = await in_thread(lambda: [*map(partial(_is_tainted, user, remembered), logs, changes, states)])

    def write(db: Connection) -> None:  # In one step, since her words can't be found again once a part has lost them.
        take_lock(db, LOCK)
        for log, left, loses_state in zip(logs, changes, tainted, strict=True):
            _write(db, log, user, left, loses_state=loses_state)

    await store.database.write(f"conversation {agent}/{name}", write)
    for log, left in zip(logs, changes, strict=True):
        store.conversations.rewritten(log.agent, log.name)
        if log.messages and all(left.get(each.seq, each).erased for each in log.messages):
            await store.delete_conversation(log.agent, log.name, None)


async def _read(store: Store, agent: str, name: str, user: str, *, is_delegates: bool) -> list[Log]:
    """A conversation, and then those in which delegates answer for it."""
    messages = await store.conversations.whole(agent, name)
    logs = [Log(agent, name, messages, await store.attributions.turns_of(user, (agent, name)), is_delegates)]
    link, delegates = await store.conversations.linked(agent, name)
    for delegate in delegates:
        assert link
        logs += await _read(store, delegate, link, user, is_delegates=True)
    return logs


def _changes(logs: Sequence[Log], user: str, remembered: Sequence[str]) -> list[dict[int, Message]]:
    """For each log, what is left of the messages that change, by `seq`."""
    mark_repeats(logs, user, remembered)
    return [_left_of(log, user) for log in logs]


def _left_of(log: Log, user: str) -> dict[int, Message]:
    questions = (each for each in log.messages if each.role == "user" and not each.erased)
    still_asked = {each.turn for each in questions if not log.loses(each, user)}
    left = {}
    for message in log.messages:
        is_lost, loses_text = log.loses(message, user), message.seq in log.lost_texts
        if is_lost or (loses_text and message.is_answer):
            left[message.seq] = _placeholder(message, user, answers=message.is_answer and message.turn in still_asked)
        elif loses_text:
            left[message.seq] = replace(
                message, content=message.content and ERASED, reasoning="", signed=None, graph=None
            )
    return left


def _placeholder(message: Message, user: str, *, answers: bool) -> Message:
    """The model still sees one that `answers` a question which stays, so that it does not answer that again."""
    left = Message(message.role, ERASED, commit=message.commit, turn=message.turn, created=message.created)
    return replace(
        left,
        user=None if message.user == user else message.user,
        erased=True,
        retracted=message.retracted or not answers,
    )


def _is_tainted(
    user: str, remembered: Sequence[str], log: Log, changed: dict[int, Message], stored: Sequence[StoredState]
) -> bool:
    """True if a graph's state may hold her words. Where she has spoken herself, nothing tells which part is hers."""
    if any(each.user == user for each in log.messages):
        return True
    copied = [*remembered, *(each.content for each in log.messages if each.seq in changed and each.role == "tool")]
    own = (each.content for each in log.messages if each.role == "user")
    hers = telling_terms(" ".join(copied)) - telling_terms(" ".join(own))
    return any(hers & telling_terms(" ".join(each.state.texts())) for each in stored)


def _write(db: Connection, log: Log, user: str, changed: dict[int, Message], *, loses_state: bool) -> None:
    conversations, messages, agent, name = tables.conversations, tables.messages, log.agent, log.name
    remove_attributions(db, agent, name, user)
    row = db.scalar(select(conversations.c.id).where(tables.is_named(agent, name)))
    if row is not None and loses_state:
        drop_states(db, row)
        forget_scope(db, agent, name)
        owe_wipe(db, [user])
    if row is None or not changed:
        return

    old, new = {}, {}
    for seq, left in changed.items():
        values = {**left.as_row(), "retracted": left.retracted or None}
        this = (messages.c.conversation == row, messages.c.seq == seq)
        old[seq], new[seq] = db.execute(select(messages.c.body).where(*this)).scalar_one(), values["body"]
        db.execute(update(messages).where(*this).values(values))
    reindex(db, row, old, new)
    owe_wipe(db, [user])
    turns = {each for each in log.lost_turns if isinstance(each, str)}
    attribute(db, agent, None, ((user, turn) for turn in turns))  # Their memories and proposals go next.
    withdraw_calls(db, agent, name, turns, user)
    erase_quotes(db, "conversation", {name})
    own = {each.turn for each in log.messages if each.user == user}
    db.execute(delete(tables.feedback).where(tables.feedback.c.conversation == row, tables.feedback.c.turn.in_(own)))

    kept_images = {image.digest for each in log.messages for image in changed.get(each.seq, each).images}
    remove_images(db, row, {image.digest for each in log.messages for image in each.images} - kept_images)
    db.execute(update(tables.handoffs).where(tables.handoffs.c.conversation == row).values(reason=""))
    drop_summary_from(db, row, min(changed))
    db.execute(delete(tables.vectors).where(tables.vectors.c.conversation == row))
    later = conversations.c.updated + _MOMENT
    db.execute(update(conversations).where(conversations.c.id == row).values(updated=later))
