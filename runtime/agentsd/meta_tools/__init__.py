"""What an agent may do to itself."""

from typing import TYPE_CHECKING, Any, Protocol

from pydantic import ValidationError

from agentsd.config.schema import ProcessConfig
from agentsd.errors import AgentsdError, Reason, Refusal
from agentsd.meta_tools.caller import Caller, MetaTool
from agentsd.meta_tools.catalogue import CATALOGUE, offered
from agentsd.tools.tool import as_text, error_text

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

__all__ = ["create_meta_tools"]


class _Process(Protocol):
    @property
    def config(self) -> ProcessConfig: ...

    def _caller(self) -> Caller: ...


def create_meta_tools(process: _Process) -> list["BaseTool"]:
    """The meta-tools that an `AgentProcess` is allowed now, as LangChain tools. Call them with `ainvoke`."""
    from langchain_core.tools import StructuredTool

    def adapt(tool: MetaTool[Any]) -> "BaseTool":
        async def run(**arguments: Any) -> str:
            try:
                # Permissions are those of the moment of the call, not of the moment when the list was made.
                if current := offered(process._caller()).get(tool.name):
                    return as_text(await current.run(arguments))
                raise Refusal(Reason.NOT_ALLOWED, f"{tool.name} is no longer allowed")
            except (AgentsdError, ValidationError) as error:
                return error_text(error)

        description, parameters = tool.described_for(process.config)
        return StructuredTool(name=tool.name, description=description, args_schema=parameters, coroutine=run)

    return [adapt(tool) for tool in CATALOGUE if tool.allowed_by(process.config)]
