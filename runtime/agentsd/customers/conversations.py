"""A customer's own conversations: she lists, reads, waits for, stops and deletes them."""

import asyncio
import contextlib
from dataclasses import dataclass
from functools import partial
from typing import Any

from agentsd.changes.change import Outcome
from agentsd.conversation.message import still_waiting
from agentsd.conversation.request import Origin
from agentsd.conversation.waiting import WaitingDict
from agentsd.customers.customer import Customer
from agentsd.customers.view import SeenMessageDict, as_seen
from agentsd.errors import Forbidden, InvalidInput, NotFound
from agentsd.store.calls import THE_USER
from agentsd.store.conversations.of_customer import OwnConversationDict, OwnPage, list_own, read_own
from agentsd.store.paging import Page
from agentsd.store.store import Store
from agentsd.turns.dispatcher import TurnDispatcher
from agentsd.turns.retention import Retention
from agentsd.util.shapes import TypedDict

_LONG_WAIT_SECONDS, _TICK_SECONDS = 10, 1


class PersonDict(TypedDict):
    """Who has a conversation in the agent's place."""

    person: str | None
    """Null while it waits for one."""


class ConversationNews(TypedDict):
    """Where a conversation stands, beside its messages."""

    id: str
    after: int
    """Send it as `after` to get what comes later."""
    has_more: bool
    waiting: list[WaitingDict]
    """The confirmations, calls of her client's tools and question that wait for her."""
    handoff: PersonDict | None
    running: bool
    """True while a turn runs in it."""


class SeenConversationDict(ConversationNews):
    """A conversation as its customer saw it."""

    messages: list[SeenMessageDict]


@dataclass(frozen=True)
class OwnConversations:
    """To a customer, a conversation that is not hers does not exist."""

    store: Store
    turns: TurnDispatcher
    retention: Retention

    async def listing(self, customer: Customer, agent: str, limit: int, offset: int) -> Page[OwnConversationDict]:
        """Her conversations with an agent, newest first."""
        if (user := customer.user) is None:
            raise InvalidInput("a list of conversations is one user's; send `user` or X-User-Id")
        is_chat = customer.origin is Origin.CHAT
        return await self.store.database.read(lambda db: list_own(db, agent, user.id, is_chat, limit, offset))

    async def read(
        self, customer: Customer, agent: str, given: str, after: int = 0, limit: int = 1000, wait: float = 0
    ) -> SeenConversationDict:
        """What came `after`. If that is nothing, it waits so many seconds for a turn's end or a change of hands."""
        name, watch = await customer.conversation(self.store, agent, given), self.store.conversations.watch
        if await self._is_anothers(customer, agent, name):
            raise _not_hers(agent, given)
        read = partial(self._read, customer, agent, name, given, limit, whole_turns=bool(wait))
        deadline = end_of_wait(asyncio.get_running_loop().time(), wait)
        whose, earlier = watch.unchanged.pop((agent, name), (None, None))
        with watch.watching(agent, name) as changed:
            is_known = wait and earlier and whose == (customer.user, given, after) and not self.store.database.shared
            first = seen = earlier if is_known else await read(after)
            while wait and not (_has_news(seen, first, after) or watch.is_closed):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await changed.wait()
                if not changed.is_set():
                    if not seen["running"]:
                        watch.unchanged[agent, name] = (customer.user, given, seen["after"]), seen
                    break
                changed.clear()
                seen = await read(seen["after"])
        return seen

    async def delete(self, customer: Customer, agent: str, given: str) -> Outcome:
        """Deletes one that is hers alone."""
        name = await customer.conversation(self.store, agent, given)
        if not await customer.is_in(self.store, agent, name):
            raise _not_hers(agent, given)
        if (owner := await self.store.conversations.owner(agent, name)) and owner.is_shared:
            raise Forbidden("others speak in this conversation too, so only an operator can delete it")
        await self.retention.delete(agent, name, THE_USER)
        return Outcome(True, f"deleted the conversation {given}", None)

    async def stop(self, customer: Customer, agent: str, given: str) -> bool:
        """Stops the turn that runs. False if there is none."""
        name = await customer.conversation(self.store, agent, given)
        owner = await self.store.conversations.owner(agent, name)  # A first turn has stored nothing yet.
        if owner and owner.is_shared and customer.holds_token:
            raise Forbidden("others speak in this conversation too, so the turn may be another's")
        if owner and owner.is_somebody and not await customer.is_in(self.store, agent, name):
            raise _not_hers(agent, given)
        return await self.turns.stop_turn(agent, name)

    async def _is_anothers(self, customer: Customer, agent: str, name: str) -> bool:
        is_stored = await self.store.conversations.owner(agent, name)
        return bool(is_stored) and not await customer.is_in(self.store, agent, name)

    async def _read(
        self, customer: Customer, agent: str, name: str, given: str, limit: int, after: int, *, whole_turns: bool
    ) -> SeenConversationDict:
        running = await self.turns.is_running(agent, name)  # First, so that a turn which is over has all been read.
        which: Any = (agent, name, customer.user, after, limit)
        page = await self.store.database.read(lambda db: read_own(db, *which, whole_turns=whole_turns))
        if page is None and running and not await self._is_anothers(customer, agent, name):
            page = OwnPage([], 0, False, [], None)  # A first message is stored with the model's first answer.
        if page is None:
            raise _not_hers(agent, given)
        waiting = await self._waiting(customer, agent, name, page)
        seen = as_seen(page.messages, {each["id"] for each in waiting}, is_running=running)
        return {
            "id": given,
            "messages": [each for each in seen if each["seq"] > after],
            "after": page.end,
            "has_more": page.has_more,
            "waiting": waiting,
            "handoff": {"person": page.handoff[0]} if page.handoff else None,
            "running": running,
        }

    async def _waiting(self, customer: Customer, agent: str, name: str, page: OwnPage) -> list[WaitingDict]:
        questions = [it for each in page.about_waiting for it in each.waiting if it["kind"] == "question"]
        is_open = (
            questions and (customer.user or "") in (await self.store.conversations.graph_state(agent, name)).questions
        )
        calls = [each for each in still_waiting(page.about_waiting) if await self._is_undecided(each)]
        return calls + (questions[-1:] if is_open else [])

    async def _is_undecided(self, waiting: WaitingDict) -> bool:
        """The log hears of a decision only once its call has run."""
        with contextlib.suppress(NotFound):
            return waiting["kind"] != "confirmation" or (await self.store.calls.get(waiting["id"])).state == "pending"
        return False


def end_of_wait(now: float, seconds: float) -> float:
    """When a wait is over. Long ones end together, at the last tick before their time.

    A request that wakes an idle process finds the processor's caches cold, and costs twice as much as one in a batch.
    """
    end = now + seconds
    return end - end % _TICK_SECONDS if seconds >= _LONG_WAIT_SECONDS else end


def _has_news(seen: SeenConversationDict, first: SeenConversationDict, after: int) -> bool:
    return (
        seen["after"] > after > 0 or bool(seen["messages"]) or seen["has_more"] or seen["handoff"] != first["handoff"]
    )


def _not_hers(agent: str, given: str) -> NotFound:
    return NotFound(f"{agent} has no conversation {given[:200]!r} for this user")
