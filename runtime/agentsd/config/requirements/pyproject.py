"""Reads the `[project] dependencies` of a pyproject.toml, at the versions of the uv.lock beside it."""

import re
import tomllib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeVar

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import BaseModel, ConfigDict, ValidationError

from agentsd.config.agent_files import AgentFiles
from agentsd.config.requirements.lines import OURSELVES, Line, refuse_written_credentials
from agentsd.config.requirements.text_file import Place, package
from agentsd.config.yaml_text.document import decode
from agentsd.errors import ConfigError

# Left out in silence, each of these would install another package than its author meant.
_UV_KEYS = ("index", "index-url", "extra-index-url", "find-links", "no-index", "override-dependencies")
_INSTEAD = "name a requirements.txt instead, which may have an --index-url"


class _Table(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))


class _Project(_Table):
    name: str = ""
    dependencies: list[str] | None = None
    dynamic: list[str] = []
    requires_python: str = ""


class _Uv(_Table, extra="allow"):
    sources: dict[str, Any] = {}
    constraint_dependencies: list[str] = []


class _Tools(_Table):
    uv: _Uv = _Uv()
    poetry: dict[str, Any] = {}
    pdm: dict[str, Any] = {}


class _Pyproject(_Table):
    project: _Project | None = None
    tool: _Tools = _Tools()


class _Locked(_Table):
    name: str
    version: str = ""
    source: dict[str, Any] = {}
    resolution_markers: list[str] = []


class _Lock(_Table):
    package: list[_Locked] = []


T = TypeVar("T", bound=_Table)


def read_pyproject(files: AgentFiles, path: str) -> list[Line]:
    """The project's dependencies, without the project itself, its extras and its groups. Raises `ConfigError`."""
    lock = path.removesuffix("pyproject.toml") + "uv.lock"
    return [*_declared(path, files.read(path) or b""), *_locked(lock, files.read(lock) or b"")]


@lru_cache(64)
def _declared(path: str, data: bytes) -> tuple[Line, ...]:
    text = decode(path, data)
    found = _parsed(_Pyproject, path, text)
    project, uv = found.project or _Project(), found.tool.uv

    def at(*words: str) -> Place:
        """The line of the last of these words, each of which follows the one before."""
        position = 0
        for word in words:
            position = max(position, text.find(word, position))
        return path, text.count("\n", 0, position) + 1

    if project.dependencies is None and "dependencies" in found.tool.poetry:
        message = "Poetry's own table is not read; list them under [project], or name what `poetry export` writes"
        raise ConfigError(*at("[tool.poetry.dependencies"), message)
    if "dependencies" in project.dynamic:
        raise ConfigError(*at("[project]", "dynamic"), "dynamic dependencies are not read; name the file that has them")
    if found.project is None:
        raise ConfigError(path, 1, "there is no [project] table, whose `dependencies` are what is installed")
    for key in (key for key in _UV_KEYS if key in (uv.model_extra or {})):
        raise ConfigError(*at("[tool.uv", key), f"tool.uv.{key} is not read; {_INSTEAD}")
    for tool in (tool for tool in ("poetry", "pdm") if "source" in getattr(found.tool, tool)):
        raise ConfigError(*at(f"tool.{tool}.source"), f"tool.{tool}.source is not read; {_INSTEAD}")
    lines = [package(each, at("[project]", "dependencies", each)) for each in project.dependencies or ()]
    sources = {canonicalize_name(name): name for name in uv.sources if name != OURSELVES}
    for line in lines:
        if line.name == canonicalize_name(project.name):
            raise ConfigError(*line.at, f"{line.name} is the project itself, which is not installed; list its packages")
        if name := sources.get(canonicalize_name(line.name)):
            message = f"tool.uv.sources is not read; write `{name} @ URL` among the dependencies, or {_INSTEAD}"
            raise ConfigError(*at("[tool.uv", "sources", name), message)
    lines += [package(each, at("constraint-dependencies", each), "constraint") for each in uv.constraint_dependencies]
    try:
        pythons = str(SpecifierSet(project.requires_python))
    except InvalidSpecifier as error:
        raise ConfigError(*at("requires-python"), f"requires-python: {error}") from None
    return (*lines, Line("python", pythons, at("requires-python"))) if pythons else tuple(lines)


@lru_cache(64)
def _locked(path: str, data: bytes) -> tuple[Line, ...]:
    """A constraint for each version that a uv.lock has from an index."""
    text = decode(path, data)
    numbers = {line: number for number, line in enumerate(text.split("\n"), 1) if line.startswith("name = ")}

    def constraints() -> Iterator[Line]:
        for each in _parsed(_Lock, path, text).package:
            at = path, numbers.get(f'name = "{each.name}"', 1)
            markers = " or ".join(f"({marker})" for marker in each.resolution_markers)
            if "registry" in each.source:
                yield package(f"{each.name}=={each.version}" + (f"; {markers}" if markers else ""), at, "constraint")

    return tuple(constraints())


def _parsed(shape: type[T], path: str, text: str) -> T:
    refuse_written_credentials(path, text)
    try:
        return shape.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise ConfigError(path, int(line[1]) if line else 1, f"is not valid TOML: {error}") from None
    except RecursionError:
        raise ConfigError(path, 1, "is nested too deeply") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(path, 1, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
