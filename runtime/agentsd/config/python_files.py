"""The Python files of an agent: every `.py` under the folder of a `file:` tool or of its `graph`."""

import ast
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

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


def outermost_folders(paths: Iterable[str]) -> list[str]:
    """The folders of these files, sorted, but for those that lie inside another of them."""
    roots = {path.removesuffix(posixpath.basename(path)) for path in paths}
    return [root for root in sorted(roots) if not root.startswith(tuple(roots - {root}))]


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
    for root in outermost_folders(paths):
        sources = {path: decode(path, data) for path, data in files.read_folder(root, ".py").items()}
        folders.append(PythonFolder(root, sources))
    files.refuse_secrets()
    for folder in folders:
        for path, source in folder.sources.items():
            _absolute_imports(path, source)
    return tuple(folders)


def import_warnings(folders: Iterable[PythonFolder]) -> Iterator[ConfigError]:
    """A warning wherever a file imports another of its folder by an absolute name, and so from the disk."""
    for folder in folders:
        modules = {path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in folder.sources}
        for path, source in folder.sources.items():
            for line, name in _absolute_imports(path, source):
                if name in modules:
                    message = f"{name} is imported from the disk, and not from the revision; write `from . import ...`"
                    yield ConfigError(path, line, message)


@lru_cache(256)
def _absolute_imports(path: str, source: str) -> list[tuple[int, str]]:
    """The line and name of each absolute import. Raises `ConfigError` if the source does not compile."""
    try:
        tree = ast.parse(source, path)
        compile(tree, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise ConfigError(path, error.lineno or 1, f"{type(error).__name__}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise ConfigError(path, 1, f"is not valid Python: {error}") from None
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [(node.lineno, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            found += [(node.lineno, name) for name in (node.module, *(f"{node.module}.{it.name}" for it in node.names))]
    return found


def declared_arguments(folders: Iterable[PythonFolder], reference: str) -> list[str] | None:
    """The arguments of the plain function `folder/file.py:name`, or None if only running the file can tell."""
    path, name = split_reference(reference)
    source = next((folder.sources[path] for folder in folders if path in folder.sources), "")
    functions = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    found = {node.name: node for node in functions}.get(name)
    if found is None or found.decorator_list or found.args.kwarg:
        return None
    return [each.arg for each in (*found.args.args, *found.args.kwonlyargs)]
