"""`tool_rules`, as far as they need no turn: which arguments are hidden, and which rules do not fit their tools."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from agentsd.config.overlay import digest
from agentsd.config.python_files import declared_arguments
from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.tools import META_TOOL_NAMES, OPTIONAL_TOOL_NAMES
from agentsd.config.schema.users import ToolRule
from agentsd.config.spec import Spec
from agentsd.errors import FieldError
from agentsd.util.text import did_you_mean

if TYPE_CHECKING:  # `agentsd check` builds no tool.
    from agentsd.tools.tool import Tool


def rule_of(tool: Tool, rules: Mapping[str, ToolRule]) -> ToolRule | None:
    """A tool's rule. A server can cause or end a clash of names, and no tool may escape its rule by that."""
    return next((rules[name] for name in (tool.name, *tool.other_names) if name in rules), None)


def rule_faults(config: ProcessConfig, tools: Mapping[str, Tool]) -> Iterator[FieldError]:
    """A fault for each rule that names a tool or an argument that is not there."""
    for name, rule in config.tool_rules.items():
        if name in tools:
            yield from argument_faults(rule, tools[name])
        elif name not in (*META_TOOL_NAMES, *OPTIONAL_TOOL_NAMES):
            message = f"tool_rules: there is no tool '{name}' now{did_you_mean(name, tools)}"
            yield FieldError(("tool_rules", name), message)


def declared_faults(spec: Spec) -> Iterator[FieldError]:
    """The faults of rules for `http` and `file:` tools, as far as their source shows without being run."""
    for name, rule in spec.base.tool_rules.items():
        tool = spec.base.tools.get(name)
        if tool and tool.http:
            yield from _unknown_arguments(rule, name, tool.http_parameters.get("properties", {}))
        reference = tool.file if tool else None
        if reference and (arguments := declared_arguments(spec.python, reference)) is not None:
            yield from _unknown_arguments(rule, name, arguments)


def argument_faults(rule: ToolRule, tool: Tool) -> Iterator[FieldError]:
    """A fault for each argument that a rule names, and that its tool does not take."""
    return _unknown_arguments(rule, tool.name, tool.parameters.get("properties", {}))


def _unknown_arguments(rule: ToolRule, tool: str, taken: Collection[str]) -> Iterator[FieldError]:
    for key, names in (("bind", rule.bind), ("approval", sorted(rule.names_in_approval()))):
        for name in names:
            if name not in taken:
                message = f"tool_rules.{tool}.{key}: the tool has no argument '{name}'{did_you_mean(name, taken)}"
                yield FieldError(("tool_rules", tool, key), message)


def without_bound(tool: Tool, rule: ToolRule) -> dict[str, Any]:
    """A tool's parameters as the model sees them."""
    shown = dict(tool.parameters)
    shown["properties"] = {name: it for name, it in shown.get("properties", {}).items() if name not in rule.bind}
    if "required" in shown:
        shown["required"] = [name for name in shown["required"] if name not in rule.bind]
    return shown


def fingerprint(tool: Tool, rule: ToolRule | None) -> str:
    """Changes with what a call of the tool would do, or who decides it, and so makes a waiting call stale."""
    is_users = ["user"] if rule and rule.approver == "user" else []
    return digest([tool.version, tool.parameters, rule.bind if rule else {}, *is_users])


def both_rules(own: ToolRule, newer: ToolRule, tool: Tool) -> ToolRule:
    """A rule as strict as two. The newer one may bind arguments that only the newer tool takes."""
    bind = own.bind | {name: it for name, it in newer.bind.items() if name in tool.parameters.get("properties", {})}
    either = " or ".join(f"(\n{each}\n)" for each in (own.approval, newer.approval) if each)
    approval = True in (own.approval, newer.approval) or either or False
    approvers = {each.approver for each in (own, newer) if each.approval}
    stricter = {"approver": "user" if approvers == {"user"} else "operator", "show": own.show and newer.show}
    return newer.model_copy(update={"bind": bind, "approval": approval, **stricter})


def without_bound_values(arguments: Mapping[str, Any], rule: ToolRule) -> dict[str, Any]:
    """A call's arguments as a customer may see them."""
    return {name: value for name, value in arguments.items() if name not in rule.bind}
