"""Makes an `http` tool of one operation of an OpenAPI document, or says why it can't be one."""

import re
from dataclasses import dataclass, field
from typing import Any

from agentsd.config.json_schema.dialects import parts
from agentsd.config.openapi.documents import Documents, Inexpressible, Node, member
from agentsd.config.openapi.schemas import Schema, Schemas, is_read_only, require_valid
from agentsd.config.schema.http import METHODS, OpenApiConfig, url_arguments
from agentsd.config.schema.tools import ToolConfig
from agentsd.util.text import cut, did_you_mean

_FORM = "application/x-www-form-urlencoded"
_JSON = re.compile(r"application/([\w.-]+\+)?json(;.*)?")
_DESCRIPTION_CHARS = 1024


def operation_tool(documents: Documents, name: str, api: OpenApiConfig, wanted: str) -> ToolConfig:
    """The tool for an `operationId` or a `METHOD /path`. Raises `Inexpressible` or `ValidationError`."""
    method, path, (item, file) = _find(documents, wanted)
    if method not in METHODS:
        raise Inexpressible(f"its method is {method}")
    # A document may be someone else's, and must not reach a variable or another host.
    if not path.startswith("/") or "${" in path or "?" in path:
        raise Inexpressible(f"its path {path} is not a plain path")
    operation, request = item[method.lower()], _Request(documents, Schemas(documents), dict(api.headers))
    listed = [documents.mapping(each, file) for it in (item, operation) for each in member(it, "parameters", [])]
    for parameter in {(str(it.value.get("in")), str(it.value.get("name"))): it for it in listed}.values():
        request.add_parameter(*parameter)
    if undeclared := set(url_arguments(path)) ^ (request.properties.keys() - request.query):
        raise Inexpressible(f"its path and its parameters disagree about '{min(undeclared)}'")
    if operation.get("requestBody"):
        request.add_body(method, *documents.mapping(operation["requestBody"], file))
    parameters = {"type": "object", "properties": request.properties, "required": request.required}
    parameters |= {"$defs": request.schemas.definitions} if request.schemas.definitions else {}
    require_valid(parameters)
    said = dict.fromkeys(str(operation[key]).strip() for key in ("summary", "description") if operation.get(key))
    return ToolConfig.model_validate(
        {
            "http": f"{method} {api.base_url.rstrip('/')}{path}",
            "description": cut("\n".join(said), _DESCRIPTION_CHARS) or f"{method} {path}",
            "parameters": parameters,
            "headers": request.headers,
            "query": request.query,
            "comma_separated": request.comma_separated,
            "body": request.body,
            "timeout": api.timeout,
            "source": {"api": name, "path": path},
        }
    )


def _find(documents: Documents, wanted: str) -> tuple[str, str, Node]:
    """An operation's method, its path, and the item that holds it."""
    found, known = [], []
    for path, written in member(documents.root, "paths", {}).items():
        if str(path).startswith("x-"):
            continue
        item = documents.mapping(written, documents.path)
        for method in (*METHODS, "OPTIONS", "TRACE"):
            if isinstance(operation := item.value.get(method.lower()), dict):
                names = [f"{method} {path}", str(operation.get("operationId", ""))]
                known += names
                found += [(method, str(path), item)] * (wanted in names)
    if len(found) > 1:
        raise Inexpressible(f"{len(found)} operations have that id; name one as TOOL: METHOD /path")
    if not found:
        raise Inexpressible(f"{documents.path} has no such operation{did_you_mean(wanted, known)}")
    return found[0]


@dataclass
class _Request:
    """A tool's arguments, and where each goes, as far as they have been read."""

    documents: Documents
    schemas: Schemas
    headers: dict[str, str]
    properties: Schema = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    query: list[str] = field(default_factory=list)
    comma_separated: list[str] = field(default_factory=list)
    body: str | None = None

    def add_parameter(self, parameter: dict[str, Any], file: str) -> None:
        name, place = str(parameter.get("name")), parameter.get("in")
        if place in ("header", "cookie"):
            header = name if place == "header" else "Cookie"
            if parameter.get("required") and not self._has_header(header):
                raise Inexpressible(f"it needs the {place} {name}, which no argument can fill; set headers.{header}")
            return
        if place not in ("path", "query"):
            raise Inexpressible(f"its parameter {name} is in '{place}'")
        style = parameter.get("style", usual := "form" if place == "query" else "simple")
        if style != usual or "content" in parameter:
            how = "content in place of a schema" if "content" in parameter else f"the style {style}"
            raise Inexpressible(f"its parameter {name} has {how}")
        schema = self.schemas.converted(parameter.get("schema", {"type": "string"}), file)
        if self._may_be_object(schema):
            raise Inexpressible(f"its {place} parameter {name} is an object")
        if isinstance(schema, dict) and parameter.get("description"):
            said = schema.get("description", "")
            schema["description"] = (
                said if str(parameter["description"]) in str(said) else f"{parameter['description']} {said}".strip()
            )
        self._add(name, schema, is_required=place == "path" or bool(parameter.get("required")))
        self.query += [name] * (place == "query")
        self.comma_separated += [name] * (place == "query" and parameter.get("explode") is False)

    def add_body(self, method: str, body: dict[str, Any], file: str) -> None:
        if method in ("GET", "HEAD"):
            raise Inexpressible(f"it is a {method} with a body")
        content = member(body, "content", {})
        media = next((each for each in content if _JSON.fullmatch(str(each))), _FORM)
        if media not in content:
            raise Inexpressible(f"its body is {' or '.join(map(str, content)) or 'of no type'}, not JSON or a form")
        if media != "application/json" and not self._has_header("Content-Type"):
            self.headers["Content-Type"] = media.partition(";")[0]
        schema = member(content, media, {}).get("schema", {})
        properties, required = self.schemas.fields(schema, file) or ({}, [])
        properties = {str(name): each for name, each in properties.items() if not is_read_only(each[0])}
        if properties and method != "DELETE" and self.properties.keys().isdisjoint(properties):
            for name, each in properties.items():
                self._add(name, self.schemas.converted(*each), is_required=name in required)
            if media == _FORM and (nested := [it for it in properties if self._may_be_object(self.properties[it])]):
                raise Inexpressible(f"its form's field {nested[0]} is an object")
        else:
            self.body = "body"
            self._add("body", self.schemas.converted(schema, file), is_required=bool(body.get("required")))

    def _add(self, name: str, schema: Any, *, is_required: bool) -> None:
        if name in self.properties:
            raise Inexpressible(f"two of its arguments would be named {name}")
        self.properties[name] = schema
        self.required += [name] * is_required

    def _has_header(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.headers)

    def _may_be_object(self, schema: Any) -> bool:
        """True if a converted schema has an object anywhere in it, or in what it refers to."""
        waiting, seen = [schema], set()
        while waiting:
            for _, part in parts(waiting.pop()):
                if "object" in str(part.get("type")) or "properties" in part:
                    return True
                if "$ref" in part and (name := part["$ref"].rpartition("/")[2]) not in seen:
                    seen.add(name)
                    waiting.append(self.schemas.definitions.get(name))
        return False
