"""Secrets that a model uses without seeing them: it passes a handle, and the tool gets the value."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agentsd.tools.tool import Tool, ToolError, as_text, error_text


def handle(name: str) -> str:
    return f"{{{{secret:{name}}}}}"


def with_secrets(tool: Tool, values: Mapping[str, str]) -> Tool:
    """`values` are by name. Even those too short to be hunted everywhere are kept out of this tool's results."""

    def scrubbed(text: str) -> str:
        for value in sorted(filter(None, values.values()), key=len, reverse=True):
            text = text.replace(value, "[secret]")
        return text

    async def run(arguments: dict[str, Any]) -> str:
        try:
            return scrubbed(as_text(await tool.run(_filled(arguments, values))))
        except Exception as error:  # noqa: BLE001 - any error may quote its arguments
            raise ToolError(scrubbed(error_text(error)).removeprefix("Error: ")) from None

    return replace(tool, run=run) if values else tool


def _filled(data: Any, values: Mapping[str, str]) -> Any:
    if isinstance(data, dict):
        return {key: _filled(item, values) for key, item in data.items()}
    if isinstance(data, list):
        return [_filled(item, values) for item in data]
    for name, value in values.items() if isinstance(data, str) else ():
        data = data.replace(handle(name), value)
    return data
