"""A message of a conversation, in a form that no provider owns."""

import json
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, cast

from agentsd.conversation.attachment import Attachment, placeholder
from agentsd.conversation.image import IMAGE_TOKENS, Image
from agentsd.conversation.message_fields import DecisionDict, Finish, MessageDict, Side, Source, ToolCallDict
from agentsd.conversation.usage import Usage
from agentsd.conversation.waiting import WaitingDict
from agentsd.errors import InvalidInput
from agentsd.util.shapes import iso_time
from agentsd.util.text import estimate_tokens, well_formed

_FRAME_TOKENS = 5  # what a chat template puts around a message
_OWN_KEYS = ("request:", "turn:", "delivery:", "call:", "answer:")
_OPTIONAL = ("tool_call_id", "signed", "graph", "model", "finish", "reasoning", "source", "user", "decision", "erased")
_FOR_CLIENTS = ("client_id", "public", "settles")


@dataclass(frozen=True)
class ToolCall:
    """A model's request to call a tool."""

    id: str
    name: str
    arguments: str  # as the model wrote them, which may not be JSON

    @cached_property
    def parsed(self) -> dict[str, Any] | None:
        """The arguments as a dict, or None if they are not a JSON object."""
        try:
            value = json.loads(self.arguments or "{}", parse_constant=_not_json)
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None

    @property
    def wire_name(self) -> str:
        """The name made valid for providers, which refuse a history with a bad one even if their model wrote it."""
        return re.sub(r"[^A-Za-z0-9_-]", "_", self.name[:64]) or "unnamed"


