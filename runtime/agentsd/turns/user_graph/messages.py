"""Converts between our messages and those in the state of a user's graph."""

import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace

from agentsd.conversation.image import Image
from agentsd.conversation.message import Message, ToolCall
from agentsd.conversation.usage import Usage
from agentsd.errors import InvalidInput
from agentsd.models.request import portable_id
from agentsd.models.window import NO_OUTPUT
from agentsd.tools.python.wire import GraphCall, GraphMessage, Reported
from agentsd.tools.tool import as_text
from agentsd.util.text import well_formed

_NO_OBJECT = "the arguments are not a JSON object"
_BESIDE_INVALID = "this call was not run, since another one in the same reply is invalid"
_GRAPHS_FIELDS = ("id", "name", "extra", "failed")


class GraphMessages:
    """Remembers the original of each message that a graph is given, with what LangChain's lacks: signatures, notes."""

    def __init__(self, *, keeps_extras: bool = False, scrub: Callable[[str], str] = str) -> None:
        """With `keeps_extras` the log gets LangChain's other fields too, so that the graph finds them again."""
        self._kept = _GRAPHS_FIELDS if keeps_extras else ("id",)
        self._scrub = scrub
        self._originals: dict[str | None, Message] = {}
        self._given: dict[str | None, GraphMessage] = {}
        self._images: dict[str | None, tuple[Image, ...]] = {}  # of tools' results, by call

    def from_log(self, messages: Sequence[Message]) -> list[GraphMessage]:
        """Stored messages as a graph gets them. Each has the same id in every turn."""
        found: dict[str, GraphMessage] = {}
        asked_in = ""
        for message in messages:
            key = (message.graph and message.graph.get("id")) or (
                f"{asked_in}-{message.tool_call_id}" if message.role == "tool" else f"{message.created:.6f}"
            )
            while key in found:
                key += "+"
            asked_in = key if message.tool_calls else asked_in
            found[key] = self.for_graph(message, key)
        return [*found.values()]

    def for_graph(self, message: Message, key: str) -> GraphMessage:
        """The message as a graph gets it, under this id."""
        self._originals[key] = message
        found: GraphMessage = {**(message.graph or {}), "id": key, "role": message.role, "text": message.content}  # type: ignore[typeddict-item]
        if message.role == "tool":
            found["call_id"] = message.tool_call_id or ""
        elif message.tool_calls:
            found["calls"] = [_for_graph(each) for each in message.tool_calls]
        elif message.images and (images := [(it.media_type, it.base64) for it in message.images if it.data]):
            found["images"] = images
        return found

    def answer_for_graph(self, answer: Message) -> GraphMessage:
        """The model's answer, with what LangChain's models tell of theirs."""
        usage = answer.usage or Usage()
        counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        finish = "tool_calls" if answer.tool_calls else answer.finish
        extra = {
            "usage_metadata": counts | {"total_tokens": usage.total_tokens},
            "response_metadata": {"model_name": answer.model, "finish_reason": finish},
        }
        return self.for_graph(answer, uuid.uuid4().hex) | {"extra": json.dumps(extra)}

    def note_given(self, given: Sequence[GraphMessage]) -> None:
        """Takes note of what the graph is given, which it may then report by id alone."""
        self._given = {each["id"]: each for each in given}

    def note_result(self, result: Message) -> None:
        """Keeps a result's images for the model, since the graph gets only its text."""
        self._images[result.tool_call_id] = result.images

    def spelt_out(self, reported: Reported) -> GraphMessage:
        """A message that the graph has reported."""
        return self._given[reported] if isinstance(reported, str) else reported

    def for_model(self, reported: Reported) -> Message:
        """A message of a prompt, with any images that a node has put into it. Blocks to decode those."""
        given = self.spelt_out(reported)
        message = self._from_graph(given)
        if isinstance(reported, str) or not (encoded := given.get("images")):
            return message
        try:
            return replace(message, images=tuple(Image.from_base64(data) for _, data in encoded))
        except InvalidInput as error:
            return replace(message, content=f"{message.content}\n[An attachment is left out: {error}.]")

    def for_log(self, given: GraphMessage) -> Message:
        """A message to store, with its id in the graph."""
        fields = {key: value for key, value in given.items() if key in self._kept and value}
        return replace(self._from_graph(given), graph=fields)

    def _from_graph(self, given: GraphMessage) -> Message:
        """The original, unless the graph has made or changed the message."""
        text, calls = well_formed(given["text"]), given.get("calls", [])
        original = self._originals.get(given["id"])
        if original and original.content == text and _valid_calls(original) == [it for it in calls if it["is_valid"]]:
            return original
        if given["role"] == "tool":
            images = self._images.get(given["call_id"], ())
            return Message("tool", self._scrub(text) or NO_OUTPUT, tool_call_id=given["call_id"], images=images)
        if given["role"] != "assistant":
            return replace(original, role="user", content=text, tool_calls=()) if original else Message("user", text)
        made = tuple(ToolCall(call["id"] or new_call_id(), call["name"], call["arguments"]) for call in calls)
        return Message("assistant", text, made, model=original.model if original else None)


def refusals(reply: Message) -> list[Message]:
    """The results with which a reply goes back to the model if one of its calls is invalid; otherwise none."""
    if all(call.parsed is not None for call in reply.tool_calls):
        return []
    causes = {call.id: _NO_OBJECT if call.parsed is None else _BESIDE_INVALID for call in reply.tool_calls}
    return [Message("tool", f"Error: {cause}", tool_call_id=call_id) for call_id, cause in causes.items()]


def new_call_id() -> str:
    """An id for a call that no model made."""
    return portable_id(uuid.uuid4())


def _for_graph(call: ToolCall) -> GraphCall:
    """A call whose arguments are cut off or malformed is not valid, and no tool may be run with it."""
    arguments = call.arguments if call.parsed is None else as_text(call.parsed)
    return GraphCall(id=call.id, name=call.name, arguments=arguments, is_valid=call.parsed is not None)


def _valid_calls(message: Message) -> list[GraphCall]:
    return [_for_graph(call) for call in message.tool_calls if call.parsed is not None]
