"""A pin holds one agent at earlier versions of the files that it shares, so that its rollback changes no other.

The earlier versions are copied beside the pin, since the commit that had them may be a snapshot that no clone has.
"""

import hashlib
from collections.abc import Callable, Collection, Mapping
from typing import Literal, Self

from pydantic import ValidationError

from agentsd.config import layout
from agentsd.config.schema.section import Section
from agentsd.errors import ConfigError

_CASES = "cases"


class LocalPin(Section):
    """The content of a pin file."""

    version: Literal[1] = 1
    commit: str
    base: str
    """The digest of the base file. The pin holds until that, or one of the `own` files, is edited."""
    own: dict[str, str]
    """The digests of the agent's other own files, or `cases`, whose edits end no pin. The rest are read from copies."""

    @classmethod
    def of(cls, commit: str, base: bytes | None, own: Mapping[str, bytes | None], cases: Collection[str]) -> Self:
        """A pin that holds while the agent's own files, its `cases` aside, have these contents."""
        digests = {path: _CASES if path in cases else _digest(data) for path, data in own.items()}
        return cls(commit=commit, base=_digest(base), own=digests)

    @classmethod
    def parse(cls, name: str, data: bytes) -> Self:
        """Reads a pin file. Raises `ConfigError`."""
        try:
            return cls.model_validate_json(data)
        except ValidationError:
            message = "is not a pin as agentsd writes it; restore or delete it"
            raise ConfigError(layout.local_pin_path(name), 1, message) from None

    def render(self) -> bytes:
        """The file's bytes."""
        return self.model_dump_json(indent=2).encode() + b"\n"

    def applies(self, base: bytes, read: Callable[[str], bytes | None]) -> bool:
        """True if none of the agent's own files has been edited."""
        unedited = (was == _CASES or was == _digest(read(path)) for path, was in self.own.items())
        return self.base == _digest(base) and all(unedited)


def moved_listing(data: bytes | None, old: str, new: str) -> bytes | None:
    """A folder's listing, with its paths under another prefix."""
    return data and b"\n".join(new.encode() + line.removeprefix(old.encode()) for line in data.split(b"\n"))


def _digest(data: bytes | None) -> str:
    """A short hash of a file. Line ends do not count, since a checkout may change them."""
    return "absent" if data is None else hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:16]