@dataclass(frozen=True)
class Message:
    """One message from a user, the model or a tool, with the turn and commit that it belongs to."""

    role: Literal["user", "assistant", "tool"]
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    commit: str | None = None
    turn: str | None = None
    request_key: str | None = None
    # What a provider signed, such as reasoning blocks, and a digest of the prompt and tools that it signed against.
    signed: Mapping[str, Any] | None = None
    created: float = field(default_factory=time.time)
    model: str | None = None  # the one that wrote it
    finish: Finish = "stop"
    reasoning: str = ""  # what the model thought before it answered, which is no part of the answer
    note: str = ""  # What the runtime adds for the model in this turn alone. It is not stored.
    # Unless a user or the model wrote it here: "runtime" for a trigger's, "client" for a history that a client brought,
    # "graph" for what an agent's own graph added on the way to its answer, and "person" for one of the team's.
    source: Source | None = None
    author: str | None = None  # that person's name
    seq: int = field(default=0, compare=False)  # its place in the log, from 1, once it is stored
    retracted: bool = False  # A client has taken it back, so the model no longer sees it.
    images: tuple[Image, ...] = ()  # from a user or a tool
    files: tuple[Attachment, ...] = ()  # A door reads them into `content` before the turn, so none is stored.
    user: str | None = None  # in a shared conversation: whose turn it belongs to
    decision: DecisionDict | None = None  # in the notice of a decided call: who decided, when, and its outcome
    erased: bool = False  # It held the words of a user who has been erased, and only its place is left.
    usage: Usage | None = field(default=None, compare=False)  # of the call that wrote it. It is not stored.
    graph: Mapping[str, Any] | None = None  # its id in the agent's graph, and the fields that only LangChain has
    client_id: str | None = None  # what a client calls this message of its user's
    public: Mapping[str, Any] | None = None  # by call, what a client may see: its arguments, or in a notice its result
    waiting: Sequence[WaitingDict] = ()  # On a reply, it is all that the turn leaves for the user to answer.
    settles: Sequence[str] = ()  # the ids of what has waited, and is answered by this message
    side: Side | None = field(default=None, compare=False)  # of a rollout, on a reply that was written during one

    @property
    def is_answer(self) -> bool:
        """True for a model's message without tool calls, which ends its turn."""
        return self.role == "assistant" and not self.tool_calls

    @property
    def is_from_runtime(self) -> bool:
        """True if it began a turn that no client asked for. In older logs only its key tells."""
        return self.source == "runtime" or (self.request_key or "").startswith("delivery:")

    @property
    def is_in_handoff(self) -> bool:
        """True for a person's reply, and for what ends a turn that was left to a person."""
        return self.source == "person" or self.finish == "handed_off"

    @property
    def public_id(self) -> str:
        """The id by which a client knows a stored message of its user's."""
        return self.client_id or f"message-{self.seq}"

    @property
    def idempotency_key(self) -> str | None:
        """The key that a client gave its turn. None if the runtime made the key, perhaps from the client's token."""
        if self.request_key is None or self.request_key.startswith(_OWN_KEYS):
            return None
        return self.request_key

    @cached_property
    def tokens(self) -> int:
        """About how many tokens it takes in a prompt."""
        calls = "".join(call.id + call.name + call.arguments for call in self.tool_calls)
        sent_back = self.reasoning if self.signed else ""
        return (
            _FRAME_TOKENS
            + IMAGE_TOKENS * len(self.images)
            + estimate_tokens(self.shown + calls + (self.tool_call_id or "") + sent_back)
        )

    @property
    def shown(self) -> str:
        """The text that the model gets."""
        return f"{self.content}\n\n{self.note}" if self.note else self.content

    @classmethod
    def from_wire(cls, data: Any, *, takes_files: bool = False, is_resent: bool = False) -> "Message":
        """Parses a message in the shape that OpenAI's chat API uses. Raises `InvalidInput`.

        In a user's message that `is_resent`, a placeholder stands for a part that is refused.
        """
        if not isinstance(data, Mapping) or data.get("role") not in ("user", "assistant", "tool"):
            raise InvalidInput("a message needs a 'role' of 'user', 'assistant' or 'tool', and a 'content'")
        try:
            calls = tuple(
                ToolCall(*map(_text, (call["id"], call["function"]["name"], call["function"]["arguments"])))
                for call in (data.get("tool_calls") or () if data["role"] == "assistant" else ())
            )
            answers = _text(data["tool_call_id"]) if data["role"] == "tool" else None
        except (KeyError, TypeError):
            raise InvalidInput("a tool call needs an id, a name and arguments, and its result that id") from None
        if len({call.id for call in calls} - {""}) < len(calls):
            raise InvalidInput("each tool call of a message needs an id of its own")
        if data["role"] != "user":
            return cls(data["role"], _text(data.get("content")), calls, answers)
        content, images, files = _parted(data.get("content"), is_resent=is_resent)
        if files and not takes_files:
            raise InvalidInput("a file can be attached only to a message that is sent for an answer")
        return cls("user", _text(content), images=images, files=files)

    @cached_property
    def wire(self) -> dict[str, Any]:
        """The message in the shape that OpenAI's chat API uses, without its images."""
        data: dict[str, Any] = {"role": self.role, "content": self.shown}
        if self.tool_calls:
            data["content"] = self.content or None
            # Some providers refuse a history with arguments that are not JSON, even if they wrote them.
            data["tool_calls"] = [_call(c.id, c.wire_name, c.arguments if c.parsed else "{}") for c in self.tool_calls]
        if self.tool_call_id is not None:
            data["tool_call_id"] = self.tool_call_id
        return data

    def wire_with_images(self) -> dict[str, Any]:
        """The message in the shape that OpenAI's chat API uses, with its images as `data:` URLs."""
        images = [{"type": "image_url", "image_url": {"url": image.url}} for image in self.images]
        return self.wire | ({"content": [{"type": "text", "text": self.content}, *images]} if images else {})

    def as_dict(self) -> MessageDict:
        """The message as JSON data for readers of the log, with its commit, turn and time."""
        created = iso_time(self.created)
        data = {**self.wire, "content": self.content, "commit": self.commit, "turn": self.turn, "created": created}
        if self.tool_calls:  # As the model wrote them, so that a reader can see what was wrong with one.
            data["tool_calls"] = [_call(c.id, c.name, c.arguments) for c in self.tool_calls]
        return cast(MessageDict, data | self._details() | ({"retracted": True} if self.retracted else {}))

    def _details(self) -> dict[str, Any]:
        known: dict[str, Any] = {
            "model": self.model,
            "finish": self.finish != "stop" and self.finish,
            "reasoning": self.reasoning,
        }
        known |= {"source": self.source, "user": self.user, "decision": self.decision, "erased": self.erased}
        known |= {"author": self.author, "side": self.side, "waiting": list(self.waiting)}
        known["images"] = [{"digest": each.digest, "media_type": each.media_type} for each in self.images]
        return {key: value for key, value in known.items() if value}

    def as_row(self) -> dict[str, Any]:
        """The message as column values of the `messages` table."""
        calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in self.tool_calls]
        optional = {"tool_calls": calls, "tool_call_id": self.tool_call_id, "signed": self.signed}
        optional |= {name: getattr(self, name) for name in ("graph", *_FOR_CLIENTS)}
        body = {"content": self.content} | {key: value for key, value in optional.items() if value}
        body |= self._details()
        columns = {name: getattr(self, name) for name in ("role", "commit", "turn", "request_key", "created")}
        return {**columns, "body": json.dumps(body, ensure_ascii=False)}

    @classmethod
    def from_row(cls, row: Any) -> "Message":
        """Reads a message from a row of the `messages` table."""
        body = json.loads(row.body)
        calls = tuple(ToolCall(**call) for call in body.get("tool_calls", ()))
        optional = {key: body[key] for key in (*_OPTIONAL, *_FOR_CLIENTS, "author", "side", "waiting") if key in body}
        optional["images"] = tuple(Image(**each) for each in body.get("images", ()))
        columns = {name: getattr(row, name) for name in ("role", "commit", "turn", "request_key", "created", "seq")}
        return cls(content=body["content"], tool_calls=calls, retracted=bool(row.retracted), **columns, **optional)


