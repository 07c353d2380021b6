"""All the meta-tools, and which of them a caller is offered."""

from typing import Any

from agentsd.config.schema import ProcessConfig
from agentsd.meta_tools.caller import Arguments, Caller, MetaTool
from agentsd.meta_tools.children import LIST_PROCESSES, SPAWN_PROCESS
from agentsd.meta_tools.feedback import REVIEW_FEEDBACK
from agentsd.meta_tools.handoff import HAND_OFF
from agentsd.meta_tools.instructions import MODIFY_INSTRUCTIONS, SAVE_SKILL
from agentsd.meta_tools.memory import FORGET_MEMORY, SEARCH_MEMORY, STORE_MEMORY
from agentsd.meta_tools.search import SEARCH_CONVERSATION, SEARCH_KNOWLEDGE
from agentsd.meta_tools.status import CHECK_BUDGET, CHECK_MISSION, GET_SECRET
from agentsd.meta_tools.tools import CONNECT_MCP_SERVER, CREATE_TOOL
from agentsd.meta_tools.triggers import ADD_TRIGGER, REMOVE_TRIGGER
from agentsd.tools.tool import Tool

_SHOWN = {"type", "cron_expression", "timezone", "path", "topic", "event", "message"}


async def _list_capabilities(caller: Caller, _: Arguments) -> dict[str, Any]:
    baseline = caller.handle.baseline
    return {
        "name": caller.handle.name,
        "commit": caller.revision.commit,
        "execution_mode": caller.config.execution_mode,
        "permissions": caller.config.permissions(),
        "tools": list(caller.revision.resources.tools),
        "mcp_servers": {
            name: each.status()["state"] for name, each in caller.revision.resources.toolbox.servers.items()
        },
        "triggers": {
            name: each.model_dump(include=_SHOWN, exclude_defaults=True)
            for name, each in caller.config.triggers.items()
        },
        "processes": list(caller.handle.state.children),
        "skills": list(caller.config.loaded_skills),
        "delegates": list(caller.config.delegates),
        "secrets": {name: {"tools": secret.tools} for name, secret in caller.config.secrets.items()},
        "meta_tools": list(offered(caller)),
        "changed_by_you": list(caller.revision.spec.overlay.entries),
        "rebuild_count": baseline.ledger.rebuilds if baseline else 0,
        "max_rebuilds": caller.config.open_mode.max_rebuilds,
    }


LIST_CAPABILITIES = MetaTool(
    "list_capabilities", "List your tools, and what you have changed about yourself.", Arguments, _list_capabilities
)
CATALOGUE: list[MetaTool[Any]] = [
    *(MODIFY_INSTRUCTIONS, CREATE_TOOL, CONNECT_MCP_SERVER, SAVE_SKILL),
    *(ADD_TRIGGER, REMOVE_TRIGGER, SPAWN_PROCESS, LIST_PROCESSES),
    *(STORE_MEMORY, SEARCH_MEMORY, FORGET_MEMORY),
    *(SEARCH_CONVERSATION, SEARCH_KNOWLEDGE, HAND_OFF),
    *(GET_SECRET, CHECK_BUDGET, CHECK_MISSION, REVIEW_FEEDBACK, LIST_CAPABILITIES),
]


def offered(caller: Caller) -> dict[str, Tool]:
    """The meta-tools that a caller gets, by name."""
    return {tool.name: tool.bound(caller) for tool in CATALOGUE if tool.offered_to(caller)}


def described(config: ProcessConfig) -> list[Tool]:
    """The meta-tools that any turn of such an agent may get, for a graph that is built before there is a turn."""
    return [Tool.described(it.name, *it.described_for(config)) for it in CATALOGUE if it.allowed_by(config)]
