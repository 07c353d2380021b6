"""`status`: a row for each agent, and then a line for each thing that an operator should know."""

from collections.abc import Mapping
from typing import Any

from agentsd.cli.client import Client, agent_path
from agentsd.cli.options import AnyAgent, Dir, Json, Url
from agentsd.cli.output import local_time, located, print_json, rollout_line, say, short, table
from agentsd.cli.target import Target
from agentsd.config import layout
from agentsd.errors import NotFound, Unavailable
from agentsd.util.text import one_line


def status(agent: AnyAgent = None, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """Show what each agent serves and why, and what is wrong: a rejected edit, failing turns, a misnamed file."""
    target = Target(directory, url)
    if client := target.client():
        statuses = [client.get(agent_path(agent))] if agent else client.get("/api/agents")
    else:
        statuses = target.offline.statuses([agent] if agent else target.offline.names())
    if as_json:
        return print_json(statuses[0] if agent else statuses)
    table(("AGENT", "STATE", "MODE", "MODEL", "COMMIT", "OVERLAY", "REBUILDS", "MESSAGES"), map(_row, statuses))
    failing = {each["agent"]: each for each in client.get("/api/failing")} if client else {}
    for each in statuses:
        say(f"{each['name']}: {each['serving']}")
        if each["name"] in failing:
            _print_failing(failing[each["name"]])
        _print_remarks(each)
    for file in () if agent else _misnamed(target):
        say(f"{one_line(file)}: ignored: {layout.why_ignored(file)}", "yellow")
    if sync := statuses[0]["sync"] if statuses else _if_any(client, "/api/sync") if client else target.offline.sync():
        _print_sync(sync)
    if client and sync and (nodes := _if_any(client, "/api/nodes")):  # A cluster always follows a remote.
        table(("NODE", "COMMIT", "AGENTS", "STARTED", "LAST SEEN"), map(_node_row, nodes))
    if not target.remote and not target.offline.holder():  # One started a moment ago has yet to take the directory.
        say("No daemon is running yet, so this is what the files say. `agentsd run` takes a few seconds to start one.")
        try:
            target.offline.require_state()
        except Unavailable as error:
            say(str(error), "yellow")
    return None


def _misnamed(target: Target) -> list[str]:
    if target.remote:
        return [each["file"] for each in _if_any(target.remote, "/api/ignored") or ()]
    return target.offline.misnamed()


def _if_any(client: Client, path: str) -> Any:
    """A part of the whole deployment. None if this daemon has no such part, or the token is for some agents only."""
    try:
        return client.get_if_allowed(path)
    except NotFound:
        return None


def _print_failing(failing: dict[str, Any]) -> None:
    turns = "turn" if failing["turns"] == 1 else f"{failing['turns']} turns"
    latest = f"{local_time(failing['time'])}: {one_line(failing['error'])}"
    say(f"{failing['agent']}: its last {turns} failed, at {latest}", "red")


def _print_remarks(status: dict[str, Any]) -> None:
    def remark(text: str, color: str | None = None) -> None:
        say(f"{status['name']}: {text}", color)

    if status["error"] and not status.get("installing"):
        remark(f"rejected {located(status['error'])}", "red")
    if status["blocked"]:
        remark(f"waiting: {status['blocked']}", "yellow")
    if status["proposals"]:
        remark(f"waiting for approval: {', '.join(status['proposals'])}", "yellow")
    if line := rollout_line(status):
        say(line, "yellow")
    if status["calls"]:
        remark(f"tool calls wait for approval: {', '.join(status['calls'])}", "yellow")
    if status["cost_today"]:
        remark(f"has cost {status['cost_today']:.4f} today")
    if status["pinned"]:
        locally = f"its own files are edited, or `agentsd rollback {status['name']} --to HEAD`"
        until = "its files change upstream" if status["sync"] else locally
        remark(f"pinned to {short(status['pinned'])} until {until}", "yellow")
    if status["suspended"]:
        remark(f"suspended by {status['suspended']['by']}: {status['suspended']['reason']}", "red")
    if status["mission"] and status["mission"]["met"]:
        remark(f"its mission is met, so its triggers have stopped: {status['mission']['reason']}")
    if status["max_rebuilds"] is not None and status["rebuild_count"] > status["max_rebuilds"]:
        remark("is past max_rebuilds, since an operator's rollback counts but is not refused")
    for key, origin in status.get("overlay_commits", {}).items():
        remark(f"its own {key} is from {short(origin['commit'])}, {local_time(origin['time'])}")
    for name, trigger in status["triggers"].items():
        if trigger.get("next"):
            remark(f"triggers.{name} is next due at {local_time(trigger['next'])}")
    for file in status["restart_needed"]:
        remark(f"restart needed: {file} has changed since it was loaded", "yellow")
    for error in status["rotation_errors"]:
        remark(f"keeps its old values: {error}", "yellow")
    for warning in status["warnings"]:
        remark(f"warning: {located(warning)}", "yellow")
    for model, error in status["model_errors"].items():
        remark(f"the model {model} is down, and is left alone for a while: {error}", "yellow")
    if (worker := status.get("worker")) and (count := worker["failures"]):
        remark(f"its Python has failed {count} time{'s' * (count != 1)}; at last {worker['last_failure']}", "yellow")
    for tool, count in status["stuck_calls"].items():
        remark(f"{tool} has {count} stuck call{'s' * (count != 1)}", "red")
    for node, commit in (status["nodes"] or {}).items():
        if commit != status["commit"]:
            remark(f"the node {node} serves {short(commit) if commit else 'nothing'}", "yellow")
    for what in ("mcp_servers", "triggers"):
        for name, part in status[what].items():
            if part["error"]:
                remark(f"{what}.{name} is down: {part['error']}", "red")
            for warning in part.get("warnings", ()):
                remark(f"{what}.{name}: {warning}", "yellow")


def _print_sync(sync: Mapping[str, Any]) -> None:
    age = "" if sync["last_sync_age"] is None else f", fetched {sync['last_sync_age']:.0f} s ago"
    commits = f"attempted {short(sync['attempted'])}, applied {short(sync['applied'])}"
    say(f"Follows {sync['branch']} of {sync['url']}: {commits}{age}, {sync['unpushed']} unpushed")
    if sync["error"]:
        say(f"sync: {sync['error']}", "red")


def _row(status: dict[str, Any]) -> list[object]:
    cap = "" if status["max_rebuilds"] is None else f"/{status['max_rebuilds']}"
    return [
        status["name"],
        "installing" if status.get("installing") else status["state"],
        *(status[key] or "-" for key in ("execution_mode", "model")),
        short(status["commit"]),
        ",".join(status["overlay"]) or "-",
        f"{status['rebuild_count']}{cap}",
        status["conversation_messages"],
    ]


def _node_row(node: dict[str, Any]) -> list[object]:
    serving = f"{sum(map(bool, node['agents'].values()))}/{len(node['agents'])}"
    seen = "this node" if node["this"] else f"{node['last_seen_age']:.0f} s ago"
    return [node["node"], short(node["commit"]), serving, local_time(node["started"]), seen]
