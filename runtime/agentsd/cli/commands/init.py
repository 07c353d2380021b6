"""`init`: writes a starter agents directory."""

import json
import shlex
from pathlib import Path

from agentsd.cli.options import Dir
from agentsd.cli.output import say
from agentsd.config import layout
from agentsd.config.json_schema.editor_schema import json_schema
from agentsd.errors import InvalidInput
from agentsd.settings import Settings

STARTER = Path(__file__).parents[2] / "starter"
SCHEMA_FILE = "agentsd.schema.json"
_SCHEMA_LINE = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"


def init(directory: Dir = None) -> None:
    """Write a starter directory: an open-mode agent and a strict one, which need no key. It overwrites nothing."""
    settings = Settings.load(dir=directory)
    target = settings.dir
    if settings.follow_file.exists():
        raise InvalidInput(f"{target} is a daemon's clone; add agents in the repository that it follows")
    files = _starter_files()
    present = layout.agent_names(entry.name for entry in target.iterdir()) if target.exists() else set()
    if taken := sorted(present) + [str(file) for file in files if (target / file).exists()]:
        raise InvalidInput(f"{target} already has {taken[0]}, so nothing was written; name a new directory with --dir")
    for file, text in files.items():
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        (target / file).write_text(text, encoding="utf-8")
        say(f"wrote {target / file}")
    where = f" --dir {shlex.quote(str(target))}" if directory else ""
    say(f"\nStart it:    agentsd run{where}\nTalk to it:  agentsd chat incident-bot{where}")
    say("For a real model, set AGENTSD_MODEL=openai:gpt-6-luna and OPENAI_API_KEY.")


def _starter_files() -> dict[Path, str]:
    """The starter agents, each with the line that points an editor to the schema, and the schema."""
    files = {}
    for file in sorted(filter(Path.is_file, STARTER.rglob("*"))):
        first_line = _SCHEMA_LINE if file.suffix == ".yaml" else ""
        files[file.relative_to(STARTER)] = first_line + file.read_text(encoding="utf-8")
    return files | {Path(SCHEMA_FILE): json.dumps(json_schema(), indent=2) + "\n"}
