"""Sends each stored turn through the cluster's queue, and brings its reply back to the node that was asked."""

import contextlib
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any

from agentsd.cluster.connections import EVERYONE, Notifications
from agentsd.cluster.hand_over import UnbuiltAgents
from agentsd.cluster.job_queue import Job, Jobs
from agentsd.conversation.image import Image
from agentsd.conversation.message import Message
from agentsd.conversation.turn import Origin, Piece, Reply, RequestInfo, Turn, cut_short
from agentsd.conversation.user import User
from agentsd.errors import NotFound, Unavailable
from agentsd.models.base import Usage
from agentsd.registry.handle import AgentHandle
from agentsd.telemetry.events import CHAIN
from agentsd.turns.runner import TurnRunner
from agentsd.util.threads import Tasks, in_thread

_LATER_FIELDS = ("asked", "output_schema", "call", "depth", "wants_candidate")  # Older nodes send none.
_NOTE_CHARS = 600  # JSON may take 12 bytes for one


@dataclass
class _Stream:
    """What a client has been sent. It follows one attempt at the turn, and stops at the first gap."""

    on_piece: Callable[[Piece], None]
    text: str = ""
    attempt: str | None = None

    def take(self, attempt: str, offset: int, piece: Piece) -> None:
        if offset == len(self.text) and self.attempt in (None, attempt):
            self.attempt = attempt
            self.text += piece
            self.on_piece(piece)

    def finish(self, whole: str, commit: str) -> None:
        if not whole.startswith(self.text):
            raise cut_short("the answer was cut short and begun again; the new one is in the conversation")
        if rest := whole.removeprefix(self.text):
            self.on_piece(Piece(rest, commit))


