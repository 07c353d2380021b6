"""What all protocols read from a request in the same way: its body, its user, its tools and whether it is a retry."""

import asyncio
import contextlib
import hashlib
import json
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from urllib.parse import unquote

from fastapi import Request
from pydantic import BaseModel, ConfigDict

from agentsd.config.json_schema.output_schema import schema_fault
from agentsd.conversation.request import Origin, RetryHints, TurnRequest, checked_id
from agentsd.conversation.user import User
from agentsd.customers.customer import Customer
from agentsd.errors import Forbidden, InvalidInput
from agentsd.registry.handle import AgentHandle
from agentsd.server.access import principal_of
from agentsd.server.requests import header, parsed_body
from agentsd.util.threads import in_thread

USER_HEADERS = {
    "X-User-Id": "The user that the caller vouches for. It must agree with the body's `user`.",
    "X-OpenWebUI-User-Id": "Open WebUI's name for `X-User-Id`.",
}
TURN_HEADERS = {
    "Idempotency-Key": "A repeat with this key gets the first answer, or takes up the turn where it failed.",
    "X-Agentsd-Revision": "`stable` or `candidate` asks for that side of a rollout. It needs an operator's token.",
    **USER_HEADERS,
}
_BYTES_IN_PLACE = 30_000  # A larger body has images to decode or many messages, and would hold up the event loop.
_MOST_TOOL_CHARS = 20_000


class NamesUser(BaseModel):
    """The body of a client's request. Keys that agentsd has no use for are ignored: the agent's file decides."""

    model_config = ConfigDict(hide_input_in_errors=True)

    user: Any = None
    safety_identifier: Any = None
    metadata: Any = None


B = TypeVar("B", bound=NamesUser)
T = TypeVar("T")


class BodyReader:
    """Reads clients' requests, and keeps no copy of a body beside what is made of it."""

    def __init__(self) -> None:
        self._parsing = asyncio.Lock()  # Parsing holds the GIL, so a second thread would only slow the event loop.
        self._line = asyncio.Lock()

    async def read(self, request: Request, schema: type[B], convert: Callable[[B, "Sender"], T]) -> T:
        """What `convert` makes of the body. Raises `InvalidInput`."""
        await self._admit()
        data = b"".join([piece async for piece in request.stream()])
        is_large = len(data) > _BYTES_IN_PLACE
        async with self._parsing if is_large else contextlib.nullcontext():
            body = await parsed_body(request, schema, data)

            def converted() -> T:
                return convert(body, Sender(request, customer_of(request, body), hashlib.sha256(data).hexdigest()))

            return await in_thread(converted) if is_large or getattr(body, "response_format", None) else converted()

    async def _admit(self) -> None:
        """Admits one request for each few passes of the event loop, first come, first served.

        The loop gives each task one step in turn. So a burst would advance in step, and none of it would reach the
        model until all of it does. Paced, the first wait for the model while the last are read.
        """
        async with self._line:
            await asyncio.sleep(0)


@dataclass(frozen=True)
class Sender:
    """Who sends a request, and a digest of its body."""

    request: Request
    customer: Customer
    digest: str

    @property
    def is_marked_retry(self) -> bool:
        """True if its headers say that it may be a repeat."""
        count = header(self.request, "X-Stainless-Retry-Count")
        return bool(header(self.request, "Idempotency-Key")) or count not in (None, "0")

    def sent(self, turn: TurnRequest, *, is_unique: bool = False) -> TurnRequest:
        """A turn with all that the token and the headers say. A body that `is_unique` comes again only as a retry."""
        request, customer = self.request, self.customer
        turn = replace(turn, origin=customer.origin, user=customer.user, is_from_browser=customer.holds_token)
        if wanted := header(request, "X-Agentsd-Revision"):
            if turn.origin is Origin.CHAT:
                raise Forbidden("X-Agentsd-Revision needs an operator's token")
            if wanted not in ("stable", "candidate") and not wanted_proposal(request):
                raise InvalidInput("X-Agentsd-Revision is `stable`, `candidate` or, in chat completions, `proposal:ID`")
            turn = replace(turn, wants_candidate=wanted == "candidate", wants_stable=wanted == "stable")
        key = header(request, "Idempotency-Key")
        if key and turn.conversation:
            if customer.holds_token and key.startswith(("call:", "delivery:", "answer:")):
                raise InvalidInput("an Idempotency-Key of that form belongs to agentsd")
            return replace(turn, key=checked_id(key, "an Idempotency-Key"))
        sender = f"{request.headers.get('authorization')} {turn.use_tools} {key} {turn.user or ''} {self.digest}"
        fingerprint = f"request:{hashlib.sha256(sender.encode()).hexdigest()[:32]}"
        hints = RetryHints(fingerprint, time.time(), is_unique or self.is_marked_retry)
        return replace(turn, retry_hints=hints, key=f"{fingerprint}:{turn.id}")


def wanted_proposal(request: Request) -> str | None:
    """The id of the proposal that a request for a chat completion would chat with."""
    kind, _, proposal = (header(request, "X-Agentsd-Revision") or "").partition(":")
    return proposal if kind == "proposal" and proposal and request.scope["path"] == "/v1/chat/completions" else None


def customer_of(request: Request, body: NamesUser) -> Customer:
    """For whom a request is. A user's own token is that user, whatever the request says."""
    caller = principal_of(request)
    user = caller.user or _named_user(request, body.user, body.safety_identifier, body.metadata)
    return Customer(caller.origin, user, bool(caller.user), caller.agents)


def _named_user(request: Request, user: object, safety_identifier: object, metadata: object) -> User | None:
    """The user that the caller vouches for. Raises `InvalidInput` if the request names two."""
    given = (user, header(request, "X-User-Id"), header(request, "X-OpenWebUI-User-Id"))
    users = {User.of(each).id for each in given if each not in (None, "")}
    if len(users) > 1:
        raise InvalidInput("the request names two different users")
    if not users and safety_identifier in (None, ""):
        return None
    if not isinstance(metadata, dict | None):
        raise InvalidInput("metadata must be an object")
    known = {name: header(request, f"X-OpenWebUI-User-{name}") for name in ("name", "email", "role")}
    attributes = {name: unquote(value) for name, value in known.items() if value} | (metadata or {})
    return User.of(users.pop() if users else safety_identifier, attributes)


async def allowed_tools(handle: AgentHandle, offered: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Those of a request's tools that the agent's file lists. The others are ignored, whatever their form."""
    listed = [name for revision in handle.revisions for name in revision.config.client_tools]
    wanted = {each["name"]: each for each in offered if each.get("name") in listed}
    return await in_thread(lambda: [*map(_checked_tool, wanted.values())]) if wanted else []


def _checked_tool(given: Mapping[str, Any]) -> dict[str, Any]:
    name, description = given["name"], given.get("description") or ""
    parameters = given.get("parameters") or given.get("inputSchema") or {}
    if not (isinstance(description, str) and isinstance(parameters, dict)) or parameters.get("type") not in (
        None,
        "object",
    ):
        raise InvalidInput(f"the tool {name} needs a text as its description, and an object's schema as its parameters")
    if len(description) + len(json.dumps(parameters)) > _MOST_TOOL_CHARS:
        raise InvalidInput(f"the tool {name} is described in more than the limit of {_MOST_TOOL_CHARS:,} characters")
    if problem := schema_fault(parameters):
        raise InvalidInput(f"what the tool {name} has as its parameters {problem}")
    return {"name": name, "description": description, "parameters": {"type": "object", "properties": {}, **parameters}}


def objects_in(value: object) -> list[dict[str, Any]]:
    """The objects in what should be a list of them."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
