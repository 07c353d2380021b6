"""The operator's token: the one that was given, or else one that is kept in the state directory."""

import secrets
from pathlib import Path

from agentsd.errors import Unavailable
from agentsd.settings import Settings


def operator_token(settings: Settings, state_dir: Path, *, create: bool = False) -> str:
    if settings.token:
        return settings.token.get_secret_value()
    file = state_dir / "token"
    token = file.read_text().strip() if file.exists() else ""
    if not token and not create:
        raise Unavailable("the daemon was started with AGENTSD_TOKEN; set it here too")
    if not token:
        token = secrets.token_urlsafe(32)
        file.touch(0o600)
        file.write_text(f"{token}\n")
    return token
