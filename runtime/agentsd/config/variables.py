"""Expands `${VAR}` and `${file:PATH}` in connection settings, and keeps track of which values are secrets."""

import json
import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any
from urllib.parse import quote, quote_plus

from agentsd.errors import FieldError

LONGEST_LITERAL = 15
FILE_PREFIX = "file:"
_GRACE_SECONDS = 300  # for which a sender may still prove itself with a value that was replaced
SHORTEST_SECRET = 8  # Shorter values occur in ordinary text by chance.
_MOST_CLEAN_FILES = 50_000
_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*|file:/[^{}\0\n]+?)(?::-([^{}]*))?\}")
_BRACELESS = re.compile(r"\$[A-Z_][A-Z0-9_]*")
_CREDENTIAL_NAME = re.compile(
    r"((^|[_-])((?<!cache_)key|pass|pat|auth)|api_?key|token|secret|passw(or)?d|credentials?|authorization|cookie)$",
    re.IGNORECASE,
)
# Under a name such as SSH_KEY or POSTGRES_PASSWORD, a file's path and a word such as "postgres" are no secrets.
_PATH_OR_WORD = re.compile(r"~?(/[\w.-]{1,24}){2,}|~/.*|[a-z]{1,10}")
_AUTH_SCHEME = re.compile(r"^(bearer|basic|token) ", re.IGNORECASE)
_FILE = r"\$\{file:[^{}]{1,1024}\}"  # Its slashes and its colon are none of a URL's own.
_URL_USER = re.compile(rf"://(?:(?:{_FILE}|[^/@:\s]){{0,256}}:)?((?:{_FILE}|[^/@\s]){{1,2048}})@")
_URL_PARAMETER = re.compile(rf"[?&]([\w-]+)=((?:{_FILE}|[^&#\s])+)")
# The value is only looked at, because it may hold the next key, as in `model: {api_key: ...}`.
_ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]+)[\"']?[ \t]*[:=\uff1a](?=[\s\"'|>-]{0,80}((?:\w{5,6} )?[^\s\"',]{1,200}))")
_LONG_WORD = re.compile(r"[A-Za-z0-9]{20,}")


def is_credential_name(name: str) -> bool:
    """True if the name of a key, header or variable suggests that its value is a secret."""
    return bool(_CREDENTIAL_NAME.search(name))


def without_url_credentials(text: str) -> str:
    """The text without the user, the password and the key parameters of the URLs in it."""
    return _URL_PARAMETER.sub(
        lambda found: "" if is_credential_name(found[1]) else found[0], _URL_USER.sub("://", text)
    )


def names_in(settings: Iterable["Setting"]) -> list[str]:
    """The variables, and each `file:PATH`, that the settings in use refer to."""
    return [name for setting in settings if setting.needed for name, _ in _REFERENCE.findall(setting.text)]


def shown_name(name: str) -> str:
    """A variable's name, or a file's path."""
    return name.removeprefix(FILE_PREFIX)


def without_references(text: str) -> str:
    """The text without its `${VAR}` and `${file:PATH}`."""
    return _REFERENCE.sub("", text)


def spellings(value: str) -> set[str]:
    """The forms in which tools and providers may quote a secret: as it is, and escaped for JSON, Python or a URL."""
    quoted = (json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value))
    in_urls = (encode(value, safe="", errors="replace") for encode in (quote, quote_plus))
    return {value, *(each[1:-1] for each in quoted), *in_urls}


