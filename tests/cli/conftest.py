import json
import sys
from types import SimpleNamespace

import pytest

from agentsd.cli.main import main


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, which saves the interpreter's start."""

    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["agentsd", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=ended.value.code, out=out, err=err, json=lambda: json.loads(out))

    return run
