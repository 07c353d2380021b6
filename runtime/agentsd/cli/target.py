"""`Target`: what a command acts on, which is the daemon at `--url` or `AGENTSD_URL`, or else the agents directory."""

import os
import re
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import typer

from agentsd.app.offline import Offline
from agentsd.cli.client import Client, agent_path
from agentsd.cli.output import warn
from agentsd.errors import InvalidInput
from agentsd.settings import Settings, read_env_file

_URL, _TOKEN = "AGENTSD_URL", "AGENTSD_TOKEN"
_WITHOUT_URL = f"to work on a directory here, put `{_URL}=` before the command"


class Target:
    """A command's daemon or directory. With a URL there is no way to the directory, so none is taken by mistake."""

    def __init__(self, directory: Path | None, url: str | None, env: str | None = None) -> None:
        self._settings = Settings.load(dir=directory, env=env)
        self.remote = remote_client(self._settings, url)
        if self.remote and (directory or env):
            flag, way_out = "--dir" if directory else "--env", "leave one out" if url else _WITHOUT_URL
            raise InvalidInput(f"{flag} is for a directory, and {'--url' if url else _URL} names a daemon; {way_out}")

    @cached_property
    def offline(self) -> Offline:
        """The directory, for a command that has found no daemon to ask."""
        if self.remote:
            raise InvalidInput(f"this can't be done through the daemon at {self.remote.url}")
        return Offline(self._settings)

    def client(self) -> Client | None:
        """A client for the daemon at the URL, or else for the directory's if one runs."""
        return self.remote or Client.find(self.offline)

    def require(self, agent: str) -> None:
        """Raises `NotFound` unless there is such an agent."""
        if self.remote:
            self.remote.get(agent_path(agent))
        else:
            self.offline.require(agent)


def group_target(context: typer.Context, directory: Path | None, url: str | None) -> Target:
    """The target of a subcommand, whose flags may also stand before its name. Its group has put those in `obj`."""
    outer_directory, outer_url = context.obj
    return Target(directory or outer_directory, outer_url if url is None else url)


def remote_client(settings: Settings, url: str | None) -> Client | None:
    """A client for `--url` or else `AGENTSD_URL`, if either is set. It never reads a daemon's token file."""
    name, url = ("--url", url) if url is not None else (_URL, _configured_url(settings))
    if url is None:
        return None
    if not _is_address(url):  # It is not quoted, since it may hold a password.
        raise InvalidInput(
            f"{name} takes an http:// or https:// address without a password, ? or #, as in https://agents.example.com"
        )
    return Client(url.rstrip("/"), _token_for_remote(settings, url), is_remote=True)


def refuse_url(command: str, directory: Path | None) -> None:
    """Stops a command that can only work on a directory's own files, if a daemon elsewhere may be meant."""
    if _configured_url(Settings.load(dir=directory)):
        raise InvalidInput(f"`{command}` works on files and can't use the daemon that {_URL} names; {_WITHOUT_URL}")


def note_url_unused(command: str, settings: Settings) -> None:
    """Says that a command which only reads a checkout has not asked the daemon that `AGENTSD_URL` names."""
    if _configured_url(settings):
        warn(f"note: `{command}` reads the files in {settings.dir}, and does not ask the daemon that {_URL} names")


def _configured_url(settings: Settings) -> str | None:
    """`AGENTSD_URL`, from the environment or a `.env`. An empty one in the environment sets a file's aside."""
    found = [os.environ.get(_URL), *(read_env_file(file).get(_URL) for file in reversed(settings.env_files))]
    return next((each.strip() for each in found if each is not None), "") or None


def _token_for_remote(settings: Settings, url: str) -> str:
    """`AGENTSD_TOKEN`, unless it is the one that the agents directory's `.env` has for the daemon here."""
    token = settings.token.get_secret_value() if settings.token else ""
    own = read_env_file(settings.dir / ".env") if settings.dir / ".env" in settings.env_files else {}
    is_for_the_local_daemon = token == own.get(_TOKEN) and url != own.get(_URL) and not os.environ.get(_TOKEN)
    if not token or is_for_the_local_daemon:
        why = f" (that in {settings.dir / '.env'} is for the daemon here)" if token else ""
        raise InvalidInput(f"the daemon at {url} needs a token; set {_TOKEN} to one of its own{why}")
    if not token.isprintable():
        raise InvalidInput(f"{_TOKEN} has a line break or a control character in it")
    return token


def _is_address(url: str) -> bool:
    try:
        place = urlsplit(url)
        has_host = bool(place.hostname and place.hostname.encode("idna")) and place.port != 0
    except ValueError:
        return False
    is_plain = place.path.isascii() and "@" not in place.netloc and not re.search(r"[\s?#]", url)
    return place.scheme in ("http", "https") and has_host and is_plain and url.isprintable()
