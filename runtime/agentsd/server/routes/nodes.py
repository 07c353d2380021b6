"""What a cluster adds to the server: its nodes, and a wait for what the others have done."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from fastapi import FastAPI, Request

from agentsd.errors import NotFound
from agentsd.server.access import READ
from agentsd.server.routing import route
from agentsd.telemetry.node_report import NodeDict

if TYPE_CHECKING:
    from agentsd.cluster.node import Node

_WITHOUT_DATABASE = ("/healthz", "/metrics", "/console/")


def catching_up(node: "Node") -> Callable[[Request], Awaitable[None]]:
    """What runs before every route of a node. A turn catches up when it begins, and not here."""

    async def catch_up(request: Request) -> None:
        path = request.scope["path"]
        if path == "/" or path.startswith(_WITHOUT_DATABASE):
            return
        node.require_ready()
        if path.startswith("/api/"):
            await node.refresh()
        elif path not in ("/readyz", "/v1/chat/completions"):
            await node.take_in_changes()

    return catch_up


def add_routes(app: FastAPI, node: "Node | None") -> None:
    """Adds the route that lists the nodes."""

    @route(app, "GET /api/nodes", READ)
    async def nodes() -> list[NodeDict]:
        """List the cluster's nodes."""
        if node:
            return node.nodes()
        raise NotFound("this daemon is no node of a cluster")
