"""An overlay: what an agent has changed about itself, and which of it the base file still allows."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field

from agentsd.config.emit import to_yaml
from agentsd.config.schema import ProcessConfig
from agentsd.config.section import Section

Entries = Mapping[str, Any]
"""An overlay as plain data, by key: `instructions`, or a collection and a name as in `tools.add`."""

_HEADER = "# Written by agentsd: what this agent has changed about itself. `agentsd rollback` removes it.\n"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class Overlay(Section):
    version: Literal[1] = 1
    instructions: str | None = None
    replaces: dict[Literal["instructions"], str] = Field(default_factory=dict)
    """The digest of the base value that each override replaced."""

    @classmethod
    def of(cls, entries: Entries, base: ProcessConfig) -> Self:
        replaces = {"instructions": digest(base.instructions)} if "instructions" in entries else {}
        return cls.model_validate({**entries, "replaces": replaces})

    @property
    def entries(self) -> dict[str, Any]:
        return {} if self.instructions is None else {"instructions": self.instructions}

    def render(self) -> bytes | None:
        """The file's bytes. An empty overlay has no file."""
        return (_HEADER + to_yaml({"version": self.version, **self.written()})).encode() if self.entries else None

    def applied_to(self, base: ProcessConfig) -> ProcessConfig:
        return base.model_copy(update=self.entries)

    def outranked(self, base: ProcessConfig) -> dict[str, str]:
        """The entries that `base` does not allow, each with the reason."""
        if not base.is_open:
            return dict.fromkeys(self.entries, "execution_mode is strict")
        if self.instructions is None:
            return {}
        if not base.open_mode.allow_identity_change:
            return {"instructions": "allow_identity_change is off"}
        if self.replaces.get("instructions", digest(base.instructions)) != digest(base.instructions):
            return {"instructions": "a person changed the instructions"}
        return {}
