"""Holds a turn's answer to its output schema, with one try at a repair."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agentsd.config.json_schema.output_schema import as_json
from agentsd.conversation.message import Message
from agentsd.errors import InvalidOutput
from agentsd.models.base import Prompt
from agentsd.turns.context import TurnContext
from agentsd.util.threads import in_thread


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
