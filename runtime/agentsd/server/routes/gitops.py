"""The routes of a deployment: the forge's webhook, the sync's state, and whether a commit serves."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import SecretStr

from agentsd.errors import NotFound
from agentsd.gitops.syncer import Syncer
from agentsd.server.access import is_admin_of
from agentsd.server.errors import problem
from agentsd.triggers.webhook_signatures import constant_time_equal, verify_signature
from agentsd.util.threads import in_thread


def add_routes(
    app: FastAPI,
    syncer: Syncer | None,
    hook_secret: SecretStr | None,
    verdict_on: Callable[[str], Awaitable[dict[str, Any]]],
) -> None:
    """Adds the routes of a deployment."""

    def following() -> Syncer:
        if syncer:
            return syncer
        raise NotFound("this daemon follows no remote")

    @app.post("/hooks/git")
    async def pushed(request: Request) -> Response:
        """Tell a following daemon of a push.

        The body is only checked, never believed: what is deployed is what a fetch brings.
        """
        following()
        secret, body = hook_secret.get_secret_value() if hook_secret else "", await request.body()
        known = is_admin_of(request, None) or (
            secret and constant_time_equal(request.headers.get("x-gitlab-token", ""), secret)
        )
        if not known and not await in_thread(verify_signature, secret, None, request.headers, body):
            return problem(401, "unauthorized", "the request has no valid signature or token")
        following().wake()
        return JSONResponse({"accepted": True}, 202)

    @app.get("/api/sync")
    async def sync_status(fetch: bool = False) -> dict[str, Any]:
        """Get the state of the followed remote."""
        if fetch:
            await following().sync()
        return following().status()

    @app.post("/api/sync")
    async def sync_now() -> dict[str, Any]:
        """Fetch the followed remote now, and apply it."""
        await following().sync()
        return following().status()

    @app.get("/api/revisions/{revision:path}")
    async def revision_state(revision: str, fetch: bool = False) -> dict[str, Any]:
        """Tell whether a commit serves, was rejected or is pending."""
        found = await verdict_on(revision)
        if fetch and syncer and found["state"] == "pending":
            syncer.wake()
        return found
