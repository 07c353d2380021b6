"""`POST /mcp`: the agents, as tools for clients of the Model Context Protocol."""

import hashlib
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Annotated, Any, Literal, NotRequired
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response

from agentsd.conversation.message import Message
from agentsd.conversation.reply import Reply
from agentsd.conversation.request import TurnRequest
from agentsd.errors import Forbidden
from agentsd.registry.registry import Registry
from agentsd.server.access import CUSTOMER, Scope, principal_of
from agentsd.server.protocols.reading import TURN_HEADERS, NamesUser, Sender, customer_of
from agentsd.server.responses import JSON, Sends
from agentsd.server.routing import route
from agentsd.settings import Settings
from agentsd.store.store import Store
from agentsd.turns.dispatcher import TurnDispatcher
from agentsd.util.shapes import TypedDict
from agentsd.util.threads import Tasks, in_own_thread

_HEADERS = TURN_HEADERS | {"X-User-Id": "The user that the caller vouches for."}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class McpResponse(TypedDict):
    """A response of JSON-RPC 2.0, as the Model Context Protocol defines it."""

    jsonrpc: Literal["2.0"]
    id: int | str | None
    result: NotRequired[dict[str, Any]]
    error: NotRequired[dict[str, Any]]


def add_routes(app: FastAPI, registry: Registry, turns: TurnDispatcher, store: Store, settings: Settings) -> None:
    """Adds the route that MCP clients connect to."""
    protocol: Any = None  # The `mcp` library is slow to import.

    def descriptions(request: Request) -> dict[str, str]:
        revisions = {name: registry.get(name).revision for name in registry.names() if principal_of(request).sees(name)}
        is_customer = principal_of(request).user is not None  # The description is a note for the team.
        return {name: "" if is_customer else it.config.description for name, it in revisions.items() if it}

    async def ask(sender: Sender, agent: str, message: str, conversation: str | None) -> Reply:
        principal_of(sender.request).require(agent)
        turn = sender.sent(TurnRequest([Message.from_wire({"role": "user", "content": message})], conversation))
        handle = await turns.find(agent)
        if not conversation:
            return (await turns.run(handle, turn)).reply
        turn = replace(turn, conversation=await sender.customer.conversation(store, handle.name, conversation))
        return (await Tasks().finish(turns.run(handle, turn))).reply

    @route(
        app,
        "POST /mcp",
        CUSTOMER,
        Scope.FILTERED,
        reads="One message of MCP's streamable HTTP transport.",
        headers=_HEADERS,
        answers="A notification gets 202 and no body.",
    )
    async def serve(request: Request) -> Annotated[Response, Sends(JSON, McpResponse)]:
        """List and ask the agents, as the tools of an MCP server."""
        nonlocal protocol
        _require_known_origin(request, settings)
        customer, body = customer_of(request, NamesUser()), await request.body()
        protocol = protocol or await in_own_thread(partial(import_module, "agentsd.server.protocols.mcp_server"))
        sender = Sender(request, customer, hashlib.sha256(body).hexdigest())
        answer: Response = protocol.McpExchange(body, partial(descriptions, request), partial(ask, sender))
        return answer


def _require_known_origin(request: Request, settings: Settings) -> None:
    """MCP demands this check, against DNS rebinding. `Host` is not checked, since a proxy passes on its own."""
    origin = request.headers.get("origin")
    if origin is None or {origin, "*"} & {*settings.allowed_origins}:
        return
    try:
        is_local = urlsplit(origin).hostname in _LOOPBACK
    except ValueError:
        is_local = False
    if not is_local:
        raise Forbidden(f"the origin {origin[:100]!r} is not in AGENTSD_ALLOWED_ORIGINS")
