"""The routes that list, export and erase users."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from agentsd.server.downloads import Download
from agentsd.server.openapi import takes
from agentsd.server.paging import Offset, send_page
from agentsd.server.requests import Asked, Limit, body_of
from agentsd.server.routes.conversations import IdInQuery
from agentsd.store.users import list_users
from agentsd.turns.erasure import UserData
from agentsd.util.threads import in_thread


def add_routes(app: FastAPI, user_data: UserData) -> None:
    """Adds the routes of a user's data."""

    @app.get("/api/users")
    async def users(response: Response, query: str = "", limit: Limit = 50, offset: Offset = 0) -> list[dict[str, Any]]:
        """List the users who have conversations or memories, or search them by id."""
        page = await user_data.store.database.read(lambda db: list_users(db, query.strip(), limit, offset))
        return send_page(response, page)

    @app.get("/api/users/{user:path}")
    async def export(user: str, given_id: IdInQuery = "", brief: bool = False) -> Response:
        """Export all that is stored of a user, or with `brief` list the conversations and memories."""
        if brief:
            return await in_thread(JSONResponse, await user_data.overview(user or given_id))
        pieces = await user_data.export_in_pieces(user or given_id)
        return Download(user_data.store.images.downloads, pieces, "application/json", {})

    @app.delete("/api/users/{user:path}", openapi_extra=takes(Asked))
    async def erase(request: Request, user: str, given_id: IdInQuery = "") -> dict[str, Any]:
        """Erase a user."""
        body = await body_of(request, Asked)
        return (await user_data.erase(user or given_id, body.by)).as_dict()
