"""The one place where tests reach behind the public interfaces, for what no user needs or can time."""

import contextlib

from agentsd import Settings
from agentsd.app.startup import start_host
from agentsd.changes.planners.rollback import Rollback
from agentsd.conversation.events import TurnEvents
from agentsd.history.commit_diffs import commit_with_files
from agentsd.server.app import create_app
from agentsd.server.auth import Tokens
from agentsd.server.listener import bind, serving
from agentsd.telemetry.events import Events


def _host(owner):
    """The services of a `Runtime`, or of an `AgentProcess`."""
    return owner._host


def settings_of(owner):
    return _host(owner).settings


def change_setting(owner, name, value):
    object.__setattr__(settings_of(owner), name, value)


def store_of(runtime):
    return _host(runtime).store


def triggers_of(runtime):
    return _host(runtime).triggers


def syncer_of(runtime):
    return _host(runtime).syncer


def approvals_of(runtime):
    return _host(runtime).approvals


def directory_lock(runtime):
    return _host(runtime).lock


def handle_of(runtime, name):
    return _host(runtime).registry.get(name)


def change_lock(runtime, name):
    return _host(runtime).pipeline.lock(name)


def has_deferred_rollback(process):
    return process._handle.state.deferred


def queued_turns(runtime, name, conversation):
    return _host(runtime).runner.pipeline.queue._lines[name, conversation].length


async def sync(runtime):
    await syncer_of(runtime).sync()


async def run_turn(runtime, name, request, on_text=None):
    """The reply. With `on_text` it is streamed, as `Text` events."""
    events = on_text and TurnEvents(lambda event: event.type == "text" and on_text(event))
    return (await _host(runtime).turns.run(handle_of(runtime, name), request, events)).reply


async def roll_back(runtime, name="bot", **how):
    """As an operator does."""
    return await _host(runtime).operations.rollback(handle_of(runtime, name), Rollback(**how))


async def promote(runtime, name):
    return await _host(runtime).promoter.promote(handle_of(runtime, name))


async def reload(runtime, name):
    await _host(runtime).operations.reload(name)


def reconcile(runtime, name):
    return _host(runtime).reloader.reconcile(name)


async def reconcile_all(runtime):
    await _host(runtime).scanner.reconcile_all()


def run_checks(runtime, name):
    return _host(runtime).evals.test(name, None, None)


async def missions_judged(runtime):
    await _host(runtime).governor.judging.drain()


async def release_requests(runtime):
    await _host(runtime).turns.release_requests()


async def inbox_is_empty(runtime):
    """True if nothing is on its way into the inbox, or in it."""
    accepting = triggers_of(runtime)._accepting
    await accepting.drain()
    return not (await store_of(runtime).inbox.waiting() or accepting._running)


@contextlib.asynccontextmanager
async def served(runtime):
    """Gives the URL of the real HTTP server, in this process."""
    with bind(settings_of(runtime)) as listener:
        async with serving(_host(runtime), listener) as url:
            yield url


class CommandHost:
    """What a command runs where there is no daemon. The functions here take it in place of a `Runtime`."""

    def __init__(self, **settings):
        self._settings = Settings(**settings)

    async def __aenter__(self):
        self._host = await start_host(self._settings, Events(), live=False)
        return self

    async def __aexit__(self, *_):
        await self._host.lifetime.stop()


def routes_of(runtime):
    """The roles that each route declares, by its method and path. None if it needs no token."""
    app = create_app(_host(runtime), Tokens("", None, None, None, None), None)
    return {(method, route.path): route.roles for route in app.routes for method in route.methods}


async def diff_of(runtime, name, commit):
    """What the console's History shows for a commit."""
    host = _host(runtime)
    return await host.git.run(commit_with_files, host.source, name, commit)
