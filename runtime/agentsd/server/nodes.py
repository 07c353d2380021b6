"""What a cluster adds to the server: its nodes, and a wait for what the others have done."""

from typing import Any

from fastapi import APIRouter, Request

from agentsd.errors import NotFound
from agentsd.server.requests import host_of

router = APIRouter()
_WITHOUT_DATABASE = ("/healthz", "/metrics", "/console/")


async def in_step(request: Request) -> None:
    """Before every route of a node. A turn catches up when it begins, and not here."""
    node, path = host_of(request).node, request.scope["path"]
    if node is None or path == "/" or path.startswith(_WITHOUT_DATABASE):
        return
    node.require_ready()
    if path.startswith("/api/"):
        await node.refresh()
    elif path not in ("/readyz", "/v1/chat/completions"):
        await node.take_in_changes()


@router.get("/api/nodes")
async def nodes(request: Request) -> list[dict[str, Any]]:
    if node := host_of(request).node:
        return node.nodes()
    raise NotFound("this daemon is no node of a cluster")
