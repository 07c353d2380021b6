"""An agent whose one tool tells which version of the package `greeter` it has."""

TOOL = "import greeter\n\ndef version() -> str:\n    return f'greeter {greeter.VERSION}'\n"
KEYS = {"tools": {"version": {"file": "shop/tool.py:version"}}, "requirements": "requirements.txt"}
BASE = "tools: {version: {file: 'shop/tool.py:version'}}\nrequirements: requirements.txt\nexecution_mode: open\n"


def files(requirements="greeter==1.0\n", base=BASE):
    return {"shop/tool.py": TOOL, "requirements.txt": requirements, "bot.yaml": base}


def write(agents, *arguments, **keywords):
    for name, content in files(*arguments, **keywords).items():
        agents.write(name, content)
