"""agentsd: long-lived LLM agents whose configuration lives in git."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentsd.util.garbage import importing

if TYPE_CHECKING:
    from agentsd.agent.current import current_turn as current_turn
    from agentsd.config.schema import ExecutionMode as ExecutionMode
    from agentsd.config.schema import ModelConfig as ModelConfig
    from agentsd.config.schema import OpenModeConfig as OpenModeConfig
    from agentsd.config.schema import ProcessConfig as ProcessConfig
    from agentsd.conversation.reply import Reply as Reply
    from agentsd.errors import AgentsdError as AgentsdError
    from agentsd.errors import ConfigError as ConfigError
    from agentsd.errors import StrictModeError as StrictModeError
    from agentsd.errors import TurnError as TurnError
    from agentsd.process import AgentProcess as AgentProcess
    from agentsd.runtime import Runtime as Runtime
    from agentsd.settings import Settings as Settings

# Names load on first use, so that a command that runs no agent starts quickly.
_MODULES = {
    "AgentProcess": "process",
    "AgentsdError": "errors",
    "ConfigError": "errors",
    "ExecutionMode": "config.schema",
    "ModelConfig": "config.schema",
    "OpenModeConfig": "config.schema",
    "ProcessConfig": "config.schema",
    "Reply": "conversation.reply",
    "Runtime": "runtime",
    "Settings": "settings",
    "StrictModeError": "errors",
    "TurnError": "errors",
    "current_turn": "agent.current",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'agentsd' has no attribute {name!r}")
    with importing():
        return getattr(import_module(f"agentsd.{_MODULES[name]}"), name)
