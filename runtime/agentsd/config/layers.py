"""Lays an agent's YAML files over each other: those that it `extends`, its own, and then one of its `environments`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from agentsd.config import layout
from agentsd.config.agent_files import AgentFiles
from agentsd.config.schema import ProcessConfig
from agentsd.config.yaml_text.document import Document, KeyPath, Limits, parse
from agentsd.errors import ConfigError, FieldError

COLLECTIONS = (
    *("tools", "mcp_servers", "secrets", "triggers", "processes", "checks", "evals", "delegates", "tool_rules"),
    "openapi",
)
"""The sections from which `false` removes an inherited entry."""
_REPLACED_WHOLE = ("tools", "mcp_servers", "openapi")  # entry by entry, so that no key goes to the wrong host
_RIVALS = {"instructions": "instructions_file", "instructions_file": "instructions"}
_MOST_LAYERS = 50


@dataclass(frozen=True)
class Layer:
    """One file, or one environment's part of it."""

    file: str
    content: bytes
    limits: Limits
    prefix: tuple[str, ...] = ()

    @cached_property
    def data(self) -> dict[str, Any]:
        """The keys and values of the layers. They are shared, and must not be changed."""
        found = _data(self.file, self.content, self.limits)
        for key in self.prefix:
            found = found[key] or {}
        if "mcpServers" in found and "mcp_servers" not in found:
            return {ProcessConfig.ALIASES.get(key, key): value for key, value in found.items()}
        return found

    def document(self) -> Document:
        """The file with its positions, which are too large to keep for every file."""
        return _document(self.file, self.content, self.limits)

    def error(self, path: KeyPath, message: str) -> ConfigError:
        """An error at the line of one of its values."""
        return self.document().error([*self.prefix, *path], message)

    def depth(self, path: KeyPath) -> int:
        """How many of the first keys of a path lead to a value in this layer."""
        found: Any = self.data
        for depth, key in enumerate(path):
            if depth == 1 and path[0] == "model" and isinstance(found, str):
                found = {"name": found}
            if key not in (range(len(found)) if isinstance(found, list) else found if isinstance(found, dict) else ()):
                return depth
            found = found[key]
        return len(path)


@dataclass(frozen=True)
class Layers:
    """All of an agent's layers, lowest first, and what they come to."""

    stack: tuple[Layer, ...]
    environments: tuple[str, ...]  # the names that its files define
    data: dict[str, Any] = field(compare=False)
    warnings: tuple[ConfigError, ...] = field(compare=False)

    def origin(self, path: KeyPath) -> Layer:
        """The layer in which a value stands."""
        return max(reversed(self.stack), key=lambda layer: layer.depth(path))

    def error(self, path: KeyPath, message: str) -> ConfigError:
        """An error at the line of a value."""
        return self.origin(path).error(path, message)

    def as_typed(self, path: KeyPath) -> str | None:
        """The text of a value that YAML took for something else."""
        layer = self.origin(path)
        return layer.document().as_typed([*layer.prefix, *path])


def read_layers(files: AgentFiles, base_path: str, limits: Limits, env: str | None) -> Layers:
    """Reads and merges an agent's layers. Raises `ConfigError`."""
    found: dict[str, Layer] = {}
    _collect(files, [base_path], limits, found)
    names = [name for layer in found.values() for name in _environments(layer)]
    chosen = [
        replace(each, prefix=("environments", env)) for each in found.values() if env and env in _environments(each)
    ]
    stack = (*found.values(), *chosen)
    data: dict[str, Any] = {}
    warnings: list[ConfigError] = []
    for layer in stack:
        idle: list[KeyPath] = []
        own = {key: value for key, value in layer.data.items() if key not in ("extends", "environments")}
        inherited = {key: value for key, value in data.items() if _RIVALS.get(key) not in own}
        data = _merged(inherited, own, (), idle.append)
        warnings += [_removes_nothing(layer, path) for path in idle]
    return Layers(stack, tuple(dict.fromkeys(names)), data, tuple(warnings))


