"""Which file is whose."""

import posixpath
import re
from collections.abc import Iterable

from agentsd.config.yaml_text.syntax import character_name
from agentsd.errors import FieldError, InvalidInput

NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
NAME_RULE = "lower-case letters, digits, '-' and '_', at most 63, beginning with a letter or digit"
OVERLAYS = "overlays"
PINS = ".pins"  # Hidden, so that no listing of the directory has the copies in it.
_SUFFIXES = (".yaml", ".yml")
_NEAR_SUFFIXES = (*_SUFFIXES, ".yaml.txt", ".yml.txt", ".agent")  # Notepad adds `.txt`, and `.agent` is promptise's.


def checked_name(name: str) -> str:
    """The name, if an agent can have it. Raises `InvalidInput`."""
    if not NAME.fullmatch(name):
        hint = ". A child can't be named here, since it has no file of its own" if "." in name else ""
        raise InvalidInput(f"{name!r} can't be an agent's name: use {NAME_RULE}{hint}")
    return name


def base_paths(name: str) -> list[str]:
    """The names that an agent's base file may have."""
    return [name + suffix for suffix in _SUFFIXES]


def overlay_path(name: str) -> str:
    """The path of an agent's overlay."""
    return f"{OVERLAYS}/{name}.yaml"


def pin_path(name: str) -> str:
    """The pin of an agent in a daemon that follows a remote."""
    return f"{OVERLAYS}/{name}.pin"


def local_pin_path(name: str) -> str:
    """The pin of an agent whose files people edit in place."""
    return f"{PINS}/{name}.json"


def pinned_copy(name: str, path: str) -> str:
    """Where such a pin keeps its version of a shared file."""
    return f"{PINS}/{name}/{path}"


def pinned_name(file: str) -> str | None:
    """The agent whose pin this file among the overlays is, if it is one."""
    name = file.removesuffix(".pin")
    return name if name != file and NAME.fullmatch(name) else None


def agent_name(file: str) -> str | None:
    """The agent whose base file this is. Editors' swap, backup and temporary files are nobody's."""
    stem, suffix = posixpath.splitext(file)
    return stem if suffix in _SUFFIXES and NAME.fullmatch(stem) else None


def agent_names(files: Iterable[str]) -> set[str]:
    """The agents whose base files these are."""
    return {name for file in files if (name := agent_name(file))}


def misnamed(files: Iterable[str]) -> list[str]:
    """Files that someone probably meant as base files."""
    visible = (file for file in files if not file.startswith((".", "#", "~", "_")))
    return [file for file in visible if file.lower().endswith(_NEAR_SUFFIXES) and not agent_name(file)]


def why_ignored(file: str) -> str:
    """What to tell a person of a misnamed file."""
    if file.lower().endswith(".agent"):
        return "a base file is NAME.yaml; to bring a promptise manifest over, see docs/coming-from.md"
    return f"a base file is NAME.yaml, in {NAME_RULE}"


def referred_path(field: str, written: str, where: tuple[str | int, ...] = ()) -> str:
    """A path that a file gives, in its normal form. Raises `FieldError` if no agent may use it."""
    path = posixpath.normpath(written.replace("\\", "/"))
    parts = path.lower().split("/")
    if not path.isprintable():
        problem = f"contains a {character_name(next(char for char in path if not char.isprintable()))}"
    elif path.startswith(("/", "~/")) or parts[0] in ("..", "."):
        problem = "must be a relative path that stays inside the agents directory"
    elif any(part.startswith("**") for part in parts):
        problem = "can't have a wildcard"
    elif parts[0] in (OVERLAYS, PINS):
        problem = "can't be an overlay" if parts[0] == OVERLAYS else f"can't lie in {PINS}"
    elif any(part in (".git", ".envrc") or part.endswith(".env") or part.startswith(".env.") for part in parts):
        problem = "can't be a .env file or lie in .git"
    else:
        return path
    raise FieldError(where or (field,), f"{field}: {problem}")


def is_listing(path: str) -> bool:
    """True for a path such as `tools/**.py`, whose content is the paths of those files, a line each."""
    return "**" in path and path.rpartition("/")[2].startswith("**")