@dataclass(frozen=True)
class Setting:
    """One configuration value in which `${VAR}` is expanded, with its key path."""

    path: tuple[str | int, ...]
    text: str
    credential: bool = False
    needed: bool = True

    @property
    def credentials(self) -> list[str]:
        """The parts that are secret: all of a credential field, or a URL's password and key parameters."""
        if self.credential:
            return [_AUTH_SCHEME.sub("", self.text)]
        parameters = [value for name, value in _URL_PARAMETER.findall(self.text) if is_credential_name(name)]
        return [*_URL_USER.findall(self.text), *parameters]

    def check(self) -> None:
        """Raises `FieldError` for curly quotes, a malformed variable, or a secret that is written out."""
        if self.text.startswith(("\u2018", "\u201c", "\u201e")) and "options" not in self.path[1:4]:
            raise self.error("curly quotes would be part of the value; use straight ones")
        if "${file:" in without_references(self.text):
            raise self.error("a file is written ${file:/its/absolute/path}, and lies outside the agents directory")
        if "${" in without_references(self.text) or _BRACELESS.fullmatch(_AUTH_SCHEME.sub("", self.text)):
            raise self.error("a variable is written ${NAME} or ${NAME:-default}")
        if any(_is_long_literal(part) for part in self.credentials):
            raise self.error("this looks like a secret, and the file goes into git; write ${VAR} and set that variable")

    def error(self, message: str) -> FieldError:
        """A `FieldError` about this setting."""
        return FieldError(self.path, f"{'.'.join(map(str, self.path))}: {message}")


def settings_in(path: tuple[str | int, ...], value: object) -> Iterator[Setting]:
    """Yields a `Setting` for each string in nested plain data."""
    if isinstance(value, str):
        yield Setting(path, value, is_credential_name(str(path[-1])))
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from settings_in((*path, key), item)


def _why_unset(name: str) -> str:
    if name.startswith(FILE_PREFIX):
        return f"the file {shown_name(name)} is missing"
    return f"the variable {name} is not set"


def _is_long_literal(text: str) -> bool:
    return len(_REFERENCE.sub(lambda found: found[2] or "", text)) > LONGEST_LITERAL


def may_hold_credential(text: str) -> bool:
    """True if raw text seems to hold a secret. For text that does not parse, whose fields are unknown or misspelt."""
    if not all(word.isalpha() for word in _LONG_WORD.findall(text)):
        return True
    found = _ASSIGNMENT.finditer(text)
    assigned = (_AUTH_SCHEME.sub("", each[2]) for each in found if is_credential_name(each[1]))
    return any(_is_long_literal(value) for value in chain(assigned, Setting((), text).credentials))


def as_searched(data: bytes) -> str:
    """Any file's bytes as text with Unix line ends, in which to look for secrets."""
    return data.decode(json.detect_encoding(data), "replace").replace("\r\n", "\n").replace("\r", "\n")


