"""Leads a project's `env` to the `.env` that agentsd reads, and keeps that out of git."""

import re
from collections.abc import Mapping

from agentsd.cli.langgraph_project.manifest import Manifest
from agentsd.cli.langgraph_project.plan import Plan
from agentsd.settings import read_env_file
from agentsd_watcher.command import Command
from agentsd_watcher.location import locate

_FILE = ".env"


def add_env_file(plan: Plan, manifest: Manifest) -> None:
    """Plans the `.env`, unless the project has one. No value of a variable is ever shown."""
    env, private = manifest.keys.env, [_FILE]
    if not isinstance(env, str):
        _add_variables(plan, env)
    elif not (manifest.folder / (path := manifest.relative(env or _FILE))).is_file():
        example = ", as in .env.example" if plan.has(".env.example") else ""
        plan.notes.append(f"env: there is no file {path}; put the graphs' keys in {_FILE}{example}")
    elif path != _FILE and not plan.has(_FILE):
        plan.links[_FILE] = path
        private += [] if path.startswith("../") else [path]
    elif not (plan.has(_FILE) and (manifest.folder / _FILE).resolve() == (manifest.folder / path).resolve()):
        plan.notes.append(f"env: agentsd reads {_FILE}, and not {path}; copy over what the graphs need")
    for path in private:
        _keep_out_of_git(plan, path)


def _add_variables(plan: Plan, variables: Mapping[str, str]) -> None:
    # A .env file has no way to write `${` as it is.
    fit = {name: value for name, value in variables.items() if re.fullmatch(r"[\w.-]+", name) and "${" not in value}
    if fit and not plan.has(_FILE):
        plan.files[_FILE] = "".join(f"{name}={_quoted(value)}\n" for name, value in fit.items())
    present = fit if _FILE in plan.files else read_env_file(plan.folder / _FILE)
    if left := [name for name, value in variables.items() if present.get(name) != value]:
        plan.notes.append(f"env: {', '.join(left)}: not carried over; set each in {_FILE}, or where the daemon starts")


def _quoted(value: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"}
    return f'"{value.translate(str.maketrans(escapes))}"'


def _keep_out_of_git(plan: Plan, path: str) -> None:
    if locate(plan.folder):
        git = Command(plan.folder)
        is_ignored = bool(git.text("check-ignore", "--no-index", "--", path, allow=(0, 1)))
        if git.text("ls-files", "--", path):
            plan.notes.append(f"{path} is in git already; if it has keys, run `git rm --cached {path}` and change them")
    else:
        gitignore = plan.folder / ".gitignore"
        is_ignored = gitignore.is_file() and path.encode() in gitignore.read_bytes().splitlines()
    if not is_ignored:
        plan.ignored.append(path)
