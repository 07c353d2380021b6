"""`SlackThread`: a thread in Slack, and the name of its conversation."""

import re
from typing import NamedTuple, Self

_NAME = re.compile(r"slack:([^:]+):([A-Z0-9]+):(\d+\.\d+)")


class SlackThread(NamedTuple):
    """A thread, as one Slack trigger knows it."""

    trigger: str
    channel: str
    ts: str  # of its first message

    @classmethod
    def of(cls, conversation: str | None) -> Self | None:
        """The thread whose conversation has this name, if any."""
        return cls(*found.groups()) if (found := _NAME.fullmatch(conversation or "")) else None

    @property
    def conversation(self) -> str:
        """Its name lies outside the chat token's namespace, so that token can't join it."""
        return f"slack:{self.trigger}:{self.channel}:{self.ts}"

    @property
    def is_direct(self) -> bool:
        """True in a direct message, where only one person speaks."""
        return self.channel.startswith("D")
