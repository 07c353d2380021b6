"""Opens the source that the settings name."""

import os
from pathlib import Path

from agentsd.config.agent_files import LARGE_FILES
from agentsd.config.cases.formats import READERS
from agentsd.config.cases.reading import MOST_BYTES
from agentsd.config.loader import Loader
from agentsd.config.overlay import digest
from agentsd.config.variables import Setting
from agentsd.config.yaml_text.document import Limits
from agentsd.documents.limits import MOST_BYTES as MOST_DOCUMENT_BYTES
from agentsd.documents.reader import SUFFIXES
from agentsd.errors import NotFound
from agentsd.history.sources.remote import RemoteSource
from agentsd.history.sources.source import Source
from agentsd.history.sources.variable_files import FileEnvironment
from agentsd.history.sources.work_tree import WorkTreeSource
from agentsd.settings import Settings
from agentsd_watcher import Folder, Location


def open_folder(settings: Settings) -> Folder:
    """The agents directory. Raises `NotFound`."""
    if not settings.dir.is_dir():
        if settings.dir.absolute().parent.name == settings.dir.name:
            raise NotFound(f"you are inside {settings.dir.name}; go up a folder, or add `--dir .`")
        if settings.dir.name == "agents.d" and (settings.dir.parent / "langgraph.json").is_file():
            ways_on = "add `--dir .`, once `agentsd init --from langgraph.json` has made its agents"
            raise NotFound(f"there is no directory {settings.dir}, but a LangGraph project; {ways_on}")
        raise NotFound(f"there is no directory {settings.dir}; make one with `agentsd init`, or name it with --dir")
    return folder_at(settings.agents_dir, settings)


def folder_at(path: Path, settings: Settings) -> Folder:
    """A directory, with the limits on its files' sizes."""
    larger = dict.fromkeys(LARGE_FILES, max(settings.max_agent_bytes, settings.max_file_bytes))
    # Only the loader knows which of these hold cases, and it keeps the others to the usual limit.
    larger |= dict.fromkeys([*READERS, *map(str.upper, READERS)], max(MOST_BYTES, settings.max_file_bytes))
    larger |= dict.fromkeys(SUFFIXES, max(MOST_DOCUMENT_BYTES, settings.max_file_bytes))
    return Folder(path, settings.max_file_bytes, larger)


def make_loader(settings: Settings) -> Loader:
    """A loader that knows the environment, and the daemon's own secrets."""
    environment = FileEnvironment(settings)
    tokens = (settings.token, settings.chat_token, settings.metrics_token, settings.git_hook_secret)
    environment.conceal(token.get_secret_value() for token in (*tokens, settings.oidc_client_secret) if token)
    for url in (each.get_secret_value() for each in (settings.follow, settings.database_url) if each):
        environment.conceal(Setting((), url).credentials if url.startswith(("http", "postgres")) else ())
    limits = Limits(settings.max_file_bytes, settings.max_nesting, settings.max_agent_files, settings.max_agent_bytes)
    return Loader(limits, environment, settings.env)


def state_dir(settings: Settings, location: Location) -> Path:
    """Where the database and the token lie."""
    if settings.state_dir:
        return settings.state_dir.resolve()
    if not settings.follow:
        return location.private_dir
    # The clone is disposable, and the conversations are not.
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return home / "agentsd" / f"{location.root.name}-{digest(str(location.directory))}"


def open_source(settings: Settings, location: Location) -> Source:
    """The source of an agents directory: its work tree, or with `--follow` the remote."""
    kind = RemoteSource if settings.follow else WorkTreeSource
    return kind(settings, location, open_folder(settings), make_loader(settings), state_dir(settings, location))
