"""Tells a connection's credentials from its other settings, so that a new key can reach both sides of a rollout."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from agentsd.config.layers import provider_of
from agentsd.config.schema import ModelConfig
from agentsd.config.schema.http import PLACEHOLDER
from agentsd.config.schema.mcp_servers import McpServerConfig
from agentsd.config.schema.tools import ToolConfig
from agentsd.config.variables import is_credential_name, without_url_credentials

_ADDRESS_KEY = re.compile(r"ur[li]|base|endpoint|host|proxy|region|location|project|deployment", re.IGNORECASE)
_PROGRAM = ("command", "args", "env", "cwd")


def public_model(model: ModelConfig) -> dict[str, Any]:
    """A model's settings without its credentials, as plain data."""
    fallbacks = [public_model(each) for each in model.fallback_settings]
    return dict(_public({**model.written(), "fallbacks": fallbacks}))


def public_server(server: McpServerConfig) -> dict[str, Any]:
    """An MCP server's settings without its credentials, as plain data."""
    arguments = list(server.args)
    for setting in server.connection_settings():
        if setting.path[0] == "args" and setting.credential:
            at = int(setting.path[1])
            arguments[at] = arguments[at].removesuffix(setting.text)
    return dict(_public({**server.written(), "args": arguments}))


def model_with_credentials_of(model: ModelConfig, newer: ModelConfig) -> ModelConfig:
    """The model and its fallbacks, each with the credentials that `newer` has for the same provider and address."""
    offered, renewed = [newer, *newer.fallback_settings], []
    for place, each in enumerate([model, *model.fallback_settings]):
        fitting = [(at, other) for at, other in enumerate(offered) if _model_address(other) == _model_address(each)]
        # One provider may be listed twice, with two accounts.
        best = min(fitting, key=lambda found: (found[1].name != each.name, found[0] != place), default=(place, each))
        renewed.append(_renewed(_alone(each), _alone(best[1])))
    if renewed == [_alone(each) for each in (model, *model.fallback_settings)]:
        return model
    return ModelConfig.model_validate({**renewed[0], "fallbacks": renewed[1:]})


def server_with_credentials_of(server: McpServerConfig, newer: McpServerConfig) -> McpServerConfig:
    """The server with the credentials of `newer`, if that is the same program or has the same address."""
    if server_address(server) != server_address(newer):
        return server
    same = {key: getattr(newer, key) for key in (*_PROGRAM, "url")}
    return server.model_copy(update=same | {"headers": _renewed(server.headers, newer.headers)})


def server_address(server: McpServerConfig) -> object:
    """Where a server's credentials go. For a program, any of its arguments and variables may say so."""
    public = public_server(server)
    return [public.get(key) for key in _PROGRAM], dict(_addresses(public))


def public_tool(tool: ToolConfig) -> dict[str, Any]:
    """A tool's settings without its credentials, as plain data."""
    if not tool.http:
        return tool.written()
    public = {"http": f"{tool.method} {_public_url(tool.url)}", "headers": _public(tool.headers)}
    return tool.model_copy(update=public).written()


def tool_with_credentials_of(tool: ToolConfig, newer: ToolConfig) -> ToolConfig:
    """An `http` tool with the credentials of `newer`, if that has the same address."""
    if not tool.http or tool_address(tool) != tool_address(newer):
        return tool
    http = f"{tool.method} {_base_url(newer)}{tool.source.path if tool.source else ''}"
    http = tool.http if _base_url(newer) == _base_url(tool) else http
    return tool.model_copy(update={"http": http, "headers": _renewed(tool.headers, newer.headers)})


def tool_address(tool: ToolConfig | None) -> object:
    """Where an `http` tool's credentials go: its URL, or its API's `base_url`. None for any other tool."""
    if not (tool and tool.http):
        return None
    return _public_url(_base_url(tool)), dict(_addresses(_public(tool.headers)))


def _base_url(tool: ToolConfig) -> str:
    return tool.url.removesuffix(tool.source.path) if tool.source else tool.url


def _public_url(url: str) -> str:
    """An argument is no credential, even under a name such as `page_token`."""
    kept_apart = re.sub(rf"=(?={PLACEHOLDER.pattern})", "\0", url)
    return without_url_credentials(kept_apart).replace("\0", "=")


def _model_address(model: ModelConfig) -> object:
    return provider_of(model.name), dict(_addresses(_public(_alone(model))))


def _alone(model: ModelConfig) -> dict[str, Any]:
    return {key: value for key, value in model.written().items() if key != "fallbacks"}


def _addresses(settings: Mapping[str, Any], *path: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each setting that may say where a request goes, by its name or by being a URL."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _addresses(value, *path, key)
        elif key != "description" and (_ADDRESS_KEY.search(key) or "://" in str(value)):
            yield (*path, key), value


def _is_credential(key: str, value: object) -> bool:
    return isinstance(value, str) and is_credential_name(key)


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        kept = {key: _public(item) for key, item in value.items() if not _is_credential(key, item)}
        return {key: item for key, item in kept.items() if item != {} and (item != [] or key == "tools")}
    if isinstance(value, list):
        return [_public(item) for item in value]
    return without_url_credentials(value) if isinstance(value, str) else value


def _renewed(own: Mapping[str, Any], newer: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of `own`, with the credentials of `newer`."""
    found = {key: value for key, value in own.items() if not _is_credential(key, value)}
    for key in {**own, **newer}:
        old, new = own.get(key, {}), newer.get(key, {})
        if _is_credential(key, new) or (key in own and key in newer and _public(old) == _public(new)):
            found[key] = new  # A URL that differs only in its password is among these.
        elif isinstance(old, dict) and isinstance(new, dict):
            found[key] = _renewed(old, new)
    return {key: value for key, value in found.items() if value != {} or own.get(key) == {}}
