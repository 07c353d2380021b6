"""The routes by which a browser signs in and out."""

import re
from typing import Annotated

from fastapi import FastAPI, Request
from pydantic import Field

from agentsd.errors import NotFound
from agentsd.server.access import ANYONE, READ, Scope, principal_of
from agentsd.server.auth import Tokens, bearer
from agentsd.server.company_sign_in import CompanySignIn, Redirection, sign_in_event
from agentsd.server.requests import Body
from agentsd.server.routing import route, routes_open_to
from agentsd.server.tokens import is_pass
from agentsd.store.named_tokens import Rights
from agentsd.telemetry.events import Events
from agentsd.util.shapes import TypedDict

_Text = Annotated[str, Field(max_length=8000)]


class BrowserPass(TypedDict):
    """An expiring pass."""

    token: str
    """Send it as a bearer token."""


class SignedOut(TypedDict):
    """What signing out did."""

    ended: bool
    """False for a token, or a pass made from one: such a pass ends only with its time or its token."""


class Identity(Rights):
    """Whose token a request has."""

    name: str | None
    """Null for the operator's token."""
    roles: list[str]
    """All roles, of which `role` is the highest. A person's groups can give several."""
    routes: list[str]
    """The routes that it opens, such as `GET /api/agents`."""


class _FromConsole(Body):
    # Behind a proxy, only the browser knows this address. The provider compares it with those registered there.
    console_url: Annotated[_Text, Field(pattern=r"^https?://[^\s?#]+$")]


class _Beginning(_FromConsole):
    ask_again: bool = False


class _Return(_FromConsole):
    attempt: _Text
    state: _Text
    code: _Text = ""
    error: _Text = ""


def add_routes(app: FastAPI, tokens: Tokens, events: Events) -> None:
    """Adds the routes that give a browser its pass, and end it. They must come before the console's files."""

    def company() -> CompanySignIn:
        if tokens.company is None:
            raise NotFound("company sign-in is not set up; see AGENTSD_OIDC_ISSUER")
        return tokens.company

    @route(app, "GET /console/sign_in", ANYONE)
    async def ways_to_sign_in() -> dict[str, bool]:
        return {"company": tokens.company is not None}

    @route(app, "POST /console/sign_in/begin", ANYONE)
    async def begin(body: _Beginning) -> Redirection:
        return await company().begin(body.console_url, "login" if body.ask_again else "")

    @route(app, "POST /console/sign_in/finish", ANYONE)
    async def finish(body: _Return) -> BrowserPass | Redirection:
        error = body.error if re.fullmatch(r"[a-z_]{1,40}", body.error) else ""  # Anyone can send it to the journal.
        outcome = await company().finish(
            body.console_url, attempt=body.attempt, state=body.state, code=body.code, error=error
        )
        return {"token": outcome} if isinstance(outcome, str) else outcome

    @route(app, "POST /api/session", READ, Scope.FILTERED)
    async def sign_in(request: Request) -> BrowserPass:
        """Exchange a token or a sign-in link for a browser's expiring pass."""
        who = principal_of(request)
        is_link = is_pass(bearer(request.headers["authorization"]), tokens.operator, "link")
        events.publish(sign_in_event(who, "link" if is_link else "token"))
        return {"token": tokens.session_for(who)}

    @route(app, "POST /api/sign_out", READ, Scope.FILTERED)
    async def sign_out(request: Request) -> SignedOut:
        """End the session of a person who has signed in with her company's account."""
        who = principal_of(request)
        is_person = who.name is not None and who.token is None
        if is_person:
            await company().sessions.end(bearer(request.headers["authorization"]))
        return {"ended": is_person}

    @route(app, "GET /api/me", READ, Scope.FILTERED)
    async def me(request: Request) -> Identity:
        """Tell whose token this is, and which routes it may use."""
        who = principal_of(request)
        return {
            "name": who.name,
            "role": who.role,
            "roles": sorted(who.roles),
            "agents": None if who.agents is None else sorted(who.agents),
            "routes": routes_open_to(app, who),
        }
