"""`output_schema`: the JSON Schema that an agent's answers must fit."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import from_json

from agentsd.config.json_schema.dialects import KEYWORDS, modernize, parts, unknown_keys
from agentsd.errors import FieldError
from agentsd.util.text import did_you_mean, one_line

_FENCED = re.compile(r"```\w*[ \t]*\n(.*)```", re.DOTALL)


def schema_fault(schema: Mapping[str, Any]) -> str | None:
    """Why this can't be used as a schema, if it can't."""
    from jsonschema import SchemaError  # It is slow to import, and few agents need it.

    from agentsd.config.json_schema.validator import FORMAT_CHECKER, Validator

    try:
        Validator.check_schema(modern := _modern(schema), format_checker=FORMAT_CHECKER)
        for _, part in parts(modern):
            for pattern in part.get("patternProperties", ()):
                re.compile(pattern)
    except SchemaError as error:
        return f"is no valid JSON Schema: {one_line(f'at {error.json_path}, {error.message}', 200)}"
    except (re.error, TypeError) as error:
        return f"is no valid JSON Schema: {one_line(str(error), 200)}"
    except RecursionError:
        return "is no valid JSON Schema: it is nested too deep"
    if re.search(r'"\$(ref|dynamicRef)": "(?!#)', json.dumps(modern)):
        return "can only refer to its own parts, as in #/$defs/name"
    return None


def schema_warnings(schema: Mapping[str, Any] | None) -> Iterator[FieldError]:
    """A warning for each key and format that checks nothing, which JSON Schema allows."""
    for path, part in parts(schema):
        from agentsd.config.json_schema.validator import FORMAT_CHECKER

        for key in unknown_keys(part):
            message = f"'{key}' is no keyword of JSON Schema, and checks nothing{did_you_mean(key, KEYWORDS)}"
            yield FieldError(("output_schema", *path, key), f"output_schema: {message}")
        if (name := part.get("format")) and name not in FORMAT_CHECKER.checkers:
            message = f"the format '{name}' is unknown, and checks nothing{did_you_mean(name, FORMAT_CHECKER.checkers)}"
            yield FieldError(("output_schema", *path, "format"), f"output_schema: {message}")


def unfenced(text: str) -> str:
    """An answer without the Markdown fence around it, if it has one."""
    return (fenced[1] if (fenced := _FENCED.fullmatch(text.strip())) else text).strip()


def as_json(text: str, schema: Mapping[str, Any]) -> str:
    """The JSON of an answer, without a Markdown fence. Raises `ValueError`, which says how it fails the schema."""
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    from agentsd.config.json_schema.validator import FORMAT_CHECKER, Validator

    bare = unfenced(text)
    try:
        value = from_json(bare, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}") from None
    try:
        validator = Validator(_modern(schema), registry=Registry(), format_checker=FORMAT_CHECKER)
        misfit = best_match(validator.iter_errors(value))
    except (Unresolvable, RecursionError):
        raise ValueError("a $ref of the schema leads nowhere") from None
    if misfit:
        raise ValueError(f"at {misfit.json_path}, {one_line(misfit.message, 300)}")
    return bare


def _modern(schema: Mapping[str, Any]) -> dict[str, Any]:
    modern: dict[str, Any] = json.loads(json.dumps(dict(schema)))
    for _, part in parts(modern):
        modernize(part)
    return modern
