"""An overlay: what an agent has changed about itself, and which of it the base file still allows."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field

from agentsd.config.allowlists import path_allowed, url_allowed
from agentsd.config.schema import OpenModeConfig, ProcessConfig
from agentsd.config.schema.mcp_servers import McpServerConfig
from agentsd.config.schema.section import Name, Section
from agentsd.config.schema.skills import SkillConfig, SkillName
from agentsd.config.schema.tools import ToolConfig, ToolName
from agentsd.config.schema.triggers import ChildConfig, TriggerConfig
from agentsd.config.yaml_text.emit import to_yaml

Entries = Mapping[str, Any]
"""An overlay as plain data, by key: `instructions`, or a collection and a name as in `tools.add`."""

_HEADER = "# Written by agentsd: what this agent has changed about itself. `agentsd rollback` removes it.\n"


class OverlayField(NamedTuple):
    """A field that an agent may set, with the keys of `open_mode` that govern it."""

    permission: str
    limit: str | None = None  # on the entries of a collection; None for a single value, which replaces the base's


FIELDS = {
    "instructions": OverlayField("allow_identity_change"),
    "tools": OverlayField("allow_tool_creation", "max_custom_tools"),
    "mcp_servers": OverlayField("allow_mcp_connect", "max_mcp_servers"),
    "triggers": OverlayField("allow_trigger_management", "max_dynamic_triggers"),
    "processes": OverlayField("allow_process_spawn", "max_spawned_processes"),
    "skills": OverlayField("allow_skill_creation", "max_custom_skills"),
}
_COLLECTIONS = [name for name, field in FIELDS.items() if field.limit]


def digest(value: Any) -> str:
    """A short hash of plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class Overlay(Section):
    """The content of an overlay file."""

    version: Literal[1] = 1
    instructions: str | None = None
    """They replace the editable part of the base's, or the whole if it has none."""
    tools: dict[ToolName, ToolConfig] = Field(default_factory=dict)
    mcp_servers: dict[Name, McpServerConfig] = Field(default_factory=dict)
    triggers: dict[Name, TriggerConfig] = Field(default_factory=dict)
    processes: dict[Name, ChildConfig] = Field(default_factory=dict)
    skills: dict[SkillName, SkillConfig] = Field(default_factory=dict)
    replaces: dict[str, str] = Field(default_factory=dict)
    """The digest of the text that `instructions` replaced."""
    improved: bool = False
    """The instructions are from `improve`, and a person has approved them, so they need no permission."""
    unsandboxed: bool = False
    """The tools were written for full Python, and go when the sandbox is turned on."""

    @classmethod
    def of(cls, entries: Entries, base: ProcessConfig, *origins: "Overlay") -> Self:
        """The overlay of these entries, made under `base`. Instructions from one of `origins` stay `improved`."""
        was_improved = any(each.improved and each.instructions == entries.get("instructions") for each in origins)
        improved = bool(base.editable_part) and (was_improved or not base.allows(FIELDS["instructions"].permission))
        replaces, unsandboxed = {"instructions": digest(base.editable_text)}, not base.open_mode.sandbox_custom_tools
        return cls.from_units(_marked(entries, replaces, improved=improved, unsandboxed=unsandboxed))

    @classmethod
    def from_units(cls, units: Mapping[str, tuple[Any, Any]]) -> Self:
        """The overlay that `units` describes."""
        data: dict[str, Any] = {collection: {} for collection in _COLLECTIONS}
        for key, (value, marks) in units.items():
            collection, dot, name = key.partition(".")
            (data[collection] if dot else data)[name if dot else key] = value
            data |= {name: mark for name, mark in marks.items() if mark}
        return cls.model_validate(data)

    def units(self) -> dict[str, tuple[Any, Any]]:
        """Each entry, with what the overlay records of the base that it was made under."""
        return _marked(self.entries, self.replaces, improved=self.improved, unsandboxed=self.unsandboxed)

    @cached_property
    def entries(self) -> Entries:
        """The overlay's entries, by key."""
        written = self.written()
        values = {} if self.instructions is None else {"instructions": self.instructions}
        return values | {f"{each}.{name}": it for each in _COLLECTIONS for name, it in written.get(each, {}).items()}

    def render(self) -> bytes | None:
        """The file's bytes. An empty overlay has no file."""
        return (_HEADER + to_yaml({"version": self.version, **self.written()})).encode() if self.entries else None

    def applied_to(self, base: ProcessConfig) -> ProcessConfig:
        """The effective configuration: a base with this overlay on it."""
        config = base.model_copy(update={each: getattr(base, each) | getattr(self, each) for each in _COLLECTIONS})
        return config if self.instructions is None else config.with_editable_text(self.instructions)

    def outranked(self, base: ProcessConfig) -> dict[str, str]:
        """The entries that `base` does not allow, each with the reason. Past a limit, the oldest stay."""
        used: Counter[str] = Counter()
        reasons = {key: self._fault(key, base) or self._past_limit(key, base.open_mode, used) for key in self.entries}
        return {key: reason for key, reason in reasons.items() if reason}

    def _fault(self, key: str, base: ProcessConfig) -> str | None:
        collection, _, name = key.partition(".")
        permission = FIELDS[collection].permission
        if not (base.allows(permission) or (key == "instructions" and self.improved and base.editable_part)):
            return f"{permission} is off" if base.is_open else "execution_mode is strict"
        if key == "instructions":
            present = digest(base.editable_text)
            changed = f"editable part, {base.editable_part.file}" if base.editable_part else key
            return None if self.replaces.get(key, present) == present else f"a person changed the {changed}"
        if name in getattr(base, collection):
            return "the base file has an entry of that name"
        match getattr(self, collection)[name]:
            case ToolConfig() if self.unsandboxed and base.open_mode.sandbox_custom_tools:
                return "it was written for full Python, and sandbox_custom_tools is on"
            case ToolConfig() as tool:
                return _tool_fault(name, tool, base)
            case McpServerConfig() as server:
                return _server_fault(server, base.open_mode)
            case SkillConfig() as skill:
                return _skill_fault(name, skill, base)
            case TriggerConfig() as trigger:
                return _trigger_fault([trigger], base.open_mode)
            case child:
                return _trigger_fault(child.triggers.values(), base.open_mode)

    def _past_limit(self, key: str, allowed: OpenModeConfig, used: Counter[str]) -> str | None:
        collection, _, name = key.partition(".")
        wanted = Counter({collection: 1} if name else {})
        if collection == "processes":
            wanted["triggers"] = len(self.processes[name].triggers)
        for each, count in wanted.items():
            setting = FIELDS[each].limit
            if setting and count and used[each] + count > getattr(allowed, setting):
                return f"{setting} is {getattr(allowed, setting)}"
        used.update(wanted)
        return None


