"""Reads the `.env` files and each `${file:PATH}`, at the start and again as they change. Everything here blocks."""

import io
import json
import os
import stat
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agentsd.config.variables import FILE_PREFIX, Environment, shown_name
from agentsd.settings import MIB, Settings, read_env_file, settings_among

_MOST_BYTES = MIB
_SETTLE_FACTOR = 6  # A key that is cut short looks as good as a whole one, so it gets as long as a file that is gone.
_SETTLE_TRIES = 3
_PATIENCE_SECONDS = 2  # for another thread's look, which may hang on a network's file system
_MISSING = "is missing"

_exported: dict[str, str] = {}  # what `.env` files have put into `os.environ`
_exporting: set[tuple[Path, ...]] = set()  # those files

Content = bytes | str
"""A file's bytes, or why there are none."""


def export_env_files(settings: Settings) -> None:
    """Puts the variables of the `.env` files into `os.environ`, and has each later change follow them there."""
    _exporting.add(_env_paths(settings))
    FileEnvironment(settings)


@dataclass
class _EnvFile:
    """The variables of one `.env` file. One that seems to have lost its value by accident keeps the last."""

    path: Path
    content: Content
    kept: dict[str, str]  # as written, with their references to each other
    written: dict[str, str]  # what a restart would read
    errors: dict[str, str] = field(default_factory=dict)  # by variable, or by "" for the whole file

    def take(self, content: Content) -> None:
        """Takes the file's new content, as far as that is whole."""
        from dotenv.parser import parse_stream

        self.content = content
        try:
            text = _as_text(content, "utf-8-sig")
        except ValueError as why:
            is_unused = content == _MISSING and not self.kept
            self.errors = {} if is_unused else {"": f"{self.path} {why}"}
            return
        if not text.strip():
            self.errors = {"": f"{self.path} is empty"} if any(self.kept.values()) else {}
            return
        lines = list(parse_stream(io.StringIO(text)))
        found = {line.key: line.value or "" for line in lines if line.key and "=" not in line.key}
        had = [name for name, value in self.kept.items() if value]
        # A script that fails to fetch a secret leaves its line blank.
        self.errors = {name: f"{self.path} leaves {name} blank" for name in had if found.get(name) == ""}
        if gone := [name for name in had if name not in found]:
            last = lines[-1].key
            if any(line.error for line in lines):
                self.errors |= dict.fromkeys(gone, f"{self.path} has a line that can't be read")
            elif last and not text.endswith("\n") and found.get(last) != self.kept.get(last):
                cut = f"{self.path} seems to be cut off, as its last line has no end"
                self.errors |= dict.fromkeys([*gone, last], cut)
        self.written = found
        taken = {name: value for name, value in found.items() if name not in self.errors}
        self.kept = {name: value for name, value in self.kept.items() if name in self.errors} | taken


