"""What the steps of a turn work with."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Concatenate, ParamSpec

from pydantic_core import to_jsonable_python

from agentsd.agent.current import TurnInfo
from agentsd.conversation.events import Text, ToolBegan, TurnEvent
from agentsd.conversation.message import Message
from agentsd.conversation.turn import Turn
from agentsd.governance.limits import TurnLimits
from agentsd.tools.isolation import ToolRunner
from agentsd.turns.serving import ServingAgent
from agentsd.turns.transcript import StoredTranscript, Transcript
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
    _gap: str = ""  # goes before the next piece, to part the texts of two model calls

    def __post_init__(self) -> None:
        services = self.agent.caller.services
        self.settings, self.images = services.settings, services.store.images
        self.scrub = services.governor.scrub  # takes the known secrets out of a text

    async def store(self, message: Message) -> Message:
        """Writes a message to the transcript, marked with its turn and the commit that serves."""
        stamped = self.stamped(message)
        has_images = any(each.images for each in (*self.transcript.unsaved, stamped))
        is_stored_with_images = has_images and isinstance(self.transcript, StoredTranscript)
        async with self.images.writing if is_stored_with_images else contextlib.nullcontext():
            await self.transcript.append(stamped)
        for call in message.tool_calls if self.turn.events else ():
            self.emit(ToolBegan, call.id, call.name, self.event_data(call.parsed, otherwise=None))
        if is_stored_with_images:  # The store has the bytes now, and a long turn's screenshots must not pile up.
            return replace(stamped, images=tuple(replace(each, data=None) for each in stamped.images))
        return stamped

    def end_text(self, message: Message) -> None:
        """Parts whatever is streamed next from this message's text."""
        if message.role == "assistant" and message.content:
            self._gap = "\n\n"

    def stamped(self, message: Message) -> Message:
        """The message, marked with its turn, the commit that serves, and in a shared conversation its user."""
        turn, commit = self.turn, self.agent.revision.commit
        speaker = turn.owner if turn.is_shared else None
        return replace(message, commit=commit, turn=turn.id, request_key=turn.request.key, user=speaker)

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
        try:
            return _as_data(value, lambda text: well_formed(self.scrub(text)))
        except Exception:  # noqa: BLE001 - it may hold itself, or be anyone's object, and an event must fail no turn
            return otherwise

    def stream(self, text: str, *, goes_on: bool = False) -> None:
        """Passes a piece of the reply on to the caller. One that `goes_on` follows the last with no gap."""
        self.emit(Text, text if goes_on else self._gap + text)
        self._gap = ""


def _as_data(value: object, clean: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, dict):
        return {str(_as_data(key, clean)): _as_data(item, clean) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_data(item, clean) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, Iterator):  # To read it would use it up, and it may never end.
        return clean(str(value))
    return _as_data(to_jsonable_python(value, fallback=str, bytes_mode="base64"), clean)
