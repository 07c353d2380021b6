"""The base class of the schema's sections, and validation whose errors name their line."""

import ast
import copy
import inspect
import re
import textwrap
import typing
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Protocol, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from agentsd.config.validation_errors import describe, key_path
from agentsd.config.yaml_text.document import KeyPath
from agentsd.config.yaml_text.syntax import colon_fault, odd_character
from agentsd.errors import ConfigError
from agentsd.util.text import did_you_mean, one_line


@cache
def attribute_docstrings(cls: type) -> dict[str, str]:
    """The text under each annotated attribute of a class, and of those that it inherits from within agentsd."""
    found = {}
    for each in reversed(cls.__mro__):
        if each.__module__.startswith("agentsd."):
            [definition] = ast.parse(textwrap.dedent(inspect.getsource(each))).body
            assert isinstance(definition, ast.ClassDef)
            for pair in pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = inspect.cleandoc(text)
    return found


def _describe_keys(schema: dict[str, Any], section: type[BaseModel]) -> None:
    """Adds each key's docstring to a section's JSON Schema."""
    docstrings = attribute_docstrings(section)
    for name, field in section.model_fields.items():
        if name in docstrings and (key := field.alias or name) in schema["properties"]:
            schema["properties"][key]["description"] = docstrings[name]


class Section(BaseModel):
    """An immutable section of a configuration file. Unknown keys are errors."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_by_name=True,
        serialize_by_alias=True,
        json_schema_extra=_describe_keys,
        hide_input_in_errors=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    ALIASES: ClassVar[Mapping[str, str]] = {}
    """Other spellings of its keys."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = cls.respell(data)
        keys = cls.keys()
        for key in data:
            if key not in keys and key not in cls.model_fields:
                raise fault(cls._unknown(str(key)), key)
            # Pydantic reads `false` as 0, so `max_rebuilds: false` would mean the opposite of no cap.
            if isinstance(data[key], bool) and key in cls._numbers():
                raise fault(f"{key} must be a number", key)
        # A section whose lines are all commented out is an empty section.
        empty = {name for name, field in cls.model_fields.items() if field.default_factory}
        return {key: value for key, value in data.items() if value is not None or key not in empty}

    @classmethod
    def respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Renames the keys in `ALIASES` to their usual spelling. Giving both spellings is an error."""
        for alias, key in cls.ALIASES.items():
            if alias in data and key in data:
                raise fault(f"give either {alias} or {key}, not both", alias)
        return {cls.ALIASES.get(key, key): value for key, value in data.items()}

    @classmethod
    def keys(cls) -> list[str]:
        """The section's keys, as a file spells them."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    @cache
    def _numbers(cls) -> set[str]:
        return {name for name, field in cls.model_fields.items() if {int, float} & set(_types(field.annotation))}

    @classmethod
    def _unknown(cls, key: str) -> str:
        # What follows a colon or an equals sign is a value, and may be a secret.
        name, *value = re.split("[:=\uff1a]", key, maxsplit=1)
        hint = f"; {colon_fault(key) or 'write `key: value`'}" if value else odd_character(name) or cls._hint(name)
        return f"unknown key '{one_line(name, 60)}'{hint}"

    @classmethod
    def _hint(cls, key: str) -> str:
        for name, field in cls.model_fields.items():
            if any(key in section.keys() for section in _sections(field.annotation)):  # noqa: SIM118
                return f"; it belongs under '{name}', indented"
        return did_you_mean(key, cls.keys()) or f"; the keys here are {', '.join(cls.keys())}"

    def written(self) -> dict[str, Any]:
        """The section as plain data without its defaults, as it would stand in a file."""
        return self.model_dump(mode="json", exclude_defaults=True)


S = TypeVar("S", bound=Section)


def _types(annotation: Any) -> Iterator[type]:
    """What a field may be, leaving aside what it may contain."""
    if isinstance(annotation, type):
        yield annotation
    elif typing.get_origin(annotation) not in (dict, list):
        for argument in typing.get_args(annotation):
            yield from _types(argument)


def _sections(annotation: Any) -> Iterator[type[Section]]:
    return (each for each in _types(annotation) if issubclass(each, Section))


def fault(message: str, key: str | None = None) -> PydanticCustomError:
    """A validation error in our own words. `key` names the field to point at, if not the section itself."""
    return PydanticCustomError("fault", "{message}", {"message": message, "key": key})


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", name):
        raise fault("a name is 1 to 63 letters, digits, '_' or '-', and begins with a letter or digit")
    return name


Name = Annotated[str, AfterValidator(_checked_name)]


class Located(Protocol):
    """Plain data that knows where each of its values was written: one file, or several laid over each other."""

    @property
    def data(self) -> dict[str, Any]:
        """The keys and values to validate."""

    def error(self, path: KeyPath, message: str) -> ConfigError:
        """An error at the line of a value."""

    def as_typed(self, path: KeyPath) -> str | None:
        """The text of a value that YAML took for something else."""


def validate(schema: type[S], document: Located) -> S:
    """Validates a document against `schema`. Raises `ConfigError` with the line of the first problem."""
    data = document.data
    try:
        return schema.model_validate(data, by_name=False)
    except ValidationError as error:
        errors = error.errors()
    if not any(detail["type"] == "string_type" for detail in errors):
        raise _located(document, errors[0])
    # Where text is wanted, a number or a `true` is the text that was typed.
    data = {schema.ALIASES.get(key, key): value for key, value in copy.deepcopy(data).items()}
    for detail in errors:
        path = key_path(detail)
        if detail["type"] == "string_type" and (text := document.as_typed(path)) is not None:
            _replace(data, path, text)
    try:
        return schema.model_validate(data, by_name=False)
    except ValidationError as error:
        raise _located(document, error.errors()[0]) from None


def _replace(data: Any, path: list[str | int], text: str) -> None:
    for part in path[:-1]:
        data = data[part]
    data[path[-1]] = text


def _located(document: Located, detail: ErrorDetails) -> ConfigError:
    key = detail.get("ctx", {}).get("key")
    return document.error([*key_path(detail), key] if key else key_path(detail), describe(detail))
