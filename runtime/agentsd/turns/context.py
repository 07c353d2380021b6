"""What the steps of a turn work with."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from agentsd.agent.current import TurnInfo
from agentsd.conversation.message import Message
from agentsd.conversation.turn import Piece, Reply, Turn
from agentsd.governance.limits import TurnLimits
from agentsd.settings import Settings
from agentsd.store.images import Images
from agentsd.tools.isolation import ToolRunner
from agentsd.turns.serving import ServingAgent
from agentsd.turns.transcript import StoredTranscript, Transcript


@dataclass
class TurnContext:
    """One turn's request, the agent that answers it, and where its messages go."""

    turn: Turn
    agent: ServingAgent
    transcript: Transcript
    limits: TurnLimits  # every model call and tool call passes through these
    tool_runner: ToolRunner
    settings: Settings
    scrub: Callable[[str], str]  # takes the known secrets out of a text
    images: Images
    opening: Callable[["TurnContext"], Awaitable[Message]] | None = None  # stores its message, once it is admitted
    summary: str = ""  # of what has left the window
    ran_tools: bool = False
    _gap: str = ""  # goes before the next piece, to part the texts of two model calls

    async def store(self, message: Message) -> Message:
        """Writes a message to the transcript, marked with its turn and the commit that serves."""
        stamped = self.stamped(message)
        has_images = any(each.images for each in (*self.transcript.unsaved, stamped))
        if not (has_images and isinstance(self.transcript, StoredTranscript)):
            await self.transcript.append(stamped)
            return stamped
        async with self.images.writing:
            await self.transcript.append(stamped)
        # The store has the bytes now, and a long turn's screenshots must not pile up.
        return replace(stamped, images=tuple(replace(each, data=None) for each in stamped.images))

    def end_text(self, message: Message) -> None:
        """Parts whatever is streamed next from this message's text."""
        if message.role == "assistant" and message.content:
            self._gap = "\n\n"

    def stamped(self, message: Message) -> Message:
        """The message, marked with its turn, the commit that serves, and in a shared conversation its user."""
        turn, commit = self.turn, self.agent.revision.commit
        speaker = turn.owner if turn.is_shared else None
        return replace(message, commit=commit, turn=turn.id, request_key=turn.request_key, user=speaker)

    def info(self) -> TurnInfo:
        """What the turn's tools and graph may know of it."""
        return TurnInfo(
            self.agent.name, self.turn.user, self.turn.conversation, self.agent.revision.commit, self.turn.id
        )

    def stream(self, text: str, *, goes_on: bool = False) -> None:
        """Passes a piece of the reply on to the caller. One that `goes_on` follows the last with no gap."""
        if self.turn.on_piece:
            self.turn.on_piece(Piece(text if goes_on else self._gap + text, self.agent.revision.commit))
        self._gap = ""

    def reply(self, answer: Message) -> Reply:
        """The turn's outcome."""
        return Reply.of(answer, self.limits.usage)
