"""The Python files of an agent: every `.py` in the folder, or the package, of a `file:` tool or of its `graph`."""

import ast
import posixpath
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate

from agentsd.config import layout
from agentsd.config.agent_files import AgentFiles
from agentsd.config.overlay import digest
from agentsd.config.schema import ProcessConfig
from agentsd.config.yaml_text.document import decode
from agentsd.errors import ConfigError, FieldError


@dataclass(frozen=True)
class PythonFolder:
    """One version of a folder's Python files, which is imported as one package."""

    root: str  # empty, or ending in a slash
    sources: Mapping[str, str]  # by path

    @cached_property
    def digest(self) -> str:
        """Equal for the same code in the same place."""
        return digest([self.root, self.sources])


def split_reference(reference: str) -> tuple[str, str]:
    """The path and the name in `folder/file.py:name`."""
    path, _, name = reference.rpartition(":")
    return posixpath.normpath(path.replace("\\", "/")), name


def references(config: ProcessConfig) -> dict[tuple[str, ...], str]:
    """Each `folder/file.py:name` that a configuration has, by its key."""
    tools: dict[tuple[str, ...], str] = {
        ("tools", name, "file"): it.file for name, it in config.tools.items() if it.file
    }
    return tools | ({("graph",): config.graph} if config.graph else {})


def outermost_folders(paths: Iterable[str], exists: Callable[[str], bool]) -> list[str]:
    """The folders of these files, or the packages around them. One that lies inside another is left out."""
    roots = {_package_root(path, exists) for path in paths}
    return [root for root in sorted(roots) if not root.startswith(tuple(roots - {root}))]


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
    folders = []
    for root in outermost_folders(paths, lambda path: files.read(path) is not None):
        sources = {path: decode(path, data) for path, data in files.read_folder(root, ".py").items()}
        folders.append(PythonFolder(root, sources))
    files.refuse_secrets()
    for folder in folders:
        for path, source in folder.sources.items():
            _check_syntax(path, source)
    return tuple(folders)


@lru_cache(256)
def _check_syntax(path: str, source: str) -> None:
    try:
        compile(source, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise ConfigError(path, error.lineno or 1, f"{type(error).__name__}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise ConfigError(path, 1, f"is not valid Python: {error}") from None


def declared_arguments(folders: Iterable[PythonFolder], reference: str) -> list[str] | None:
    """The arguments of the plain function `folder/file.py:name`, or None if only running the file can tell."""
    path, name = split_reference(reference)
    source = next((folder.sources[path] for folder in folders if path in folder.sources), "")
    functions = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    found = {node.name: node for node in functions}.get(name)
    if found is None or found.decorator_list or found.args.kwarg:
        return None
    return [each.arg for each in (*found.args.args, *found.args.kwonlyargs)]
