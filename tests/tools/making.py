"""Short words for the tests of code tools."""

import json
import textwrap

from support.directory import use

MAKER = "execution_mode: open\nopen_mode:\n  allow_tool_creation: true\n"
ADD = "def run(a, b):\n    return a + b\n"


def body(text):
    return "def run():\n" + textwrap.indent(text, "    ")


def section(**tools):
    """Each tool is its code, or its whole entry."""
    entries = {name: {"code": each} if isinstance(each, str) else each for name, each in tools.items()}
    return f"tools: {json.dumps(entries)}\n"


def new_tool(name="add", code=ADD, **more):
    return {"tool_name": name, "tool_description": "Does a thing.", "python_code": code, **more}


async def create(process, name="add", code=ADD, **more):
    return await use(process, "create_tool", **new_tool(name, code, **more))
