"""A route declares all about itself in one place: who may use it, what it takes, and what it answers."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import wraps
from typing import Annotated, Any, TypeVar, cast

from fastapi import Depends, FastAPI, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel

from agentsd.errors import Forbidden
from agentsd.server.access import ANYONE, NOBODY, Principal, Scope
from agentsd.server.requests import body_of
from agentsd.server.responses import as_response

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])


class Route(APIRoute):
    """FastAPI's route, with what `route` has declared."""

    label: str  # such as `GET /api/agents`
    roles: frozenset[str] | None
    token_scope: Scope
    body: type[BaseModel] | str | None
    headers: Mapping[str, str]
    answer: Any


def route(
    app: FastAPI,
    label: str,
    roles: frozenset[str] | None = NOBODY,
    scope: Scope | None = None,
    *,
    reads: type[BaseModel] | str | None = None,
    headers: Mapping[str, str] | None = None,
    status: int = 200,
    answers: str = "",
) -> Callable[[Handler], Handler]:
    """Adds a handler as the route `METHOD /path`, which only tokens of these `roles` may use.

    The `scope` is by default the agent whose `{name}` is in the path, or else the whole deployment.
    A parameter `body` gets the request's JSON once the token has passed. The return annotation is the answer's type.

    The description also shows what a handler `reads` by itself (a model, or words for a raw body), the meaning of
    its `headers`, and some words on what it `answers`. A handler without a docstring is left out of it.
    """
    method, path = label.split()

    def add(handler: Handler) -> Handler:
        hints = handler.__annotations__
        app.router.add_api_route(
            path,
            _endpoint(handler, status),
            methods=[method],
            status_code=status,
            response_model=None,  # FastAPI would validate and copy each answer, on the event loop.
            response_description=answers,
            include_in_schema=bool(handler.__doc__),
            route_class_override=Route,
        )
        added = cast(Route, app.routes[-1])
        added.label, added.roles = label, roles
        added.token_scope = scope or (Scope.AGENT if "{name}" in path else Scope.WHOLE)
        added.body, added.headers, added.answer = hints.get("body", reads), headers or {}, hints["return"]
        return handler

    return add


def _endpoint(handler: Callable[..., Awaitable[Any]], status: int) -> Callable[..., Awaitable[Response]]:
    """A handler as FastAPI calls it. Its `body` is a dependency, since FastAPI reads a body before `authorize` runs."""

    @wraps(handler)
    async def endpoint(**arguments: Any) -> Response:
        return as_response(await handler(**arguments), status)

    async def read_body(request: Request) -> Any:
        return await body_of(request, handler.__annotations__["body"])

    parameters = [
        each.replace(annotation=Annotated[Any, Depends(read_body)]) if each.name == "body" else each
        for each in inspect.signature(handler).parameters.values()
    ]
    endpoint.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return endpoint


async def authorize(request: Request) -> None:
    """Runs before every route. Raises `Forbidden` unless the route has declared the role of the request's token."""
    asked = request.scope["route"]
    roles = asked.roles if isinstance(asked, Route) else NOBODY
    if roles is ANYONE:
        return
    principal: Principal | None = request.state.principal
    if principal is None or principal.roles.isdisjoint(roles):
        needed = f"; it takes the role {' or '.join(sorted(roles - {'user'}))}" if roles else ""
        raise Forbidden(f"a token of the role {principal and principal.role} can't do this{needed}")
    if asked.token_scope is Scope.AGENT:
        principal.require(request.path_params["name"])
    elif asked.token_scope is Scope.WHOLE and principal.agents is not None:
        raise Forbidden("this token is for some agents only, and this is about all")


def routes_open_to(app: FastAPI, principal: Principal) -> list[str]:
    """The routes that need a token, and that this one opens."""
    return [
        each.label
        for each in app.routes
        if isinstance(each, Route)
        and not principal.roles.isdisjoint(each.roles or ())
        and (principal.agents is None or each.token_scope is not Scope.WHOLE)
    ]
