"""What a commit would change in each agent. It builds nothing and connects to nothing. Every function blocks."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from agentsd.changes.edits import describe_edit
from agentsd.changes.reports import spec_diff
from agentsd.changes.workspace import Workspace
from agentsd.config import layout
from agentsd.config.spec import Read, Spec
from agentsd.errors import ConfigError
from agentsd_watcher.remote import TRACKING

_CONNECTION = {"command", "args", "env", "cwd", "url", "headers", "transport"}


def plan(workspace: Workspace, revision: str | None, against: str | None, remote_branches: list[str]) -> dict[str, Any]:
    """`revision` is a commit, or None for the files on disk. `remote_branches` may stand for what is live."""
    repo = workspace.repo
    served = repo.refs.under(workspace.serving_ref(""))
    if against or not served:
        found = (f"origin/{branch}" for branch in remote_branches if repo.refs.read(TRACKING + branch))
        against = against or next(found, "HEAD")
        served = dict.fromkeys(layout.agent_names(repo.names(workspace.resolve(against))), workspace.resolve(against))
    names = layout.agent_names(repo.names(revision) if revision else workspace.folder.names())
    read = partial(repo.read, revision) if revision else workspace.folder.read
    agents = [_agent(workspace, name, served.get(name), read) for name in sorted({*names, *served})]
    ok = not any(agent["error"] for agent in agents)
    return {"revision": revision, "against": against or "what serves", "ok": ok, "agents": agents}


def _agent(workspace: Workspace, name: str, live: str | None, read: Read) -> dict[str, Any]:
    old, overlay = None, layout.overlay_path(name)
    with contextlib.suppress(ConfigError):
        old = workspace.spec_at(name, live) if live else None
    found: dict[str, Any] = {"agent": name, "action": "none", "summary": "", "diff": "", "error": None}
    found |= {"dropped": {}, "permissions": [], "mcp_servers": {}, "triggers": {}}
    pin = workspace.upstream.pin(name) if workspace.upstream else None
    if pin and pin.holds(read):
        return found | {"summary": f"stays pinned to {pin.commit[:7]}"}
    try:
        # The live overlay stays, whatever the commit has in its place.
        loaded = workspace.loader.load(name, lambda path: old.files[path] if old and path == overlay else read(path))
    except ConfigError as error:
        return found | {"action": "reject", "summary": "would be rejected", "error": error.as_dict()}
    new, dropped = loaded.without_outranked() if loaded else (None, {})
    if (old and old.base) == (new and new.base):
        return found
    had = old.base.permissions() if old else []
    return found | {
        "action": "add" if old is None else "remove" if new is None else "change",
        "summary": describe_edit(old, loaded),
        "diff": spec_diff(old, new, "live", "planned"),
        "dropped": dropped,
        "permissions": [each for each in (new.base.permissions() if new else ()) if each not in had],
        "mcp_servers": dict(_moves(_servers(old), _servers(new), "restart")),
        "triggers": dict(_moves(old.config.triggers if old else {}, new.config.triggers if new else {}, "change")),
    }


def _servers(spec: Spec | None) -> dict[str, Any]:
    servers = spec.config.mcp_servers if spec else {}
    return {name: server.model_dump(include=_CONNECTION) for name, server in servers.items() if not server.disabled}


def _moves(old: Mapping[str, Any], new: Mapping[str, Any], altered: str) -> Iterator[tuple[str, str]]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield name, "start" if name not in old else "stop" if name not in new else altered
