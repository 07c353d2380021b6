"""Whose a conversation is, and who may speak in it."""

from dataclasses import replace

from agentsd.agent.turn import CHAT_PREFIX, Origin, Turn
from agentsd.config.schema import ProcessConfig
from agentsd.errors import InvalidInput, NotFound
from agentsd.store.conversations import Conversations


async def admit_user(
    conversations: Conversations, agent: str, config: ProcessConfig, turn: Turn
) -> tuple[Turn, str | None]:
    """The turn, marked if it is a user's, and the `user` column of its conversation.

    Raises `InvalidInput` without a user that is required, and `NotFound` for someone else's conversation.
    """
    if config.users and config.users.required and turn.user is None and not (turn.is_from_runtime or turn.call):
        raise InvalidInput(f"{agent} needs to know its user; send `user` or X-User-Id")
    has_users, speaker = config.has_users or turn.is_owned, turn.user.id if turn.user else ""
    exists, owner = await conversations.owner(agent, turn.conversation) if turn.conversation else (False, None)
    if not exists:
        owner = speaker if has_users else None
    elif owner is not None:
        if owner != speaker:
            raise _not_found(agent, turn)
    elif has_users and (turn.user or turn.origin is Origin.CHAT) and not (turn.call or turn.depth):
        raise _not_found(agent, turn)  # It is from before the agent had users, and so the operator's alone.
    return replace(turn, is_owned=bool(owner)), owner


def _not_found(agent: str, turn: Turn) -> NotFound:
    name = (turn.conversation or "").removeprefix(CHAT_PREFIX)
    advice = "begin one under another id, with `chat -c` or X-Conversation-Id"
    return NotFound(f"{agent} has no conversation {name!r} for this user; {advice}")
