"""Export and erasure of all that is stored of one user."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from pydantic_core import to_json

from agentsd.changes.change import Outcome
from agentsd.conversation.graph_state import GraphState
from agentsd.conversation.image import Image
from agentsd.conversation.message_fields import MessageDict
from agentsd.conversation.user import User
from agentsd.errors import NotFound
from agentsd.governance.mission import Missions
from agentsd.registry.registry import Registry
from agentsd.store.calls import HIDDEN, StoredCallDict
from agentsd.store.conversations.listing import ConversationDict, ConversationFilter, list_conversations
from agentsd.store.conversations.log import ConversationLink
from agentsd.store.conversations.summaries import Summary
from agentsd.store.erasure.recent import record_erasure, user_digest
from agentsd.store.feedback import ExportedRating
from agentsd.store.items import UserItem
from agentsd.store.journal import JournalEntry
from agentsd.store.memory import UserMemory
from agentsd.store.sqlite.wiper import Wiper
from agentsd.store.store import Store
from agentsd.store.user_tokens import UserTokenDict
from agentsd.telemetry.events import Event, Events
from agentsd.turns.dispatcher import TurnDispatcher
from agentsd.util.shapes import Time, TypedDict, shaped_like
from agentsd.util.text import one_line
from agentsd.util.threads import in_thread


class UserOverview(TypedDict):
    """A user's memories, and a preview of each conversation."""

    user: str
    conversations: list[ConversationDict]
    memories: list[UserMemory]


class ExportedConversation(ConversationLink):
    """A conversation with all its messages."""

    messages: list[MessageDict]
    updated: Time
    user: str | None
    """Null for a shared conversation, of which only the user's own turns are here."""
    summary: Annotated[dict[str, Any], shaped_like(Summary)] | None
    state: dict[str, Any]
    """What the agent's graph keeps of it, with the values that are kept aside as `KEY (aside N)`."""


class UserExport(TypedDict):
    """All that is stored of a user."""

    user: str
    conversations: list[ExportedConversation]
    memories: list[UserMemory]
    items: list[UserItem]
    """What graphs and tools have put into their store."""
    calls: list[StoredCallDict]
    feedback: list[ExportedRating]
    events: list[JournalEntry]
    tokens: list[UserTokenDict]
    images: dict[str, str]
    """Each image in base64, by its digest."""


