"""Fills an `http` tool's templates: an argument goes into a path segment, a query value or the body."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, urlencode

import httpx2

from agentsd.config.schema.http import PLACEHOLDER
from agentsd.config.schema.tools import ToolConfig
from agentsd.conversation.user import User
from agentsd.tools.tool import ToolError

_SLOT = re.compile("\0([^\0]+)\0")  # a placeholder, in a form that no variable's value can have
_HEADER_VALUE = re.compile(r"[ -~]*")
_FORM = "application/x-www-form-urlencoded"


class RequestTemplate:
    """A tool's request with its variables expanded. Raises `FieldError` if they make no request."""

    def __init__(self, name: str, config: ToolConfig, expand: Callable[[str], str]) -> None:
        def expanded(text: str) -> str:
            return expand(PLACEHOLDER.sub("\0\\1\0", text)).strip()

        self._name, self._config, self.method = name, config, config.method
        path = config.source.path if config.source else ""
        base = expanded(config.url.removesuffix(path))
        url = base.rstrip("/") + expanded(path) if path else base
        address, _, self._query = url.partition("?")
        found = re.fullmatch(r"(https?://[^/\0\s#]+)(/[^#]*)?", address)
        url_setting, *header_settings = config.connection_settings(name)
        if not (found and _has_host(found[1])) or (path and self._query):
            raise url_setting.error("with its variables filled in, this is no plain http:// or https:// URL")
        self._origin, self._path = found[1], "/" + (found[2] or "").lstrip("/")
        self._headers = {key: expanded(value) for key, value in config.headers.items()}
        for setting, value in zip(header_settings, self._headers.values(), strict=True):
            if not _HEADER_VALUE.fullmatch(_SLOT.sub("", value)):
                raise setting.error("a header's value must be one line of ASCII")

    def filled(self, arguments: Mapping[str, Any], user: User | None) -> httpx2.Request:
        """The request for converted arguments. Raises `ToolError`."""
        config = self._config
        path = "/".join(self._segment(each, arguments) for each in self._path.split("/"))
        query = [pair for each in self._query.split("&") if each for pair in self._pairs(each, arguments)]
        for name in config.query_arguments:
            query += self._pairs(f"{quote(name, safe='')}=\0{name}\0", arguments)
        headers = httpx2.Headers({"Accept": "application/json, */*;q=0.5", "User-Agent": "agentsd"})
        headers.update({key: self._header(value, user) for key, value in self._headers.items()})
        content = self._content(arguments, headers)
        url = self._origin + path + (f"?{'&'.join(query)}" if query else "")
        try:
            return httpx2.Request(self.method, url, headers=headers, content=content)
        except httpx2.InvalidURL:
            raise self._refusal("its arguments make the URL too long, or not valid") from None

    def _segment(self, template: str, arguments: Mapping[str, Any]) -> str:
        def value(found: re.Match[str]) -> str:
            text = ",".join(self._texts(found[1], arguments.get(found[1])))
            # Many servers decode %2F before they route, and the call would reach another operation.
            if not text or "/" in text or "\\" in text:
                raise self._refusal(f"{found[1]} is part of a path, and can't be empty or have a slash")
            return quote(text, safe=",", errors="replace")

        segment = _SLOT.sub(value, template)
        if segment != template and segment.partition("%3B")[0] in (".", ".."):
            raise self._refusal(f"{_SLOT.findall(template)[0]} is part of a path, and can't be . or ..")
        return segment

    def _pairs(self, template: str, arguments: Mapping[str, Any]) -> list[str]:
        """A query's `name=value`: once for each item of a list, and not at all without its argument."""
        texts = {name: self._texts(name, arguments.get(name)) for name in _SLOT.findall(template)}
        if not all(texts.values()):
            return []
        quoted = {name: [quote(it, safe="", errors="replace") for it in each] for name, each in texts.items()}
        key, _, value = template.partition("=")
        if (whole := _SLOT.fullmatch(value)) and whole[1] not in self._config.comma_separated:
            return [f"{key}={each}" for each in quoted[whole[1]]]
        return [_SLOT.sub(lambda found: ",".join(quoted[found[1]]), template)]

    def _texts(self, name: str, value: object) -> list[str]:
        items = [each for each in (value if isinstance(value, list) else [value]) if each is not None]
        if any(isinstance(each, dict | list) for each in items):
            raise self._refusal(f"{name} must be a text, a number, a boolean or a list of those")
        return [each if isinstance(each, str) else json.dumps(each) for each in items]

    def _header(self, template: str, user: User | None) -> str:
        def value(found: re.Match[str]) -> str:
            given = (user.as_dict() if user else {}).get(found[1].removeprefix("user."))
            if given is None or not str(given).strip():
                raise self._refusal(f"it needs {found[1]}, which this request does not have")
            if isinstance(given, dict | list) or not _HEADER_VALUE.fullmatch(text := self._texts("", given)[0].strip()):
                raise self._refusal(f"{found[1]} goes into a header, and must be one line of ASCII")
            return text

        return _SLOT.sub(value, template)

    def _content(self, arguments: Mapping[str, Any], headers: httpx2.Headers) -> bytes | None:
        config = self._config
        if config.body in arguments:
            body = arguments[config.body or ""]
        elif fields := config.body_arguments:
            body = {name: arguments[name] for name in fields if name in arguments}
        else:
            return None
        if not headers.setdefault("Content-Type", "application/json").startswith(_FORM):
            try:
                return json.dumps(body, allow_nan=False).encode()
            except ValueError:
                raise self._refusal("a number is not finite") from None
        if not isinstance(body, dict):
            raise self._refusal(f"{config.body} must be an object")
        pairs = [(name, text) for name, value in body.items() for text in self._texts(name, value)]
        return urlencode(pairs, errors="replace").encode()

    def _refusal(self, why: str) -> ToolError:
        return ToolError(f"{self._name} was not called: {why}")


def _has_host(origin: str) -> bool:
    try:
        url = httpx2.URL(origin)
    except httpx2.InvalidURL:
        return False
    return bool(url.host) and (url.port or 0) < 2**16
