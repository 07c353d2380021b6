"""Serves a running host over HTTP, and lets commands find it."""

import asyncio
import contextlib
import math
import os
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn

from agentsd.app.host import Host
from agentsd.errors import Unavailable
from agentsd.server.app import create_app
from agentsd.server.auth import Tokens
from agentsd.server.company_sign_in import CompanySignIn
from agentsd.server.routes.metrics import Metrics
from agentsd.server.tokens import operator_token
from agentsd.settings import Settings
from agentsd.util.threads import in_thread

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_LAST_WORD_SECONDS = 3


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Signals belong to whoever started us.


def bind(settings: Settings) -> socket.socket:
    """Opens the port. Connections wait from here on, and are answered once `serving` begins."""
    settings.require_whole_sign_in()
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
        raise Unavailable(f"can't listen on {settings.host}:{settings.port}: {cause}; see --host and --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextlib.asynccontextmanager
async def serving(host: Host, listener: socket.socket) -> AsyncIterator[str]:
    """Serves, and gives the URL. On leaving, requests that have begun are answered first."""
    settings, state_dir = host.settings, host.source.state_dir
    token = await in_thread(operator_token, settings, state_dir, create=True)
    host.source.loader.environment.conceal([token])
    others = [each.get_secret_value() if each else None for each in (settings.chat_token, settings.metrics_token)]
    company = None
    if settings.oidc_issuer:
        company = CompanySignIn(settings, operator_token=token, people=host.store.people, events=host.events)
    tokens = Tokens(token, others[0], others[1], host.store.tokens, host.store.user_tokens, company)
    metrics = Metrics(host.registry, host.status, host.syncer)
    config = uvicorn.Config(
        create_app(host, tokens, metrics),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than a load balancer's usual 60
        timeout_graceful_shutdown=math.ceil(settings.shutdown_seconds) + _LAST_WORD_SECONDS,
    )
    address, port = listener.getsockname()[:2]
    address = _LOOPBACK.get(address, address)
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    server = _Server(config)
    unsubscribe = host.events.subscribe(metrics.on_event)
    running = asyncio.create_task(server.serve([listener]))
    try:
        await in_thread(host.lock.announce, url, state_dir)
        yield url
    finally:
        server.should_exit = True
        unsubscribe()
        host.store.journal.flush()  # Ends the requests that wait for news.
        host.store.conversations.watch.close()
        with contextlib.suppress(OSError):  # The directory may be gone.
            await in_thread(host.lock.announce, None, None)
        if not (await asyncio.wait([running], timeout=host.lifetime.seconds_left()))[0]:
            await host.turns.release_requests()
        await running
