"""The packages that an agent's Python needs, read from a requirements.txt or a pyproject.toml."""

import posixpath
from collections.abc import Iterator

from agentsd.config import layout
from agentsd.config.agent_files import AgentFiles
from agentsd.config.python_files import references
from agentsd.config.requirements.lines import Requirements
from agentsd.config.schema import ProcessConfig
from agentsd.errors import ConfigError, FieldError
from agentsd.util.text import few


def read_requirements(files: AgentFiles, config: ProcessConfig) -> Requirements | None:
    """Reads the file that `requirements` names, and those that it refers to. Raises `FieldError` or `ConfigError`."""
    if config.requirements is None:
        return None
    path = layout.referred_path("requirements", config.requirements)
    name = posixpath.basename(path)
    if name != "pyproject.toml" and name.endswith((".toml", ".lock", ".py", ".cfg", ".yml", ".yaml", "Pipfile")):
        raise FieldError(("requirements",), "requirements: must be a requirements.txt or a pyproject.toml")
    if files.read(path) is None:
        raise FieldError(("requirements",), f"requirements: {path} does not exist")
    # The parsers would slow the start of every command, and most agents have no such file.
    from agentsd.config.requirements.pyproject import read_pyproject
    from agentsd.config.requirements.text_file import read_text_file

    return Requirements.of(path, (read_pyproject if name == "pyproject.toml" else read_text_file)(files, path))


def requirement_warnings(requirements: Requirements, config: ProcessConfig) -> Iterator[ConfigError]:
    """Warns of packages that are not pinned, and of packages that nothing can import."""
    if loose := requirements.unpinned():
        names = few([line.name for line in loose])
        message = f"{names}: not pinned with ==, so another machine may install another version of this commit"
        yield ConfigError(*loose[0].at, message)
    has_code = any(tool.code for tool in config.tools.values()) or config.allows("allow_tool_creation")
    if requirements.packages and not (references(config) or (has_code and not config.open_mode.sandbox_custom_tools)):
        message = "nothing can import these packages: only `file` tools, a `graph` and unsandboxed `code` tools do"
        yield ConfigError(requirements.path, 1, message)
