"""The routes of memories."""

from typing import Annotated, Any

from fastapi import FastAPI, Path, Response

from agentsd.errors import NotFound
from agentsd.registry.registry import Registry
from agentsd.search.service import Search
from agentsd.server.paging import Offset, send_page
from agentsd.server.requests import Limit
from agentsd.store.paging import Page
from agentsd.store.store import Store
from agentsd.store.text_search.terms import completions, query_terms

_RANKED_BY_MEANING = 200


def add_routes(app: FastAPI, registry: Registry, store: Store, search: Search) -> None:
    """Adds the routes that search and delete an agent's memories."""

    @app.get("/api/agents/{name}/memories")
    async def memories(
        response: Response, name: str, query: str = "", limit: Limit = 50, offset: Offset = 0, prefix: bool = False
    ) -> list[dict[str, Any]]:
        """List or search an agent's memories."""
        handle = registry.get(name)
        if not query.strip():
            return send_page(response, await store.memory.page(handle.name, None, limit, offset))
        words = query_terms(query, common=True)
        if prefix and words:
            words += completions(words[-1])
        page = await store.memory.page(handle.name, words, limit, offset)
        spec = handle.baseline.spec if handle.baseline else None
        # Half a word has no meaning to go by, so a search by prefix turns to meaning only if no word matches.
        if spec and spec.config.embeddings and not (prefix and page.total):
            ranked = await search.memories(spec, None, query, max(_RANKED_BY_MEANING, limit))
            page = Page(ranked[offset : offset + limit], len(ranked))
        return send_page(response, page)

    @app.delete("/api/agents/{name}/memories/{memory_id}")
    async def forget(name: str, memory_id: Annotated[int, Path(ge=0, lt=2**63)]) -> dict[str, Any]:
        """Delete a memory."""
        if not await store.memory.forget(registry.get(name).name, None, memory_id):
            raise NotFound(f"{name} has no memory {memory_id}")
        return {"forgotten": memory_id}
