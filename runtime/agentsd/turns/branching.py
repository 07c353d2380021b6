"""Follows the history that a client sends under a conversation id: an edit, a regeneration, or a cloned chat.

Only answered turns are compared, since clients keep, drop or fill in a failed one as they please.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from agentsd.conversation.attachment import attached_digests, image_label, with_attached_text, without_attached_text
from agentsd.conversation.message import Message, split_turns
from agentsd.conversation.request import ClientPlace
from agentsd.conversation.turn import Turn
from agentsd.turns.transcript import StoredTranscript
from agentsd.util.threads import in_thread

_COMPARED_MESSAGES = 10_000  # how far back a client can edit its history
_ANCHORS_TRIED = 20  # Where the same words were said many times, trying each place would take quadratic time.


@dataclass(frozen=True)
class Branch:
    """How the log must change so that the model sees the client's history."""

    retracted: frozenset[int] = frozenset()  # by `seq`; the log keeps them
    imported: Sequence[Message] = ()


@dataclass(frozen=True)
class _Exchange:
    """An answered turn."""

    index: int  # among all turns
    question: str
    reply: str | None  # None if it has been erased, while a client may still have it
    files: Sequence[str] = ()  # their digests; none if the client has kept only their names

    def matches(self, other: "_Exchange") -> bool:
        """True if both are the same turn, though a front end may wrap a question, or decorate or cut short a reply."""
        is_same_reply = self.reply is None or other.reply is None or _overlap(self.reply, other.reply)
        has_same_files = not (self.files and other.files) or self.files == other.files
        return _overlap(self.question, other.question) and is_same_reply and has_same_files


async def follow_client(transcript: StoredTranscript, turn: Turn) -> None:
    """Notes in the transcript what the client's history has taken back or added."""
    request = turn.request
    if request.place and not _comes_last(request.place, transcript.recent):
        follow = partial(branch_by_ids, request.place, speaker=turn.owner)
    elif request.history and not continues(request.history, transcript.recent):
        by_texts = partial(shared_branch, speaker=turn.owner) if turn.is_shared else branch
        follow = partial(by_texts, request.history)
    elif request.history and (edited := _edited_pauses(turn, transcript.recent)):
        follow = partial(_always, Branch(_retracted(edited)))
    else:
        return
    stored = await transcript.conversations.tail(transcript.agent, transcript.name, _COMPARED_MESSAGES)
    found = await in_thread(follow, stored)
    # What closes a paused turn may lie among later turns.
    asked = {each.turn for each in stored if each.seq in found.retracted and each.role == "user"} - {None}
    transcript.retracted = found.retracted | {each.seq for each in stored if each.turn in asked}
    transcript.imported = () if request.is_from_browser else found.imported
    transcript.retracted_turns = frozenset(each.turn for each in stored if each.seq in found.retracted)
    turn.redoes = bool(found.retracted)
    if place := request.place:
        hers = [each for each in stored if each.role == "user" and each.user in (None, turn.owner)]
        same = [each for each in hers if each.public_id == place.message]
        if replaced := same or [each for each in hers if each.seq in found.retracted]:
            turn.request = replace(request, messages=[with_attachments_of(replaced[0], *request.messages)])


def with_attachments_of(earlier: Message, said: Message) -> Message:
    """A message that replaces an `earlier` one, with those of its files and images that it still names.

    A page that was loaded again has only their names to send.
    """
    content, images = said.content, []
    for number, image in enumerate(earlier.images, 1):
        if (label := image_label(number)) in content:
            content = content.replace(f"\n\n{label}" if f"\n\n{label}" in content else label, "", 1)
            images.append(image)
    return replace(said, content=with_attached_text(content, earlier.content), images=(*images, *said.images))


def without_reply(messages: Sequence[Message]) -> list[list[Message]]:
    """The turns at the end to which the model has not answered in words: they failed, paused or went to a person."""

    def has_none(turn: Sequence[Message]) -> bool:
        return not any(each.is_answer and each.content and not each.author for each in turn)

    return [*takewhile(has_none, reversed(split_turns(messages)))][::-1]


