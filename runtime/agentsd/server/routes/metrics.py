"""`/metrics`, for Prometheus. Counters follow the events, and gauges are read when asked for."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import FastAPI, Response
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from agentsd.app.host import StatusOf
from agentsd.app.status_fields import AgentStatus
from agentsd.gitops.syncer import Syncer, SyncStatus
from agentsd.registry.registry import Registry
from agentsd.server.access import READ
from agentsd.server.responses import Sends
from agentsd.server.routing import route
from agentsd.telemetry.events import Event
from agentsd.util.threads import in_thread

Counts = Counter[tuple[str, ...]]
"""One agent's counters, each under its name and the values of its other labels."""

_APPLIED = ("reload", "remove", "self_change", "rollback", "promote", "rename")
_RESULTS = {"turn": "answered", "turn_failed": "failed", "turn_refused": "refused"}
_DIRECTIONS = ("input", "output")
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_STATUSES_AT_ONCE = 50

_GAUGES: dict[str, tuple[str, Callable[[AgentStatus], float]]] = {
    "config_ok": ("1 if the agent's files were accepted.", lambda s: not s["error"]),
    "agent_up": ("1 if the agent takes turns.", lambda s: s["state"] == "running"),
    "overlay_entries": ("What the agent has changed about itself.", lambda s: len(s["overlay"])),
    "proposals_pending": ("Self-changes that wait for approval.", lambda s: len(s["proposals"])),
    "rollout_percent": ("The share that gets a candidate.", lambda s: s["rollout"]["percent"] if s["rollout"] else 0),
    "rollout_held": ("1 while an aborted edit is held back.", lambda s: bool(s["held"])),
    "calls_pending": ("Tool calls that wait for approval.", lambda s: len(s["calls"])),
    "mcp_servers_down": (
        "MCP servers out of reach.",
        lambda s: sum(bool(m["error"]) for m in s["mcp_servers"].values()),
    ),
}
_COUNTED_COMMITS = 5
_COUNTERS = {
    "reloads": ("Changes of configuration.", ["source", "result"]),
    "turns": ("Turns.", ["result"]),
    "tokens": ("Tokens that turns used.", ["direction"]),
    "cost": ("Money that turns cost, where the price is known.", []),
    "commit_turns": ("Turns of each recent commit.", ["commit"]),
    "commit_errors": ("Those that failed.", ["commit"]),
    "commit_seconds": ("Their time.", ["commit"]),
    "commit_tokens": ("Their tokens.", ["commit"]),
    "commit_cost": ("Their known cost.", ["commit"]),
    "commit_ratings": ("Ratings of its replies.", ["commit"]),
    "commit_score": ("The sum of those ratings.", ["commit"]),
    "unpriced_turns": ("Turns whose cost is unknown.", []),
    "tool_calls": ("Tool calls, with those that failed.", []),
    "tool_errors": ("Tool calls that failed.", []),
}


class _Scrape(Collector):
    """A copy of the figures at one moment, so that a thread can format them."""

    def __init__(self, agents: list[tuple[AgentStatus, Counts]], sync: SyncStatus | None) -> None:
        self._agents, self._sync = agents, sync

    def collect(self) -> Iterator[Metric]:
        for name, (text, read) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"agentsd_{name}", text, labels=["agent"])
            for status, _ in self._agents:
                gauge.add_metric([status["name"]], read(status))
            yield gauge
        counters = {
            name: CounterMetricFamily(f"agentsd_{name}", text, labels=["agent", *labels])
            for name, (text, labels) in _COUNTERS.items()
        }
        for status, counts in self._agents:
            for (name, *labels), count in counts.items():
                counters[name].add_metric([status["name"], *labels], count)
        yield from counters.values()
        if sync := self._sync:
            age = float("inf") if sync["last_sync_age"] is None else sync["last_sync_age"]
            yield GaugeMetricFamily("agentsd_sync_age_seconds", "Time since a fetch succeeded.", age)
            yield GaugeMetricFamily("agentsd_unpushed_commits", "Commits that the remote lacks.", sync["unpushed"])
            yield GaugeMetricFamily(
                "agentsd_sync_ok", "1 unless the sync fails or the tip is refused.", not sync["error"]
            )


