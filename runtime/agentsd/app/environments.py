"""Which of the agents' `environments` applies. Every function blocks.

A directory remembers the one that it last ran in. Otherwise a command without `--env` would judge the overlays by
other base values than the daemon did, and drop them.
"""

from collections.abc import Callable, Iterable

from agentsd.config import layout
from agentsd.config.agent_files import Read
from agentsd.config.loader import Loader
from agentsd.errors import ConfigError, InvalidInput
from agentsd.util.text import did_you_mean
from agentsd_watcher import FileReading, Location


def remember_env(location: Location, env: str | None) -> None:
    """Notes the environment that agents now run in."""
    file = location.private_dir / "env"
    if env:
        file.write_text(env)
    else:
        file.unlink(missing_ok=True)


def remembered_env(location: Location) -> str | None:
    """The environment that agents last ran in here."""
    file = location.private_dir / "env"
    return file.read_text() if file.exists() else None


def require_known_env(loader: Loader, names: Iterable[str], reader: Callable[[str], Read]) -> None:
    """Refuses an environment that no agent defines: with a misspelt one, all would run on their defaults."""
    if (env := loader.env) is None:
        return
    known: set[str] = set()
    for name in layout.agent_names(names):
        files = FileReading(reader(name))
        try:
            known.update(loader.environments(name, files.read))
        except ConfigError:  # A broken file must not keep its last good revision from serving.
            texts = [data for data in files.seen.values() if isinstance(data, bytes)]
            known.update([env] if any(f"{env}:".encode() in text for text in texts) else [])
        if env in known:
            return
    hint = did_you_mean(env, known) or (f"; there are {', '.join(sorted(known))}" if known else "")
    raise InvalidInput(f"no agent has an environment {env[:100]!r}{hint}")
