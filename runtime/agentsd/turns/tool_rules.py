"""Applies a tool's rule to a call: fills in the bound arguments, converts them, and says whether it must wait."""

import ast
import contextlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from agentsd.config.schema.users import ToolRule
from agentsd.conversation.user import User
from agentsd.errors import AgentsdError
from agentsd.tools.arguments import declared_only
from agentsd.tools.code.tool import Interpreter
from agentsd.tools.tool import Tool, ToolError

Convert = Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]
_SECONDS = 2


@dataclass(frozen=True)
class RuledCall:
    """A call under a rule. The rule, the approver and the tool all go by its `arguments`."""

    tool: Tool
    rule: ToolRule
    arguments: dict[str, Any]
    unconverted: dict[str, Any] | None  # what to pass in their place, so that the tool's own conversion gives them
    needs_approval: bool
    tool_call_id: str = ""  # the model's, once the call is to wait


async def apply_rule(
    tool: Tool,
    rule: ToolRule,
    given: dict[str, Any],
    user: User | None,
    sandbox: Interpreter | None,
    convert: Convert,
) -> RuledCall:
    """The call as it is to run. Raises for one that can't, so that nobody waits for a decision on it."""
    given = {**given, **_bound(tool, rule, user)}
    arguments = await convert(given)
    try:
        json.dumps(arguments, allow_nan=False)
    except ValueError:  # Every comparison with NaN is false, so it would pass any limit.
        raise ToolError("invalid arguments: a number is not finite") from None
    forms = [arguments]
    if tool.converts_itself:  # A field that the model has left out must not arrive as set, or an update overwrites it.
        given = declared_only(given, tool.parameters)
        forms = [arguments | given, given, arguments]
    passed = arguments if arguments == given else await first_that_gives(arguments, forms, convert, otherwise=given)
    unconverted = None if passed is arguments else passed
    return RuledCall(tool, rule, arguments, unconverted, await _needs_approval(rule, arguments, user, sandbox))


async def first_that_gives(
    arguments: dict[str, Any], forms: list[dict[str, Any]], convert: Convert, *, otherwise: dict[str, Any]
) -> dict[str, Any]:
    """The first of the `forms` that a tool converts to just these `arguments`.

    The arguments themselves may not be one, as under a validator that turns euros into cents.
    """
    for form in forms:
        with contextlib.suppress(AgentsdError, ValueError):
            if await convert(form) == arguments:
                return form
    return otherwise


def _bound(tool: Tool, rule: ToolRule, user: User | None) -> dict[str, Any]:
    known, values = user.as_dict() if user else {}, {}
    for argument, source in rule.bind.items():
        # A server has renamed the argument, and the model would fill in the new one as it likes.
        if argument not in tool.parameters.get("properties", {}):
            raise ToolError(f"{tool.name} was not called: its rule binds {argument}, which it does not take")
        values[argument] = known.get(source.removeprefix("user."))
        if values[argument] in (None, ""):
            raise ToolError(f"{tool.name} was not called: it needs {source}, which this request does not have")
    return values


async def _needs_approval(
    rule: ToolRule, arguments: dict[str, Any], user: User | None, sandbox: Interpreter | None
) -> bool:
    """Whether the rule makes this call wait for a person. It does if its condition can't be evaluated."""
    if isinstance(rule.approval, bool) or sandbox is None:
        return bool(rule.approval)
    names = sorted(rule.names_in_approval())
    values = {name: value for name, value in arguments.items() if name in names}
    given = json.dumps({**values, "user": user.as_dict() if user else {}})
    try:
        return await sandbox.call(_as_function(rule.approval, tuple(names)), given, _SECONDS) != "false"
    except ToolError:
        return True


@lru_cache(256)
def _as_function(expression: str, names: tuple[str, ...]) -> str:
    class Subscripts(ast.NodeTransformer):
        def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
            if isinstance(node.value, ast.Name) and node.value.id == "user":
                return ast.Subscript(node.value, ast.Constant(node.attr))
            return self.generic_visit(node)

    body = ast.unparse(Subscripts().visit(ast.parse(expression.strip(), mode="eval")))
    return f"def run({', '.join(['user', *names])}):\n    return bool({body})\n"
