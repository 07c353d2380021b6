"""Whose a conversation is, and who may speak in it. Every turn is admitted here."""

from dataclasses import replace

from agentsd.config.schema import ProcessConfig
from agentsd.conversation.request import Origin, given_id
from agentsd.conversation.slack_thread import SlackThread
from agentsd.conversation.turn import Turn
from agentsd.conversation.user import User
from agentsd.errors import InvalidInput, NotFound, Unavailable
from agentsd.registry.handle import AgentHandle
from agentsd.store.conversations.delegate_links import row_of_caller
from agentsd.store.conversations.owner import NOBODY, Owner
from agentsd.store.erasure.recent import fence_erasure
from agentsd.store.store import Store
from agentsd.telemetry.events import OWNER


async def admit(store: Store, handle: AgentHandle, turn: Turn) -> Owner:
    """Lets a turn into its conversation, and returns whose that is once the turn has spoken in it.

    Raises `InvalidInput` without a user that is required, and `NotFound` for someone else's conversation.
    """
    config = handle.serving().config  # Who may speak is a rule, and so the newest commit's.
    owner = await _owner_after(store, handle.name, config, turn)
    turn.is_shared = owner.is_shared
    if owner.user and not turn.user:
        turn.request = replace(turn.request, user=User(owner.user))
    OWNER.set(turn.owner)
    turn.is_handed_off = bool(turn.conversation and await store.handoffs.get(handle.name, turn.conversation))
    if turn.is_handed_off and turn.request.is_from_runtime:
        raise Unavailable("a person has this conversation, so its trigger waits")
    if turn.owner:
        await fence_erasure(store.database, turn.owner, turn.request.asked)
    return owner


async def _owner_after(store: Store, agent: str, config: ProcessConfig, turn: Turn) -> Owner:
    if (
        config.users
        and config.users.required
        and turn.user is None
        and not (turn.request.is_from_runtime or turn.request.call)
    ):
        raise InvalidInput(f"{agent} needs to know its user; send `user` or X-User-Id")
    if turn.conversation is None:
        return NOBODY

    stored = await store.conversations.owner(agent, turn.conversation)
    if stored and stored.is_somebody:
        owner = stored if await _may_join(store, agent, config, turn, stored) else None
    elif turn.request.call:
        owner = stored
    elif turn.request.depth:  # A delegate's conversation is owned as its caller's is.
        owner = Owner(is_shared=True) if turn.is_shared else Owner(turn.owner) if turn.user else stored or NOBODY
    elif turn.user:
        owner = await _claimed(store, agent, config, turn, stored)
    else:
        owner = _without_a_user(config, turn, stored)
    if owner is None:
        name = given_id(turn.conversation)
        raise NotFound(f"{agent} has no conversation {name!r} for this user; begin one under another id")
    return owner


async def _may_join(store: Store, agent: str, config: ProcessConfig, turn: Turn, owner: Owner) -> bool:
    if not owner.is_shared:
        # A call that waits may be from before its conversation became a user's.
        return owner.user == turn.owner or bool(turn.request.call and not turn.user)
    if (_shares(config, turn) and not turn.request.is_from_browser) or turn.request.call or turn.request.depth:
        return True
    # The file no longer shares conversations, or no backend vouches for her place here, so it takes nobody new.
    return turn.owner in await store.attributions.users_in(agent, turn.conversation or "", speakers=True)


async def _claimed(store: Store, agent: str, config: ProcessConfig, turn: Turn, stored: Owner | None) -> Owner | None:
    """The owner of a conversation that is new or nobody's, now that a user speaks in it. None if she may not."""
    name = turn.conversation or ""
    of_triggers = name.startswith("trigger:") or any(each.conversation == name for each in config.triggers.values())
    if of_triggers or row_of_caller(name) is not None:
        return None
    if turn.request.is_from_browser:  # She claims nothing, and what she begins is hers alone.
        return None if stored else Owner(turn.owner)
    if stored:
        if (config.has_users and not _shares(config, turn)) or await store.conversations.was_triggered(agent, name):
            return None
        others = await store.attributions.users_in(agent, name, speakers=False) - {turn.owner}
        if others and config.memory.scope != "agent":  # With that scope, users are meant to hear of each other.
            return None
    return Owner(is_shared=True) if _shares(config, turn) else Owner(turn.owner)


def _without_a_user(config: ProcessConfig, turn: Turn, stored: Owner | None) -> Owner | None:
    if stored is None:
        return Owner("") if config.has_users else NOBODY
    is_from_before_users = config.has_users and stored.user is None and not _shares(config, turn)
    return None if is_from_before_users and turn.origin is Origin.CHAT else stored


def _shares(config: ProcessConfig, turn: Turn) -> bool:
    if turn.origin is Origin.CHAT and (thread := SlackThread.of(turn.conversation)):
        return not thread.is_direct
    return bool(config.users and config.users.shared)