@dataclass(eq=False, repr=False)
class Metrics:
    """The daemon's metrics. Latency has no agent label, which would make a dozen series for each of 1,000 agents."""

    _agents: Registry
    _status_of: StatusOf
    _syncer: Syncer | None

    def __post_init__(self) -> None:
        self._registry = CollectorRegistry()
        self._edit = "upstream" if self._syncer else "edit"
        self._counts: defaultdict[str, Counts] = defaultdict(self._zeros)
        ProcessCollector(registry=self._registry)
        shared: dict[str, Any] = {"namespace": "agentsd", "registry": self._registry, "buckets": _BUCKETS}
        self._reload_time = Histogram("reload_seconds", "From planning a change to its swap.", ["source"], **shared)
        self._reload_time.labels(self._edit)
        self._turn_time = Histogram("turn_seconds", "The length of turns.", **shared)

    def _zeros(self) -> Counts:
        """An agent's counters at zero. A series that appears with its first count hides that one from `rate`."""
        series: list[tuple[str, ...]] = [("tool_calls",), ("tool_errors",), ("cost",), ("unpriced_turns",)]
        series += [("turns", result) for result in _RESULTS.values()]
        series += [("tokens", direction) for direction in _DIRECTIONS]
        series += [("reloads", self._edit, result) for result in ("applied", "rejected")]
        series += [("reloads", source, "applied") for source in ("self_change", "rollback")]
        return Counter(dict.fromkeys(series, 0))

    def on_event(self, event: Event) -> None:
        """Counts an event."""
        counts, kind, data = self._counts[event.agent], event.kind, event.data
        if kind in ("turn", "turn_failed", "feedback") and event.commit:
            _count_for_commit(counts, event, event.commit)
        if kind in _APPLIED and "seconds" in data:
            source = self._edit if kind in ("reload", "remove") else str(kind)
            counts["reloads", source, "applied"] += 1
            self._reload_time.labels(source).observe(data["seconds"])
        elif kind in ("rejected", "refused", "proposed"):
            counts["reloads", self._edit if kind == "rejected" else "self_change", kind] += 1
        elif kind in _RESULTS:
            counts["turns", _RESULTS[kind]] += 1
            for direction in _DIRECTIONS:
                counts["tokens", direction] += data.get(f"{direction}_tokens", 0)
            counts["cost",] += data.get("cost") or 0
            counts["unpriced_turns",] += data.get("cost", 0) is None
            if "seconds" in data:
                self._turn_time.observe(data["seconds"])
        elif kind in ("tool_call", "tool_failed"):
            counts["tool_calls",] += 1
            counts["tool_errors",] += kind == "tool_failed"

    async def text(self) -> bytes:
        """All metrics, in Prometheus's text format."""
        names, agents = self._agents.names(), []
        for gone in self._counts.keys() - set(names):
            del self._counts[gone]
        for number, handle in enumerate([self._agents.get(name) for name in names], 1):
            agents.append((self._status_of(handle), self._counts[handle.name].copy()))
            if number % _STATUSES_AT_ONCE == 0:
                await asyncio.sleep(0)
        scrape = _Scrape(agents, self._syncer.status() if self._syncer else None)
        return await in_thread(lambda: generate_latest(scrape) + generate_latest(self._registry))


def add_routes(app: FastAPI, metrics: Metrics) -> None:
    """Adds the route that Prometheus scrapes."""

    @route(app, "GET /metrics", READ | {"metrics"}, answers="Prometheus's text format, version 0.0.4.")
    async def scrape() -> Annotated[Response, Sends("text/plain", str)]:
        """Get the metrics, in Prometheus's format."""
        return Response(await metrics.text(), media_type=_CONTENT_TYPE)


def _count_for_commit(counts: Counts, event: Event, commit: str) -> None:
    """Only an agent's latest few commits have series, or their number would grow for ever."""
    data = event.data
    if event.kind == "feedback":
        added = {"ratings": 1, "score": data["score"], "turns": 0}
    else:
        added = {"turns": 1, "errors": event.kind == "turn_failed", "seconds": data.get("seconds", 0)}
        added |= {"tokens": sum(data.get(f"{way}_tokens", 0) for way in _DIRECTIONS), "cost": data.get("cost") or 0}
    turns = counts.pop(("commit_turns", commit), None)
    counts["commit_turns", commit] = turns or 0  # It moves to the end, as the latest.
    for name, amount in added.items():
        counts[f"commit_{name}", commit] += amount
    if turns is None:
        old = [key[1] for key in counts if key[0] == "commit_turns"][:-_COUNTED_COMMITS]
        for key in [key for key in counts if key[0].startswith("commit_") and key[1] in old]:
            del counts[key]
