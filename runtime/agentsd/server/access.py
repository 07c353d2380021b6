"""Which role may use which route. A route that is not in the table is closed to everyone."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from fastapi import Request

from agentsd.conversation.request import Origin
from agentsd.errors import Forbidden
from agentsd.store.named_tokens import NamedToken


class Scope(Enum):
    """What a token that is limited to some agents may do with a route."""

    AGENT = auto()  # use it for its agents, by the name in the path
    FILTERED = auto()  # use it; the route itself keeps to those agents
    WHOLE = auto()  # nothing, since the route is about the whole deployment


@dataclass(frozen=True)
class Principal:
    """Who sends a request."""

    role: str
    name: str | None = None  # of a named token
    agents: Collection[str] | None = None  # None for all
    token: NamedToken | None = None

    @property
    def origin(self) -> Origin:
        """The rights of its turns."""
        return Origin.CHAT if self.role == "chat" else Origin.OPERATOR

    def sees(self, agent: str) -> bool:
        """True if the token is for this agent, or for its parent."""
        return self.agents is None or agent.partition(".")[0] in self.agents

    def routes(self) -> list[str]:
        """The routes that need a token, and that this one opens."""
        return [
            route
            for route, (roles, scope) in ROUTES.items()
            if roles and self.role in roles and (self.agents is None or scope is not Scope.WHOLE)
        ]

    def require(self, agent: str) -> None:
        """Raises `Forbidden` for an agent that the token is not for."""
        if not self.sees(agent):
            raise Forbidden(f"this token is not for the agent {agent[:100]!r}")


_OPEN = None  # to anyone; a webhook checks its sender itself
_ADMIN = frozenset({"admin"})
_CHAT = _ADMIN | {"chat"}
_APPROVE = _ADMIN | {"approver"}
_READ = _APPROVE | {"viewer"}
_AGENT = "/api/agents/{name}"

ROUTES: dict[str, tuple[frozenset[str] | None, Scope]] = {
    "GET /": (_OPEN, Scope.FILTERED),
    "GET /console/{name:path}": (_OPEN, Scope.FILTERED),
    "GET /healthz": (_OPEN, Scope.FILTERED),
    "GET /readyz": (_OPEN, Scope.FILTERED),
    "POST /hooks/git": (_OPEN, Scope.FILTERED),
    "POST /hooks/{agent}/{trigger}": (_OPEN, Scope.FILTERED),
    "GET /v1/models": (_CHAT | _READ, Scope.FILTERED),
    "GET /v1/models/{name}": (_CHAT | _READ, Scope.AGENT),
    "POST /v1/chat/completions": (_CHAT, Scope.FILTERED),
    "POST /v1/feedback": (_CHAT, Scope.FILTERED),
    "POST /api/session": (_READ, Scope.FILTERED),
    "GET /api/me": (_READ, Scope.FILTERED),
    "GET /api/openapi.json": (_READ, Scope.FILTERED),
    "GET /api/agents": (_READ, Scope.FILTERED),
    "GET /api/events": (_READ, Scope.FILTERED),
    "GET /api/proposals": (_READ, Scope.FILTERED),
    "GET /api/calls": (_READ, Scope.FILTERED),
    "GET /api/failing": (_READ, Scope.FILTERED),
    f"GET {_AGENT}": (_READ, Scope.AGENT),
    f"GET {_AGENT}/sides": (_READ, Scope.AGENT),
    f"GET {_AGENT}/config": (_READ, Scope.AGENT),
    f"GET {_AGENT}/diff": (_READ, Scope.AGENT),
    f"GET {_AGENT}/fields": (_READ, Scope.AGENT),
    f"GET {_AGENT}/log": (_READ, Scope.AGENT),
    f"GET {_AGENT}/commits": (_READ, Scope.AGENT),
    f"GET {_AGENT}/knowledge": (_READ, Scope.AGENT),
    f"GET {_AGENT}/rollout": (_READ, Scope.AGENT),
    f"GET {_AGENT}/blame": (_READ, Scope.AGENT),
    f"GET {_AGENT}/stats": (_READ, Scope.AGENT),
    f"GET {_AGENT}/stats/by-change": (_READ, Scope.AGENT),
    f"GET {_AGENT}/activity": (_READ, Scope.AGENT),
    f"GET {_AGENT}/memories": (_READ, Scope.AGENT),
    f"GET {_AGENT}/commits/{{revision}}": (_READ, Scope.AGENT),
    f"GET {_AGENT}/images/{{digest}}": (_READ, Scope.AGENT),
    f"GET {_AGENT}/conversations": (_READ, Scope.AGENT),
    f"GET {_AGENT}/conversations/{{conversation:path}}": (_READ, Scope.AGENT),
    "GET /api/users": (_READ, Scope.WHOLE),
    "GET /api/users/{user:path}": (_READ, Scope.WHOLE),
    "GET /api/ignored": (_READ, Scope.WHOLE),
    "GET /api/sync": (_READ, Scope.WHOLE),
    "GET /api/nodes": (_READ, Scope.WHOLE),
    "GET /api/revisions/{revision:path}": (_READ, Scope.WHOLE),
    "GET /metrics": (_READ | {"metrics"}, Scope.WHOLE),
    "POST /api/proposals/{proposal}/approve": (_APPROVE, Scope.FILTERED),
    "POST /api/proposals/{proposal}/reject": (_APPROVE, Scope.FILTERED),
    "POST /api/calls/{call}/approve": (_APPROVE, Scope.FILTERED),
    "POST /api/calls/{call}/reject": (_APPROVE, Scope.FILTERED),
    f"POST {_AGENT}/reload": (_ADMIN, Scope.AGENT),
    f"POST {_AGENT}/rollback": (_ADMIN, Scope.AGENT),
    f"POST {_AGENT}/promote": (_ADMIN, Scope.AGENT),
    f"POST {_AGENT}/rollout/finish": (_ADMIN, Scope.AGENT),
    f"POST {_AGENT}/rollout/abort": (_ADMIN, Scope.AGENT),
    f"POST {_AGENT}/stop": (_ADMIN, Scope.AGENT),
    f"POST {_AGENT}/suspend": (_ADMIN, Scope.AGENT),
    f"POST {_AGENT}/resume": (_ADMIN, Scope.AGENT),
    f"POST {_AGENT}/test": (_ADMIN, Scope.AGENT),
    f"POST {_AGENT}/replay": (_ADMIN, Scope.AGENT),
    f"POST {_AGENT}/bisect": (_ADMIN, Scope.AGENT),
    f"DELETE {_AGENT}/conversations/{{conversation:path}}": (_ADMIN, Scope.AGENT),
    f"DELETE {_AGENT}/memories/{{memory_id}}": (_ADMIN, Scope.AGENT),
    f"POST {_AGENT}/rename": (_ADMIN, Scope.WHOLE),
    "POST /api/events/{topic}": (_ADMIN, Scope.WHOLE),
    "POST /api/sync": (_ADMIN, Scope.WHOLE),
    "DELETE /api/users/{user:path}": (_ADMIN, Scope.WHOLE),
    "GET /api/tokens": (_ADMIN, Scope.WHOLE),
    "POST /api/tokens": (_ADMIN, Scope.WHOLE),
    "DELETE /api/tokens/{token}": (_ADMIN, Scope.WHOLE),
}


async def authorize(request: Request) -> None:
    """Runs before every route. Raises `Forbidden` unless the table opens it to the request's token."""
    roles, scope = ROUTES.get(f"{request.method} {request.scope['route'].path}", (frozenset(), Scope.WHOLE))
    if roles is _OPEN:
        return
    principal: Principal | None = request.state.principal
    if principal is None or principal.role not in roles:
        raise Forbidden(f"a token of the role {principal and principal.role} can't do this")
    if scope is Scope.AGENT:
        principal.require(request.path_params["name"])
    elif scope is Scope.WHOLE and principal.agents is not None:
        raise Forbidden("this token is for some agents only, and this is about all")


def principal_of(request: Request) -> Principal:
    """Who sends a request to a route that needs a token."""
    principal: Principal = request.state.principal
    return principal


def is_admin_of(request: Request, agent: str | None) -> bool:
    """True if a request to an open route has an admin's token for this agent, or with None for all."""
    principal: Principal | None = request.state.principal
    if principal is None or principal.role != "admin":
        return False
    return principal.agents is None if agent is None else principal.sees(agent)
