"""Tells from a graph's source whether a question asks for consent, as `if interrupt("Pay?")` does.

Any text is true in an `if`, so "How much is shipping?" would count as a yes. Such a question takes only a yes or a no.
"""

import ast
import inspect
import linecache
from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from types import FrameType

from langgraph.types import Interrupt

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)
_Parents = dict[ast.AST, ast.AST]


@dataclass
class Consents:
    """The questions of one run that ask for consent."""

    bool_keys: Collection[str]  # of the graph's state
    _questions: list[Interrupt] = field(default_factory=list)  # A tool's question gets its id after it is raised.

    def note(self, question: Interrupt, asker: FrameType | None) -> None:
        """Takes note of a question, while the frame that called `interrupt()` is still in that call."""
        if _is_read_as_bool(asker, self.bool_keys):
            self._questions.append(question)

    def __contains__(self, question: Interrupt) -> bool:
        return any(each.id == question.id for each in self._questions)


CONSENTS: ContextVar[Consents] = ContextVar("consents")


def _is_read_as_bool(frame: FrameType | None, bool_keys: Collection[str]) -> bool:
    """True if the result of the call that a frame is making is only tested, or stored under one of `bool_keys`."""
    if frame is None or (place := inspect.getframeinfo(frame, context=0).positions) is None:
        return False
    parents = _parents("".join(linecache.getlines(frame.f_code.co_filename)))
    calls = (node for node in parents if isinstance(node, ast.Call))
    call = next((it for it in calls if (it.end_lineno, it.end_col_offset) == (place[1], place[3])), None)
    return call is not None and _Uses(parents, frame, bool_keys).is_as_bool(call)


@lru_cache(maxsize=16)
def _parents(source: str) -> _Parents:
    try:
        return {child: node for node in ast.walk(ast.parse(source)) for child in ast.iter_child_nodes(node)}
    except SyntaxError:  # An installed package's file has changed since it was imported.
        return {}


class _Uses:
    """Follows a value through the function that a frame runs."""

    def __init__(self, parents: _Parents, frame: FrameType, bool_keys: Collection[str]) -> None:
        self._parents, self._frame, self._bool_keys = parents, frame, bool_keys
        self._followed: set[str] = set()

    def is_as_bool(self, value: ast.AST) -> bool:
        """True if the code around an expression takes it for true or false."""
        match around := self._parents[value]:
            case ast.If() | ast.While() | ast.Assert() | ast.IfExp() if around.test is value:
                return True
            case ast.comprehension(ifs=tests):
                return value in tests
            case ast.UnaryOp(op=ast.Not()) | ast.Call(func=ast.Name(id="bool")):
                return True
            case ast.Compare(comparators=[ast.Constant(value=bool())]) | ast.AnnAssign(annotation=ast.Name(id="bool")):
                return True
            case ast.BoolOp(op=ast.And(), values=[*_, last]) if last is not value:
                return True
            case ast.BoolOp() | ast.Await() | ast.IfExp():
                return self.is_as_bool(around)
            case ast.Return():
                return _is_read_as_bool(self._frame.f_back, self._bool_keys)
            case ast.Dict(keys=keys, values=values) if value in values:
                return self._is_bool_key(keys[values.index(value)])
            case ast.Assign(targets=[ast.Subscript(slice=key)]):
                return self._is_bool_key(key)
            case ast.Assign(targets=[ast.Name() as name]) | ast.AnnAssign(target=ast.Name() as name):
                return self._is_always_as_bool(name, otherwise=False)
            case ast.NamedExpr(target=name):
                return self.is_as_bool(around) and self._is_always_as_bool(name, otherwise=True)
        return False

    def _is_bool_key(self, key: ast.AST | None) -> bool:
        return isinstance(key, ast.Constant) and key.value in self._bool_keys

    def _is_always_as_bool(self, variable: ast.Name, *, otherwise: bool) -> bool:
        """True if each use of a variable in its function is as a bool. Without any, `otherwise`."""
        if variable.id in self._followed:
            return True
        self._followed.add(variable.id)
        function: ast.AST = variable
        while not isinstance(function, _FUNCTIONS):
            function = self._parents[function]
        names = (node for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
        uses = [node for node in names if node.id == variable.id]
        return all(map(self.is_as_bool, uses)) if uses else otherwise