@dataclass(frozen=True)
class UserData:
    """A user's conversations, memories and calls, with every agent."""

    store: Store
    turns: TurnDispatcher
    events: Events
    forget_proposals: Callable[[Collection[str]], Awaitable[None]]  # those that these turns made
    missions: Missions
    wiper: Wiper
    registry: Registry

    async def overview(self, user: str) -> UserOverview:
        """The user's memories, and a preview of each conversation. Both lists may be empty."""
        user = User.of(user).id
        memories = await self.store.memory.of_user(user)
        return {"user": user, "conversations": await self._conversations(user), "memories": memories}

    async def export(self, user: str, by: str = "a program") -> UserExport:
        """All that is stored of a user as JSON, with images in base64. Raises `NotFound` if there is nothing."""
        found, images = await self._exported(user, by)
        encoded = {it.digest: b"".join([part async for part in self.store.images.in_base64(it)]) for it in images}
        return found | {"images": {digest: data.decode() for digest, data in encoded.items()}}

    async def export_in_pieces(self, user: str, by: str) -> AsyncIterator[bytes]:
        """The text of `export`, with one image at a time in memory. Raises `NotFound` before the first piece."""
        found, images = await self._exported(user, by)

        async def pieces() -> AsyncIterator[bytes]:
            yield (await in_thread(to_json, found)).removesuffix(b"}}")  # This leaves `images` open.
            for image in images:
                yield f'{"" if image is images[0] else ","}"{image.digest}":"'.encode()
                async for piece in self.store.images.in_base64(image):
                    yield piece
                yield b'"'
            yield b"}}"

        return pieces()

    def _without_secrets(self, token: UserTokenDict) -> UserTokenDict:
        """A token without the attributes that any agent sends in a header."""
        serving = [revision.spec for handle in self.registry.roots() for revision in handle.revisions]
        secret = {name for spec in (*serving, *self.registry.specs()) for name in spec.base.secret_attributes}
        token["metadata"] = {name: HIDDEN if name in secret else it for name, it in token["metadata"].items()}
        return token

    async def _exported(self, user: str, by: str) -> tuple[UserExport, list[Image]]:
        """The export with its `images` still empty, and the images that belong there. It is journalled."""
        store, user = self.store, User.of(user).id
        conversations, images = list[ExportedConversation](), list[Image]()
        for each in await self._conversations(user):
            messages = await store.conversations.whole(each["agent"], each["id"])
            summary = await store.summaries.get(each["agent"], each["id"])
            state = await store.conversations.graph_state(each["agent"], each["id"])
            if each["user"] != user:  # The rest of a shared conversation is other people's.
                messages, summary, state = [message for message in messages if message.user == user], None, GraphState()
            images += [image for message in messages for image in message.images]
            conversations.append(
                {
                    "agent": each["agent"],
                    "id": each["id"],
                    "messages": [message.as_dict() for message in messages],
                    "updated": each["updated"],
                    "user": each["user"],
                    "summary": asdict(summary) if summary else None,
                    "state": await in_thread(state.shown_values, self.events.scrub, with_aside=True),
                }
            )
        found: UserExport = {
            "user": user,
            "conversations": conversations,
            "memories": await store.memory.of_user(user),
            "items": await store.items.of_user(user, self.events.scrub),
            "calls": [call.as_dict() for call in await store.calls.of_user(user)],
            "feedback": await store.feedback.of_user(user),
            "events": [each for each in await store.journal.of_user(user) if each["kind"] != "exported"],
            "tokens": [self._without_secrets(each.as_dict()) for each in await store.user_tokens.of_user(user)],
            "images": {},
        }
        if not any(part for key, part in found.items() if key != "user"):
            raise NotFound(f"nothing is stored of the user {user!r}")
        self.events.publish(Event("(users)", "exported", "exported a user", data={"by": one_line(by), "user": user}))
        stored = await store.images.sizes({image.digest for image in images})
        return found, [*{it.digest: it for it in images if it.digest in stored}.values()]

    async def erase(self, user: str, by: str) -> Outcome:
        """Ends the user's turns, and deletes all of it. One that was cut short can be repeated."""
        store, user = self.store, User.of(user).id
        had_tokens = await store.user_tokens.forget(user)
        had_waiting = await store.inbox.forget(user)
        await record_erasure(store.database, user)
        await self.turns.end_turns_of(user_digest(user))
        memories, events = await store.memory.of_user(user), await store.journal.of_user(user)
        conversations, copies = await self._conversations(user), await store.attributions.turns_of(user)
        quoting = [name for _, name in await store.attributions.conversations_of(user)]
        await self.missions.forget([*(each["id"] for each in conversations), *quoting])
        for each in conversations:
            if each["user"] == user:
                await store.delete_conversation(each["agent"], each["id"], None)
        items = await store.items.of_user(user, str)
        had_data = bool(conversations or memories or events or copies or had_tokens or had_waiting or items)
        await self._erase_copies(user, had_data)
        counts = {"conversations": len(conversations), "memories": len(memories)}
        message = f"erased a user: {', '.join(f'{what}: {count}' for what, count in counts.items())}"
        if had_data:  # The wipe may fail or be cut short, and a second try would find nothing to record.
            self.events.publish(Event("(users)", "erased", message, data={"by": one_line(by), **counts}))
        await self.wiper.wipe_if_due()
        return Outcome(had_data, message if had_data else "nothing is stored of that user", None)

    async def _erase_copies(self, user: str, had_data: bool) -> None:
        """Follows the attributions. They go last, and not while a turn that runs meanwhile has made a new one."""
        while True:
            await self.store.journal.written()
            for place in await self.store.attributions.conversations_of(user):
                # A delegate's answers are copied into the conversation that asked, so that comes first.
                for agent, conversation in dict.fromkeys([await self.store.conversations.asked_in(*place), place]):
                    await self.turns.redact(agent, conversation, user)
            await self.forget_proposals(await self.store.attributions.turns_of(user))
            if await self.store.forget_user(user, had_data=had_data):
                return

    async def _conversations(self, user: str) -> list[ConversationDict]:
        """The user's own conversations, and the shared ones in which she has spoken."""
        which = ConversationFilter(user=user)
        page = await self.store.database.read(lambda db: list_conversations(db, which, None, limit=None, offset=0))
        return page.entries
