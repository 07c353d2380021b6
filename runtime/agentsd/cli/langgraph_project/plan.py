"""`Plan`: all that is to be added to a project. It is complete before anything is written."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from agentsd.app.offline import Offline
from agentsd.errors import InvalidInput


@dataclass
class Plan:
    """The new files of a project, by their paths in it, and what to tell its owner."""

    offline: Offline
    agents: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)  # lines to add to .gitignore
    notes: list[str] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        """The project's folder."""
        return self.offline.settings.dir

    def has(self, path: str) -> bool:
        """True if something in the project has this path, even a link that leads nowhere."""
        return (self.folder / path).is_symlink() or (self.folder / path).exists()

    def require_free(self, *paths: str) -> None:
        """Raises `InvalidInput` if the project has one of these paths."""
        for path in filter(self.has, paths):
            raise InvalidInput(f"{self.folder / path} exists already, so nothing was written")

    def read(self, path: str) -> bytes | None:
        """A file as the daemon will read it once the plan is carried out."""
        return self.files[path].encode() if path in self.files else self.offline.folder.read(path)

    def carry_out(self) -> Iterator[str]:
        """Writes the files, and yields a line about each."""
        if self.ignored:  # first, so that git never sees a new .env
            gitignore = self.folder / ".gitignore"
            old = gitignore.read_bytes() if gitignore.exists() else b""
            with gitignore.open("a", encoding="utf-8") as file:
                file.write("\n" * (old[-1:] not in b"\n") + "".join(f"{line}\n" for line in self.ignored))
            yield f"added {' and '.join(self.ignored)} to {gitignore}"
        for path, text in self.files.items():
            (self.folder / path).touch(0o600 if path == ".env" else 0o666, exist_ok=False)
            (self.folder / path).write_text(text, encoding="utf-8")
            yield f"wrote {self.folder / path}"
        for path, target in self.links.items():
            (self.folder / path).symlink_to(target)
            yield f"linked {self.folder / path} to {target}"
