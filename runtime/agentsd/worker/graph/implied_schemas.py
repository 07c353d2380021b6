"""Tells from a graph's source what kind of answer an `interrupt()` needs, where the code would misread a text.

Any text is true in an `if`, so under `if interrupt("Pay?")` "How much is shipping?" would count as a yes.
And no text is an `int`, so a loop that asks until `isinstance(answer, int)` would never end.
"""

import ast
import inspect
import linecache
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import FrameType
from typing import Any, Literal

from langgraph.types import Interrupt

from agentsd.tools.python.wire import NUMBER_OR_TEXT, YES_OR_NO

IMPLIED_SCHEMAS = "__agentsd_implied_schemas"
"""The key of a run's `ImpliedSchemas` in its `configurable`, which also reaches the agent's own tools."""

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)
_LOOPS = (ast.While, ast.For, ast.AsyncFor)
_LOGGING = {"print", "debug", "info", "warning"}

_Use = Literal["tested", "declared bool", "formatted", "checked for a number", "read"]


@dataclass
class ImpliedSchemas:
    """The schemas that the code implies for the questions of one run."""

    bool_keys: Collection[str]  # of the graph's state
    # It is no dict by id, since a tool's question gets its id after it is raised.
    _noted: list[tuple[Interrupt, dict[str, Any] | None]] = field(default_factory=list)

    def note(self, question: Interrupt, asker: FrameType | None) -> None:
        """Takes note of a question, while the frame that called `interrupt()` is still in that call."""
        self._noted.append((question, _schema_for(set(_uses_of_result(asker, self.bool_keys)))))

    def of(self, question: Interrupt) -> dict[str, Any] | None:
        """The schema of a question's answer. None if the code takes a text."""
        return next((schema for each, schema in reversed(self._noted) if each.id == question.id), None)


def _schema_for(uses: set[_Use]) -> dict[str, Any] | None:
    if "checked for a number" in uses:
        return NUMBER_OR_TEXT
    is_consent = uses == {"tested"} or ("declared bool" in uses and "read" not in uses)
    return YES_OR_NO if is_consent else None


def _uses_of_result(frame: FrameType | None, bool_keys: Collection[str]) -> Iterator[_Use]:
    """What the code does with the result of the call that a frame is making."""
    if frame and (place := inspect.getframeinfo(frame, context=0).positions):
        parents = _parents("".join(linecache.getlines(frame.f_code.co_filename)))
        for node in parents:
            if isinstance(node, ast.Call) and _end(node) == (place.end_lineno, place.end_col_offset):
                yield from _Flow(parents, bool_keys, node, frame).uses(node)
                return
    yield "read"


@lru_cache(maxsize=16)
def _parents(source: str) -> dict[ast.AST, ast.AST]:
    try:
        return {child: node for node in ast.walk(ast.parse(source)) for child in ast.iter_child_nodes(node)}
    except SyntaxError:  # An installed package's file has changed since it was imported.
        return {}