def _marked(
    entries: Entries, replaces: Mapping[str, str], *, improved: bool, unsandboxed: bool
) -> dict[str, tuple[Any, Any]]:
    marks = {"instructions": {"replaces": replaces, "improved": improved}, "tools": {"unsandboxed": unsandboxed}}
    return {key: (value, marks.get(key.partition(".")[0], {})) for key, value in entries.items()}


def _tool_fault(name: str, tool: ToolConfig, base: ProcessConfig) -> str | None:
    if tool.import_ or tool.timeout:
        return "only a person can set import or timeout"
    if tool.file or tool.http:
        return f"only a person can set {'file' if tool.file else 'http'}"
    if any(name in secret.tools for secret in base.secrets.values()):
        return "the base file gives a secret to a tool of that name"
    return None


def _skill_fault(name: str, skill: SkillConfig, base: ProcessConfig) -> str | None:
    if skill.file or skill.version:
        return "only agentsd can set file or version"
    if name in map(str.lower, base.loaded_skills):
        return "a person's skill has that name"
    return None


def _server_fault(server: McpServerConfig, allowed: OpenModeConfig) -> str | None:
    if key := next((key for key in server.written() if key not in ("url", "transport")), None):
        return f"only a person can set {key}"
    if not url_allowed(server.url or "", allowed.allowed_mcp_urls):
        return f"the URL must be plain, and under allowed_mcp_urls ({', '.join(allowed.allowed_mcp_urls) or 'none'})"
    return None


def _trigger_fault(triggers: Iterable[TriggerConfig], allowed: OpenModeConfig) -> str | None:
    for trigger in triggers:
        if reason := trigger.person_only_reason():
            return reason
        if trigger.path is not None and not path_allowed(trigger.path, allowed.allowed_watch_paths):
            return f"the path must be under allowed_watch_paths ({', '.join(allowed.allowed_watch_paths) or 'none'})"
    return None
