"""All the meta-tools, and which of them a caller is offered."""

from typing import Any

from agentsd.meta_tools.caller import Arguments, Caller, MetaTool
from agentsd.meta_tools.identity import MODIFY_INSTRUCTIONS
from agentsd.tools.tool import Tool


async def _list_capabilities(caller: Caller, _: Arguments) -> dict[str, Any]:
    accepted = caller.slot.accepted
    return {
        "name": caller.slot.name,
        "commit": caller.revision.commit,
        "execution_mode": caller.config.execution_mode,
        "permissions": caller.config.permissions(),
        "tools": list(caller.revision.kit.tools),
        "meta_tools": list(offered(caller)),
        "changed_by_you": list(caller.revision.spec.overlay.entries),
        "rebuild_count": accepted.ledger.rebuilds if accepted else 0,
        "max_rebuilds": caller.config.open_mode.max_rebuilds,
    }


LIST_CAPABILITIES = MetaTool(
    "list_capabilities", "List your tools, and what you have changed about yourself.", Arguments, _list_capabilities
)
CATALOGUE: list[MetaTool[Any]] = [MODIFY_INSTRUCTIONS, LIST_CAPABILITIES]


def offered(caller: Caller) -> dict[str, Tool]:
    return {tool.name: tool.bound(caller) for tool in CATALOGUE if tool.offered_to(caller)}
