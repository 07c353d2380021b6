"""Keeps a side of a rollout whole: its tools keep their rules and secrets, and its delegates their children."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from agentsd.config.schema.tools import BUILT_IN_TOOL_NAMES, SecretConfig, delegate_tool
from agentsd.config.schema.triggers import ChildConfig
from agentsd.config.schema.users import ToolRule, UsersConfig
from agentsd.config.sides.credentials import public_server, public_tool, server_address, tool_address
from agentsd.config.spec import Spec

GRANT = "grant:"
"""Begins the key of one secret's grant to one tool."""


def with_what_tools_need(side: Spec, newest: Spec, versions: Sequence[Spec], revoked: Collection[str]) -> Spec:
    """A side that has the newest rules, plus the tool rules, secrets and children of the `versions` it is made of."""
    earlier = [each for each in versions if each is not newest]
    needs = {
        "tool_rules": _tool_rules(side, newest, earlier),
        "secrets": _secrets(side, newest, earlier, revoked),
        "processes": {**newest.base.processes, **_children(side, newest, earlier)},
    }
    base = side.base.model_copy(update=needs)
    # A rule that binds a user's value gives the agent users, whichever side has that tool.
    if newest.base.has_users and not base.has_users:
        base = base.model_copy(update={"users": UsersConfig()})
    return replace(side, base=base)


def revoked_grants(side: Spec, before: Spec, after: Spec) -> set[str]:
    """The side's grants that an edit takes from a tool which it leaves as it was. Those end on every side."""
    ended = (_grants(side) & _grants(before)) - _grants(after)
    return {_grant_key(secret, tool) for secret, tool in ended if _tool(before, tool) == _tool(after, tool)}


def _grants(spec: Spec) -> set[tuple[str, str]]:
    return {(name, tool) for name, secret in spec.base.secrets.items() for tool in secret.tools}


def _grant_key(secret: str, tool: str) -> str:
    return f"{GRANT}{secret}.{tool}"


def _tool_rules(side: Spec, newest: Spec, earlier: Sequence[Spec]) -> dict[str, ToolRule]:
    """A tool that differs from the newest has its own version's rule. `Revision.rule_for` adds the newest to that."""
    rules = {}
    for name in dict.fromkeys(name for each in (newest, *earlier) for name in each.base.tool_rules):
        origin = _version_with(name, side, newest, earlier)
        rule = origin.base.tool_rules.get(name)
        # The newest rule may name arguments that a tool of its own lacks.
        if rule is None and name not in side.base.tools:
            rule = newest.base.tool_rules.get(name)
        if rule and (_tool(side, name) is not None or origin is newest):
            rules[name] = rule
    return rules


def _secrets(side: Spec, newest: Spec, earlier: Sequence[Spec], revoked: Collection[str]) -> dict[str, SecretConfig]:
    """The newest secrets, and the grants to those of its tools that differ from the newest."""
    secrets = dict(newest.base.secrets)
    has_moved = _addresses(side) != _addresses(newest)
    for origin in earlier:
        for name, own in origin.base.secrets.items():
            kept = [
                tool
                for tool in own.tools
                if _grant_key(name, tool) not in revoked
                and _tool(side, tool) is not None
                and _version_with(tool, side, newest, earlier) is origin
            ]
            if not kept:
                continue
            newer = secrets.get(name, own)
            is_elsewhere = any(
                tool_address(side.base.tools.get(tool)) not in (None, tool_address(newest.base.tools.get(tool)))
                for tool in kept
            )
            if is_elsewhere or (has_moved and not side.base.tools.keys() >= set(kept)):
                newer = own  # The newest value may be meant for a server at another address.
            secrets[name] = newer.model_copy(update={"tools": list(dict.fromkeys([*newer.tools, *kept]))})
    return secrets


def _children(side: Spec, newest: Spec, earlier: Sequence[Spec]) -> dict[str, ChildConfig]:
    """The children that its delegates name, and that the newest files lack. Their triggers were rules, and are gone."""
    named = {name.removeprefix(f"{side.name}.") for name in side.base.delegates} - newest.config.processes.keys()
    return {
        name: ChildConfig(instructions=child.instructions)
        for origin in reversed(earlier)
        for name, child in origin.base.processes.items()
        if name in named
    }


def _version_with(name: str, side: Spec, newest: Spec, earlier: Sequence[Spec]) -> Spec:
    """The version of the files that has this tool as the side has it, or else the nearest."""
    wanted = _tool(side, name)
    same = (each for each in (newest, *earlier) if _tool(each, name) == wanted)
    return next(same, next((each for each in earlier if _tool(each, name) is not None), newest))


def _tool(spec: Spec, name: str) -> object:
    """What decides how the tool of this name behaves. None if the spec can have no such tool."""
    config = spec.config
    if tool := config.tools.get(name):
        return public_tool(tool) if tool.http else tool, tool.file and (spec.python, spec.packages_digest)
    if name in BUILT_IN_TOOL_NAMES or name in map(delegate_tool, config.delegates):
        return name
    return {each: public_server(server) for each, server in config.mcp_servers.items()} or None


def _addresses(spec: Spec) -> list[object]:
    return [server_address(server) for _, server in sorted(spec.base.mcp_servers.items())]
