"""One model call of a turn: its prompt, a second try if the answer is empty, and one repair if it fits no schema."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentsd.config.json_schema.output_schema import as_json
from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.checks import listed
from agentsd.conversation.image import Image
from agentsd.conversation.message import Message, split_turns
from agentsd.errors import InvalidOutput, ProviderError
from agentsd.models.base import Prompt
from agentsd.models.images import with_each_image
from agentsd.models.request import portable_id
from agentsd.models.window import paired, recent_turns
from agentsd.store.erasure.recent import user_digest
from agentsd.tools.tool import Tool
from agentsd.turns.context import TurnContext
from agentsd.util.threads import in_thread


async def ask_model(context: TurnContext, prompt: Prompt, *, streams: bool = True) -> Message:
    """The model's next message. If it `streams`, its text goes to a caller that wants pieces."""
    revision = context.agent.revision
    # A typed answer can't be taken back once it is streamed, so it is sent only when it fits.
    on_text = context.stream if streams and context.turn.events and prompt.output_schema is None else None
    prompt = await _with_images(context, prompt)
    answer = await context.limits.ask(revision, prompt, on_text)
    if _is_empty(answer) and answer.finish == "stop":
        answer = await context.limits.ask(revision, prompt, on_text)
    # A person can see that a reply is empty, and ask again. An alert would count as answered.
    if _is_empty(answer) and context.turn.request.is_from_runtime:
        raise ProviderError(f"{answer.model} gave an empty reply")
    return await typed(context, prompt, _with_new_call_ids(answer, prompt.messages))


def _with_new_call_ids(answer: Message, earlier: Sequence[Message]) -> Message:
    """Some providers give each reply's calls the same ids, and clients tell calls apart by those."""
    used = {call.id for each in earlier for call in each.tool_calls} if answer.tool_calls else set()
    calls = [replace(it, id=portable_id(uuid.uuid4())) if it.id in used else it for it in answer.tool_calls]
    return replace(answer, tool_calls=tuple(calls)) if used else answer


async def window_of(context: TurnContext, messages: Sequence[Message], size: int | None = None) -> list[Message]:
    """The turn's `messages`, after as much of the history as the agent's window holds, or one of this `size`."""
    turn, size = paired(messages), size or context.agent.revision.config.conversation_max_messages
    window = [*recent_turns(await context.transcript.history(size), size, len(turn)), *turn]
    window = [_with_author(each) if each.author else each for each in window]
    return [_with_speaker(context, each) for each in window] if context.turn.is_shared else window


def participant(config: ProcessConfig, user: str) -> str:
    """What the model calls a user of a shared conversation. It learns her id only if the file shows that."""
    shows_id = config.users and "id" in listed(config.users.show)
    return f"the participant {json.dumps(user) if shows_id else user_digest(user)[:6]}"


def _with_author(message: Message) -> Message:
    """Lets the model tell a person's reply from its own. The model is called only once the person has handed back."""
    whose = f"(Written by {message.author}, a person of the team, who has since handed the conversation back to you.)"
    return replace(message, content=f"{whose}\n{message.content}")


def _with_speaker(context: TurnContext, message: Message) -> Message:
    """Lets the model tell the users of a shared conversation apart."""
    if message.role != "user" or not message.user or (message.source and not message.decision):
        return message
    whose = f"({'For' if message.decision else 'From'} {participant(context.agent.revision.config, message.user)}.)"
    return replace(message, note="\n\n".join(filter(None, [whose, message.note])))


def make_prompt(
    context: TurnContext, instructions: str, messages: Sequence[Message], tools: Sequence[Tool], turn_length: int = 0
) -> Prompt:
    """A prompt with the runtime's notes. By default the turn is what follows the user's last words, with those."""
    agent = context.agent
    return Prompt(
        instructions,
        [context.scrub(note) for note in agent.notes(tools)],
        messages,
        tools,
        turn_length=turn_length or len(split_turns(messages)[-1]),
        key=context.turn.conversation and (agent.name, context.turn.conversation),
        summary=context.summary,
    )


def with_schema(context: TurnContext, prompt: Prompt) -> Prompt:
    """The prompt of a call whose text will be the turn's answer."""
    if (schema := context.agent.output_schema) is None:
        return prompt
    return replace(prompt, notes=[*prompt.notes, schema_note(schema)], output_schema=schema)


async def _with_images(context: TurnContext, prompt: Prompt) -> Prompt:
    """The prompt with its newest images marked to be sent. The model is told of older ones in words."""
    images = [image for message in prompt.messages for image in message.images]
    if not images:
        return prompt
    newest = images[-context.settings.max_images :]
    at_hand = {each.digest: each for each in images if each.data is not None}
    sizes = await context.images.sizes({each.digest for each in newest} - at_hand.keys())
    older = [Image(each.digest, each.media_type) for each in images[: -len(newest)]]
    sent = [at_hand.get(each.digest) or replace(each, stored_size=sizes.get(each.digest, 0)) for each in newest]
    changed = iter([*older, *sent])
    return replace(with_each_image(prompt, lambda _: next(changed)), image_store=context.images)


def _is_empty(answer: Message) -> bool:
    return not answer.tool_calls and not answer.content.strip()


async def typed(context: TurnContext, prompt: Prompt, answer: Message) -> Message:
    """The answer as bare JSON that fits. Raises `InvalidOutput`. A tool call or a refusal passes as it is."""
    schema = prompt.output_schema
    if schema is None or answer.tool_calls or answer.finish == "content_filter":
        return answer
    try:
        return await _fitted(answer, schema)
    except ValueError as misfit:
        complaint = Message("user", f"That answer can't be used: {misfit}. Answer again, with nothing but the JSON.")
    messages = [*prompt.messages, replace(answer, content=answer.content or "(nothing)", signed=None), complaint]
    # Without tools, since several providers hold a model to a schema only then.
    again = replace(prompt, messages=messages, tools=(), must_call=False, turn_length=prompt.turn_length + 2)
    repaired = await context.limits.ask(context.agent.revision, again, None)
    try:
        return replace(await _fitted(repaired, schema), signed=None, tool_calls=())
    except ValueError as misfit:
        why = "it was cut off at max_tokens" if repaired.finish == "length" else context.scrub(str(misfit))
        raise InvalidOutput(f"the answer does not fit the output schema, even after a repair: {why}") from None


def schema_note(schema: Mapping[str, Any]) -> str:
    """What the system prompt says of the schema, for a provider that has no structured output."""
    return (
        f"Your final answer must be nothing but JSON that fits this schema:\n{json.dumps(schema, ensure_ascii=False)}"
    )


async def _fitted(answer: Message, schema: Mapping[str, Any]) -> Message:
    text = await in_thread(as_json, answer.content, schema)
    return answer if text == answer.content else replace(answer, content=text, signed=None)
