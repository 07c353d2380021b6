"""The messages that a run is given. Those that it leaves as they are go back, and into checkpoints, by id."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from agentsd.tools.python.messages import from_langchain, to_langchain
from agentsd.tools.python.wire import GraphMessage, Reported


class GivenMessages:
    """The conversation as LangChain's messages."""

    def __init__(self, given: Sequence[GraphMessage]) -> None:
        self.all = [to_langchain(each) for each in given]
        self.by_id = {each.id: each for each in self.all}
        self._as_given = {each.id: _content_of(each) for each in self.all}
        self._edits = {each["id"] for each in given if each.get("is_edit")}

    def reported(self, message: BaseMessage, *, for_model: bool = False) -> Reported:
        """A message for the daemon."""
        return message.id if message.id and self._is_given(message) else from_langchain(message, for_model=for_model)

    def id_in_log(self, message: BaseMessage) -> str | None:
        """The message's id, if the log has it just so."""
        return message.id if self._is_given(message) and message.id not in self._edits else None

    def from_log(self, key: str) -> BaseMessage:
        """The message of this id. In a shared conversation, another user may have taken it back since."""
        return self.by_id.get(key) or HumanMessage("(This message was taken back.)", id=key)

    def _is_given(self, message: BaseMessage) -> bool:
        return self._as_given.get(message.id) == _content_of(message)


def _content_of(message: BaseMessage) -> tuple[Any, ...]:
    content, calls = message.content, vars(message).get("tool_calls")
    return message.type, content if isinstance(content, str) else [*content], message.name, calls and repr(calls)
