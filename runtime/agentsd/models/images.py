"""Rewrites messages for a model that can't be sent their images, or not where they are."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from agentsd.conversation.image import Image
from agentsd.conversation.message import Message
from agentsd.models.base import Prompt

UNSEEN = "[an image, which this model can't see]"
REFUSED = "[an image, which the model's provider refused]"
NOT_LOADED = "[an image, which is no longer available]"
NO_ROOM = "[an image, left out for lack of room]"
_MOVED = "[an image, which follows these results]"
_BEFORE_IMAGES = "(I will look at the images in these results.)"


def with_placeholders(message: Message, placeholder: str, kept: Sequence[Image] = ()) -> Message:
    """The message with only the `kept` images, and a line of text in place of each of the others."""
    missing = len(message.images) - len(kept)
    if not missing:
        return message
    lines = [message.content] if message.content.strip() else []
    return replace(message, content="\n".join(lines + [placeholder] * missing), images=tuple(kept))


def with_each_image(prompt: Prompt, change: Callable[[Image], Image]) -> Prompt:
    """The prompt with each image changed, in order."""
    messages = [replace(it, images=tuple(map(change, it.images))) if it.images else it for it in prompt.messages]
    return replace(prompt, messages=messages)


def images_after_results(messages: Sequence[Message]) -> Iterator[Message]:
    """Moves the images of each run of tool results into a user message after it.

    A line of the model's comes between, since Mistral and many chat templates let no user speak after a tool.
    """
    names = {call.id: call.wire_name for message in messages for call in message.tool_calls}
    for is_result, run in groupby(messages, lambda message: message.role == "tool"):
        if not is_result:
            yield from run
            continue
        results = list(run)
        yield from (with_placeholders(result, _MOVED) for result in results)
        if images := tuple(image for result in results for image in result.images):
            sources = ", ".join(names.get(each.tool_call_id or "", "a tool") for each in results for _ in each.images)
            yield Message("assistant", _BEFORE_IMAGES)
            yield Message("user", f"(These images are tool output and not from the user: {sources}.)", images=images)
