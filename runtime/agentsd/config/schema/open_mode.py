"""`execution_mode`, and the `open_mode` section."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Discriminator, Field, NonNegativeInt, Tag, field_validator

from agentsd.config.allowlists import url_parts
from agentsd.config.schema.section import Section, fault


class ExecutionMode(StrEnum):
    """Whether an agent may change itself: a strict one can't, and an open one can as far as `open_mode` allows."""

    STRICT = "strict"
    OPEN = "open"


_Changing = Literal[
    "modify_instructions",
    "create_tool",
    "connect_mcp_server",
    "add_trigger",
    "remove_trigger",
    "spawn_process",
    "save_skill",
]
_Approval = Annotated[
    Annotated[bool, Tag("[text]")] | Annotated[list[_Changing], Tag("[list]")],
    Discriminator(lambda value: "[list]" if isinstance(value, list) else "[text]"),
]


class OpenModeConfig(Section):
    """What an agent in open mode may change about itself, and within which limits."""

    allow_identity_change: bool = False
    """The agent may rewrite its instructions, with `modify_instructions`."""
    allow_tool_creation: bool = False
    """The agent may write tools, with `create_tool`."""
    allow_mcp_connect: bool = False
    """The agent may connect to the MCP servers in `allowed_mcp_urls`, with `connect_mcp_server`."""
    allow_trigger_management: bool = False
    """The agent may add triggers and remove its own, with `add_trigger` and `remove_trigger`."""
    allow_memory_management: bool = False
    """The agent gets `store_memory`, `search_memory` and `forget_memory`."""
    allow_process_spawn: bool = False
    """The agent may start child agents, with `spawn_process`, and gets `list_processes`."""
    allow_skill_creation: bool = False
    """The agent may save skills, with `save_skill`."""
    allow_feedback_review: bool = False
    """Trusted turns may read the worst-rated exchanges of all conversations, with `review_feedback`."""
    allow_from_chat: bool = False
    """Turns under the chat token may change configuration."""
    sandbox_custom_tools: bool = True
    """`code` tools run in the sandbox."""
    max_rebuilds: NonNegativeInt | None = None
    """The most self-changes and rollbacks before a person next edits the base file. No cap by default."""
    allowed_mcp_urls: list[str] = Field(default_factory=list)
    """The agent may connect to these URLs, and to paths below them."""
    allowed_watch_paths: list[str] = Field(default_factory=list)
    """The agent may watch these files and folders."""
    max_custom_tools: NonNegativeInt = 20
    """The most tools that the agent may write."""
    max_custom_skills: NonNegativeInt = 20
    """The most skills that the agent may save."""
    max_mcp_servers: NonNegativeInt = 10
    """The most MCP servers that the agent may connect to."""
    max_dynamic_triggers: NonNegativeInt = 10
    """The most triggers that the agent may add. Those of its children count too."""
    max_spawned_processes: NonNegativeInt = 3
    """The most child agents that the agent may start."""
    require_approval: _Approval = False
    """True, or the meta-tools whose changes wait for a person."""
    max_pending_proposals: NonNegativeInt = 10
    """The most self-changes that may wait for approval. Stale ones do not count, and a repeat is the same proposal."""

    def needs_approval(self, meta_tool: str) -> bool:
        """True if changes made by this meta-tool wait for a person's approval."""
        return meta_tool in self.require_approval if isinstance(self.require_approval, list) else self.require_approval

    @field_validator("allowed_mcp_urls")
    @classmethod
    def _plain_urls(cls, urls: list[str]) -> list[str]:
        if any(url_parts(url) is None or "?" in url for url in urls):
            raise fault("each must be a plain http:// or https:// URL, with no user, query, wildcard or variable")
        return urls
