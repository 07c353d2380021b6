"""`Turn`: a request that is being answered, with what the runner has decided about it."""

from dataclasses import dataclass

from agentsd.conversation.events import TurnEvents
from agentsd.conversation.request import Origin, TurnRequest
from agentsd.conversation.user import User


@dataclass(eq=False)
class Turn:
    """The state of one turn. Only the stages of `turns/pipeline.py` change it."""

    request: TurnRequest  # A retry gets the id and the key of the attempt that it takes up.
    events: TurnEvents | None = None  # None if the caller wants only the reply
    is_resumed: bool = False  # A cluster has begun it before, and it is one run however often it is taken up.
    is_shared: bool = False  # Several users speak in its conversation.
    redoes: bool = False  # It, or the turn that it is a delegate's for, takes the place of one that was answered.
    is_notice: bool = False  # It is a delegate's, for a turn that tells of a decided call.
    is_handed_off: bool = False  # A person has its conversation, so the model is not called.
    candidate_of: str | None = None  # the rollout in which it is on the candidate's side

    @property
    def id(self) -> str:
        """The id that its messages are stored with."""
        return self.request.id

    @property
    def conversation(self) -> str | None:
        """The name of its conversation in the store. None if nothing is stored."""
        return self.request.conversation

    @property
    def origin(self) -> Origin:
        """Who asks, which decides what the turn may do."""
        return self.request.origin

    @property
    def user(self) -> User | None:
        """The end user for whom it runs."""
        return self.request.user

    @property
    def owner(self) -> str | None:
        """The id of the user whose data its messages are."""
        return self.user.id if self.user else None

    @property
    def is_from_user(self) -> bool:
        """True if a user has written its message just now."""
        return self.request.is_from_user and not self.is_notice

    @property
    def faces_users(self) -> bool:
        """True if it is a user's turn, or users read its conversation."""
        return bool(self.user or self.is_shared)

    @property
    def is_visitors(self) -> bool:
        """True if it comes from outside the team that runs the agent, or is read there."""
        return self.origin is Origin.CHAT or self.faces_users
