"""`/metrics`, for Prometheus. Counters follow the events, and gauges are read when asked for."""

import asyncio
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from agentsd.events import Event
from agentsd.host import Host

router = APIRouter()
_APPLIED = ("reload", "remove", "self_change", "rollback", "promote", "rename")
_RESULTS = {"turn": "answered", "turn_failed": "failed", "turn_refused": "refused"}
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _Gauges(Collector):
    def __init__(self, statuses: list[dict[str, Any]], sync: dict[str, Any] | None) -> None:
        self._statuses, self._sync = statuses, sync

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, text, value in (
            ("config_ok", "1 if the agent's files were accepted.", lambda s: not s["error"]),
            ("agent_up", "1 if the agent takes turns.", lambda s: s["state"] == "running"),
            ("overlay_entries", "What the agent has changed about itself.", lambda s: len(s["overlay"])),
            ("proposals_pending", "Self-changes that wait for approval.", lambda s: len(s["proposals"])),
            (
                "mcp_servers_down",
                "MCP servers out of reach.",
                lambda s: sum(bool(m["error"]) for m in s["mcp_servers"].values()),
            ),
        ):
            family = GaugeMetricFamily(f"agentsd_{name}", text, labels=["agent"])
            for status in self._statuses:
                family.add_metric([status["name"]], float(value(status)))
            yield family
        if sync := self._sync:
            age = float("inf") if sync["last_sync_age"] is None else sync["last_sync_age"]
            yield GaugeMetricFamily("agentsd_sync_age_seconds", "Time since a fetch succeeded.", age)
            yield GaugeMetricFamily("agentsd_unpushed_commits", "Commits that the remote lacks.", sync["unpushed"])
            yield GaugeMetricFamily(
                "agentsd_sync_ok", "1 unless the sync fails or the tip is refused.", not sync["error"]
            )


class Metrics:
    """Latency has no agent label, which would make a dozen series for each of a thousand agents."""

    def __init__(self, host: Host) -> None:
        self._host, self._registry = host, CollectorRegistry()
        ProcessCollector(registry=self._registry)
        shared: dict[str, Any] = {"namespace": "agentsd", "registry": self._registry}
        self._reloads = Counter("reloads", "Changes of configuration.", ["agent", "source", "result"], **shared)
        self._turns = Counter("turns", "Turns.", ["agent", "result"], **shared)
        self._tokens = Counter("tokens", "Tokens that turns used.", ["agent", "direction"], **shared)
        self._tool_calls = Counter("tool_calls", "Tool calls, with those that failed.", ["agent"], **shared)
        self._tool_errors = Counter("tool_errors", "Tool calls that failed.", ["agent"], **shared)
        buckets = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
        self._reload_time = Histogram(
            "reload_seconds", "From planning a change to its swap.", ["source"], buckets=buckets, **shared
        )
        self._turn_time = Histogram("turn_seconds", "The length of turns.", buckets=buckets, **shared)

    def on_event(self, event: Event) -> None:
        agent, kind, data = event.agent, event.kind, event.data
        edit = "upstream" if self._host.syncer else "edit"
        if kind in _APPLIED and "seconds" in data:
            source = edit if kind in ("reload", "remove") else str(kind)
            self._reloads.labels(agent, source, "applied").inc()
            self._reload_time.labels(source).observe(data["seconds"])
        elif kind in ("rejected", "refused", "proposed"):
            self._reloads.labels(agent, edit if kind == "rejected" else "self_change", kind).inc()
        elif kind in _RESULTS:
            for result in _RESULTS.values():  # A series that appears with its first count hides that one from `rate`.
                self._turns.labels(agent, result).inc(result == _RESULTS[kind])
            for direction in ("input", "output"):
                self._tokens.labels(agent, direction).inc(data.get(f"{direction}_tokens", 0))
            if "seconds" in data:
                self._turn_time.observe(data["seconds"])
        elif kind in ("tool_call", "tool_failed"):
            self._tool_calls.labels(agent).inc()
            self._tool_errors.labels(agent).inc(kind == "tool_failed")

    async def text(self) -> bytes:
        host = self._host
        gauges = _Gauges(
            [host.status(host.slot(name)) for name in host.names()], host.syncer.status() if host.syncer else None
        )
        return await asyncio.to_thread(lambda: generate_latest(gauges) + generate_latest(self._registry))


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    return Response(await request.app.state.metrics.text(), media_type=_CONTENT_TYPE)