@dataclass
class _Flow:
    """Follows the result of a `call` through its file. What it can't follow counts as read."""

    parents: dict[ast.AST, ast.AST]
    bool_keys: Collection[str]
    call: ast.Call
    frame: FrameType  # which is making the call
    _followed: set[ast.AST] = field(default_factory=set)

    def uses(self, value: ast.AST) -> Iterator[_Use]:
        """What the code around an expression does with it, in the end."""
        if value in self._followed:
            return
        self._followed.add(value)
        around = self.parents[value]
        if use := self._last_use(value, around):
            yield use
            return
        match around:
            case ast.BoolOp() | ast.Await() | ast.IfExp() | ast.Call(func=ast.Name(id="cast")):
                yield from self.uses(around)
            case ast.Attribute(attr="result") if isinstance(call := self.parents[around], ast.Call):  # of a `@task`
                yield from self.uses(call)
            case ast.Return() | ast.Lambda():
                yield from self._uses_by_callers(self._function(value))
            case ast.Assign(targets=[ast.Name() as name]) | ast.AnnAssign(target=ast.Name() as name):
                yield from self._uses_of_variable(name.id, around)
            case ast.NamedExpr(target=name):
                yield from self.uses(around)
                yield from self._uses_of_variable(name.id, around)
            case _ if parameter := self._parameter_for(value):
                yield from self._uses_of_variable(parameter.arg, parameter)
            case _:
                yield "read"

    def _last_use(self, value: ast.AST, around: ast.AST) -> _Use | None:
        """The use that an expression is put to right here. None if it is passed on, or the use is of no known kind."""
        match around:
            case ast.If() | ast.While() | ast.Assert() | ast.IfExp() if around.test is value:
                return "tested"
            case ast.comprehension(ifs=tests) if value in tests:
                return "tested"
            case ast.UnaryOp(op=ast.Not()) | ast.Call(func=ast.Name(id="bool")):
                return "tested"
            case ast.Compare(comparators=[ast.Constant(value=bool())]):
                return "tested"
            case ast.BoolOp(op=ast.And(), values=[*_, last]) if last is not value:
                return "tested"
            case ast.GeneratorExp() | ast.ListComp() if _name(self.parents[around]) in ("all", "any"):
                return "tested"
            case ast.Match(cases=cases) if {ast.unparse(each.pattern) for each in cases} <= {"True", "False", "_"}:
                return "tested"
            case ast.AnnAssign(annotation=ast.Name(id="bool")):
                return "declared bool"
            case ast.FormattedValue():
                return "formatted"
            case ast.Call(func=ast.Name(id="isinstance"), args=[_, types]):
                names = {_name(each) for each in ast.walk(types)}
                return "checked for a number" if names & {"int", "float"} and "str" not in names else "read"
        return "declared bool" if _key_for(value, around) in self.bool_keys else None

    def _uses_by_callers(self, function: ast.AST) -> Iterator[_Use]:
        is_task = "task" in map(_name, getattr(function, "decorator_list", ()))  # Its caller is on no frame.
        if _name(getattr(function, "returns", None)) == "bool":
            yield "declared bool"
        elif function is self._function(self.call) and not is_task:
            yield from _uses_of_result(self.frame.f_back, self.bool_keys)
        elif calls := [it for it in self.parents if isinstance(it, ast.Call) and _name(it) == _name(function)]:
            for call in calls:
                yield from self.uses(call)
        else:
            yield "read"

    def _uses_of_variable(self, name: str, assignment: ast.stmt | ast.expr | ast.arg) -> Iterator[_Use]:
        """The uses of a variable while it has this value. To log it at once is none."""
        function, block = self._function(assignment), self.parents[assignment]
        if any(isinstance(it, ast.Global | ast.Nonlocal) and name in it.names for it in ast.walk(function)):
            yield "read"
        loads = [it for it in ast.walk(function) if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Load)]
        if not any(isinstance(each, _LOOPS) for each in self._around(assignment)):
            loads = [it for it in loads if _end(assignment) < _end(it) <= _replaced_at(name, assignment, block)]
        for load in loads:
            if load.id == name and not self._is_logged_in(block, load):
                yield from self.uses(load)

    def _is_logged_in(self, block: ast.AST, value: ast.AST) -> bool:
        statement = next(each for each in self._around(value) if isinstance(each, ast.stmt))
        is_logging = isinstance(statement, ast.Expr) and _name(statement.value) in _LOGGING
        return is_logging and self.parents[statement] is block

    def _parameter_for(self, argument: ast.AST) -> ast.arg | None:
        """The parameter that gets an argument, if the function is in this file."""
        around = self.parents[argument]
        call = self.parents[around] if isinstance(around, ast.keyword) else around
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            return None
        for function in self.parents:
            if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef) and function.name == call.func.id:
                if isinstance(around, ast.keyword):
                    named = (*function.args.args, *function.args.kwonlyargs)
                    return next((each for each in named if each.arg == around.arg), None)
                places = zip(call.args, (*function.args.posonlyargs, *function.args.args), strict=False)
                return next((parameter for given, parameter in places if given is argument), None)
        return None

    def _function(self, node: ast.AST) -> ast.AST:
        return next(each for each in self._around(node) if isinstance(each, _FUNCTIONS))

    def _around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])


def _key_for(value: ast.AST, around: ast.AST) -> object:
    """The key, attribute or keyword that a value is put under, if any."""
    match around:
        case ast.Dict(keys=keys, values=values) if value in values:
            return getattr(keys[values.index(value)], "value", None)
        case ast.Assign(targets=[ast.Subscript(slice=ast.Constant(value=key))]):
            return key
        case ast.Assign(targets=[ast.Attribute(attr=name)]) | ast.keyword(arg=str(name)):
            return name
    return None


def _replaced_at(name: str, assignment: ast.stmt | ast.expr | ast.arg, block: ast.AST) -> tuple[float, int]:
    """Where the next assignment to a variable in the same branch ends."""
    branches = (getattr(block, each, None) for each in ("body", "orelse"))
    branch = next((each for each in branches if isinstance(each, list) and assignment in each), [])
    later = (it for it in branch if isinstance(it, ast.Assign) and _end(it) > _end(assignment))
    replacing = (it for it in later if isinstance(it.targets[0], ast.Name) and it.targets[0].id == name)
    return next(map(_end, replacing), (float("inf"), 0))


def _name(node: ast.AST | None) -> str | None:
    """The last name in `f`, `a.f`, `f(...)` or `def f`."""
    match node:
        case ast.Call(func=function):
            return _name(function)
        case (
            ast.Name(id=name) | ast.Attribute(attr=name) | ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name)
        ):
            return name
    return None


def _end(node: ast.stmt | ast.expr | ast.arg) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0
