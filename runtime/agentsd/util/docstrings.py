"""Reads the docstrings of a class's attributes.

Pydantic can do that as a class is defined, but every command would then parse the schema's source as it starts.
"""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise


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
