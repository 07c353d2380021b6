"""An OpenAPI document and the files that it refers to, with `$ref` followed among them."""

import json
import posixpath
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn, TypeVar
from urllib.parse import unquote

from agentsd.config import layout
from agentsd.config.agent_files import AgentFiles
from agentsd.config.yaml_text.document import Limits, parse
from agentsd.errors import ConfigError, FieldError

_MOST_REFERENCES = 20  # in a row
T = TypeVar("T", dict[str, Any], list[Any])


class Inexpressible(Exception):
    """Why a document, or one of its operations, can't give a tool."""


class Node(NamedTuple):
    """A value, with the file to which its references are relative."""

    value: Any
    file: str


def member(parent: dict[str, Any], key: str, empty: T) -> T:
    """A mapping or a list under a key, or `empty`. Raises `Inexpressible` if something else stands there."""
    found = parent.get(key) or empty
    if not isinstance(found, type(empty)):
        raise Inexpressible(f"'{key}' must be a {'list' if isinstance(empty, list) else 'mapping'}")
    return found


class Documents:
    """One API's files. What they return is shared, and must not be changed. Methods raise `Inexpressible`."""

    def __init__(self, files: AgentFiles, path: str, limits: Limits) -> None:
        self._files, self._limits, self.path = files, limits, path
        if layout.agent_name(path):
            raise Inexpressible(f"{path} would be taken for an agent; move it into a folder, such as apis/")
        self.root = self._read(path)
        if not str(self.root.get("openapi")).startswith(("3.0", "3.1")):
            kind = "is Swagger 2.0; convert it to" if "swagger" in self.root else "is not"
            raise Inexpressible(f"{path} {kind} OpenAPI 3.0 or 3.1")

    def target(self, reference: object, file: str) -> Node:
        """What a `$ref` in a file points at."""
        other, _, pointer = str(reference).partition("#")
        if ":" in other or other.startswith("/"):
            raise Inexpressible(f"the reference {reference} is not fetched; save that file beside the document")
        if other:
            try:
                file = layout.referred_path(other, posixpath.join(posixpath.dirname(file), unquote(other)))
            except FieldError as error:
                raise Inexpressible(f"the reference to {error}") from None
        anchor, *steps = unquote(pointer).split("/")
        found: Any = None if anchor else self._read(file)
        for step in steps:
            entries = enumerate(found) if isinstance(found, list) else found.items() if isinstance(found, dict) else ()
            key = step.replace("~1", "/").replace("~0", "~")
            found = next((value for name, value in entries if str(name) == key), None)
        if found is None:
            raise Inexpressible(f"the reference {reference} leads nowhere")
        return Node(found, file)

    def mapping(self, value: object, file: str) -> Node:
        """A mapping, or the one that it refers to."""
        for _ in range(_MOST_REFERENCES):
            if not isinstance(value, dict):
                raise Inexpressible(f"{file} has {str(value)[:40]!r} where a mapping must be")
            if "$ref" not in value:
                return Node(value, file)
            value, file = self.target(value["$ref"], file)
        raise Inexpressible("its references go in a circle")

    def _read(self, path: str) -> dict[str, Any]:
        # JSON is quick to read, so it may be larger than other files.
        data = self._files.read(path, self._limits.agent_bytes if path.endswith(".json") else None)
        if data is None:
            raise Inexpressible(f"{path} does not exist")
        return _parsed(path, data, self._limits)


@lru_cache(32)
def _parsed(path: str, data: bytes, limits: Limits) -> dict[str, Any]:
    if not path.endswith(".json"):
        return parse(path, data, limits).data
    try:
        found = json.loads(data, parse_constant=_not_json)
    except (ValueError, RecursionError) as error:
        raise ConfigError(path, getattr(error, "lineno", 1), f"is not JSON: {getattr(error, 'msg', error)}") from None
    if not isinstance(found, dict):
        raise ConfigError(path, 1, "is not a JSON object")
    return found


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"it has {constant}")