class FileEnvironment(Environment):
    """The process's variables, over those of the `.env` files, and the files that settings name."""

    def __init__(self, settings: Settings) -> None:
        self._process = {name: value for name, value in os.environ.items() if _exported.get(name) != value}
        followed = settings.follow.get_secret_value().removeprefix("file://") if settings.follow else settings.dir
        self._in_git = [os.path.realpath(settings.dir), os.path.realpath(followed)]  # A URL is no file's folder.
        self._settle_seconds = _SETTLE_FACTOR * settings.settle_seconds
        self._env_files = [_first_read(path) for path in _env_paths(settings)]
        self._is_exporting = _env_paths(settings) in _exporting
        self._contents: dict[str, Content] = {}  # of each `file:PATH`
        self._reading = threading.Lock()
        super().__init__(self._merged(file.kept for file in self._env_files))
        self._first_settings, self._given = settings_among(self.variables), settings.given
        self._export(self.variables)

    def read_files(self, names: Iterable[str]) -> None:
        if new := [name for name in names if name not in self._contents]:
            found = {name: self._read_secret(name) for name in new}
            with self._reading:
                self._take({name: content for name, content in found.items() if name not in self._contents})

    def refresh(self) -> None:
        if not self._reading.acquire(timeout=_PATIENCE_SECONDS):
            return
        try:
            known = self._contents | {str(file.path): file.content for file in self._env_files}
            if (now := self._read_all()) != known:
                self._take({name: content for name, content in self._settled(now).items() if content != known[name]})
                self.version += 1
        finally:
            self._reading.release()

    def _settled(self, now: dict[str, Content]) -> dict[str, Content]:
        """The files that hold still. All get some time to, since a key and its address may change together."""
        for _ in range(_SETTLE_TRIES):
            time.sleep(self._settle_seconds)
            before, now = now, self._read_all()
            if before == now:
                break
        return {name: content for name, content in now.items() if content == before[name]}

    def _read_all(self) -> dict[str, Content]:
        secrets = {name: self._read_secret(name) for name in self._contents}
        return secrets | {str(file.path): _read(file.path) for file in self._env_files}

    def _read_secret(self, name: str) -> Content:
        path = Path(shown_name(name))
        # Each folder on the way counts, since a link in a followed repository could lead anywhere.
        way = [Path(os.path.realpath(each)) for each in (path, *path.parents)]
        if any(each.is_relative_to(folder) for each in way for folder in self._in_git):
            return "lies in the agents directory, whose files go into git"
        return _read(path)

    def _take(self, changed: Mapping[str, Content]) -> None:
        files, errors = dict(self.files), dict[str, str]()
        for file in self._env_files:
            if str(file.path) in changed:
                file.take(changed[str(file.path)])
            errors |= {name: why for name, why in file.errors.items() if name not in self._process}
        contents = self._contents | {name: content for name, content in changed.items() if name.startswith(FILE_PREFIX)}
        for name, content in contents.items():
            try:
                files[name] = _as_secret(content)
            except ValueError as why:
                if name in files or content != _MISSING:  # One that has a default need never be there.
                    errors[name] = f"the file {shown_name(name)} {why}"
        first, now = self._first_settings, settings_among(self._merged(file.written for file in self._env_files))
        changed_settings = [name for name in first | now if first.get(name) != now.get(name)]
        self.changed_settings = [f"AGENTSD_{name.upper()}" for name in changed_settings if name not in self._given]
        self.errors = errors
        variables = self._merged(file.kept for file in self._env_files)
        self._export(variables)
        self.update(variables, files)
        self._contents = contents

    def _merged(self, files: Iterable[Mapping[str, str]]) -> dict[str, str]:
        """The process's variables over those of the files, of which the later wins, with their references filled in."""
        merged = dict(self._process)
        for file in filter(None, reversed(list(files))):
            from dotenv.variables import parse_variables

            for name, text in file.items():
                merged.setdefault(name, "".join(part.resolve(merged) for part in parse_variables(text)))
        return merged

    def _export(self, variables: Mapping[str, str]) -> None:
        if not self._is_exporting:
            return
        for name in self.variables.keys() - variables.keys():
            if _exported.pop(name, None) is not None:
                os.environ.pop(name, None)
        for name, value in variables.items():
            if name not in self._process and os.environ.get(name) != value:
                os.environ[name] = _exported[name] = value


def _env_paths(settings: Settings) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(path.absolute() for path in settings.env_files))


def _first_read(path: Path) -> _EnvFile:
    content = _read(path)  # It comes first, so that a change in between is noticed.
    found = {name: value or "" for name, value in read_env_file(path, interpolate=False).items() if "=" not in name}
    return _EnvFile(path, content, found, found)


def _read(path: Path) -> Content:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # To open a pipe would wait for its writer.
            return "is not a regular file"
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return _MISSING
    except OSError as error:
        return f"can't be read: {error.strerror}"
    return data if len(data) <= _MOST_BYTES else f"is larger than the limit of {_MOST_BYTES:,} bytes"


def _as_text(content: Content, encoding: str | None = None) -> str:
    """A file's text, with Unix line ends. Raises `ValueError`, whose words quote none of it."""
    if isinstance(content, str):
        raise ValueError(content)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding or json.detect_encoding(content)).read()
    except UnicodeError:
        raise ValueError("is not UTF-8 text") from None
    if "\0" in text:
        raise ValueError("is not UTF-8 text")
    return text


def _as_secret(content: Content) -> str:
    if value := _as_text(content).strip():
        return value
    raise ValueError("is empty")
