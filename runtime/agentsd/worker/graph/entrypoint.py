"""The input and the output of an `@entrypoint`, which has no state with messages."""

import inspect
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages

from agentsd.tools.tool import as_text
from agentsd.worker.graph.shape import MESSAGES, Shape


def entrypoint_input(shape: Shape, earlier: list[BaseMessage], new: list[BaseMessage]) -> Any:
    """The messages, in the form that its parameter is declared with. One that takes `previous` gets only the new."""
    [node] = shape.graph.nodes.values()
    function = getattr(node.bound, "func", None) or node.bound.afunc  # type: ignore[attr-defined]
    parameters = inspect.signature(function).parameters
    messages = new if "previous" in parameters else [*earlier, *new]
    declared = getattr(shape.input_type, "__name__", str(shape.input_type)).partition("[")[0].lower()
    if declared == "str":
        return "\n\n".join(each.text for each in new)
    if declared.endswith("message"):
        return new[-1]
    is_list = declared in ("list", "sequence") or (declared == "any" and next(iter(parameters)) == MESSAGES)
    return messages if is_list else {MESSAGES: messages}


def entrypoint_output(output: Any) -> list[BaseMessage]:
    """What it has returned, as messages that end with the reply. Any other data is the reply, as JSON."""
    found = output.get(MESSAGES, output) if isinstance(output, dict) else output
    if isinstance(found, BaseMessage):
        return [found]
    if isinstance(found, list) and (found is not output or any(isinstance(each, BaseMessage) for each in found)):
        messages = convert_to_messages(found)  # They may begin with the whole conversation.
        return [*takewhile(lambda each: each.type != "human", reversed(messages))][::-1]
    return [] if output is None else [AIMessage(as_text(output))]
