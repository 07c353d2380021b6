"""`spawn_process` and `list_processes`."""

from typing import Any

from pydantic import Field

from agentsd.errors import Reason, Refusal
from agentsd.meta_tools.caller import Arguments, Caller, MetaTool
from agentsd.meta_tools.instructions import checked_instructions
from agentsd.meta_tools.triggers import NewTrigger


class _NewProcess(Arguments):
    process_name: str = Field(description="Letters, digits, '_' or '-'. That of a child of yours replaces it.")
    instructions: str
    triggers: list[NewTrigger] | None = Field(None, max_length=100, description="What wakes the child.")


async def _spawn(caller: Caller, given: _NewProcess) -> str:
    name = given.process_name.removeprefix(f"{caller.handle.name}.")
    triggers = dict(trigger.entry() for trigger in given.triggers or ())
    if len(triggers) < len(given.triggers or ()):
        raise Refusal(Reason.INVALID, "two of the triggers have the same trigger_id, or are the same")
    child = {"instructions": checked_instructions(caller, "instructions", given.instructions), "triggers": triggers}
    answer = await caller.put(SPAWN_PROCESS, f"spawn process {name}", f"processes.{name}", child)
    return f"{answer.rstrip('.')}. The child is {caller.handle.name}.{name}"


async def _list_processes(caller: Caller, _: Arguments) -> list[dict[str, Any]]:
    return [
        {
            "name": child.name,
            "state": "suspended" if caller.services.governor.suspensions.suspension(child) else "running",
            "instructions": child.serving().config.instructions,
            "triggers": {name: trigger.type for name, trigger in child.serving().config.triggers.items()},
        }
        for child in caller.handle.state.children.values()
    ]


SPAWN_PROCESS = MetaTool(
    "spawn_process",
    "Start a child agent. It shares your model and budget, and has none of your tools or secrets.",
    _NewProcess,
    _spawn,
    "allow_process_spawn",
    changes_config=True,
)


LIST_PROCESSES = MetaTool(
    "list_processes", "List your child agents.", Arguments, _list_processes, "allow_process_spawn"
)
