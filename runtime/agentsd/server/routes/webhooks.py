"""The routes that wake agents from outside: webhooks and published events."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from agentsd.config.schema.triggers import TOPIC
from agentsd.config.variables import Environment
from agentsd.conversation.request import checked_id
from agentsd.errors import InvalidInput, NotFound, Overloaded, Unavailable
from agentsd.registry.registry import Registry
from agentsd.server.access import is_admin_of
from agentsd.server.errors import problem
from agentsd.server.requests import header
from agentsd.triggers.notify import CHAIN_HEADER
from agentsd.triggers.payloads import event_name, is_ping, payload_text
from agentsd.triggers.service import Triggers
from agentsd.triggers.webhook_signatures import DELIVERY_HEADERS, verify_signature
from agentsd.util.threads import in_thread


def add_routes(app: FastAPI, registry: Registry, triggers: Triggers, environment: Environment) -> None:
    """Adds the routes that store deliveries for triggers."""

    @app.post("/hooks/{agent}/{trigger}")
    async def webhook(request: Request, agent: str, trigger: str) -> Response:
        """Deliver to a webhook trigger, with a signature or a token."""
        body = await request.body()
        if (family := registry.find(agent.partition(".")[0])) and family.revision is None:
            raise Unavailable("the agent is not running")
        active = triggers.find(agent, trigger)
        if active is None or active.config.type != "webhook":
            raise NotFound("there is no such webhook")
        secret = environment.expand(active.config.secret or "").strip()
        if not is_admin_of(request, agent) and not await in_thread(
            verify_signature, secret, active.config.auth, request.headers, body
        ):
            return problem(401, "unauthorized", "the request has no valid signature or token")
        if is_ping(request.headers):
            return JSONResponse({"accepted": False, "duplicate": False, "ping": True}, 202)
        payload = await in_thread(payload_text, request.headers, body)
        event = event_name(request.headers)
        try:
            new = await triggers.accept(active, _delivery_id(request), payload, _chain(request), event)
        except Overloaded as error:  # Not 429: Alertmanager sends again only after a 5xx.
            return problem(503, "overloaded", str(error), {"Retry-After": "30"})
        return JSONResponse({"accepted": new, "duplicate": not new}, 202)

    @app.post("/api/events/{topic}", status_code=202)
    async def publish(request: Request, topic: str) -> dict[str, Any]:
        """Publish an event to the triggers of a topic."""
        if not TOPIC.fullmatch(topic):
            raise InvalidInput("a topic is 1 to 100 letters, digits, '_', '.', ':' or '-'")
        payload = (await request.body()).decode(errors="replace")
        return {"triggers": await triggers.publish(topic, _delivery_id(request), payload, _chain(request))}


def _delivery_id(request: Request) -> str | None:
    given = header(request, *DELIVERY_HEADERS)
    return given and checked_id(given, "a delivery id")


def _chain(request: Request) -> list[str]:
    """A `notify` URL may lead back here, and that is one chain of events."""
    return [checked_id(link, CHAIN_HEADER) for link in request.headers.get(CHAIN_HEADER, "").split() if link.isascii()]
