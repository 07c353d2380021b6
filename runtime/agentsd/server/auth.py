"""Authenticates requests and limits their size. It runs before any route, and before a body is read."""

import contextlib
import hmac
import secrets
from dataclasses import dataclass
from functools import partial

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from agentsd.conversation.user import User
from agentsd.errors import Unavailable
from agentsd.server.access import Principal, is_for_customers
from agentsd.server.body_limits import BodyLimits, LimitedBody
from agentsd.server.company_sessions import SESSION_PREFIX, Unconfirmed
from agentsd.server.company_sign_in import CompanySignIn
from agentsd.server.errors import problem
from agentsd.server.open_requests import WhileAllowed
from agentsd.server.tokens import PASS, Purpose, is_pass, issue_pass
from agentsd.store import user_tokens
from agentsd.store.named_tokens import PREFIX, NamedToken, NamedTokens
from agentsd.store.user_tokens import UserToken, UserTokens
from agentsd.triggers.webhook_signatures import constant_time_equal

PUBLIC = frozenset({"/", "/healthz", "/readyz"})


@dataclass(frozen=True)
class Tokens:
    """The bearer tokens that the server accepts."""

    operator: str
    chat: str | None
    metrics: str | None
    named: NamedTokens
    of_users: UserTokens
    company: CompanySignIn | None = None

    async def principal(self, authorization: str, path: str) -> Principal | None:
        """Who the caller is, by its `Authorization` header. None if the header is not valid for this path."""
        if not (given := bearer(authorization)):
            return None
        metrics = self.metrics if path == "/metrics" else None
        for role, token in (("admin", self.operator), ("metrics", metrics), ("chat", self.chat)):
            if token and constant_time_equal(given, token):
                return Principal(role)
        if given.startswith(user_tokens.PREFIX):
            return await self._user(given)
        if given.startswith(PREFIX):
            return _holder(await self.named.find(given))
        # A link is good for getting a session alone, and a session can't renew itself.
        purpose: Purpose = "link" if path == "/api/session" else "session"
        if given.startswith(SESSION_PREFIX):
            return await self.company.sessions.principal(given) if self.company and purpose == "session" else None
        digest, colon, signed = given.rpartition(":")
        if not is_pass(signed, self.operator + digest, purpose):
            return None
        return _holder(await self.named.by_hash(digest)) if colon else Principal("admin")

    def why_refused(self, authorization: str) -> str:
        """What to tell a caller for whom `principal` has found nobody."""
        given = bearer(authorization)
        digest, colon, signed = given.rpartition(":")
        if colon and is_pass(signed, self.operator + digest, "session"):
            return "the token that you signed in with has been revoked; ask an admin for a new one"
        if given.startswith(SESSION_PREFIX) or PASS.fullmatch(signed):
            return "your session has ended; sign in again"
        return "send a valid token as `Authorization: Bearer TOKEN`"

    def session_for(self, principal: Principal) -> str:
        """A pass for a browser. That of a named token ends with the token."""
        if principal.token is None:
            return issue_pass(self.operator, "session")
        return f"{principal.token.hash}:{issue_pass(self.operator + principal.token.hash, 'session')}"

    async def issue(
        self, maker: Principal, user: User, agents: list[str] | None, expires: float
    ) -> tuple[str, UserToken]:
        """Makes a user's token, which ends with its maker's and opens no agent that its maker's does not."""
        for agent in agents or ():
            maker.require(agent)
        token = user_tokens.PREFIX + secrets.token_urlsafe(32)
        own = self.chat if maker.role == "chat" else self.operator
        made_by = maker.token.hash if maker.token else _proof(own or "", token)
        held = UserToken(user, agents or (None if maker.agents is None else [*maker.agents]), expires, made_by)
        await self.of_users.add(token, held)
        return token, held

    async def _user(self, token: str) -> Principal | None:
        if (held := await self.of_users.find(token)) is None:
            return None
        proofs = [_proof(each, token) for each in (self.operator, self.chat) if each]
        maker_stands = held.maker in proofs or await self.named.by_hash(held.maker)
        return Principal("user", agents=held.agents, user=held.user) if maker_stands else None


def bearer(authorization: str) -> str:
    """The token in an `Authorization` header. Empty if it has none."""
    scheme, _, given = authorization.partition(" ")
    return given if scheme.lower() == "bearer" else ""


def _proof(maker: str, token: str) -> str:
    """Shows which token has made a user's. Without the user's, it gives no way to guess at the maker."""
    return hmac.new(token.encode(), maker.encode(), "sha256").hexdigest()


def _holder(token: NamedToken | None) -> Principal | None:
    return Principal(token.role, token.name, token.agents, token) if token else None


@dataclass(eq=False, repr=False)
class Guard:
    """ASGI middleware that checks the token and limits the body. It sets `request.state.principal` and `.body`."""

    _app: ASGIApp
    _tokens: Tokens
    _limits: BodyLimits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = Headers(scope=scope), scope["path"]
        authorization = headers.get("authorization", "")
        try:
            principal = await self._tokens.principal(authorization, path)
        except Unconfirmed as error:
            if not _is_public(path):
                await problem(503, "unavailable", str(error))(scope, receive, send)
                return
            principal = None
        except Unavailable:
            away = problem(503, "unavailable", "the token can't be checked while the database is away")
            await away(scope, receive, send)
            return
        scope.setdefault("state", {})["principal"] = principal
        app = self._app
        if _is_public(path):
            pass
        elif principal is None:
            app = self._unauthorized(authorization)
        elif principal.is_outside and not is_for_customers(path):
            app = problem(403, "forbidden", f"the {principal.role} token opens only /v1 and /mcp")
        elif principal.name and not principal.is_outside:
            app = WhileAllowed(app, partial(self._refusal_by_now, principal, authorization, path))
        with contextlib.closing(LimitedBody(receive, int(headers.get("content-length", 0)), self._limits)) as body:
            scope["state"]["body"] = body
            await app(scope, body.receive, send)

    async def _refusal_by_now(self, admitted: Principal, authorization: str, path: str) -> Response | None:
        """The error for a request whose sender has lost a role since it was admitted."""
        try:
            now = await self._tokens.principal(authorization, path)
        except Unconfirmed as error:
            return problem(503, "unavailable", str(error))
        except Unavailable:  # While the database is away, nobody can be shut out.
            return None
        if now is None:
            return self._unauthorized(authorization)
        has_kept_all = "admin" in now.roles or admitted.roles - {"viewer"} <= now.roles
        return None if has_kept_all else problem(403, "forbidden", "you have lost a role since this request began")

    def _unauthorized(self, authorization: str) -> Response:
        return problem(401, "unauthorized", self._tokens.why_refused(authorization), {"WWW-Authenticate": "Bearer"})


def _is_public(path: str) -> bool:
    """True for the paths that need no token. A webhook checks its sender itself."""
    return path in PUBLIC or path.startswith(("/console/", "/hooks/"))
