"""`TrialChats`: conversations with a draft or a proposal. They are rehearsals, so nothing of them is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import TTLCache

from agentsd.checks.rehearsal import Rehearsal, given_results
from agentsd.checks.side_revisions import SideRevisions
from agentsd.config.overlay import digest
from agentsd.config.spec import Spec
from agentsd.conversation.events import TurnEnded, TurnEvents
from agentsd.conversation.graph_state import GraphState
from agentsd.conversation.message import Message
from agentsd.conversation.request import TurnRequest
from agentsd.evals.budget import EvalBudget
from agentsd.telemetry.events import Event

_CHATS, _SECONDS = 100, 3600


class Tried(NamedTuple):
    """A turn of a trial chat."""

    end: TurnEnded
    tools: list[str]  # the names of those that the model called


class _Chat(NamedTuple):
    messages: Sequence[Message]
    state: GraphState | None = None


@dataclass(eq=False, repr=False)
class TrialChats:
    """The client's history is all that a chat needs. Recent ones are kept for their tool calls and a graph's state."""

    _revisions: SideRevisions
    _recent: TTLCache[str, _Chat] = field(default_factory=lambda: TTLCache(_CHATS, _SECONDS))

    def on_event(self, event: Event) -> None:
        """Forgets the recent chats at an erasure, since a tool's result in one may quote that user."""
        if event.kind == "erased":
            self._recent.clear()

    async def say(self, spec: Spec, commit: str, who: str, request: TurnRequest, events: TurnEvents | None) -> Tried:
        """Takes a turn with `spec`, on the budget of its evals. Raises `AgentsdError`."""

        def key(history: Sequence[Message]) -> str:
            """A client's history counts before its conversation's id: it may have gone back, or to another node."""
            # A streamed reply also has the text beside its calls. Under an id, her own messages tell enough.
            texts = [each.content for each in history if each.role == "user" or not request.conversation]
            user = request.user and request.user.id
            return digest([spec.name, spec.config_digest, who, user, request.conversation, texts])

        services = self._revisions.services
        chat = self._recent.get(key(request.history)) or _Chat(request.history)
        budget = EvalBudget(services.store.spending, spec)
        await budget.settle()
        try:
            await budget.take("runs")
            async with self._revisions.built(spec, commit) as handle:
                staged = given_results({})
                rehearsal = Rehearsal(services, handle, budget, staged, chat.messages, request.user, chat.state)
                end = await rehearsal.take_turn(request.messages, events=events)
        finally:
            await budget.settle()
        said = [*request.history, *request.messages, Message("assistant", end.reply.text)]
        for next_key in (key(said), key(())) if request.conversation else (key(said),):
            self._recent.pop(next_key, None)
            if not any(each.images for each in rehearsal.messages):  # They are too large to keep.
                self._recent[next_key] = _Chat(rehearsal.messages, rehearsal.state)
        return Tried(end, [call.name for each in rehearsal.messages[len(chat.messages) :] for call in each.tool_calls])
