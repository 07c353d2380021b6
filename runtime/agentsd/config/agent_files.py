"""Reads one agent's files, through its pin if it has one, and keeps all that was read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from agentsd.config import layout
from agentsd.config.local_pin import LocalPin, moved_listing
from agentsd.config.variables import Environment, as_searched
from agentsd.config.yaml_text.document import Limits
from agentsd.documents.limits import MOST_BYTES
from agentsd.documents.reader import SUFFIXES
from agentsd.errors import ConfigError

Read = Callable[[str], bytes | None]
"""A file's bytes, or None if it is absent. An `OSError` says why it can't be used."""
LARGE_FILES = ("uv.lock", ".whl")
"""How the paths end of files that are limited only by the size of all an agent's files."""
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


@dataclass
class AgentFiles:
    """The files of one agent, as far as they have been asked for. Every method raises `ConfigError`."""

    name: str
    _read: Read
    _limits: Limits
    _environment: Environment
    stored: dict[str, bytes | None] = field(default_factory=dict)  # by where they lie
    contents: dict[str, bytes | None] = field(default_factory=dict)  # by the paths that the agent knows them by
    pin: LocalPin | None = None
    _size: int = 0
    _searched: int = 0  # how many of `contents` are known to hold no secret

    def base_path(self) -> str | None:
        """Finds the base file, if there is one, and any pin that holds."""
        name = self.name
        present = {path: data for path in layout.base_paths(name) if (data := self.read(path)) is not None}
        if not present:
            return None
        if len(present) > 1:
            raise ConfigError(f"{name}.yml", 1, f"both {name}.yaml and {name}.yml exist; remove one")
        [(path, base)] = present.items()
        self.read(layout.overlay_path(name))
        if (data := self._stored(layout.local_pin_path(name))) is not None:
            pin, seen = LocalPin.parse(name, data), dict(self.stored)
            self.pin = pin if pin.applies(base, self._stored) else None
            self.stored = self.stored if self.pin else seen
        return path

    def read(self, path: str, limit: int | None = None) -> bytes | None:
        """A file's bytes, or None if it is absent. `limit` is on its size, in place of the usual one."""
        if path not in self.contents:
            if self.pin and path not in self.pin.own:
                data = self._stored(layout.pinned_copy(self.name, path), limit)
                prefix = layout.pinned_copy(self.name, "")
                self.contents[path] = moved_listing(data, prefix, "") if layout.is_listing(path) else data
            else:
                self.contents[path] = self._stored(path, limit)
        return self.contents[path]

    def read_folder(self, root: str, suffix: str = "", *, with_documents: bool = False) -> dict[str, bytes]:
        """The files under a folder, by path. `root` is empty or ends in a slash. Hidden files are left out."""
        listing = self.read(f"{root}**{suffix}")
        paths = listing.decode().split("\n") if listing else []
        if len({*paths, *self.contents}) > self._limits.agent_files:
            message = f"takes {self.name} past the limit of {self._limits.agent_files:,} files"
            raise ConfigError(root or ".", None, message)
        larger = max(MOST_BYTES, self._limits.file_bytes) if with_documents else None
        found = ((path, self.read(path, larger if path.endswith(SUFFIXES) else None)) for path in paths)
        return {path: data for path, data in found if data is not None}

    def refuse_secrets_in_text(self, path: str, text: str) -> None:
        """Refuses a document whose text has a known secret, which compression hides from a search of its bytes."""
        if self._environment.line_with_secret(f"{path}/text", text.encode()):
            raise ConfigError(path, 1, holds_secret(self._environment, text))

    def refuse_secrets(self, *, again: bool = False) -> None:
        """Refuses files that hold the value of a known secret: those read since the last call, or `again` all."""
        environment = self._environment
        for path, data in islice(self.contents.items(), 0 if again else self._searched, None):
            if data and (line := environment.line_with_secret(path, data)):
                raise ConfigError(path, line, holds_secret(environment, as_searched(data)))
        self._searched = len(self.contents)

    def _stored(self, path: str, limit: int | None = None) -> bytes | None:
        try:
            data = self.stored[path] = self._read(path)
        except OSError as error:
            raise ConfigError(path, 1, error.strerror or str(error)) from None
        if layout.is_listing(path):
            return data
        self._size += len(data or b"")
        if self._size > self._limits.agent_bytes:
            total = f"{self._limits.agent_bytes:,} bytes"
            raise ConfigError(path, 1, f"takes the files of {self.name} past the limit of {total} in all")
        limit = limit or self._limits.file_bytes
        if data and len(data) > limit and not path.endswith(LARGE_FILES):
            raise ConfigError(path, 1, f"is larger than the limit of {limit:,} bytes")
        if data and data.startswith(_LFS_POINTER):
            raise ConfigError(path, 1, "is a Git LFS pointer, and not the file; store an agent's files in git itself")
        return data


def holds_secret(environment: Environment, text: str) -> str:
    """The message for a file whose text has a secret in it."""
    source = f" ({name})" if (name := environment.holder(text)) else ""
    return f"contains the value of a secret{source}, and the file goes into git; use ${{VAR}} in a connection setting"
