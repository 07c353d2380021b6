"""Finds the fullest form of a prompt that a provider takes, leaving out images, a schema or a forced call as needed.

What was left out is remembered only if a refusal named it and the next try was answered. It is remembered narrowly: a
bad image for its conversation, and a schema for that schema.
"""

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from cachetools import LRUCache

from agentsd.conversation.image import Image
from agentsd.conversation.message import Message
from agentsd.models.abilities import Abilities
from agentsd.models.base import Prompt
from agentsd.models.failures.failure import Failure
from agentsd.models.failures.refused_parts import Part, parts_named, parts_suspected
from agentsd.models.images import NOT_LOADED, REFUSED, UNSEEN, with_placeholders

Refusals = LRUCache[Hashable, bool]
"""What one model has refused: a `Part` as a whole, or the key of one schema or image."""


class Negotiation:
    """The tries of one model call. `prompt` is what to send next."""

    def __init__(self, prompt: Prompt, abilities: Abilities, refusals: Refusals) -> None:
        self._whole = prompt
        self._abilities = abilities
        self._refusals = refusals
        self._withdrawn: set[Hashable] = set()
        self._hidden_images: set[Hashable] = set()
        self._image_choices: Iterator[set[Hashable]] | None = None
        self._to_remember: set[Hashable] = set()
        self.prompt = self._reduced()

    def concede(self, failure: Failure) -> bool:
        """Leaves out what the failure may be about. False if there is nothing to leave out."""
        named = parts_named(failure)
        for part in (*named, *parts_suspected(failure)):
            if keys := self._withdraw(part):
                is_anonymous_image = part is Part.SOME_IMAGE and self._whole.key is None
                self._to_remember = keys if part in named and not is_anonymous_image else set()
                self.prompt = self._reduced()
                return True
        return False

    def remember(self) -> None:
        """Records what the last refusal was about, now that the prompt has been answered without it."""
        self._refusals.update(dict.fromkeys(self._to_remember, True))

    def _withdraw(self, part: Part) -> set[Hashable]:
        """Takes a part out of the next try, and returns its keys. There are none if the last try lacked it too."""
        sent = self.prompt
        has_images = any(message.images for message in sent.messages)
        key: Hashable
        if part is Part.SOME_IMAGE and has_images:
            self._image_choices = self._image_choices or self._images_to_hide(sent.messages)
            self._hidden_images = next(self._image_choices)
            return self._hidden_images
        if part is Part.SCHEMA and sent.output_schema is not None:
            key = self._schema_key()
        elif (part is Part.ANY_IMAGE and has_images) or (part is Part.FORCED_CALL and sent.must_call):
            key = part
        else:
            return set()
        self._withdrawn.add(key)
        return {key}

    def _images_to_hide(self, messages: Sequence[Message]) -> Iterator[set[Hashable]]:
        """The sets of images to try without, ending with all. Refusals rarely say which image they mean."""
        by_message = [[self._image_key(each, image) for image in each.images] for each in messages if each.images]
        everything = {key for keys in by_message for key in keys}
        newest, last = set(by_message[-1]), {by_message[-1][-1]}
        tried = [set(), everything]
        for hidden in (everything - newest, everything - last, last, newest):
            if hidden not in tried:
                tried.append(hidden)
                yield hidden
        yield everything

    def _reduced(self) -> Prompt:
        whole = self._whole
        must_call = whole.must_call and bool(whole.tools) and not self._is_out(Part.FORCED_CALL)
        schema = self._abilities.schema_to_send(whole.output_schema, has_tools=bool(whole.tools))
        # A forced call leaves no answer for a schema to shape, and Mistral and Gemini refuse the two together.
        if schema is not None and (must_call or self._is_out(self._schema_key())):
            schema = None
        messages = [self._with_usable_images(each) if each.images else each for each in whole.messages]
        return replace(whole, messages=messages, must_call=must_call, output_schema=schema)

    def _with_usable_images(self, message: Message) -> Message:
        if not self._abilities.images or self._is_out(Part.ANY_IMAGE):
            return with_placeholders(message, UNSEEN)
        loaded = _keeping(message, lambda image: image.size > 0, NOT_LOADED)
        return _keeping(loaded, lambda image: not self._is_out(self._image_key(message, image)), REFUSED)

    def _is_out(self, key: Hashable) -> bool:
        return key in self._withdrawn or key in self._hidden_images or self._refusals.get(key, False)

    def _schema_key(self) -> Hashable:
        return json.dumps(dict(self._whole.output_schema or {})), bool(self._whole.tools)

    def _image_key(self, message: Message, image: Image) -> Hashable:
        return self._whole.key, message.turn, image.digest  # Sent again in a later turn, it gets another chance.


def _keeping(message: Message, is_kept: Callable[[Image], bool], placeholder: str) -> Message:
    return with_placeholders(message, placeholder, list(filter(is_kept, message.images)))
