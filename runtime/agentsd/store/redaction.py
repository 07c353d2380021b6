"""Takes one user's words out of a conversation that goes on: a shared one, or one into which they were copied.

The user's own turns go, and so do those into which the runtime copied her words. A model may repeat what it has read,
so a later turn loses its reply too if that has a word which only those turns had brought in. What other people wrote
stays. A message that goes leaves its place, since messages are numbered.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from sqlalchemy import Connection, delete, select, update

from agentsd.store import tables
from agentsd.store.attributions import attribute, remove_attributions
from agentsd.store.calls import close_calls
from agentsd.store.images import remove_images
from agentsd.store.journal import erase_quotes
from agentsd.store.message import Message
from agentsd.store.message_index import remove_from_index
from agentsd.store.store import Store
from agentsd.store.summaries import drop_summary_from
from agentsd.store.terms import telling_terms
from agentsd.util.threads import in_thread

ERASED = "[erased with a user's data]"
_COPYING_TOOLS = ("search_conversation", "search_memory", "review_feedback", "ask_")
_ALL = 2**31 - 1


async def redact(store: Store, agent: str, name: str, user: str) -> None:
    """Takes a user's words out of a conversation and its delegates'. No turn of it may run meanwhile."""
    turns = await store.attributions.turns_of(user, (agent, name))
    messages = await store.conversations.page(agent, name, 0, _ALL)
    remembered = [each["content"] for each in await store.memory.of_user(user)]
    words = await in_thread(_words_of, user, turns, messages, remembered)
    await _redact(store, agent, name, user, words, messages, by_people=True)


async def _redact(
    store: Store, agent: str, name: str, user: str, words: set[str], messages: list[Message], *, by_people: bool
) -> None:
    # Delegates come first, since the words can't be found again once this conversation has lost them.
    link, delegates = await store.conversations.linked(agent, name)
    for delegate in delegates:
        assert link
        theirs = await store.conversations.page(delegate, link, 0, _ALL)
        await _redact(store, delegate, link, user, words, theirs, by_people=False)
    turns = await store.attributions.turns_of(user, (agent, name))
    gone = await in_thread(_emptied, user, turns, words, messages, by_people)
    await store.database.write(f"conversation {agent}/{name}", lambda db: _write(db, agent, name, user, messages, gone))
    store.conversations.rewritten(agent, name)
    if messages and all(each.erased or each.seq in gone for each in messages):
        await store.delete_conversation(agent, name, None)


def _words_of(user: str, turns: set[str], messages: Sequence[Message], remembered: list[str]) -> set[str]:
    """The words that came into a conversation only with these turns."""
    brought = [each for each in messages if each.turn in turns and not each.is_answer]
    known = [*takewhile(lambda each: each.turn not in turns, messages), *(it for it in messages if _stays(it, user))]
    return (_terms(brought) | telling_terms(" ".join(remembered))) - _terms(known)


def _emptied(
    user: str, turns: set[str], words: set[str], messages: Sequence[Message], by_people: bool
) -> dict[int, Message]:
    """What is left of each message that goes, by `seq`. In a delegate's conversation, no message is `by_people`."""
    unerased = (each for each in messages if not each.erased or each.user == user)  # A placeholder names its user.
    may_go = [each for each in unerased if not (by_people and _stays(each, user))]
    affected = _affected(user, turns, words, may_go)
    gone = [each for each in may_go if (each.turn or each.seq) in affected]
    asked_by_others = {each.turn for each in messages if by_people and _stays(each, user)}
    return {
        each.seq: _placeholder(each, user, answers=each.is_answer and each.turn in asked_by_others) for each in gone
    }


def _affected(user: str, turns: set[str], words: set[str], messages: Sequence[Message]) -> set[str | int]:
    """The user's turns, and those that repeat her words. A message that belongs to no turn is known by its `seq`."""
    affected: set[str | int] = {*turns}
    words, tools = set(words), dict[str | None, str]()
    for message in messages:
        key = message.turn or message.seq
        tools |= {call.id: call.name for call in message.tool_calls}
        is_result = message.role == "tool" and not tools.get(message.tool_call_id, "").startswith(_COPYING_TOOLS)
        if key in affected or message.user == user:
            affected.add(key)
        elif is_result or message.decision:
            words -= _terms([message])  # A tool that was not given her words has these from elsewhere.
        elif not words.isdisjoint(_terms([message])):
            affected.add(key)
    return affected


def _stays(message: Message, user: str) -> bool:
    """True for what someone else wrote: another person, or a trigger's sender."""
    return message.role == "user" and message.user != user and message.source != "client" and not message.decision


def _placeholder(message: Message, user: str, *, answers: bool) -> Message:
    """The model still sees one that `answers` a question which stays, so that it does not answer that again."""
    left = Message(message.role, ERASED, commit=message.commit, turn=message.turn, created=message.created)
    return replace(
        left,
        user=None if message.user == user else message.user,
        erased=True,
        retracted=message.retracted or not answers,
    )


def _terms(messages: Iterable[Message]) -> set[str]:
    def texts(message: Message) -> list[str]:
        arguments = (str([*call.parsed.values()]) if call.parsed else call.arguments for call in message.tool_calls)
        return [message.content, message.reasoning, *arguments]

    return telling_terms(" ".join(text for message in messages for text in texts(message)))


def _write(db: Connection, agent: str, name: str, user: str, read: Sequence[Message], gone: dict[int, Message]) -> None:
    conversations, messages = tables.conversations, tables.messages
    remove_attributions(db, agent, name, user)
    row = db.scalar(select(conversations.c.id).where(conversations.c.agent == agent, conversations.c.name == name))
    if row is None or not gone:
        return

    for seq, left in gone.items():
        values = {**left.as_row(), "retracted": left.retracted or None}
        db.execute(update(messages).where(messages.c.conversation == row, messages.c.seq == seq).values(values))
    turns = {each.turn for each in gone.values() if each.turn}
    attribute(db, agent, None, ((user, turn) for turn in turns))  # Their memories and proposals go next.
    close_calls(db, agent, name, turns)
    erase_quotes(db, "conversation", {name})
    own = {each.turn for each in read if each.user == user}
    db.execute(delete(tables.feedback).where(tables.feedback.c.conversation == row, tables.feedback.c.turn.in_(own)))

    remove_images(db, row, but={image.digest for each in read if each.seq not in gone for image in each.images})
    drop_summary_from(db, row, min(gone))
    db.execute(delete(tables.vectors).where(tables.vectors.c.conversation == row))
    remove_from_index(db, row)
    db.execute(update(conversations).where(conversations.c.id == row).values(indexed=0))