def split_turns(messages: Sequence[Message]) -> list[list[Message]]:
    """Groups messages by turn. One begins where a user speaks after someone else, so the first may be a turn's end."""
    turns: list[list[Message]] = []
    for message in messages:
        if not turns or (message.role == "user" and turns[-1][-1].role != "user"):
            turns.append([])
        turns[-1].append(message)
    return turns


def still_waiting(messages: Iterable[Message]) -> list[WaitingDict]:
    """The confirmations and client's calls that these messages ask for, and do not settle."""
    found: dict[str, WaitingDict] = {}
    for message in messages:
        for settled in message.settles:
            found.pop(settled, None)
        if message.waiting and not message.is_answer:
            found |= {each["id"]: each for each in message.waiting}
    return [*found.values()]


def _call(call_id: str, name: str, arguments: str) -> ToolCallDict:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _text(content: Any) -> str:
    if isinstance(content, list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise InvalidInput("only text, and images and files from a user, are supported in a message; not audio")
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str | None):
        raise InvalidInput("a message's content must be text")
    return well_formed(content or "")


def _parted(content: Any, *, is_resent: bool) -> tuple[Any, tuple[Image, ...], tuple[Attachment, ...]]:
    """A user's content as its text, its images and its files."""
    if not isinstance(content, list):
        return content, (), ()
    texts, images, files = [], [], []
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        try:
            if kind == "image_url":
                given = part.get("image_url")
                images.append(Image.from_url(given.get("url") if isinstance(given, dict) else given))
            elif kind == "file":
                files.append(Attachment.from_part(part.get("file")))
            else:
                texts.append(_text([part]))
        except InvalidInput as error:
            if not is_resent:
                raise
            texts.append(placeholder(error))
    return "\n".join(texts), tuple(images), tuple(files)
