"""An agent as one turn sees it: the revision that it is on, with that revision's tools and notes."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentsd.agent.revision import Revision
from agentsd.conversation.message import ToolCall
from agentsd.governance.mission import statement
from agentsd.meta_tools.caller import Caller
from agentsd.meta_tools.catalogue import offered
from agentsd.registry.handle import AgentHandle
from agentsd.store.calls import StoredCall
from agentsd.tools.load_skill import LOAD_SKILL, skills_note
from agentsd.tools.rules import without_bound, without_bound_values
from agentsd.tools.tool import Tool
from agentsd.turns.tool_rules import RuledCall

ROLLBACK_NOTICE = (
    "Notice: an operator rolled back changes that you made to your own configuration. "
    "Whatever the conversation says, they are no longer in force. Do not make them again."
)


class ServingAgent:
    """Holds one revision at a time, which keeps that revision's connections open. It must be closed."""

    def __init__(
        self,
        caller: Caller,
        proposal_news: Callable[[AgentHandle], list[str]],
        ask_approval: Callable[["ServingAgent", RuledCall], Awaitable[StoredCall | None]],
        wrap_tool: Callable[[Tool], Tool],
    ) -> None:
        """`ask_approval` keeps a call for a person to decide, unless this is a rehearsal."""
        self.caller = caller
        self.name = caller.handle.name
        self.revision = caller.revision
        self.side = caller.handle.side_for(caller.turn)  # of a rollout, as it stood when the revision was taken
        self.tools: Mapping[str, Tool] = {}
        self.shown_tools: Mapping[str, Tool] = {}  # as the model is told of them, without their bound arguments
        self.ask_approval = ask_approval
        self._context = caller.services.store.context(self.name)
        self._proposal_news = proposal_news
        self.wrap_tool = wrap_tool
        self.revision.resources.acquire()

    def close(self) -> None:
        """Releases the revision, whose connections may then close."""
        self.revision.resources.release()

    def take_newest_revision(self) -> None:
        """Moves on to what serves now. An agent that is removed in mid-turn finishes the turn as it was."""
        self.take(self.caller.handle.revision_for(self.caller.turn) or self.revision)

    def take(self, revision: Revision) -> None:
        """Moves to this revision, with its tools."""
        revision.resources.acquire()
        self.revision.resources.release()
        self.revision = revision
        if revision is self.caller.handle.revision_for(self.caller.turn):
            self.side = self.caller.handle.side_for(self.caller.turn)
        self.caller = replace(self.caller, revision=revision)
        if (turn := self.caller.turn) and turn.request.use_tools:
            tools = {**revision.resources.tools, **offered(self.caller)}
            for each in turn.request.client_tools:
                if each["name"] in revision.config.client_tools:
                    tools.setdefault(each["name"], replace(Tool.described(**each), is_clients=True))
            self.tools = {name: self.wrap_tool(tool) for name, tool in tools.items()}
            self.shown_tools = {name: self._shown(tool) for name, tool in tools.items()}

    @property
    def output_schema(self) -> Mapping[str, Any] | None:
        """What the answer must fit. A front end's request for a title is none of the agent's own answers."""
        turn, own = self.caller.turn, self.revision.config.output_schema
        return turn.request.output_schema if turn and (own is None or not turn.request.use_tools) else own

    def public_arguments(self, call: ToolCall) -> dict[str, Any] | None:
        """What a customer may see of a call's arguments. None if she may see neither them nor its result."""
        if (tool := self.tools.get(call.name)) is None or call.parsed is None:
            return None
        if tool.is_clients:
            return call.parsed
        rule = self.revision.rule_for(tool)
        return without_bound_values(call.parsed, rule) if rule and rule.show else None

    def _shown(self, tool: Tool) -> Tool:
        rule = self.revision.rule_for(tool)
        return replace(tool, parameters=without_bound(tool, rule)) if rule else tool

    def notes(self, tools: Sequence[Tool]) -> list[str]:
        """What the system prompt says after the instructions, beside these tools. No message changes it."""
        notes = [*self.revision.resources.toolbox.instructions] if tools else []
        if self.revision.config.skills and any(tool.name == LOAD_SKILL for tool in tools):
            notes.append(skills_note(self.revision.config))
        if mission := self.revision.config.mission:
            notes.append(f"Your mission: {statement(mission)}")
        if self._context:
            notes.append(f"Context:\n{self._context.shown()}")
        # A reviewer's reasons are not for those who could not have asked for the change.
        if self.caller.may_change and (news := self._proposal_news(self.caller.handle)):
            notes.append("\n- ".join(["Your proposals to change yourself:", *news]))
        if self.revision.rolled_back and self.revision.config.is_open:  # A strict agent has made no change.
            notes.append(ROLLBACK_NOTICE)
        return notes
