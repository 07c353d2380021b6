"""Makes a tool of a `file` entry, whose calls go to the agent's worker."""

import asyncio
import logging
from functools import partial
from typing import Any

from agentsd.agent.current import CURRENT_TURN
from agentsd.config.python_files import split_reference
from agentsd.config.schema.tools import ToolConfig
from agentsd.tools.python.workers.pool import NotStarted, WorkerLease
from agentsd.tools.python.workers.process import CodeFailed, WorkerLost
from agentsd.tools.tool import OutcomeUnknown, Tool, ToolError

log = logging.getLogger(__name__)


async def file_tool(name: str, config: ToolConfig, lease: WorkerLease) -> Tool:
    """Has the worker load the tool. Raises `FieldError`."""
    reference, pool, described = ":".join(split_reference(config.file or "")), lease.worker.pool, lease.worker.described
    if reference not in described:
        described[reference] = await lease.load("describe", reference, ("tools", name, "file"))
    description, parameters, converts_itself = described[reference]

    async def call(arguments: dict[str, Any], *, only_convert: bool = False) -> Any:
        deadline = asyncio.get_running_loop().time() + (config.timeout or pool.settings.tool_timeout)
        turn = CURRENT_TURN.get().as_dict()
        request = {"reference": reference, "arguments": arguments, "turn": turn, "only_convert": only_convert}
        try:
            return await lease.request("call", request, lambda: deadline)
        except CodeFailed as error:
            if error.at:
                log.warning("the tool %s failed\n%s", name, pool.events.scrub(error.traceback))
            raise ToolError(error.text.removeprefix("Error: ")) from None
        except NotStarted as error:
            raise ToolError(f"{name} was not called: {error}") from None
        except WorkerLost as cause:
            if only_convert:
                raise ToolError(f"{name} was not called: its worker {cause}") from None
            raise OutcomeUnknown(f"the worker of {name} {cause}; the call's outcome is unknown") from None

    description, convert = config.description or description or name, partial(call, only_convert=True)
    return Tool(name, description, parameters, call, config.timeout, convert=convert, converts_itself=converts_itself)
