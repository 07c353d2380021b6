"""The Python files of an agent: the folders of its `file:` tools and its `graph`, and those that these import."""

import ast
import posixpath
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from cachetools import LRUCache, cached

from agentsd.config import layout
from agentsd.config.agent_files import AgentFiles
from agentsd.config.overlay import digest
from agentsd.config.schema import ProcessConfig
from agentsd.config.yaml_text.document import decode
from agentsd.errors import ConfigError, FieldError


@dataclass(frozen=True)
class PythonFolder:
    """One version of a folder's Python files."""

    root: str  # empty, ending in a slash, or the path of a single file
    sources: Mapping[str, str]  # by path

    @cached_property
    def digest(self) -> str:
        """Equal for the same code in the same place."""
        return digest([self.root, self.sources])


def split_reference(reference: str) -> tuple[str, str]:
    """The path and the name in `folder/file.py:name`."""
    path, _, name = reference.rpartition(":")
    return posixpath.normpath(path.replace("\\", "/")), name


def normalised_reference(reference: str) -> str:
    """The one spelling of `folder/file.py:name`, by which a worker knows it."""
    return ":".join(split_reference(reference))


def references(config: ProcessConfig) -> dict[tuple[str, ...], str]:
    """Each `folder/file.py:name` that a configuration has, by its key."""
    tools: dict[tuple[str, ...], str] = {
        ("tools", name, "file"): it.file for name, it in config.tools.items() if it.file
    }
    return tools | ({("graph",): config.graph} if config.graph else {})


def folders_among(sources: Mapping[str, str], paths: Iterable[str]) -> tuple[PythonFolder, ...]:
    """The folders that these files need, of sources that have been read."""
    return _folders(paths, lambda root: {path: source for path, source in sources.items() if path.startswith(root)})


def _folders(paths: Iterable[str], sources_at: Callable[[str], Mapping[str, str]]) -> tuple[PythonFolder, ...]:
    """The folders of these files, and all that they import from the directory. `sources_at` reads a root.

    A folder that lies inside another is left out. Raises `ConfigError` for a file that does not compile.
    """
    waiting = sorted({_package_root(path, lambda file: bool(sources_at(file))) for path in paths})
    beside = sorted({"", *(root.removesuffix(f"{posixpath.basename(root[:-1])}/") for root in waiting)})
    found: dict[str, Mapping[str, str]] = {}
    for root in waiting:
        if root.startswith(tuple(found)) or not (sources := sources_at(root)):
            continue
        found[root] = sources
        names = sorted({name for path, source in sources.items() for name in _imported_names(path, source)})
        imported = (f"{folder}{name}{end}" for name in names for folder in beside for end in ("/", ".py"))
        waiting += [each for each in imported if each not in waiting]
    outermost = (root for root in sorted(found) if not root.startswith(tuple(found.keys() - {root})))
    return tuple(PythonFolder(root, found[root]) for root in outermost)


def _package_root(path: str, exists: Callable[[str], bool]) -> str:
    """The outermost folder above a file that has an `__init__.py`, or else its own."""
    above = list(accumulate(f"{name}/" for name in path.split("/")[:-1]))
    return next((folder for folder in above[:-1] if exists(f"{folder}__init__.py")), above[-1] if above else "")


def read_python(files: AgentFiles, config: ProcessConfig) -> tuple[PythonFolder, ...]:
    """Reads the folders, and checks their syntax. Raises `FieldError` or `ConfigError`."""
    paths = []
    for where, reference in references(config).items():
        key = ".".join(where)
        path = layout.referred_path(key, reference.rpartition(":")[0], where)
        if files.read(path) is None:
            raise FieldError(where, f"{key}: {path} does not exist")
        paths.append(path)

    def sources_at(root: str) -> dict[str, str]:
        found = {root: files.read(root)} if root.endswith(".py") else files.read_folder(root, ".py")
        files.refuse_secrets()  # before an error can quote a line
        return {path: decode(path, data) for path, data in found.items() if data is not None}

    return _folders(paths, sources_at)


@cached(LRUCache(5000), key=lambda path, source: digest(source), lock=threading.Lock())  # It keeps no old source.
def _imported_names(path: str, source: str) -> frozenset[str]:
    """The top-level names in a file's absolute imports, but for the standard library's."""
    try:
        tree = ast.parse(source, path)
        compile(tree, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise ConfigError(path, error.lineno or 1, f"{type(error).__name__}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise ConfigError(path, 1, f"is not valid Python: {error}") from None
    nodes = list(ast.walk(tree))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return frozenset(module.partition(".")[0] for module in modules) - sys.stdlib_module_names


def declared_arguments(folders: Iterable[PythonFolder], reference: str) -> list[str] | None:
    """The arguments of the plain function `folder/file.py:name`, or None if only running the file can tell."""
    path, name = split_reference(reference)
    source = next((folder.sources[path] for folder in folders if path in folder.sources), "")
    functions = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    found = {node.name: node for node in functions}.get(name)
    if found is None or found.decorator_list or found.args.kwarg:
        return None
    return [each.arg for each in (*found.args.args, *found.args.kwonlyargs)]
