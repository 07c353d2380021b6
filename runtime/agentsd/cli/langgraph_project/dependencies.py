"""Finds the file that an agent's `requirements` should name, or plans one."""

import contextlib
import posixpath
import tomllib
from collections.abc import Iterator

from agentsd.cli.langgraph_project.manifest import Manifest
from agentsd.cli.langgraph_project.plan import Plan
from agentsd.config.agent_files import AgentFiles
from agentsd.config.requirements.lines import Line
from agentsd.config.requirements.pyproject import read_pyproject
from agentsd.config.requirements.text_file import package, read_text_file
from agentsd.config.yaml_text.document import decode
from agentsd.errors import ConfigError

_OWN_FILE = "agentsd-requirements.txt"


def local_folders(manifest: Manifest) -> list[str]:
    """The project's folders that are dependencies. Raises `ConfigError` for one that is absent or outside."""
    keys = manifest.keys
    key, written = ("source.root", [keys.source.root]) if keys.source else ("dependencies", keys.dependencies or ["."])
    folders = [manifest.inside(key, each) for each in written if keys.source or _is_folder(each)]
    for folder in (folder for folder in folders if not (manifest.folder / folder).is_dir()):
        raise manifest.error(f"{key}: there is no folder {folder}")
    return list(dict.fromkeys(folders))


def add_requirements(plan: Plan, manifest: Manifest) -> str | None:
    """The path of the one file that has all the dependencies, if there are any. Raises `ConfigError`."""
    loader, folders = plan.offline.loader, local_folders(manifest)
    files = AgentFiles("the project", plan.read, loader.limits, loader.environment)
    lists = {path: lines for folder in folders for path, lines in _package_list(plan, files, folder).items()}
    listed = {line.name for lines in lists.values() for line in lines if line.kind == "package"}
    named = [_package(manifest, each) for each in manifest.keys.dependencies if not _is_folder(each)]
    further = [line.text for line in named if line.text not in listed]
    plan.notes += (note for folder in folders for note in _notes_on_imports(manifest, files, folder))
    if (source := manifest.keys.source) and source.package:
        plan.notes.append(f"source.package is not carried over: name the pyproject.toml of {source.package} yourself")
    if len(lists) < 2 and not further:
        return next(iter(lists), None)
    plan.require_free(_OWN_FILE)
    included = (f'-r "{path}"' if " " in path else f"-r {path}" for path in lists)
    plan.files[_OWN_FILE] = "".join(f"{line}\n" for line in (*included, *further))
    return _OWN_FILE


def _is_folder(dependency: str) -> bool:
    return dependency.startswith((".", "/"))


def _package(manifest: Manifest, written: str) -> Line:
    try:
        return package(written.strip(), (manifest.file.name, 1))
    except ConfigError as error:
        raise manifest.error(f"dependencies: {error.message}") from None


def _package_list(plan: Plan, files: AgentFiles, folder: str) -> dict[str, list[Line]]:
    """The file in a folder that lists its packages, if it has one, with its lines. A pyproject.toml comes first."""
    pyproject, text_file, setup = (
        posixpath.normpath(f"{folder}/{name}") for name in ("pyproject.toml", "requirements.txt", "setup.py")
    )
    if plan.has(pyproject):
        try:
            if any(line.kind == "package" for line in read_pyproject(files, pyproject)):
                return {pyproject: read_pyproject(files, pyproject)}
        except ConfigError as error:
            if b"dependencies" in (files.read(pyproject) or b""):  # Otherwise it only has the settings of tools.
                if not plan.has(text_file):
                    advice = f"Or list the packages in {text_file}, and run this again"
                    raise ConfigError(error.file, error.line, f"{error.message}. {advice}") from None
                plan.notes.append(f"the packages come from {text_file}, because of {error}")
    if plan.has(text_file):
        return {text_file: read_text_file(files, text_file)}
    if plan.has(setup):
        plan.notes.append(f"{setup} is not read: list its packages in a requirements.txt, and name that `requirements`")
    return {}


def _notes_on_imports(manifest: Manifest, files: AgentFiles, folder: str) -> Iterator[str]:
    """Notes on code that could be imported only if it were installed, as a project's own code never is."""
    graphs = [manifest.relative(graph.path.rpartition(":")[0]) for graph in manifest.keys.graphs.values()]
    is_importable = folder == "." or (folder.removeprefix("src/").isidentifier() and not _is_project(manifest, folder))
    if not is_importable and not any(path.startswith(f"{folder}/") for path in graphs):
        places = "at the top of the project, or beside the graph's own package"
        yield f"{folder} is not installed, and a graph imports only the packages that lie {places}"
    path = posixpath.normpath(f"{folder}/pyproject.toml")
    with contextlib.suppress(tomllib.TOMLDecodeError, RecursionError, KeyError, TypeError, AttributeError):
        mapping = tomllib.loads(decode(path, files.read(path) or b""))["tool"]["setuptools"]["package-dir"]
        known_as_they_lie = {place for name, place in mapping.items() if name == posixpath.basename(place.rstrip("/"))}
        for name, place in mapping.items():
            if name.isidentifier() and place not in known_as_they_lie:
                yield f"{path} installs {place} as {name}, but a package has its folder's name here; rename the folder"


def _is_project(manifest: Manifest, folder: str) -> bool:
    return any((manifest.folder / folder / name).exists() for name in ("pyproject.toml", "setup.py"))