def _collect(files: AgentFiles, chain: list[str], limits: Limits, found: dict[str, Layer]) -> None:
    """Adds the last file of `chain` after those that it extends. One that is reached twice counts the first time."""
    files.refuse_secrets()  # First: an error quotes only the start of a key, and half a secret can't be scrubbed.
    layer = Layer(chain[-1], files.read(chain[-1]) or b"", limits)
    extends = layer.data.get("extends") or []
    for index, written in enumerate(extends if isinstance(extends, list) else [extends]):
        try:
            path = _extended_path(files, written, chain)
        except FieldError as fault:
            raise layer.error(["extends", index], str(fault)) from None
        if len(found) + len(chain) >= _MOST_LAYERS:
            raise layer.error(["extends", index], f"extends: more than the limit of {_MOST_LAYERS} files")
        if path not in found:
            _collect(files, [*chain, path], limits, found)
    found[layer.file] = layer


def _extended_path(files: AgentFiles, written: object, chain: list[str]) -> str:
    if not isinstance(written, str):
        raise FieldError((), "extends: must be a list of files, such as [shared/base.yaml]")
    path = layout.referred_path("extends", written)
    if path in chain:
        problem = f"a cycle: {' extends '.join([*chain[chain.index(path) :], path])}"
    elif files.read(path) is None:
        problem = f"{path} does not exist" + ("; paths start at the agents directory" if len(chain) > 1 else "")
    elif layout.agent_name(path):
        problem = f"{path} is an agent of its own; move what both need into a folder, such as shared/"
    else:
        return path
    raise FieldError((), f"extends: {problem}")


def _environments(layer: Layer) -> list[str]:
    found = layer.data.get("environments") or {}
    if not isinstance(found, dict):
        raise layer.error(["environments"], "environments: must be a mapping of names, each with its keys under it")
    for name, keys in found.items():
        if not isinstance(keys, dict | None):
            raise layer.error(["environments", name], f"environments.{name}: must be a mapping of `key: value` lines")
        for key in ("extends", "environments"):
            if key in (keys or {}):
                raise layer.error(["environments", name, key], f"environments.{name}: an environment can't have {key}")
    return list(found)


def _merged(
    under: Mapping[str, Any], over: Mapping[str, Any], path: tuple[str, ...], on_nothing: Callable[[KeyPath], None]
) -> dict[str, Any]:
    result = dict(under)
    is_collection = len(path) == 1 and path[0] in COLLECTIONS
    for key, value in over.items():
        old = result.get(key)
        if value is False and (is_collection or (not path and isinstance(old, dict))):
            if result.pop(key, None) is None:
                on_nothing((*path, key))
        elif value is None and isinstance(old, dict):
            continue  # A section whose lines are all commented out says nothing.
        elif not path and key in ("output_schema", "embeddings", "judge_model"):
            result[key] = value  # Half of one and half of another would be neither.
        elif not path and key == "model":
            result[key] = _merged_model(old, value, on_nothing)
        elif isinstance(value, dict) and not (is_collection and path[0] in _REPLACED_WHOLE):
            result[key] = _merged(old if isinstance(old, dict) else {}, value, (*path, key), on_nothing)
        else:
            result[key] = value
    return result


def _merged_model(old: Any, new: Any, on_nothing: Callable[[KeyPath], None]) -> Any:
    """A model of the same provider keeps the inherited settings. One of another replaces them whole."""
    under, over = ({"name": each} if isinstance(each, str) else each for each in (old, new))
    if not (isinstance(under, dict) and isinstance(over, dict)) or (isinstance(old, str) and isinstance(new, str)):
        return new
    if "name" in under and "name" in over and provider_of(under["name"]) != provider_of(over["name"]):
        return new
    return _merged(under, over, ("model",), on_nothing)


def provider_of(name: object) -> str:
    """The provider in a model's name. A variable may stand for any provider, so it is the same only as itself."""
    provider = str(name).partition(":")[0]
    return str(name) if "${" in provider else provider


def _removes_nothing(layer: Layer, path: KeyPath) -> ConfigError:
    return layer.error(path, f"{'.'.join(map(str, path))}: false removes an inherited entry, and there is none")


@lru_cache(256)
def _data(file: str, content: bytes, limits: Limits) -> dict[str, Any]:
    """A file's parsed data. It is cached, since parsing is the slow part of a change, and most files stay the same."""
    return _document(file, content, limits).data


_document = lru_cache(4)(parse)
