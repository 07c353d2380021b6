"""The routes of a deployment: the forge's webhook, the sync's state, and whether a commit serves."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from fastapi import FastAPI, HTTPException, Query, Request
from pydantic import SecretStr

from agentsd.errors import NotFound
from agentsd.gitops.syncer import Syncer, SyncStatus
from agentsd.gitops.wait import RevisionState
from agentsd.server.access import ADMIN, ANYONE, READ, is_admin_of
from agentsd.server.routes.webhooks import SIGNATURE_HEADERS
from agentsd.server.routing import route
from agentsd.triggers.webhook_signatures import constant_time_equal, verify_signature
from agentsd.util.shapes import TypedDict
from agentsd.util.threads import in_thread

_FetchFirst = Annotated[bool, Query(description="Waits for a fetch of the followed remote first.")]
_FetchLater = Annotated[bool, Query(description="Starts a fetch of the followed remote if the commit is pending.")]
_HEADERS = SIGNATURE_HEADERS | {
    "webhook-id": "The id that `webhook-signature` covers.",
    "X-Gitlab-Token": "The secret itself, as GitLab sends it.",
}


class PushReceipt(TypedDict):
    """A fetch will start."""

    accepted: Literal[True]


def add_routes(
    app: FastAPI,
    syncer: Syncer | None,
    hook_secret: SecretStr | None,
    verdict_on: Callable[[str], Awaitable[RevisionState]],
) -> None:
    """Adds the routes of a deployment."""

    def following() -> Syncer:
        if syncer:
            return syncer
        raise NotFound("this daemon follows no remote")

    @route(app, "POST /hooks/git", ANYONE, status=202, headers=_HEADERS)
    async def pushed(request: Request) -> PushReceipt:
        """Tell a following daemon of a push.

        The body is only checked, never believed: what is deployed is what a fetch brings.
        """
        following()
        secret, body = hook_secret.get_secret_value() if hook_secret else "", await request.body()
        known = is_admin_of(request, None) or (
            secret and constant_time_equal(request.headers.get("x-gitlab-token", ""), secret)
        )
        if not known and not await in_thread(verify_signature, secret, None, request.headers, body):
            raise HTTPException(401, "the request has no valid signature or token")
        following().wake()
        return {"accepted": True}

    @route(app, "GET /api/sync", READ)
    async def sync_status(fetch: _FetchFirst = False) -> SyncStatus:
        """Get the state of the followed remote."""
        if fetch:
            await following().sync()
        return following().status()

    @route(app, "POST /api/sync", ADMIN)
    async def sync_now() -> SyncStatus:
        """Fetch the followed remote now, and apply it."""
        await following().sync()
        return following().status()

    @route(app, "GET /api/revisions/{revision:path}", READ)
    async def revision_state(revision: str, fetch: _FetchLater = False) -> RevisionState:
        """Tell whether a commit serves, was rejected or is pending."""
        found = await verdict_on(revision)
        if fetch and syncer and found["state"] == "pending":
            syncer.wake()
        return found