class Environment:
    """The values of variables and files, and which of them are secrets. This version reads no file.

    Its mappings are replaced whole, so a reader needs no lock.
    """

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = dict(variables)
        self.files: Mapping[str, str] = {}  # by `file:PATH`
        self.version = 0  # It rises whenever `refresh` finds that a file has changed.
        self.errors: Mapping[str, str] = {}  # by name: why it has no value, or an old one; by "" for a whole `.env`
        self.changed_settings: list[str] = []  # the `AGENTSD_*` variables that are not as at the start
        self._replaced: list[tuple[float, dict[str, str]]] = []  # old values, with the end of their grace
        self._deleted: dict[str, str] = {}  # No build can use these, but a revision that needs one still has it.
        self._credentials: frozenset[str] = frozenset()  # the names that credential fields use
        self._secrets: tuple[str, ...] = ()
        self._clean: dict[str, tuple[bytes, tuple[str, ...]]] = {}  # by path: its last bytes, and the secrets they lack
        self._lock = threading.RLock()  # Agents load side by side, and each may name secrets.
        self._conceal_among(variables)

    @property
    def secrets(self) -> tuple[str, ...]:
        """The known secrets, in each of their spellings."""
        return self._secrets

    def read_files(self, names: Iterable[str]) -> None:
        """Reads each `file:PATH` that is new, and has `refresh` read it from now on. Blocks."""

    def refresh(self) -> None:
        """Reads the files again, and takes what has changed once it holds still. Blocks."""

    def update(self, variables: Mapping[str, str], files: Mapping[str, str]) -> None:
        """Takes new values. They are known secrets before anyone can use them, and the old ones stay so."""
        with self._lock:
            old, new, now = {**self.variables, **self.files}, {**variables, **files}, time.monotonic()
            if old == new:
                return
            self._conceal_among(new)
            replaced = {name: value for name, value in old.items() if new.get(name) != value}
            self._replaced = [*(each for each in self._replaced if each[0] > now), (now + _GRACE_SECONDS, replaced)]
            self._deleted = {name: value for name, value in (self._deleted | old).items() if name not in new}
            self.variables, self.files = dict(variables), files

    def _conceal_among(self, values: Mapping[str, str]) -> None:
        self.conceal(values.get(name, "") for name in self._credentials)
        for name, value in values.items():
            parts = Setting((), value, is_credential_name(name)).credentials
            self.conceal(part for part in parts if not _PATH_OR_WORD.fullmatch(part))

    def conceal(self, values: Iterable[str]) -> None:
        """Registers values as secrets for `scrub` to remove. Very short ones are skipped."""
        bare = {_AUTH_SCHEME.sub("", value.strip()) for value in values}
        found = {each for value in bare if len(value) >= SHORTEST_SECRET for each in spellings(value)}
        with self._lock:
            if not found.issubset(self._secrets):
                self._secrets = tuple(sorted({*self._secrets, *found}, key=len, reverse=True))

    def learn(self, settings: Iterable[Setting]) -> None:
        """Reads the files that settings name, and registers as a secret whatever a credential field names. Blocks."""
        settings = list(settings)
        parts = (part for setting in settings for part in setting.credentials)
        names = {name for part in parts for name, _ in _REFERENCE.findall(part)}
        with self._lock:
            self._credentials |= names
            self.conceal(self.value(name) or "" for name in names)
        self.read_files(name for name in names_in(settings) if name.startswith(FILE_PREFIX))

    def value(self, name: str) -> str | None:
        """The value of a variable or a `file:PATH`, if it has one."""
        return (self.files if name.startswith(FILE_PREFIX) else self.variables).get(name)

    def missing(self, setting: Setting) -> list[str]:
        """A sentence for each variable or file that a setting needs, and that has no value."""
        names = self.unset(setting.text) if setting.needed else []
        return [self.errors.get(name) or _why_unset(name) for name in names]

    def unset(self, text: str) -> list[str]:
        """The variables and files in `text` that have no value and no default."""
        return [found[1] for found in _REFERENCE.finditer(text) if found[2] is None and self.value(found[1]) is None]

    def expand(self, text: str) -> str:
        """Fills in each `${VAR}`, `${file:PATH}` and `:-default`. As in a shell, an empty variable gets the default."""
        return self._expand(text, {})

    def recent_expansions(self, text: str) -> set[str]:
        """What `text` expands to now, and what it did before each change of the last minutes."""
        earlier = (values for until, values in self._replaced if until > time.monotonic())
        return {self._expand(text, values) for values in ({}, *earlier)}

    def _expand(self, text: str, instead: Mapping[str, str]) -> str:
        def filled(found: re.Match[str]) -> str:
            name, default = found.groups()
            return (
                instead.get(name) or self.value(name) or (self._deleted.get(name, "") if default is None else default)
            )

        return _REFERENCE.sub(filled, text)

    def expand_within(self, value: Any) -> Any:
        """Expands the variables in every string of nested plain data."""
        if isinstance(value, dict):
            return {key: self.expand_within(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.expand_within(item) for item in value]
        return self.expand(value) if isinstance(value, str) else value

    def holder(self, text: str) -> str | None:
        """The variable or file that a secret in `text` comes from."""
        secrets = [secret for secret in self._secrets if secret in text]
        values = {**self.variables, **self.files}.items()
        return next((shown_name(name) for name, value in values if any(each in value for each in secrets)), None)

    def find_secret(self, text: str) -> int | None:
        """The position of a known secret in `text`."""
        return next((text.index(secret) for secret in self._secrets if secret in text), None)

    def line_with_secret(self, path: str, data: bytes) -> int | None:
        """The line of a file that has a known secret. A file is searched again only if it or the secrets are new."""
        secrets = self._secrets
        if not secrets or self._clean.get(path) == (data, secrets):
            return None
        text = as_searched(data)
        if (position := self.find_secret(text)) is not None:
            return text.count("\n", 0, position) + 1
        if len(self._clean) >= _MOST_CLEAN_FILES:
            self._clean.clear()
        self._clean[path] = data, secrets
        return None

    def scrub(self, text: str) -> str:
        """The text with each known secret replaced by `[secret]`."""
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text
