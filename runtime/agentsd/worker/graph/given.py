"""The messages that a run is given. Those that it leaves as they are go back, and into checkpoints, by id."""

from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from agentsd.tools.python.messages import from_langchain, to_langchain
from agentsd.tools.python.wire import Reported, RunRequest

_BOUND_TO_THEIR_PROMPT = ("thinking", "redacted_thinking")


class GivenMessages:
    """The conversation as LangChain's messages: the `earlier` ones, and those that are `new` since the run began."""

    def __init__(self, request: RunRequest, *, keeps_messages: bool) -> None:
        given, self._run = request["messages"], request["id"]
        self.all = [to_langchain(each) for each in given]
        self.by_id = {each.id: each for each in self.all}  # by the log's ids
        first_new = len(given) - request["new_messages"]
        self.earlier, self.new = self.all[:first_new], self.all[first_new:]
        for message in (each for each in self.earlier if isinstance(each.content, list)):
            message.content = [each for each in message.content if not _is_bound(each)] or ""
        # A graph that begins each turn afresh may use an id again, and must not replace an earlier message by that.
        self._taken = set() if keeps_messages else {each.id for each in self.earlier}
        for message in () if keeps_messages else self.earlier:
            vars(message)["id"] = f"earlier-{message.id}"
        self._log_ids = {message.id: key for key, message in self.by_id.items()}
        self._as_given = {each.id: _content_of(each) for each in self.all}
        self._edits = {each["id"] for each in given if each.get("is_edit")}

    def untouched(self, message: Any) -> str | None:
        """The log's id for a message that is the very object that was given."""
        key = self._log_ids.get(getattr(message, "id", None))
        return key if key and self.by_id[key] is message else None

    def reported(self, message: BaseMessage, *, for_model: bool = False) -> Reported:
        """A message for the daemon."""
        if (key := self._log_ids.get(message.id)) and self._as_given[message.id] == _content_of(message):
            return key
        found = from_langchain(message, for_model=for_model)
        found["id"] = key or (f"{message.id}-{self._run}" if message.id in self._taken else message.id)
        return found

    def id_in_log(self, message: BaseMessage) -> str | None:
        """The message's id, if the log has it just so."""
        key = self._log_ids.get(message.id)
        return key if key and key not in self._edits and self._as_given[message.id] == _content_of(message) else None

    def from_log(self, key: str) -> BaseMessage:
        """The message of this id. In a shared conversation, another user may have taken it back since."""
        return self.by_id.get(key) or HumanMessage("(This message was taken back.)", id=key)


def _is_bound(block: Any) -> bool:
    """True for reasoning that a provider takes back only after the very prompt that it had. The window moves."""
    return isinstance(block, dict) and block.get("type") in _BOUND_TO_THEIR_PROMPT


def _content_of(message: BaseMessage) -> tuple[Any, ...]:
    fields = vars(message)
    content, calls = fields["content"], fields.get("tool_calls")
    more = {**fields["additional_kwargs"]} if fields["type"] == "human" else None
    return (
        fields["type"],
        content if isinstance(content, str) else [*content],
        fields["name"],
        calls and repr(calls),
        more,
    )
