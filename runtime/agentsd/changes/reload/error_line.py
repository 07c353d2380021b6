"""Quotes the line of a file that was rejected."""

from agentsd.changes.planners.uncommitted import may_be_secret
from agentsd.config.yaml_text.document import decode
from agentsd.errors import ConfigError
from agentsd.history.sources.source import Source
from agentsd_watcher import FileSnapshot


def quoted_line(source: Source, snapshot: FileSnapshot, error: ConfigError) -> str | None:
    """The line that an error points to. A file that may hold a secret anywhere is not quoted."""
    data = snapshot.seen.get(error.file)
    if not isinstance(data, bytes) or not error.line or may_be_secret(source, error.file, data):
        return None
    return "".join(decode(error.file, data).split("\n")[error.line - 1 : error.line])[:400] or None
