"""Static analysis of a `code` tool: its entry point, imports and parameters."""

import ast
import contextlib
import json
import warnings
from functools import lru_cache
from typing import Any

from agentsd.config.schema.section import fault
from agentsd.util.text import one_line

MAX_CODE_CHARS = 100_000
JSON_TYPES = {
    "int": "integer",
    "float": "number",
    "str": "string",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}

warnings.filterwarnings("ignore", module="<tool>")


@lru_cache(64)
def _parsed(code: str) -> ast.Module:
    if len(code) > MAX_CODE_CHARS:
        raise fault(f"the code is longer than the limit of {MAX_CODE_CHARS:,} characters", "code")
    try:
        return ast.parse(code, "<tool>")
    except SyntaxError as error:
        raise fault(f"line {error.lineno or 1} of the code is not valid Python: {error.msg}", "code") from None
    except (ValueError, RecursionError, MemoryError):
        raise fault("the code is not valid Python, or is nested too deeply", "code") from None


def entry_point(code: str) -> ast.FunctionDef | ast.AsyncFunctionDef:
    """The syntax tree of the code's `run` function. Raises a validation error if there is no usable one."""
    for node in reversed(_parsed(code).body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == "run":
            if node.args.posonlyargs:
                raise fault("`run` takes the parameters by name, so its signature can't have a `/`", "code")
            return node
    raise fault("the code must define a function `run`, which takes the parameters by name", "code")


def deferred_imports(code: str) -> list[str]:
    """The import statements inside functions, except those in a `try`, whose failure the code may catch."""
    found: set[str] = set()
    pending: list[tuple[ast.AST, bool]] = [(_parsed(code), False)]
    while pending:
        node, deferred = pending.pop()
        if deferred and isinstance(node, ast.Import | ast.ImportFrom):
            found.add(ast.unparse(node))
        elif not isinstance(node, ast.Try):
            deferred |= isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            pending += [(child, deferred) for child in ast.iter_child_nodes(node)]
    return sorted(found)


def parameters_of(code: str) -> dict[str, Any]:
    """The JSON Schema that the signature of `run` implies."""
    given = entry_point(code).args
    optional = [False] * (len(given.args) - len(given.defaults)) + [True] * len(given.defaults)
    optional += [default is not None for default in given.kw_defaults]
    arguments = [*given.args, *given.kwonlyargs]
    kinds = {a.arg: JSON_TYPES.get(ast.unparse(a.annotation).partition("[")[0]) for a in arguments if a.annotation}
    return {
        "type": "object",
        "properties": {a.arg: {"type": kinds[a.arg]} if kinds.get(a.arg) else {} for a in arguments},
        "required": [a.arg for a, has_default in zip(arguments, optional, strict=False) if not has_default],
    }


def literal_defaults(code: str) -> dict[str, Any]:
    """The defaults of `run` that are written out as JSON would have them."""
    given = entry_point(code).args
    pairs = [
        *zip(given.args[::-1], given.defaults[::-1], strict=False),
        *zip(given.kwonlyargs, given.kw_defaults, strict=True),
    ]
    found = {}
    for argument, default in pairs:
        with contextlib.suppress(ValueError, TypeError):
            if default and json.loads(json.dumps(value := ast.literal_eval(default))) == value:
                found[argument.arg] = value
    return found


def check_parameters(code: str, parameters: dict[str, Any]) -> None:
    """Checks that `parameters` is a valid JSON Schema that matches the signature of `run`.

    A provider refuses every request that carries a bad schema, so one would silence the whole agent.
    """
    from jsonschema import Draft202012Validator, SchemaError  # Slow to import.

    try:
        Draft202012Validator.check_schema(parameters)
    except SchemaError as error:
        where = ".".join(map(str, ["parameters", *error.path]))
        raise fault(f"{where} is not valid JSON Schema: {one_line(error.message, 200)}", "parameters") from None
    if parameters.get("type") != "object" or parameters.keys() & {"anyOf", "oneOf", "allOf", "not", "enum"}:
        raise fault("parameters must be a plain JSON Schema with `type: object` and `properties`", "parameters")
    declared, taken = parameters.get("properties", {}), parameters_of(code)
    if missing := [name for name in taken["required"] if name not in declared]:
        raise fault(f"`run` needs '{missing[0]}', which parameters does not list", "parameters")
    if not entry_point(code).args.kwarg and (extra := [name for name in declared if name not in taken["properties"]]):
        raise fault(f"parameters lists '{one_line(extra[0], 60)}', which `run` does not take", "parameters")
