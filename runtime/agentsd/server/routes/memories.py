"""The routes of memories."""

from typing import Annotated

from fastapi import FastAPI, Path, Query

from agentsd.errors import NotFound
from agentsd.registry.registry import Registry
from agentsd.search.service import Search
from agentsd.server.access import ADMIN, READ
from agentsd.server.requests import Asked, Limit, Offset
from agentsd.server.routing import route
from agentsd.store.memory import MemoryDict
from agentsd.store.paging import Page
from agentsd.store.store import Store
from agentsd.store.text_search.terms import completions, query_terms
from agentsd.telemetry.events import Events
from agentsd.telemetry.staff_events import memory_deleted_event
from agentsd.util.shapes import TypedDict

_QUERY = "What to find, by words and with `embeddings` by meaning. Without it, the newest come first."
_RANKED_BY_MEANING = 200


class ForgottenMemory(TypedDict):
    """A memory that was deleted."""

    forgotten: int
    """Its id."""


def add_routes(app: FastAPI, registry: Registry, store: Store, search: Search, events: Events) -> None:
    """Adds the routes that search and delete an agent's memories."""

    @route(app, "GET /api/agents/{name}/memories", READ)
    async def memories(
        name: str,
        query: Annotated[str, Query(description=_QUERY)] = "",
        limit: Limit = 50,
        offset: Offset = 0,
        prefix: Annotated[bool, Query(description="Searches as one types: the last word may be unfinished.")] = False,
    ) -> Page[MemoryDict]:
        """List or search an agent's memories."""
        handle = registry.get(name)
        if not query.strip():
            return await store.memory.page(handle.name, None, limit, offset)
        words = query_terms(query, common=True)
        if prefix and words:
            words += completions(words[-1])
        page = await store.memory.page(handle.name, words, limit, offset)
        spec = handle.baseline.spec if handle.baseline else None
        # Half a word has no meaning to go by, so a search by prefix turns to meaning only if no word matches.
        if spec and spec.config.embeddings and not (prefix and page.total):
            ranked = await search.memories(spec, None, query, max(_RANKED_BY_MEANING, limit))
            page = Page(ranked[offset : offset + limit], len(ranked))
        return page

    @route(app, "DELETE /api/agents/{name}/memories/{memory_id}", ADMIN)
    async def forget(name: str, memory_id: Annotated[int, Path(ge=0, lt=2**63)], body: Asked) -> ForgottenMemory:
        """Delete a memory."""
        if not await store.memory.forget(registry.get(name).name, None, memory_id):
            raise NotFound(f"{name} has no memory {memory_id}")
        events.publish(memory_deleted_event(name, memory_id, body.by))
        return {"forgotten": memory_id}
