"""What the steps of a turn work with."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Concatenate, ParamSpec

from agentsd.agent.current import TurnInfo
from agentsd.config.variables import SHORTEST_SECRET, spellings
from agentsd.conversation.events import Text, ToolBegan, ToolEnded, TurnEvent
from agentsd.conversation.graph_state import GraphState
from agentsd.conversation.message import Message, still_waiting
from agentsd.conversation.message_fields import ToolOutcome
from agentsd.conversation.turn import Turn
from agentsd.governance.limits import TurnLimits
from agentsd.store.items import ScratchItems
from agentsd.telemetry.events import Event
from agentsd.tools.isolation import ToolRunner
from agentsd.tools.secrets import user_secrets, without_values
from agentsd.turns.serving import ServingAgent
from agentsd.turns.transcript import StoredTranscript, Transcript
from agentsd.util.plain_data import as_plain_data
from agentsd.util.text import well_formed

P = ParamSpec("P")


@dataclass
class TurnContext:
    """One turn's request, the agent that answers it, and where its messages go."""

    turn: Turn
    agent: ServingAgent
    transcript: Transcript
    limits: TurnLimits  # every model call and tool call passes through these
    tool_runner: ToolRunner
    summary: str = ""  # of what has left the window
    ran_tools: bool = False
    so_far: list[Message] = field(default_factory=list)  # the turn's messages
    scratch_items: ScratchItems = field(default_factory=ScratchItems)  # the store of a turn that has no scope
    _gap: str = ""  # goes before the next piece, to part the texts of two model calls

    def __post_init__(self) -> None:
        services = self.agent.caller.services
        self.settings, self.images = services.settings, services.store.images

    def scrub(self, text: str) -> str:
        """The text without the known secrets, and without what the agent's tools send of its user in a header."""
        hidden = user_secrets(self.turn.user, self.agent.revision.config.tools.values())
        return self.agent.caller.services.governor.scrub(without_values(text, hidden))

    def secrets(self) -> set[str]:
        """What `scrub` takes out, but for values so short that they occur anywhere by chance."""
        hidden = user_secrets(self.turn.user, self.agent.revision.config.tools.values())
        hers = (form for value in hidden if len(value) >= SHORTEST_SECRET for form in spellings(value))
        return {*self.agent.caller.services.environment.secrets, *hers}

    async def store(self, message: Message, state: GraphState | None = None) -> Message:
        """Writes a message to the transcript, marked with its turn and the commit that serves, and a graph's state."""
        stamped = self._for_clients(self.stamped(message), state)
        has_images = any(each.images for each in (*self.transcript.unsaved, stamped))
        is_stored_with_images = has_images and isinstance(self.transcript, StoredTranscript)
        async with self.images.writing if is_stored_with_images else contextlib.nullcontext():
            await self.transcript.append(stamped, state)
        for call in message.tool_calls if self.turn.events else ():
            tool, public = self.agent.tools.get(call.name), (stamped.public or {}).get(call.id)
            arguments = self.event_data(call.parsed, otherwise=None)
            self.emit(ToolBegan, call.id, call.name, arguments, public, bool(tool and tool.is_clients))
        if is_stored_with_images:  # The store has the bytes now, and a long turn's screenshots must not pile up.
            stamped = replace(stamped, images=tuple(replace(each, data=None) for each in stamped.images))
        self.so_far.append(stamped)
        return stamped

    def _for_clients(self, message: Message, state: GraphState | None) -> Message:
        """The message with what a customer may see of its calls, and a reply with all that waits for her."""
        if message.tool_calls:
            public = {
                call.id: it for call in message.tool_calls if (it := self.agent.public_arguments(call)) is not None
            }
            return replace(message, public=self.event_data(public, otherwise=None)) if public else message
        if not message.is_answer:
            return message
        waiting = still_waiting(self.so_far)
        if message.finish == "paused" and state and (question := state.questions.get(self.turn.owner or "")):
            waiting.append(question.as_waiting(self.turn.id))
        return replace(message, waiting=waiting) if waiting else message

    def end_call(self, call_id: str, name: str, result: str, outcome: ToolOutcome, *, is_note: bool = False) -> None:
        """Tells the caller that a call has its result. One that `is_note` is the runtime's, and no customer sees it."""
        if self.turn.events:
            asked = (each for each in reversed(self.so_far) if any(call.id == call_id for call in each.tool_calls))
            is_public = call_id in (next((each.public for each in asked), None) or ())
            self.emit(ToolEnded, call_id, name, result, outcome, is_public and not is_note)

    def publish(self, kind: str, message: str, **data: Any) -> None:
        """Puts an event of this turn into the journal, unless it is a rehearsal."""
        if self.agent.caller.services.operations:
            data |= {"conversation": self.turn.conversation, "turn": self.turn.id}
            event = Event(self.agent.name, kind, message, self.agent.revision.commit, data)
            self.agent.caller.services.governor.events.publish(event)

    def end_text(self, message: Message) -> None:
        """Parts whatever is streamed next from this message's text."""
        if message.role == "assistant" and message.content:
            self._gap = "\n\n"

    def stamped(self, message: Message) -> Message:
        """The message, marked with its turn, the commit and side that serve, and in a shared conversation its user."""
        turn, commit = self.turn, self.agent.revision.commit
        speaker = turn.owner if turn.is_shared else None
        side = self.agent.side if message.role == "assistant" else None
        return replace(message, commit=commit, side=side, turn=turn.id, request_key=turn.request.key, user=speaker)

    def info(self) -> TurnInfo:
        """What the turn's tools and graph may know of it."""
        return TurnInfo(
            self.agent.name, self.turn.user, self.turn.conversation, self.agent.revision.commit, self.turn.id
        )

    def emit(self, kind: Callable[Concatenate[int, str, P], TurnEvent], *values: P.args, **named: P.kwargs) -> None:
        """Gives the caller an event, with its number and the commit that serves, if the caller wants events."""
        if self.turn.events:
            self.turn.events.emit(kind, self.agent.revision.commit, *values, **named)

    def event_data(self, value: object, otherwise: object) -> Any:
        """A copy of any value as JSON data, without known secrets. One that has no such form gives `otherwise`."""
        return as_plain_data(value, otherwise=otherwise, clean=lambda text: well_formed(self.scrub(text)))

    def stream(self, text: str, *, goes_on: bool = False) -> None:
        """Passes a piece of the reply on to the caller. One that `goes_on` follows the last with no gap."""
        self.emit(Text, text if goes_on else self._gap + text)
        self._gap = ""
