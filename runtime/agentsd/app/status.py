"""The part of an agent's status that is known with or without a daemon."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING

from agentsd.changes.file_state import FileState
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, FieldError
from agentsd.registry.handle import AgentHandle
from agentsd.rollouts.status import describe_held_edit, describe_rollout
from agentsd.tools.rules import rule_faults
from agentsd.util.text import did_you_mean

if TYPE_CHECKING:
    from agentsd.app.status_fields import AgentStatus, RunState


def describe_agent(
    handle: AgentHandle, files: FileState, state: "RunState", lengths: Mapping[int, int], obstacle: str | None
) -> "AgentStatus":
    """An agent's status. `lengths` counts its conversations by length, and `obstacle` keeps git from working."""
    baseline = handle.baseline
    config = baseline.sides.stable.config if baseline else None
    resources = handle.stable_revision.resources if handle.stable_revision else None
    window = config.conversation_max_messages if config else 0
    return {
        "name": handle.name,
        "state": state,
        "serving": "",  # `with_sentence` fills it in, once all else is known.
        "execution_mode": config.execution_mode.value if config else None,
        "commit": (handle.serving_commit or handle.commit) if state != "failed" else None,
        "error": files.error.as_dict() if files.error else None,
        "error_line": files.rejected.line if files.rejected else None,
        "installing": bool(files.rejected and files.rejected.is_installing),
        "rebuild_count": baseline.ledger.rebuilds if baseline else 0,
        "max_rebuilds": config.open_mode.max_rebuilds if config else None,
        "reload_count": handle.state.reload_count,
        "conversation_messages": sum(min(length, window) * count for length, count in lengths.items()),
        "model": resources.model.name if resources else None,
        "overlay": list(baseline.spec.overlay.entries) if baseline else [],
        "overlay_commits": {},
        "blocked": obstacle or files.blocked_reason,
        "pinned": handle.state.pinned,
        "parent": handle.parent.name if handle.parent else None,
        "tools": list(resources.tools if resources else config.tools if config else ()),
        "worker": resources.python.worker.status() if resources and resources.python else None,
        "mcp_servers": resources.toolbox.server_status() if resources else {},
        # What only a running host knows.
        "triggers": {},
        "suspended": None,
        "budget": None,
        "mission": None,
        "sync": None,
        "proposals": [],
        "nodes": None,
        "env": None,
        "rollout": describe_rollout(handle),
        "held": describe_held_edit(handle),
        "calls": [],
        "cost_today": None,
        "warnings": [each.as_dict() for each in warnings_of(handle)],
        "restart_needed": [],
        "rotation_errors": [],
        "stuck_calls": {},
        "models_down": list(resources.model.down()) if resources else [],
        "model_errors": resources.model.down() if resources else {},
    }


def warnings_of(handle: AgentHandle) -> list[ConfigError]:
    """What is doubtful in an agent's files, and the rules that do not fit the tools that it has now."""
    found = list(handle.spec.warnings) if handle.spec else []
    if revision := handle.revision:
        graph = revision.resources.graph
        faults = [*rule_faults(revision.config, revision.resources.tools), *(graph.unused_keys() if graph else ())]
        found += [ConfigError(revision.spec.layers.origin(each.path).file, None, str(each)) for each in faults]
        model_file = revision.spec.layers.origin(("model",)).file
        found += [ConfigError(model_file, None, f"model: {each}") for each in revision.resources.model.warnings()]
    return found


def missing_delegates(
    spec: Spec, exists: Callable[[str], object], names: Callable[[], Collection[str]]
) -> Iterator[ConfigError]:
    """A warning for each of an agent's delegates that is neither its child nor `exists`. `names` are for a hint."""
    for name in spec.base.delegates:
        if name not in spec.config.processes and not exists(name.partition(".")[0]):
            message = f"delegates: there is no agent {name}{did_you_mean(name, names())}"
            yield spec.locate(FieldError(("delegates", name), message))