def _edited_pauses(turn: Turn, recent: Sequence[Message]) -> list[list[Message]]:
    """The speaker's last turns that have paused, and whose question her client's history no longer has."""
    paused = [each for each in without_reply(recent) if any(it.finish == "waiting" for it in each)]
    sent = split_turns([*turn.request.history, *turn.request.messages[:-1]]) if paused else []
    since_reply = sent[_exchanges(sent)[-1].index + 1 :] if _exchanges(sent) else sent
    kept = {it.content for each in [*sent[-1:], *since_reply] for it in each if it.role == "user"}
    return [each for each in paused if each[0].user in (None, turn.owner) and each[0].content not in kept]


def _always(found: Branch, _: Sequence[Message]) -> Branch:
    return found


def _comes_last(place: ClientPlace, recent: Sequence[Message]) -> bool:
    """True if the client's message simply follows all that is stored, which is the usual case."""
    said = [each.public_id for each in recent if each.role == "user" and not each.is_from_runtime]
    if not recent or place.message in said:
        return not recent
    return said[-1:] == [place.after] or not (place.after or place.may_redo)


def branch_by_ids(place: ClientPlace, stored: Sequence[Message], speaker: str | None) -> Branch:
    """Retracts the speaker's turns from the one whose message has the new one's id.

    An edit may come under a new id, and then looks like a message from a tab that has missed a turn. It is an edit
    only if the client has had the speaker's last message, and has dropped it.
    """
    turns = [turn for turn in split_turns(stored) if turn[0].user in (None, speaker)]
    places = {each.public_id: index for index, turn in enumerate(turns) for each in turn if each.role == "user"}
    if place.message in places:
        return Branch(_retracted(turns[places[place.message] :]))
    follows, last_had = places.get(place.after or ""), places.get(place.last_had or "")
    is_edit = follows is not None and last_had == len(turns) - 1 and follows < len(turns) - 1
    return Branch(_retracted(turns[-1:])) if is_edit else Branch()


def continues(sent: Sequence[Message], recent: Sequence[Message]) -> bool:
    """True if the client's history ends as the log does, which is the usual case."""
    our_turns, their_turns = split_turns(recent), split_turns(sent)[-2 * len(recent) :]
    ours, theirs = _exchanges(our_turns), _exchanges(their_turns)
    if not (ours and theirs and all(a.matches(b) for a, b in zip(ours[::-1], theirs[::-1], strict=False))):
        return False
    return not _added(their_turns[theirs[-1].index], our_turns[ours[-1].index :])


def branch(sent: Sequence[Message], stored: Sequence[Message]) -> Branch:
    """Works out which stored messages to retract, and which of the client's to import, so that the log matches it.

    Where the client's history matches the log and then differs or stops, the log's turns from there are retracted.
    Turns that the runtime began stay, since no client has them. A history that matches nowhere changes nothing.
    """
    our_turns, their_turns = split_turns(stored), split_turns(sent)
    ours, theirs = _exchanges(our_turns), _exchanges(their_turns)
    if not stored:
        return Branch(imported=_imported([sent]))
    if not any(message.role == "user" for message in sent):  # The client sends only what is new.
        return Branch(imported=_imported([_added(sent, our_turns)]))
    if not ours or not theirs or not (last := _last_match(ours, theirs)):
        return Branch()
    mine, other = last
    later = our_turns[mine.index + 1 :] if mine is not ours[-1] else []
    retracted = _retracted(_without_unseen_replies(later, their_turns[other.index + 1 :]))
    added = _added(their_turns[other.index], our_turns[mine.index :])
    unknown = their_turns[other.index + 1 :] if other is not theirs[-1] else ()
    return Branch(retracted, _imported([added, *unknown]))