@dataclass(eq=False, repr=False)
class ClusterDispatcher:
    """The cluster's `TurnDispatcher`."""

    _jobs: Jobs
    _notifications: Notifications
    _runner: TurnRunner
    _room: int
    _current: Callable[[str], Awaitable[AgentHandle | None]]  # gives an agent once this node knows all of it
    _unbuilt: UnbuiltAgents

    def __post_init__(self) -> None:
        self._streams: dict[str, _Stream] = {}
        self._jobs.handlers |= {"turn": self._answer, "deletion": self._delete, "redaction": self._redact}
        self._notifications.listeners["piece"] = self._on_piece
        self._tasks = Tasks()
        self._notifications.listeners["erasure"] = lambda user: self._tasks.start(self._runner.end_turns_of(user))
        self._notifications.listeners["stop"] = lambda *which: self._tasks.start(self._runner.stop_turn(*which))

    async def find(self, name: str) -> AgentHandle:
        with contextlib.suppress(NotFound):
            return await self._runner.find(name)
        return await self._current(name) or await self._runner.find(name)

    async def release_requests(self) -> None:
        self._jobs.release_callers()  # They are told that their turns go on, so that no client sends one again.

    async def is_running(self, agent: str, conversation: str) -> bool:
        open_jobs = partial(self._jobs.engine.in_line, line=_line(agent, conversation))
        if await self._runner.database.run(open_jobs):
            return True
        return await self._runner.is_running(agent, conversation)  # A delegate's turn is no job of its own.

    async def stop_turn(self, agent: str, conversation: str) -> bool:
        is_running = await self.is_running(agent, conversation)
        # The note goes to every node. If it is lost, the turn is still seen to run, and can be stopped again.
        self._notifications.send(EVERYONE, "stop", agent, conversation)
        return is_running

    async def end_turns_of(self, user: str) -> None:
        # This is a hint. What stops other nodes' writes is the store's fence.
        self._notifications.send(EVERYONE, "erasure", user)
        await self._runner.end_turns_of(user)

    async def run(self, handle: AgentHandle, turn: Turn) -> Reply:
        if turn.conversation is None:  # Nothing is stored, so there is no order to keep and nothing to take over.
            handle = await self._handle(handle.name)
            if not await self._unbuilt.able_peer(handle.name):
                return await self._runner.run(handle, turn)
        has_images = any(message.images for message in (*turn.history, *turn.messages))
        job = {
            **{"kind": "turn", "agent": handle.name, "chain": CHAIN.get(), "streams": bool(turn.on_piece)},
            **{name: getattr(turn, name) for name in ("conversation", "origin", "use_tools", "id", *_LATER_FIELDS)},
            "user": turn.user and turn.user.as_dict(),
            **(await in_thread(_with_base64, turn) if has_images else _with_base64(turn)),
            "texts": [message.content for message in turn.messages],
            "note": turn.messages[-1].note,
            "request": turn.request and asdict(turn.request),
            "key": turn.request_key or f"turn:{turn.id}",  # By this a second attempt finds what the first has stored.
        }
        stream = _Stream(turn.on_piece) if turn.on_piece else None
        self._streams |= {turn.id: stream} if stream else {}
        try:
            answer = await self._jobs.call(
                _line(handle.name, turn.conversation or turn.id), job, self._room, is_large=has_images
            )
        finally:
            self._streams.pop(turn.id, None)
        if stream:
            stream.finish(answer["streamed"], answer["commit"])
        reply = Reply(answer["text"], answer["commit"], Usage(**answer["usage"]), answer["cut_off"])
        return replace(reply, refused=answer.get("refused", False), id=answer.get("id", turn.id))

    async def _answer(self, job: Job) -> Job:
        handle = await self._handle(job["agent"])
        await self._unbuilt.hand_over(handle.name)
        if job["resumed"] and job["conversation"] is None:  # Nothing tells which of its tools have run.
            raise cut_short("the turn was cut short by the loss of its node or of the database")
        attempt, streamed, sent = uuid.uuid4().hex[:8], list[str](), 0

        def on_piece(piece: Piece) -> None:
            nonlocal sent
            if stream := self._streams.get(job["id"]):
                stream.take(attempt, sent, piece)
            else:
                self._send_piece(job, attempt, sent, piece)
            streamed.append(piece)
            sent += len(piece)

        images = await in_thread(_decoded, job["images"]) if any(job.get("images", ())) else []
        said = [Message("user", text, images=each or ()) for text, each in zip_longest(job["texts"], images)]
        history = job.get("history", ())
        turn = Turn(
            [*said[:-1], replace(said[-1], note=job.get("note", ""))],
            job["conversation"],
            await in_thread(lambda: [*map(Message.from_wire, history)]) if history else (),
            request=RequestInfo(**job["request"]) if job.get("request") else None,
            origin=Origin(job["origin"]),
            request_key=job["key"],
            use_tools=job["use_tools"],
            on_piece=on_piece if job["streams"] else None,
            id=job["id"],
            resumed=job["resumed"],
            user=User.of(job["user"]) if job.get("user") else None,
            **{name: job[name] for name in _LATER_FIELDS if name in job},
        )
        CHAIN.set(tuple(job["chain"]))
        return {**asdict(await self._runner.run(handle, turn)), "streamed": "".join(streamed)}

    def _send_piece(self, job: Job, attempt: str, offset: int, piece: Piece) -> None:
        for start in range(0, len(piece), _NOTE_CHARS):
            part = piece[start : start + _NOTE_CHARS]
            self._notifications.send(job["caller"], "piece", job["id"], attempt, offset + start, part, piece.commit)

    def _on_piece(self, turn: str, attempt: str, offset: int, text: str, commit: str) -> None:
        if stream := self._streams.get(turn):
            stream.take(attempt, offset, Piece(text, commit))

    async def hide_conversation(self, agent: str, conversation: str, idle_since: float | None) -> list[int]:
        job = {"kind": "deletion", "of": [agent, conversation, idle_since]}
        return list((await self._jobs.call(_line(agent, conversation), job, self._room))["rows"])

    async def _delete(self, job: Job) -> Job:
        return {"rows": await self._runner.hide_conversation(*job["of"])}

    async def redact(self, agent: str, conversation: str, user: str) -> None:
        job = {"kind": "redaction", "of": [agent, conversation, user]}
        await self._jobs.call(_line(agent, conversation), job, self._room)

    async def _redact(self, job: Job) -> Job:
        await self._runner.redact(*job["of"])
        return {"done": True}

    async def _handle(self, name: str) -> AgentHandle:
        if handle := await self._current(name):
            return handle
        raise Unavailable(f"{name} was removed")


def _with_base64(turn: Turn) -> Job:
    """The parts of a turn's job that hold its images."""
    images = [[image.base64 for image in message.images] for message in turn.messages]
    return {"images": images, "history": [_with_images(message) for message in turn.history]}


def _decoded(images: list[list[str]]) -> list[tuple[Image, ...]]:
    return [tuple(map(Image.from_base64, each)) for each in images]


def _with_images(message: Message) -> dict[str, Any]:
    """A message of a client's history, as the client sent it."""
    images = [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]
    return message.wire | ({"content": [{"type": "text", "text": message.content}, *images]} if images else {})


def _line(agent: str, conversation: str) -> str:
    return f"conversation {agent}/{conversation}"
