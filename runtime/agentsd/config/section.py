"""What all parts of the schema share: unknown keys are errors, and errors know their line."""

import copy
import typing
import unicodedata
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from agentsd.config.document import Document
from agentsd.errors import ConfigError
from agentsd.text import did_you_mean, one_line


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = cls.respell(data)
        keys = cls.keys()
        for key in data:
            if key not in keys and key not in cls.model_fields:
                raise fault(f"unknown key '{one_line(str(key), 60)}'{cls._hint(str(key))}", key)
        # A section whose lines are all commented out is an empty section.
        empty = {name for name, field in cls.model_fields.items() if field.default_factory}
        return {key: value for key, value in data.items() if value is not None or key not in empty}

    @classmethod
    def respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Where a section accepts other spellings of its keys."""
        return data

    @classmethod
    def keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def _hint(cls, key: str) -> str:
        if odd := next((char for char in key if not char.isascii()), None):
            return f": it contains the character {unicodedata.name(odd, repr(odd))}"
        for name, field in cls.model_fields.items():
            if any(key in section.keys() for section in _sections(field.annotation)):  # noqa: SIM118
                return f"; it belongs under '{name}', indented"
        return did_you_mean(key, cls.keys()) or f"; the keys here are {', '.join(cls.keys())}"

    def written(self) -> dict[str, Any]:
        """As it would stand in a file."""
        return self.model_dump(mode="json", exclude_defaults=True)


S = TypeVar("S", bound=Section)


def _sections(annotation: Any) -> Iterator[type[Section]]:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    elif typing.get_origin(annotation) is not dict:
        for argument in typing.get_args(annotation):
            yield from _sections(argument)


def fault(message: str, key: str | None = None) -> PydanticCustomError:
    """A validation error in our own words. `key` names the field to point at, if not the section itself."""
    return PydanticCustomError("fault", "{message}", {"message": message, "key": key})


def validate(schema: type[S], document: Document) -> S:
    data = document.data
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        errors = error.errors()
    # Where text is wanted, a number or a `true` is the text that was typed.
    data = copy.deepcopy(schema.respell(data))
    for detail in errors:
        path = _path(detail)
        if detail["type"] == "string_type" and (text := document.as_typed(path)) is not None:
            _replace(data, path, text)
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        raise _located(document, error.errors()[0]) from None


def _path(detail: ErrorDetails) -> list[str | int]:
    """Pydantic also lists which member of a union it tried. Ours are named in brackets, like its own `[key]`."""
    return [part for part in detail["loc"] if not str(part).startswith("[")]


def _replace(data: Any, path: list[str | int], text: str) -> None:
    for part in path[:-1]:
        data = data[part]
    data[path[-1]] = text


def describe(detail: ErrorDetails) -> str:
    where = ".".join(one_line(str(part), 60) for part in _path(detail))
    match detail["type"]:
        case "missing":
            message = "is required"
        case "string_type" if detail["input"] is None:
            message = "has no value"
        case "string_type":
            message = "must be text; put it in quotes"
        case "dict_type" | "model_type" | "model_attributes_type":
            message = "must be a mapping of `key: value` lines, indented under it"
        case "enum" | "literal_error":
            choices = [choice.strip(" '") for choice in detail["ctx"]["expected"].replace(" or ", ",").split(",")]
            message = f"must be {detail['ctx']['expected']}{did_you_mean(str(detail['input']), choices)}"
        case _:
            message = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{where}: {message}" if where else message


def _located(document: Document, detail: ErrorDetails) -> ConfigError:
    key = detail.get("ctx", {}).get("key")
    return document.error([*_path(detail), key] if key else _path(detail), describe(detail))
