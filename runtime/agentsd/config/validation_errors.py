"""Puts pydantic's errors into words for whoever wrote the data."""

import re

from pydantic_core import ErrorDetails

from agentsd.config.yaml_text.syntax import colon_fault, odd_character
from agentsd.util.text import did_you_mean, one_line

_BRACKETED = ("[key]", "[name]", "[mapping]", "[text]", "[list]", "[one]")


def key_path(detail: ErrorDetails) -> list[str | int]:
    """An error's key path, without the bracketed parts by which pydantic names a key or the member of a union."""
    return [part for part in detail["loc"] if part not in _BRACKETED]


def describe(detail: ErrorDetails) -> str:
    """A pydantic error as `path: message`, in words for the file's author."""
    where = ".".join(one_line(str(part), 60) for part in key_path(detail))
    match detail["type"]:
        case "missing":
            message = "is required"
        case "string_type" if detail["input"] is None:
            message = "has no value"
        case "string_too_short":
            message = "is empty"
        case "string_type":
            message = "must be text; put it in quotes"
        case "dict_type" | "model_type" | "model_attributes_type":
            message = "must be a mapping of `key: value` lines, indented under it"
            if isinstance(detail["input"], str) and (cause := colon_fault(detail["input"])):
                message = cause
        case "enum" | "literal_error":
            choices = [choice.strip(" '") for choice in detail["ctx"]["expected"].replace(" or ", ",").split(",")]
            given = str(detail["input"])
            message = f"must be {detail['ctx']['expected']}{odd_character(given) or did_you_mean(given, choices)}"
        case "bool_parsing" | "int_parsing" | "float_parsing":
            wanted = {"bool": "true or false", "int": "a whole number", "float": "a number, such as 0.5"}
            message = f"must be {wanted[detail['type'].removesuffix('_parsing')]}{odd_character(str(detail['input']))}"
            if re.fullmatch(r"[\d.]+ ?(ms|s|m|min|h|d)", str(detail["input"])):
                message += ", without a unit; times are in seconds unless the key's name has another"
        case _:
            message = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{where}: {message}" if where else message
