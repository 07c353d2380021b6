"""The routes that list, export and erase users."""

from typing import Annotated

from fastapi import FastAPI, Query, Response

from agentsd.changes.change import Outcome
from agentsd.server.access import ADMIN, READ
from agentsd.server.requests import Asked, Asker, IdInQuery, Limit, Offset
from agentsd.server.responses import JSON, Download, Sends, as_response
from agentsd.server.routing import route
from agentsd.store.paging import Page
from agentsd.store.users import UserDict, list_users
from agentsd.turns.erasure import UserData, UserExport, UserOverview
from agentsd.util.threads import in_thread

_Query = Annotated[str, Query(description="Keeps to the users whose id contains this, whatever its case.")]
_BRIEF = "Gives the memories and a preview of each conversation, and not the export."
_Export = Annotated[Response, Sends(JSON, UserExport | UserOverview)]


def add_routes(app: FastAPI, user_data: UserData) -> None:
    """Adds the routes of a user's data."""

    @route(app, "GET /api/users", READ)
    async def users(query: _Query = "", limit: Limit = 50, offset: Offset = 0) -> Page[UserDict]:
        """List the users who have conversations or memories, or search them by id."""
        return await user_data.store.database.read(lambda db: list_users(db, query.strip(), limit, offset))

    @route(app, "GET /api/users/{user:path}", READ, answers="The export, or with `brief` an overview.")
    async def export(
        user: str, by: Asker, given_id: IdInQuery = "", brief: Annotated[bool, Query(description=_BRIEF)] = False
    ) -> _Export:
        """Export all that is stored of a user, or with `brief` list the conversations and memories."""
        if brief:
            return await in_thread(as_response, await user_data.overview(user or given_id))
        pieces = await user_data.export_in_pieces(user or given_id, by)
        return Download(user_data.store.images.downloads, pieces, JSON, {})

    @route(app, "DELETE /api/users/{user:path}", ADMIN)
    async def erase(user: str, body: Asked, given_id: IdInQuery = "") -> Outcome:
        """Erase a user."""
        return await user_data.erase(user or given_id, body.by)
