"""`Owner`: whose a conversation is."""

from typing import NamedTuple


class Owner(NamedTuple):
    """Whose a conversation is: one user's, shared by several, or nobody's."""

    user: str | None = None  # empty if it was begun without a user on an agent that has `users`
    is_shared: bool = False

    @property
    def is_somebody(self) -> bool:
        """True if the conversation is a user's, or shared."""
        return bool(self.user or self.is_shared)


NOBODY = Owner()
