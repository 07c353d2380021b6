"""`Requirements`: what to install, in a form that is the same however the files were laid out."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from agentsd.config.overlay import digest
from agentsd.config.variables import Setting, without_url_credentials
from agentsd.errors import ConfigError, FieldError

Kind = Literal["option", "python", "package", "constraint"]
OURSELVES = "agentsd"  # A project may list it, and a worker always has the daemon's.


@dataclass(frozen=True)
class Line:
    """One option, range of Python versions, package or constraint."""

    kind: Kind
    text: str  # as a requirements file has it, without hashes
    at: tuple[str, int] = field(compare=False)  # its file and line
    name: str = ""  # of the package, or of the option
    version: str = ""  # as people read it: `1.2`, `>=1` or a URL
    is_pinned: bool = False
    hashes: tuple[str, ...] = ()
    wheel: bytes | None = field(default=None, repr=False)  # for a wheel in the directory; `text` is its file's name

    @cached_property
    def shown(self) -> str:
        """The line for a diff. Its hashes, or its wheel, appear as one short digest."""
        content = self.wheel or " ".join(self.hashes).encode()
        prefix = {"constraint": "constraint: ", "python": "python"}.get(self.kind, "")
        return prefix + self.text + (f"  # {hashlib.sha256(content).hexdigest()[:16]}" if content else "")


@dataclass(frozen=True)
class Requirements:
    """The lines of an agent's requirements. Options keep their order, and the rest is sorted."""

    path: str
    lines: tuple[Line, ...]

    @classmethod
    def of(cls, path: str, lines: Iterable[Line]) -> "Requirements":
        """The requirements with these lines, each once, and without agentsd itself."""

        def place(line: Line) -> tuple[bool, bool, str, str]:
            is_option = line.kind == "option"
            return not is_option, line.kind == "constraint", line.name, "" if is_option else line.shown

        return cls(path, tuple(sorted(dict.fromkeys(it for it in lines if it.name != OURSELVES), key=place)))

    def of_kind(self, kind: Kind) -> list[Line]:
        """The lines of one kind."""
        return [line for line in self.lines if line.kind == kind]

    @cached_property
    def packages(self) -> list[Line]:
        """The packages that are asked for."""
        return self.of_kind("package")

    @cached_property
    def listing(self) -> str:
        """All the lines, for people to read."""
        return "".join(f"{line.shown}\n" for line in self.lines)

    @cached_property
    def digest(self) -> str:
        """Equal for requirements that install the same, wherever their file lies and whatever opens their index."""
        return digest(without_url_credentials(self.listing))

    @cached_property
    def settings(self) -> list[tuple[Line, Setting]]:
        """The lines in which `${VAR}` is expanded."""
        return [(line, Setting(("requirements",), line.text)) for line in self.lines if "${" in line.text]

    def unpinned(self) -> list[Line]:
        """The packages whose version neither they nor a constraint fix."""
        pinned = {line.name for line in self.lines if line.is_pinned}
        return [line for line in self.packages if line.name not in pinned]

    def versions(self) -> dict[str, str]:
        """What is asked of each package, by name. A pin stands for all else that is said of its package."""
        found: dict[str, list[Line]] = {}
        for line in (*self.packages, *self.of_kind("constraint")):
            found.setdefault(line.name, []).append(line)
        binding = {name: [line for line in lines if line.is_pinned] or lines for name, lines in found.items()}
        return {name: ", ".join(dict.fromkeys(line.version for line in lines)) for name, lines in binding.items()}


def package_changes(old: Requirements | None, new: Requirements | None) -> list[str]:
    """Each package that comes, goes or changes, as in `httpx 0.27.0 -> 0.28.1`."""
    was, now = (each.versions() if each else {} for each in (old, new))
    changed = sorted(name for name in {*was, *now} if was.get(name) != now.get(name))
    return [f"{name} {was.get(name, '(none)')} -> {now.get(name, '(none)')}" for name in changed]


def refuse_written_credentials(path: str, text: str) -> None:
    """Raises `ConfigError` if a URL anywhere in a file, even in a comment, has a secret written out."""
    for number, line in enumerate(text.split("\n"), 1):
        try:
            for part in Setting((), line).credentials if "@" in line or "?" in line else ():
                Setting(("the URL's credential",), part, credential=True).check()
        except FieldError as error:
            raise ConfigError(path, number, str(error)) from None
