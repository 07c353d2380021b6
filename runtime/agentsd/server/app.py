"""The routes, put together behind the guard. Each group gets the services that it uses."""

from functools import partial

from fastapi import Depends, FastAPI

from agentsd.app.host import Host
from agentsd.gitops.wait import verdict
from agentsd.server import errors, openapi
from agentsd.server.auth import Guard, Tokens
from agentsd.server.body_limits import BodyLimits
from agentsd.server.cross_origin import CrossOrigin
from agentsd.server.routes import (
    agents,
    all_conversations,
    calls,
    cases,
    changes,
    chat,
    checks,
    console_files,
    conversations,
    customers,
    editing,
    gitops,
    handoffs,
    history,
    journal,
    mcp,
    memories,
    metrics,
    models,
    named_tokens,
    nodes,
    probes,
    proposals,
    rollouts,
    sign_in,
    users,
    webhooks,
)
from agentsd.server.routing import authorize
from agentsd.util.room import Room


def create_app(host: Host, tokens: Tokens, counters: metrics.Metrics) -> FastAPI:
    """The daemon's HTTP application."""
    # FastAPI's own spans and logs would export paths and queries, which hold ids and search words.
    app = FastAPI(
        dependencies=[Depends(authorize), *([Depends(nodes.catching_up(host.node))] if host.node else [])],
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "operation_spans": False, "logs": False},
    )
    registry, store = host.registry, host.store
    verdict_on = partial(verdict, host.pipeline, registry, host.scanner, host.states, host.syncer)
    models.add_routes(app, registry)
    chat.add_routes(app, host.turns, host.answers, host.editing, host.settings)
    mcp.add_routes(app, registry, host.turns, store, host.settings)
    customers.add_routes(app, host.own_conversations, host.turns, tokens)
    probes.add_routes(app, registry, host.lifetime, store.database)
    agents.add_routes(app, registry, host.governor, host.status)
    changes.add_routes(app, registry, host.operations, host.promoter, host.renamer, host.status)
    history.add_routes(app, registry, host.source, host.git, store)
    conversations.add_routes(app, registry, store, host.retention, host.turns, host.governor.scrub)
    all_conversations.add_routes(app, registry, store, host.events)
    memories.add_routes(app, registry, store, host.search, host.events)
    journal.add_routes(app, registry, store)
    webhooks.add_routes(app, registry, host.triggers, host.source.loader.environment)
    gitops.add_routes(app, host.syncer, host.settings.git_hook_secret, verdict_on)
    proposals.add_routes(app, host.approvals, store.conversations)
    editing.add_routes(app, registry, host.editing)
    calls.add_routes(app, host.calls)
    handoffs.add_routes(app, host.handoffs)
    rollouts.add_routes(app, registry, host.rollouts, host.ratings)
    users.add_routes(app, host.user_data)
    named_tokens.add_routes(app, host.tokens)
    checks.add_routes(app, host.evals)
    cases.add_routes(app, host.registry, host.source, host.git, host.store, host.settings)
    nodes.add_routes(app, host.node)
    sign_in.add_routes(app, tokens, host.events)
    console_files.add_routes(app)
    metrics.add_routes(app, counters)
    openapi.add_routes(app)
    errors.install(app)
    settings = host.settings
    limits = BodyLimits(settings.max_request_bytes, Room(settings.max_bytes_in_flight), settings.room_timeout)
    app.add_middleware(Guard, tokens, limits)
    app.add_middleware(CrossOrigin, settings.allowed_origins)
    return app
