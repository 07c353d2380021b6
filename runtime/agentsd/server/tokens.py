"""The operator's token, given or kept in the state directory, and the expiring passes that a browser uses instead."""

import hmac
import re
import secrets
import time
from pathlib import Path
from typing import Literal

from agentsd.errors import Unavailable
from agentsd.settings import Settings

Purpose = Literal["link", "attempt", "session"]
PASS_SECONDS = {"link": 15 * 60, "attempt": 15 * 60, "session": 12 * 3600}
PASS = re.compile(r"([0-9]{1,12})\.[0-9a-f]{40}")


def operator_token(settings: Settings, state_dir: Path, *, create: bool = False) -> str:
    """The operator's token, from the settings or else the state directory. With `create`, a missing one is made."""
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


def issue_pass(token: str, purpose: Purpose, *, until: int | None = None) -> str:
    """A signed, expiring stand-in for the token. Nothing is stored: it outlives a restart, and dies with the token."""
    until = int(time.time()) + PASS_SECONDS[purpose] if until is None else until
    return f"{until}.{hmac.new(token.encode(), f'{purpose} {until}'.encode(), 'sha256').hexdigest()[:40]}"


def is_pass(given: str, token: str, purpose: Purpose) -> bool:
    """True if `given` is an unexpired pass for this token and purpose."""
    found = PASS.fullmatch(given)
    if found is None or int(found[1]) < time.time():
        return False
    return hmac.compare_digest(given, issue_pass(token, purpose, until=int(found[1])))


def sign_in_link(url: str, token: str) -> str:
    """A link that signs in to the console. It ends up in logs, so it has a pass, in a fragment that no proxy sees."""
    return f"{url}/#code={issue_pass(token, 'link')}"
