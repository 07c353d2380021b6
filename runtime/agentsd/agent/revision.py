"""A revision: the immutable value that serves one commit of one agent."""

from collections.abc import Mapping
from dataclasses import dataclass

from agentsd.agent.model import Model
from agentsd.config.schema import ProcessConfig
from agentsd.config.spec import Spec
from agentsd.tools.tool import Tool


@dataclass(frozen=True)
class Kit:
    """What is built from a spec. It is built before the commit exists, so that a failure changes nothing."""

    model: Model
    tools: Mapping[str, Tool]


@dataclass(frozen=True)
class Revision:
    spec: Spec
    kit: Kit
    commit: str
    epoch: int  # how many edits and rollbacks had landed; a self-change from an earlier epoch is stale
    rolled_back: bool

    @property
    def config(self) -> ProcessConfig:
        return self.spec.config
