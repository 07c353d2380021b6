"""Makes a tool of a `file` entry, whose calls go to the agent's worker."""

import asyncio
import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

from agentsd.agent.current import CURRENT_TURN
from agentsd.config.python_files import normalised_reference
from agentsd.config.schema.tools import ToolConfig
from agentsd.errors import FieldError
from agentsd.tools.python.workers.lease import WorkerLease
from agentsd.tools.python.workers.pool import NotStarted
from agentsd.tools.python.workers.process import CodeFailed, WorkerLost
from agentsd.tools.tool import SURROUNDINGS, OutcomeUnknown, Surroundings, Tool, ToolError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Relay:
    """Passes on to the turn what a tool in the worker asks and writes."""

    _around: Surroundings

    async def answer(self, kind: str, body: Any) -> Any:
        return await asyncio.wrap_future(self._around.ask(kind, body))

    def notice(self, kind: str, body: Any) -> None:
        self._around.write_event(body)


async def file_tool(name: str, config: ToolConfig, lease: WorkerLease) -> Tool:
    """Has the worker load the tool. Raises `FieldError`."""
    reference, pool, where = normalised_reference(config.file or ""), lease.worker.pool, ("tools", name, "file")
    description, parameters, converts_itself, injected = await lease.first_load("describe", reference, where)

    async def prepare() -> None:
        try:
            await lease.load("describe", reference, where)  # A worker that replaces another has yet to import it.
        except FieldError as error:
            raise ToolError(f"{name} was not called: {error}") from None

    async def call(arguments: dict[str, Any], *, only_convert: bool = False) -> Any:
        deadline = asyncio.get_running_loop().time() + (config.timeout or pool.settings.tool_timeout)
        turn = CURRENT_TURN.get().as_dict()
        around = SURROUNDINGS.get(None)
        which = None if only_convert else [around.call_id, around.key] if around else ["", ""]
        request = {"reference": reference, "arguments": arguments, "turn": turn, "call": which}
        try:
            return await lease.request("call", request, lambda: deadline, _Relay(around) if around else None)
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

    return Tool(
        name,
        config.description or description or name,
        parameters,
        call,
        config.timeout,
        convert=partial(call, only_convert=True),
        converts_itself=converts_itself,
        prepare=prepare,
        injected=tuple(injected),
    )
