"""Parses pip's requirements format. What points outside the commit is refused."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from agentsd.config import layout
from agentsd.config.agent_files import AgentFiles
from agentsd.config.requirements.lines import OURSELVES, Kind, Line, refuse_written_credentials
from agentsd.config.variables import Setting, without_url_credentials
from agentsd.config.yaml_text.document import decode
from agentsd.errors import ConfigError, FieldError

Place = tuple[str, int]

_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_ADDRESSES = ("--index-url", "--extra-index-url", "--find-links")
_WITH_VALUE = (*_ADDRESSES, "--requirement", "--constraint", "--trusted-host", "--only-binary", "--no-binary")
_FLAGS = ("--no-index", "--pre", "--require-hashes", "--prefer-binary")
_REMOTE = re.compile(r"(git\+)?(https?|ssh)://|\$\{")
_HASH = re.compile(r"\s+--hash[=\s]\s*(\w+:[0-9a-fA-F]+)(?=\s|$)")
_FIXED_URL = re.compile(r"@[0-9a-f]{40}(#|$)|#sha\d+=|\.whl$")
_OUTSIDE = "is not in the commit; name a package of an index, a URL, or a wheel in the agents directory"
_MOST_INCLUDES = 20  # deep


def read_text_file(files: AgentFiles, path: str, kind: Kind = "package", within: tuple[str, ...] = ()) -> list[Line]:
    """The lines of a requirements file, and of those that it includes. Raises `ConfigError`."""
    text = decode(path, files.read(path) or b"")
    refuse_written_credentials(path, text)
    found: list[Line] = []
    for number, written in _logical_lines(text):
        at = path, number
        if not written.startswith("-"):
            is_wheel = written.endswith(".whl") and "://" not in written and "@" not in written
            found.append(_wheel(files, written, at) if is_wheel and kind == "package" else package(written, at, kind))
            continue
        for name, value in _options(written, at):
            if name not in ("--requirement", "--constraint"):
                found.append(Line("option", f"{name} {value}".strip(), at, name))
                continue
            included = _path_beside(files, value, at)
            if included in (*within, path) or len(within) >= _MOST_INCLUDES:
                raise ConfigError(*at, f"{included} includes itself, or lies more than {_MOST_INCLUDES} includes deep")
            found += _included(files, included, "constraint" if name == "--constraint" else kind, (*within, path))
    return list(dict.fromkeys(found))


def _included(files: AgentFiles, path: str, kind: Kind, within: tuple[str, ...]) -> list[Line]:
    if kind == "package" and posixpath.basename(path) == "pyproject.toml":
        from agentsd.config.requirements.pyproject import read_pyproject  # It imports this module.

        return read_pyproject(files, path)
    return read_text_file(files, path, kind, within)


@lru_cache(4096)
def package(written: str, at: Place, kind: Kind = "package") -> Line:
    """Parses one requirement, such as `httpx[http2]==0.28.1`, with any hashes. Raises `ConfigError`."""
    hashes, text = tuple(sorted({each.lower() for each in _HASH.findall(written)})), _HASH.sub("", written)
    _check_variables(text, at)
    if _REMOTE.match(text):
        if not (egg := re.search(r"[#&]egg=([\w.-]+)", text)):
            raise ConfigError(*at, "a URL needs its package's name: write `NAME @ URL`")
        text = f"{egg[1]} @ {text}"
    if re.match(r"[.~/\\]|file:|[\w.-]+[/\\]|\w:[/\\]|\S+\.(whl|zip|tar\.gz)$", text) and "@" not in text:
        raise ConfigError(*at, f"{text} {_OUTSIDE}")
    try:
        parsed = Requirement(text)
    except InvalidRequirement as error:
        cause = str(error).partition("\n")[0]
        raise ConfigError(*at, f"{text[:100]} is not a requirement such as `httpx==0.28.1`: {cause}") from None
    name = parsed.name = canonicalize_name(parsed.name)
    if parsed.url and not _REMOTE.match(parsed.url) and name != OURSELVES:
        raise ConfigError(*at, f"{name} @ {parsed.url} {_OUTSIDE}")
    if parsed.url:
        version, is_pinned = without_url_credentials(parsed.url), bool(hashes or _FIXED_URL.search(parsed.url))
    else:
        exact = [each.version for each in parsed.specifier if each.operator in ("==", "===") and "*" not in str(each)]
        version, is_pinned = exact[0] if exact else str(parsed.specifier) or "(any)", bool(exact)
    return Line(kind, str(parsed), at, name, version, is_pinned, hashes)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that says something, with the number at which it begins. A backslash at its end continues it."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        said = re.sub(r"(^|\s)#.*", "", line).rstrip()
        parts.append(said.removesuffix("\\"))
        if not said.endswith("\\"):
            if joined := " ".join("".join(parts).split()):
                yield number - len(parts) + 1, joined
            parts = []


def _options(written: str, at: Place) -> Iterator[tuple[str, str]]:
    """The long name and the value of each option on a line."""
    _check_variables(written, at)
    try:
        words = iter(shlex.split(written.replace("\\", "/")))
    except ValueError:
        raise ConfigError(*at, "a quote is not closed") from None
    for word in words:
        name, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
        name = _SHORT.get(name, name)
        if name == "--editable":
            raise ConfigError(*at, f"an editable install (-e) {_OUTSIDE}")
        if name not in (*_WITH_VALUE, *_FLAGS):
            raise ConfigError(*at, f"the option {word.partition('=')[0][:40]} is not supported")
        if name in _WITH_VALUE and not (value := value or next(words, "")):
            raise ConfigError(*at, f"{name} needs a value")
        if name in _ADDRESSES and not _REMOTE.match(value):
            raise ConfigError(*at, f"{name} {value} {_OUTSIDE}")
        yield name, value


def _wheel(files: AgentFiles, written: str, at: Place) -> Line:
    path = _path_beside(files, written, at)
    file = posixpath.basename(path)
    try:
        name, version, *_ = parse_wheel_filename(file)
    except InvalidWheelFilename as error:
        raise ConfigError(*at, str(error)) from None
    return replace(package(f"{name}=={version}", at), text=file, wheel=files.read(path))


def _path_beside(files: AgentFiles, written: str, at: Place) -> str:
    """The path of a file that a line names, from the folder of that line's own file."""
    if "://" in written or "${" in written:
        raise ConfigError(*at, "an included file must lie in the agents directory, so that it is in the commit")
    try:
        path = layout.referred_path(written, posixpath.join(posixpath.dirname(at[0]), written))
    except FieldError as error:
        raise ConfigError(*at, str(error)) from None
    if files.read(path) is None:
        raise ConfigError(*at, f"{path} does not exist")
    return path


def _check_variables(text: str, at: Place) -> None:
    try:
        Setting(("requirements",), text).check()
    except FieldError as error:
        raise ConfigError(*at, str(error)) from None
