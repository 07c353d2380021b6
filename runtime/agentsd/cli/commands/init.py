"""`init`: writes a starter agents directory, or the agents of a LangGraph project."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from agentsd.cli.options import Dir
from agentsd.cli.output import print_notes, say
from agentsd.config import layout
from agentsd.config.json_schema.editor_schema import json_schema
from agentsd.errors import InvalidInput
from agentsd.settings import Settings

STARTER = Path(__file__).parents[2] / "starter"
SCHEMA_FILE = "agentsd.schema.json"
_SCHEMA_LINE = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"


def init(
    directory: Dir = None,
    project: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="LANGGRAPH_JSON",
            help="A langgraph.json, or its folder. Write an agent for each of its graphs, beside it, and no starter.",
        ),
    ] = None,
) -> None:
    """Write a starter directory: an open-mode agent and a strict one, which need no key. It overwrites nothing."""
    if project:
        _init_from(project, directory)
    else:
        _init_starter(directory)


def _init_starter(directory: Path | None) -> None:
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


def _init_from(project: Path, directory: Path | None) -> None:
    from agentsd.app.offline import Offline
    from agentsd.cli.langgraph_project import plan_for
    from agentsd.cli.langgraph_project.manifest import Manifest

    manifest = Manifest.read(project)
    if directory and directory.resolve() != manifest.folder.resolve():
        raise InvalidInput(
            f"with --from, the agents directory is the project's own, {manifest.folder}; leave --dir out"
        )
    plan = plan_for(manifest, Offline.at(manifest.folder))
    for line in plan.carry_out():
        say(line)
    print_notes(plan.notes)
    # A graph may open files by relative paths, and the `.env` of another working directory would win over its own.
    go = "" if manifest.folder.samefile(".") else f"cd {shlex.quote(str(manifest.folder))} && "
    say(f"\nStart it:    {go}agentsd run --dir .\nTalk to it:  {go}agentsd chat {plan.agents[0]} --dir .")
    say(_what_becomes_of_edits(manifest.folder))


def _what_becomes_of_edits(directory: Path) -> str:
    from agentsd_watcher.location import locate

    if (location := locate(directory)) is None:
        return "The daemon makes this folder a git repository, and commits the agents' files and each valid edit."
    if location.prefix:
        return "Each valid edit of the agents' files and their Python goes live, and is yours to commit."
    return (
        "The daemon commits each valid edit of the agents' files and their Python, unless run with --no-commit-edits."
    )


def _starter_files() -> dict[Path, str]:
    """The starter agents, each with the line that points an editor to the schema, and the schema."""
    files = {}
    for file in sorted(filter(Path.is_file, STARTER.rglob("*"))):
        first_line = _SCHEMA_LINE if file.suffix == ".yaml" else ""
        files[file.relative_to(STARTER)] = first_line + file.read_text(encoding="utf-8")
    return files | {Path(SCHEMA_FILE): json.dumps(json_schema(), indent=2) + "\n"}
