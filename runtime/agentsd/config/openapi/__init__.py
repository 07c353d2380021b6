"""Reads `openapi`: each listed operation becomes an `http` tool, and is one from then on."""

from pydantic import ValidationError

from agentsd.config import layout
from agentsd.config.agent_files import AgentFiles
from agentsd.config.openapi.documents import Documents, Inexpressible
from agentsd.config.openapi.operations import operation_tool
from agentsd.config.schema import ProcessConfig
from agentsd.config.validation_errors import describe
from agentsd.config.yaml_text.document import Limits
from agentsd.errors import FieldError
from agentsd.util.text import one_line


def with_operations_as_tools(files: AgentFiles, config: ProcessConfig, limits: Limits) -> ProcessConfig:
    """The configuration with tools in the place of its `openapi`. Raises `FieldError` or `ConfigError`."""
    if not config.openapi:
        return config
    tools = dict(config.tools)
    for name, api in config.openapi.items():
        where = ("openapi", name, "spec")
        try:
            documents = Documents(files, layout.referred_path(".".join(where), api.spec, where), limits)
        except Inexpressible as error:
            raise FieldError(where, f"openapi.{name}: {error}") from None
        for index, (tool, wanted) in enumerate(api.operations_by_tool.items()):
            try:
                tools[tool] = operation_tool(documents, name, api, wanted)
                continue
            except Inexpressible as error:
                why = str(error)
            except ValidationError as error:
                why = describe(error.errors()[0])
            except RecursionError:
                why = "its schemas are nested too deeply"
            at = ("openapi", name, "operations", tool if isinstance(api.operations, dict) else index)
            raise FieldError(at, f"openapi.{name}: {wanted} can't be a tool: {one_line(why)}")
    return config.model_copy(update={"tools": tools, "openapi": {}})
