"""A revision: the immutable value that serves one commit of one agent."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from agentsd.agent.user_graph import UserGraph
from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.users import ToolRule
from agentsd.config.spec import Spec
from agentsd.models.fallbacks import ModelChain
from agentsd.tools.code.tool import Interpreter
from agentsd.tools.packages.installer import InstalledPackages
from agentsd.tools.python.workers.lease import WorkerLease
from agentsd.tools.rules import both_rules, rule_of
from agentsd.tools.tool import Tool
from agentsd.tools.toolbox import Toolbox


@dataclass(frozen=True)
class Resources:
    """What is built from a spec. It is built before the commit exists, so that a failure changes nothing."""

    model: ModelChain
    toolbox: Toolbox
    python: WorkerLease | None = None
    graph: UserGraph | None = None
    sandbox: Interpreter | None = None  # for the expressions of its rules
    values: Mapping[str, str | None] = field(default_factory=dict, repr=False)  # of the variables and files it uses
    packages: InstalledPackages | None = None
    graph_context: Mapping[str, Any] = field(default_factory=dict, repr=False)  # with its variables expanded
    judge: ModelChain | None = None  # its `judge_model`

    @property
    def tools(self) -> Mapping[str, Tool]:
        """Its tools, by the names that the model sees."""
        return self.toolbox.tools

    def acquire(self) -> None:
        """Keeps its connections open, its worker running and its packages installed until `release`."""
        self.toolbox.acquire()
        if self.python:
            self.python.acquire()
        if self.packages:
            self.packages.acquire()

    def release(self) -> None:
        """Ends one `acquire`."""
        self.toolbox.release()
        if self.python:
            self.python.release()
        if self.packages:
            self.packages.release()

    async def servers_tried(self, seconds: float) -> None:
        """Waits, for `seconds` at most, until each MCP server has connected or failed to."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for connection in self.toolbox.servers.values():
                    await connection.tried.wait()


@dataclass(frozen=True)
class Revision:
    """One commit of one agent, built and ready to serve."""

    spec: Spec
    resources: Resources
    commit: str
    epoch: int  # how many edits and rollbacks had landed; a self-change from an earlier epoch is stale
    rolled_back: bool
    newer_rules: Mapping[str, ToolRule] = field(default_factory=dict)  # for the stable side of a rollout
    files_commit: str | None = None  # for that too: the commit of the files beside which it serves
    is_past: bool = False  # It serves no more, and was built again to take the answer to its question.

    @property
    def config(self) -> ProcessConfig:
        """Its effective configuration."""
        return self.spec.config

    def rule_for(self, tool: Tool) -> ToolRule | None:
        """What holds for a tool: this revision's rule, and the newest commit's."""
        own, newer = rule_of(tool, self.config.tool_rules), rule_of(tool, self.newer_rules)
        return both_rules(own, newer, tool) if own and newer and own != newer else own or newer
