"""Reads a langgraph.json, and says what becomes of the keys that agentsd has no use for."""

import json
import os
import platform
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ValidationError

from agentsd.config.yaml_text.document import decode
from agentsd.errors import ConfigError, InvalidInput
from agentsd.util.text import did_you_mean, each_text, one_line, well_formed

_NO_IMAGE = "agentsd builds no image"
_NOT_CARRIED_OVER = {
    "auth": "its handlers do not run. Callers need a token of agentsd, and the store's items are each user's own",
    "encryption": "its handlers do not run, and state is stored unencrypted",
    "http": "agentsd serves its own API, without these routes and settings",
    "webhooks": "agentsd calls no webhook at the end of a run",
    "priority": "turns have no priorities",
    "store.index": "the store is searched by words, and not by embeddings",
    "store.ttl": "the store's items get no default time to live",
    "checkpointer.ttl": "set AGENTSD_RETENTION_DAYS to delete old conversations with their state",
    "checkpointer.path": "agentsd keeps the state, in its own database",
    "checkpointer.serde": "agentsd keeps the state, in its own format",
    "dockerfile_lines": f"{_NO_IMAGE}, so install what they add on the machine that it runs on",
    "pip_config_file": "name an index with --index-url in a requirements.txt",
    "pip_installer": "packages are installed with uv",
    **dict.fromkeys(("ui", "ui_config"), "agentsd serves no UI components"),
    **dict.fromkeys(("api_version", "base_image", "image_distro", "keep_pkg_tools", "node_version"), _NO_IMAGE),
}
_SHAPES = {
    "graphs": 'must map each id to "./path/file.py:name", or to an object with that as its "path"',
    "dependencies": 'must be a list of folders and packages, such as [".", "httpx"]',
    "env": "must be the path of a file, or map each variable to a string",
    "source": 'must be an object such as {"kind": "uv", "root": "."}',
}


class Graph(BaseModel, extra="allow"):
    """One entry of `graphs`."""

    path: str
    description: str | None = None


class Source(BaseModel):
    """A uv project, which stands in the place of `dependencies`."""

    root: str = "."
    package: str | None = None


class Keys(BaseModel, extra="allow", coerce_numbers_to_str=True):
    """The keys of a langgraph.json that lead to something in an agent's files."""

    graphs: dict[str, Annotated[Graph, BeforeValidator(lambda it: {"path": it} if isinstance(it, str) else it)]]
    dependencies: list[str] = []
    source: Source | None = None
    env: dict[str, str] | str = {}


@dataclass(frozen=True)
class Manifest:
    """A langgraph.json."""

    file: Path
    keys: Keys

    @classmethod
    def read(cls, given: Path) -> Self:
        """Reads the file, or the langgraph.json in a folder. Raises `ConfigError` or `InvalidInput`."""
        file = given / "langgraph.json" if given.is_dir() else given
        if not file.is_file():
            raise InvalidInput(f"there is no file {file}; --from takes a langgraph.json, or the folder that has it")
        data = _parsed(str(file), decode(str(file), file.read_bytes()))
        try:
            return cls(file, Keys.model_validate({key: value for key, value in data.items() if value is not None}))
        except ValidationError as error:
            key, *rest = map(str, error.errors()[0]["loc"] or ["graphs"])
            which = f"; {rest[0]!r} is neither" if key == "graphs" and rest else ""
            raise ConfigError(str(file), None, f"{key} {_SHAPES[key]}{which}") from None

    @property
    def folder(self) -> Path:
        """The project's folder."""
        return self.file.parent

    def error(self, message: str) -> ConfigError:
        """An error about the file."""
        return ConfigError(str(self.file), None, one_line(message))

    def relative(self, written: str) -> str:
        """A path that the file gives, from the project's folder and in its normal form."""
        path = written.replace("\\", "/")
        if not path.isprintable():
            raise self.error(f"{written!r} is not a path; in JSON, write each backslash twice, or use slashes")
        return (
            os.path.relpath(Path(path).resolve(), self.folder.resolve()) if path[:1] == "/" else os.path.normpath(path)
        )

    def inside(self, key: str, written: str) -> str:
        """As `relative`, for a path that an agent's commit must have. Raises `ConfigError` if it lies outside."""
        if (path := self.relative(written)).partition("/")[0] == "..":
            advice = f"move {self.file.name} up to a folder that has all the code, and mend its paths"
            raise self.error(f"{key}: {written} lies outside the project's folder; {advice}")
        return path


def _parsed(file: str, text: str) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key in (key for key, count in Counter(key for key, _ in pairs).items() if count > 1):
            raise ConfigError(file, None, f"the key {key!r} appears twice")
        return {well_formed(key): value for key, value in pairs}

    try:
        data = each_text(json.loads(text, object_pairs_hook=without_repeats), well_formed)
    except json.JSONDecodeError as error:
        raise ConfigError(file, error.lineno, f"is not valid JSON at column {error.colno}: {_cause(error)}") from None
    except (RecursionError, ValueError):
        raise ConfigError(file, 1, "is nested too deeply, or has too long a number") from None
    if not isinstance(data, dict):
        raise ConfigError(file, 1, 'must be a JSON object with "graphs"')
    return data


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if before.endswith(",") and after.startswith(("}", "]")):
        return "remove the comma before this bracket"
    return "write each backslash twice, or use slashes" if "escape" in error.msg else error.msg


def notes_on_other_keys(manifest: Manifest) -> Iterator[str]:
    """A note for each key that says something, and leads to nothing in an agent's files."""
    others = {key: value for key, value in (manifest.keys.model_extra or {}).items() if key != "$schema"}
    python = ".".join(platform.python_version_tuple()[:2])
    if (wanted := str(others.pop("python_version", python))).partition("-")[0] != python:
        yield f"python_version is {wanted}, but the graphs run on the Python of agentsd, {python}"
    for key in ("store", "checkpointer"):
        if isinstance(others.get(key), dict):
            others |= {f"{key}.{inner}": value for inner, value in others.pop(key).items()}
    for graph_id, graph in manifest.keys.graphs.items():
        others |= {f"graphs.{graph_id}.{key}": value for key, value in (graph.model_extra or {}).items()}
    for key in (key for key, value in others.items() if value not in (None, "", [], {})):
        unknown = "agentsd does not know this key" + did_you_mean(key, [*Keys.model_fields, *_NOT_CARRIED_OVER])
        yield f"{key} is not carried over: {_NOT_CARRIED_OVER.get(key, unknown)}"
