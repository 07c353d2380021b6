"""Plans an agent's file for each graph of a project."""

import posixpath
import re
import unicodedata

from agentsd.cli.langgraph_project.dependencies import local_folders
from agentsd.cli.langgraph_project.manifest import Manifest
from agentsd.cli.langgraph_project.plan import Plan
from agentsd.config import layout
from agentsd.config.yaml_text.emit import to_yaml
from agentsd.errors import InvalidInput
from agentsd.util.text import few

_JAVASCRIPT = re.compile(r"\.[cm]?[jt]sx?(:|$)")
_HINTS = """\
# graph_context: {NAME: VALUE}  # fills runtime.context, over the defaults of its class
# model: openai:NAME            # only for judges and prices, if the graph has a model of its own
"""


def add_agents(plan: Plan, manifest: Manifest, requirements: str | None) -> None:
    """Plans the files. Raises `ConfigError` or `InvalidInput`."""
    ids: dict[str, str] = {}  # by agent
    for graph_id, graph in manifest.keys.graphs.items():
        if _JAVASCRIPT.search(graph.path):
            plan.notes.append(f"the graph {graph_id!r} is left out: it is JavaScript, and agentsd runs only Python")
            continue
        if not (name := _agent_name(graph_id)):
            raise manifest.error(f"graphs: {graph_id!r} gives no agent's name; rename it, in {layout.NAME_RULE}")
        if ids.setdefault(name, graph_id) != graph_id:
            raise manifest.error(f"graphs: {ids[name]!r} and {graph_id!r} would both be the agent {name}; rename one")
        if name != graph_id:
            plan.notes.append(f"the graph {graph_id!r} is the agent {name}, which is what clients send as `model`")
        plan.require_free(*layout.base_paths(name), layout.overlay_path(name))
        keys = {
            "description": graph.description or f"The graph {graph_id} of {manifest.file.name}.",
            "graph": _reference(manifest, f"graphs.{graph_id}", graph.path),
        }
        if "/" not in keys["graph"]:
            _mind_the_whole_folder(plan, keys["graph"].partition(":")[0])
        plan.files[f"{name}.yaml"] = to_yaml(keys | ({"requirements": requirements} if requirements else {})) + _HINTS
        plan.agents.append(name)
    if not ids:
        raise manifest.error("graphs has no graph in Python, and agentsd runs no other")


def note_other_yaml(plan: Plan) -> None:
    """Names the project's own YAML files that the daemon will take for agents."""
    if others := sorted(filter(layout.agent_name, plan.offline.folder.names())):
        plan.notes.append(
            f"{few(others)}: each NAME.yaml or NAME.yml in this folder is read as an agent. One that is none is shown"
            " as rejected and fails `agentsd check`, while the others run; move it to a subfolder"
        )


def _mind_the_whole_folder(plan: Plan, file: str) -> None:
    """A revision has all the Python under its graph's folder, which must not take in a virtual environment."""
    rule = f"{file} lies at the top, so every .py file of the project that is not hidden is versioned with it"
    for venv in (each.parent.name for each in sorted(plan.folder.glob("[!.]*/pyvenv.cfg"))):
        raise InvalidInput(f"{rule}; move the virtual environment {venv} out of the project, or make it again as .venv")
    if rule not in plan.notes:
        plan.notes.append(rule)


def _agent_name(graph_id: str) -> str:
    """`Research Agent` and `researchAgent` give `research-agent`. It is empty if nothing of the id is left."""
    if layout.NAME.fullmatch(graph_id):
        return graph_id
    plain = "".join(char for char in unicodedata.normalize("NFKD", graph_id) if not unicodedata.combining(char))
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])", "-", plain).casefold()
    return re.sub(r"[^a-z0-9_]+", "-", words).lstrip("-_")[:63].rstrip("-")


def _reference(manifest: Manifest, key: str, written: str) -> str:
    """`folder/file.py:name` for a graph that is given by its file or by its module."""
    where, _, name = written.strip().rpartition(":")
    if not where or not all(part.isidentifier() for part in name.split(".")):
        raise manifest.error(f'{key}: {written!r} must look like "./path/file.py:name" or "package.module:name"')
    if where.endswith(".py") or not all(part.isidentifier() for part in where.split(".")):
        if not (manifest.folder / (path := manifest.inside(key, where))).is_file():
            raise manifest.error(f"{key}: there is no file {path}")
        return f"{path}:{name}"
    stem, folders = where.replace(".", "/"), [".", *local_folders(manifest)]
    roots = (root for folder in folders for root in (folder, f"{folder}/src", posixpath.dirname(folder) or "."))
    for path in (posixpath.normpath(f"{root}/{stem}{end}") for root in roots for end in ("/__init__.py", ".py")):
        if (manifest.folder / path).is_file():
            return f"{path}:{name}"
    advice = f"if it is installed, name a file of the project that has `from {where} import {name}`"
    raise manifest.error(f"{key}: the module {where} is not in the project; {advice}")
