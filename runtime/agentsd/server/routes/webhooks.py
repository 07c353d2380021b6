"""The routes that wake agents from outside: webhooks and published events."""

from typing import Annotated, NotRequired, cast

from fastapi import FastAPI, HTTPException, Path, Request, Response
from fastapi.responses import JSONResponse

from agentsd.config.schema.triggers import TOPIC
from agentsd.config.variables import Environment
from agentsd.conversation.request import checked_id
from agentsd.errors import InvalidInput, NotFound, Overloaded, Unavailable
from agentsd.registry.registry import Registry
from agentsd.server.access import ADMIN, ANYONE, is_admin_of
from agentsd.server.requests import header
from agentsd.server.routing import route
from agentsd.triggers.active import ActiveTrigger
from agentsd.triggers.notify import CHAIN_HEADER
from agentsd.triggers.payloads import event_name, is_ping, payload_text
from agentsd.triggers.service import Triggers
from agentsd.triggers.slack.connection import signed_payload
from agentsd.triggers.slack.work import read_payload
from agentsd.triggers.webhook_signatures import DELIVERY_HEADERS, proves_secret
from agentsd.util.shapes import TypedDict
from agentsd.util.threads import in_thread

_Agent = Annotated[str, Path(description="The agent's name. A child's is PARENT.CHILD.")]
_Trigger = Annotated[str, Path(description="The name of its webhook trigger.")]
SIGNATURE_HEADERS = {
    "X-Hub-Signature-256": "GitHub's signature of the body with the secret. A bearer token can stand in for it.",
    "webhook-signature": "The Standard Webhooks signature of the body with the secret.",
    "webhook-timestamp": "The Unix time that `webhook-signature` covers.",
    "X-PagerDuty-Signature": "PagerDuty's signatures of the body, one of them with the secret.",
}
_DELIVERY_HEADERS = {
    "webhook-id": "The delivery's id, by which a repeat is dropped. A Standard Webhooks signature covers it.",
    "X-GitHub-Delivery": "The delivery's id, if there is no `webhook-id`.",
    "Idempotency-Key": "The delivery's id, if neither of those is given.",
    "X-Webhook-Id": "The delivery's id, beside PagerDuty's signature.",
    CHAIN_HEADER: "The triggers that led here. A `notify` request sends it, so that a loop is noticed.",
}
_EVENT_HEADER = {"X-GitHub-Event": "The kind of event, which the agent is told. `ping` starts no turn."}


class DeliveryReceipt(TypedDict):
    """What became of a webhook's delivery."""

    accepted: bool
    """True if it was stored, and a turn will follow."""
    duplicate: bool
    """True if a delivery with this id came before."""
    ping: NotRequired[bool]
    """True if the sender only tested the address."""


class EventReceipt(TypedDict):
    """What became of a published event."""

    triggers: list[str]
    """The triggers that took it, each as AGENT/TRIGGER."""


def add_routes(app: FastAPI, registry: Registry, triggers: Triggers, environment: Environment) -> None:
    """Adds the routes that store deliveries for triggers."""

    async def from_slack(request: Request, active: ActiveTrigger, body: bytes) -> Response:
        payload = await in_thread(signed_payload, active.config, environment, request.headers, body)
        if payload is None:
            raise HTTPException(401, "the request has no valid signature of Slack's")
        if payload.get("type") == "url_verification":
            return JSONResponse({"challenge": payload.get("challenge")})
        await triggers.accept_slack(active, read_payload(payload))
        return Response()

    @route(
        app,
        "POST /hooks/{agent}/{trigger}",
        ANYONE,
        status=202,
        reads="The payload, which the agent reads as text. A form becomes JSON.",
        headers=SIGNATURE_HEADERS | _DELIVERY_HEADERS | _EVENT_HEADER,
    )
    async def webhook(request: Request, agent: _Agent, trigger: _Trigger) -> DeliveryReceipt:
        """Deliver to a webhook trigger, with a signature or a token."""
        body = await request.body()
        if (family := registry.find(agent.partition(".")[0])) and family.revision is None:
            raise Unavailable("the agent is not running")
        active = triggers.find(agent, trigger)
        if active and active.config.signing_secret:  # Slack wants 200, in a form of its own.
            return cast(DeliveryReceipt, await from_slack(request, active, body))
        if active is None or active.config.type != "webhook":
            raise NotFound("there is no such webhook")
        if not is_admin_of(request, agent) and not await in_thread(
            proves_secret, active.config, environment, request.headers, body
        ):
            raise HTTPException(401, "the request has no valid signature or token")
        if is_ping(request.headers):
            return {"accepted": False, "duplicate": False, "ping": True}
        payload = await in_thread(payload_text, request.headers, body)
        event = event_name(request.headers)
        try:
            new = await triggers.accept(active, _delivery_id(request), payload, _chain(request), event)
        except Overloaded as error:  # Not 429: Alertmanager sends again only after a 5xx.
            raise HTTPException(503, str(error), {"Retry-After": "30"}) from None
        return {"accepted": new, "duplicate": not new}

    @route(
        app,
        "POST /api/events/{topic}",
        ADMIN,
        status=202,
        reads="The payload, which the agents read as text.",
        headers=_DELIVERY_HEADERS,
    )
    async def publish(request: Request, topic: str) -> EventReceipt:
        """Publish an event to the triggers of a topic."""
        if not TOPIC.fullmatch(topic):
            raise InvalidInput("a topic is 1 to 100 letters, digits, '_', '.', ':' or '-'")
        payload = (await request.body()).decode(errors="replace")
        return {"triggers": await triggers.publish(topic, _delivery_id(request), payload, _chain(request))}


def _delivery_id(request: Request) -> str | None:
    of_pagerduty = ["x-webhook-id"] if "x-pagerduty-signature" in request.headers else []  # Others name the hook so.
    given = header(request, *DELIVERY_HEADERS, *of_pagerduty)
    return given and checked_id(given, "a delivery id")


def _chain(request: Request) -> list[str]:
    """A `notify` URL may lead back here, and that is one chain of events."""
    return [checked_id(link, CHAIN_HEADER) for link in request.headers.get(CHAIN_HEADER, "").split() if link.isascii()]