def shared_branch(sent: Sequence[Message], stored: Sequence[Message], speaker: str | None) -> Branch:
    """As `branch` for a shared conversation, of which a client may have its own user's turns, or everyone's.

    The speaker's turns after the last that both have are retracted. No question is imported: nothing says whose it is,
    and it may be one that has been erased.
    """
    if not stored or not any(message.role == "user" for message in sent):
        return branch(sent, stored)
    our_turns, their_turns = split_turns(stored), split_turns(sent)
    ours, theirs = _exchanges(our_turns)[::-1], _exchanges(their_turns)[::-1][:_ANCHORS_TRIED]
    if not (last := next(((mine, other) for other in theirs for mine in ours if mine.matches(other)), None)):
        return Branch()
    mine, other = last
    later = our_turns[mine.index + 1 :] if mine is not ours[0] else []
    own = _without_unseen_replies([turn for turn in later if turn[0].user == speaker], their_turns[other.index + 1 :])
    return Branch(_retracted(own), _imported([_added(their_turns[other.index], our_turns[mine.index :])]))


def _retracted(turns: Sequence[Sequence[Message]]) -> frozenset[int]:
    """What a person has heard and promised stays, as do the turns that the runtime began."""
    own = (turn for turn in turns if not (turn[0].is_from_runtime or any(each.is_in_handoff for each in turn)))
    return frozenset(message.seq for turn in own for message in turn)


def _without_unseen_replies(
    ours: Sequence[Sequence[Message]], theirs: Sequence[Sequence[Message]]
) -> list[Sequence[Message]]:
    """Leaves out each turn that has paused, if the client still has its question: it may have missed the rest."""
    asked = {each.content for turn in theirs if not _exchanges([turn]) for each in turn if each.role == "user"}
    return [turn for turn in ours if not (turn[0].content in asked and any(it.finish == "waiting" for it in turn))]


def _added(their_turn: Sequence[Message], our_turns: Sequence[Sequence[Message]]) -> list[Message]:
    """The replies in a client's turn that the log lacks, such as those of a person who has stepped in."""
    ours = [each.content for turn in our_turns for each in turn if each.role == "assistant" and each.content.strip()]
    whole, added = " ".join(" ".join(ours).split()), []
    same_turn = our_turns[0] if their_turn and their_turn[0].role == "user" else our_turns[-1]
    erased = sum(each.erased for each in same_turn)
    for message in (each for each in their_turn if each.is_answer and each.content.strip()):
        if (same := next((text for text in ours if _overlap(text, message.content)), None)) is not None:
            ours.remove(same)
        elif " ".join(message.content.split()) not in whole:  # A front end may split a reply into several.
            added.append(message)
    return added[erased:]  # The client still has the replies that have been erased.


def _last_match(ours: list[_Exchange], theirs: list[_Exchange]) -> tuple[_Exchange, _Exchange] | None:
    """The end of the longest run that both have. Either side may have dropped its oldest turns."""
    anchors = [(index, 0) for index, each in enumerate(ours) if each.matches(theirs[0])][:_ANCHORS_TRIED]
    anchors += [(0, index) for index, each in enumerate(theirs) if each.matches(ours[0])][:_ANCHORS_TRIED]
    longest, found = 0, None
    for mine, other in anchors:
        for length, pair in enumerate(zip(ours[mine:], theirs[other:], strict=False), 1):
            if not pair[0].matches(pair[1]):
                break
            if length > longest:
                longest, found = length, pair
    return found


def _exchanges(turns: Sequence[Sequence[Message]]) -> list[_Exchange]:
    found = []
    for index, turn in enumerate(turns):
        questions = [message.content for message in turn if message.role == "user"]
        reply = " ".join(
            message.content for message in turn if message.role == "assistant" and message.source != "graph"
        )
        if questions and turn[-1].is_answer and reply.strip() and not turn[0].is_from_runtime:
            question, files = without_attached_text(questions[-1]), attached_digests(questions[-1])
            found.append(_Exchange(index, question, None if any(each.erased for each in turn) else reply, files))
    return found


def _overlap(one: str, other: str) -> bool:
    if one == other:
        return True
    short, long = sorted((" ".join(one.split()), " ".join(other.split())), key=len)
    return long.startswith(short) or f" {short} " in f" {long} "


def _imported(turns: Sequence[Sequence[Message]]) -> list[Message]:
    return [replace(message, source="client") for turn in turns for message in turn]
