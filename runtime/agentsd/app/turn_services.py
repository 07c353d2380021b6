"""Builds the services that run turns."""

from dataclasses import replace

from agentsd.app.host import ChangeServices, Foundation, TurnServices
from agentsd.app.rename import Renamer
from agentsd.approvals.calls import CallApprovals
from agentsd.customers.answers import Answers
from agentsd.customers.conversations import OwnConversations
from agentsd.customers.handoffs import HandoffDesk
from agentsd.governance.health import HealthMonitor
from agentsd.rollouts.ratings import Ratings
from agentsd.rollouts.service import Rollouts
from agentsd.store.sqlite.wiper import Wiper
from agentsd.triggers.deliverer import Deliverer
from agentsd.triggers.dispatcher import DeliveryDispatcher
from agentsd.triggers.scheduler import LocalScheduler
from agentsd.triggers.service import Triggers
from agentsd.triggers.slack.outbox import SlackOutbox
from agentsd.triggers.slack.worker import SlackWorker
from agentsd.turns.erasure import UserData
from agentsd.turns.pipeline import TurnPipeline
from agentsd.turns.retention import Retention
from agentsd.turns.runner import TurnRunner
from agentsd.turns.summary import Summarizer


def open_turn_services(base: Foundation, changes: ChangeServices) -> TurnServices:
    """Builds them, and leaves their way of stopping on the host's stack."""
    settings, store, governor, registry = base.settings, base.store, base.governor, base.registry
    lifetime, stack, node = base.lifetime, base.lifetime.stack, base.node if base.live else None
    health = HealthMonitor(governor.suspensions, changes.operations, governor.scrub)
    stack.callback(base.events.subscribe(health.on_event))
    rollouts = Rollouts(store, changes.operations, governor, changes.pipeline.peers, settings.model_timeout)
    stack.push_async_callback(rollouts.close)
    stack.callback(changes.pipeline.subscribe(rollouts.on_swap))
    summarizer = Summarizer(store, governor)
    stack.push_async_callback(summarizer.tasks.cancel)
    pipeline = TurnPipeline(
        services=replace(base.agent_services(changes.operations), past_revisions=changes.past_revisions),
        registry=registry,
        health=health,
        rollouts=rollouts,
        summarizer=summarizer,
        proposal_news=changes.approvals.book.news,
    )
    runner = TurnRunner(pipeline, registry, store)
    turns = node.dispatcher(runner) if node else runner
    deliverer = Deliverer(turns, base.source.loader.environment, base.events)
    deliveries = DeliveryDispatcher(store.inbox, deliverer, governor, registry, has_peers=bool(node))
    scheduler = node.scheduler(deliveries) if node else LocalScheduler(deliveries)
    triggers = Triggers(settings, base.source, store.inbox, governor, scheduler)

    calls = CallApprovals(store, registry, deliverer, governor, base.live)
    stack.callback(base.events.subscribe(calls.on_event))
    ratings = Ratings(store, registry, base.events)
    outbox = SlackOutbox(store, registry, triggers, base.source.loader.environment, base.events)
    deliverer.to_slack = outbox.on_reply
    deliveries.attempt_slack = SlackWorker(deliveries, outbox, calls, ratings).attempt

    # From the bottom: no new work is taken, running turns end, and what they caused is stored.
    for stop in (governor.judging.cancel, deliverer.close, calls.drain, scheduler.drain, triggers.drain):
        stack.push_async_callback(stop)
    stack.push_async_callback(lambda: runner.stop(lifetime.seconds_left()))
    if node:
        stack.push_async_callback(lambda: node.stop_work(lifetime.seconds_left()))
    stack.push_async_callback(triggers.stop)
    stack.callback(deliverer.stopping.set)
    wiper = Wiper(store.database, base.events)
    stack.push_async_callback(wiper.close)
    renamer = Renamer(base.source, registry, changes.operations, store, pipeline.queue, triggers, changes.approvals)
    retention = Retention(store, turns, base.events, wiper)
    return TurnServices(
        runner,
        turns,
        retention,
        triggers,
        renamer,
        calls,
        UserData(store, turns, base.events, changes.approvals.forget, governor.missions, wiper, registry),
        rollouts,
        ratings,
        wiper,
        Answers(store, turns, calls, governor),
        OwnConversations(store, turns, retention),
        HandoffDesk(store, turns, base.events),
    )
