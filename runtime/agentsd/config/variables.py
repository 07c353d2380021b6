"""`${VAR}` in connection settings, and the secrets that it brings in."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from agentsd.errors import FieldError

LONGEST_LITERAL = 15
_SHORTEST_SECRET = 8  # Shorter values occur in ordinary text by chance.
_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^{}]*))?\}")
_CREDENTIAL_NAME = re.compile(
    r"(^|[_-])(api_?key|key|token|secret|passw(or)?d|pass|pat|credentials?|authorization|auth|cookie)$", re.IGNORECASE
)
_AUTH_SCHEME = re.compile(r"^(bearer|basic|token) ", re.IGNORECASE)
_URL_USER = re.compile(r"://(?:[^/@:\s]{0,256}:)?([^/@\s]{1,2048})@")
_URL_PARAMETER = re.compile(r"[?&]([\w-]+)=([^&#\s]+)")
_ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]+)[\"']?[ \t]*[:=][ \t]*[\"']?((?:\w{5,6} )?[^\s\"',]{1,200})")


def is_credential_name(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name))


@dataclass(frozen=True)
class Setting:
    path: tuple[str | int, ...]
    text: str
    credential: bool = False

    @property
    def credentials(self) -> list[str]:
        """The parts that are secret: all of a credential field, or a URL's password and key parameters."""
        if self.credential:
            return [_AUTH_SCHEME.sub("", self.text)]
        parameters = [value for name, value in _URL_PARAMETER.findall(self.text) if is_credential_name(name)]
        return [*_URL_USER.findall(self.text), *parameters]

    def check(self) -> None:
        if "${" in _REFERENCE.sub("", self.text):
            raise self.error("a variable is written ${NAME} or ${NAME:-default}")
        if any(_is_long_literal(part) for part in self.credentials):
            raise self.error("this looks like a secret, and the file goes into git; write ${VAR} and set that variable")

    def error(self, message: str) -> FieldError:
        return FieldError(self.path, f"{'.'.join(map(str, self.path))}: {message}")


def _is_long_literal(text: str) -> bool:
    return len(_REFERENCE.sub(lambda found: found[2] or "", text)) > LONGEST_LITERAL


def may_hold_credential(text: str) -> bool:
    """For text that does not parse, so that its fields are unknown."""
    assigned = (_AUTH_SCHEME.sub("", value) for name, value in _ASSIGNMENT.findall(text) if is_credential_name(name))
    return any(_is_long_literal(value) for value in (*assigned, *Setting((), text).credentials))


class Environment:
    """The variables as they were at the start, and which of their values are secrets."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = dict(variables)
        self._secrets: tuple[str, ...] = ()
        # A variable such as SSH_KEY holds a file's path, which is no secret.
        self.conceal(v for name, v in variables.items() if is_credential_name(name) and not v.startswith(("/", "~")))

    def conceal(self, values: Iterable[str]) -> None:
        known = {*self._secrets, *(value.strip() for value in values if len(value.strip()) >= _SHORTEST_SECRET)}
        self._secrets = tuple(sorted(known, key=len, reverse=True))

    def learn(self, settings: Iterable[Setting]) -> None:
        """A variable that a credential field names is a secret, whatever it is called."""
        parts = (part for setting in settings for part in setting.credentials)
        self.conceal(self.variables.get(name, "") for part in parts for name, _ in _REFERENCE.findall(part))

    def unset(self, text: str) -> list[str]:
        return [found[1] for found in _REFERENCE.finditer(text) if found[2] is None and found[1] not in self.variables]

    def expand(self, text: str) -> str:
        """As in a shell, the default also stands in for a variable that is empty."""
        return _REFERENCE.sub(lambda found: self.variables.get(found[1]) or found[2] or "", text)

    def find_secret(self, text: str) -> int | None:
        """The position of a known secret in `text`."""
        return next((text.index(secret) for secret in self._secrets if secret in text), None)

    def scrub(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text
