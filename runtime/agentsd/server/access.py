"""Who sends a request, and the roles and scopes by which a route says who may use it."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from fastapi import Request

from agentsd.approvals.person import Person
from agentsd.conversation.request import Origin
from agentsd.conversation.user import User
from agentsd.errors import Forbidden
from agentsd.store.named_tokens import NamedToken

ANYONE = None  # needs no token; a webhook checks its sender itself
NOBODY = frozenset[str]()
ADMIN = frozenset({"admin"})
CHAT = ADMIN | {"chat"}
CUSTOMER = CHAT | {"user"}
APPROVE = ADMIN | {"approver"}
EDIT = ADMIN | {"editor"}
READ = APPROVE | EDIT | {"viewer"}


class Scope(Enum):
    """What a token that is limited to some agents may do with a route."""

    AGENT = auto()  # use it for its agents, by the name in the path
    FILTERED = auto()  # use it; the route itself keeps to those agents
    WHOLE = auto()  # nothing, since the route is about the whole deployment


@dataclass(frozen=True)
class Principal:
    """Who sends a request."""

    role: str
    name: str | None = None  # of a named token, or of a person who has signed in
    agents: Collection[str] | None = None  # None for all
    token: NamedToken | None = None
    user: User | None = None  # of a user's own token
    email: str | None = None  # of a person who has signed in, for a commit's author
    other_roles: frozenset[str] = frozenset()  # of a person whose groups give several

    @property
    def roles(self) -> frozenset[str]:
        """All its roles. A person can be both an editor and an approver."""
        return self.other_roles | {self.role}

    @property
    def is_outside(self) -> bool:
        """True for the tokens of customers' traffic, which open only `/v1` and `/mcp`."""
        return self.role in ("chat", "user")

    @property
    def origin(self) -> Origin:
        """The rights of its turns."""
        return Origin.CHAT if self.is_outside else Origin.OPERATOR

    def sees(self, agent: str) -> bool:
        """True if the token is for this agent, or for its parent."""
        return self.agents is None or agent.partition(".")[0] in self.agents

    def require(self, agent: str) -> None:
        """Raises `Forbidden` for an agent that the token is not for."""
        if not self.sees(agent):
            raise Forbidden(f"this token is not for the agent {agent[:100]!r}")


def is_for_customers(path: str) -> bool:
    """True for the paths that customers' tokens, and the pages of other sites, may call."""
    return path.startswith("/v1/") or path == "/mcp"


def principal_of(request: Request) -> Principal:
    """Who sends a request to a route that needs a token."""
    principal: Principal = request.state.principal
    return principal


def person_of(request: Request, by: str = "") -> Person:
    """Who proposes or decides by a request. `by` names the holder of the operator's token."""
    who = principal_of(request)
    is_admin, may_approve = "admin" in who.roles, bool(who.roles & APPROVE)
    return Person(who.name or by, who.email, who.agents, is_admin=is_admin, may_approve=may_approve)


def is_admin_of(request: Request, agent: str | None) -> bool:
    """True if a request to an open route has an admin's token for this agent, or with None for all."""
    principal: Principal | None = request.state.principal
    if principal is None or principal.role != "admin":
        return False
    return principal.agents is None if agent is None else principal.sees(agent)
