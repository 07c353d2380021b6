"""The routes that a load balancer asks."""

from typing import Literal

from fastapi import FastAPI

from agentsd.app.host import Lifetime
from agentsd.errors import Unavailable
from agentsd.registry.registry import Registry
from agentsd.server.access import ANYONE
from agentsd.server.routing import route
from agentsd.store.database import Database
from agentsd.util.shapes import TypedDict


class Probe(TypedDict):
    """A probe that has passed."""

    status: Literal["ok"]


def add_routes(app: FastAPI, registry: Registry, lifetime: Lifetime, database: Database) -> None:
    """Adds the probes of liveness and readiness."""

    @route(app, "GET /healthz", ANYONE)
    async def alive() -> Probe:
        """Tell whether the process is alive."""
        return {"status": "ok"}

    @route(app, "GET /readyz", ANYONE)
    async def ready() -> Probe:
        """Tell whether the daemon can take requests.

        One agent's bad file does not take the daemon out of service. Having none that serves does.
        """
        if lifetime.draining:
            raise Unavailable("this daemon is about to stop")
        agents = registry.roots()
        if not lifetime.running or (agents and not any(handle.revision for handle in agents)):
            raise Unavailable("no agent serves")
        await database.probe()
        return {"status": "ok"}
