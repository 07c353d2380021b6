"""`echo`, the offline stand-in for a model."""

import re
import uuid

from agentsd.conversation.message import Message, ToolCall
from agentsd.conversation.usage import Usage
from agentsd.models.base import Answer, Model, OnText, Prompt

_COMMAND = re.compile(r"/([A-Za-z0-9_-]+)(?:\s+(\{.*))?", re.DOTALL)


class Echo(Model):
    """An offline model that repeats its instructions and the last message. `/TOOL {json}` makes it call a tool."""

    name = "echo"

    async def ask(self, prompt: Prompt, on_text: OnText | None) -> Answer:
        """Answers at no cost. With an output schema, the answer is the last message's text and nothing else."""
        last = prompt.messages[-1]
        if last.role == "user" and (command := _COMMAND.fullmatch(last.content.strip())):
            call = ToolCall(f"call_{uuid.uuid4().hex[:24]}", command[1], command[2] or "{}")
            return Answer(Message("assistant", "", (call,)), Usage())
        text = _description(prompt) if prompt.output_schema is None else last.content
        if on_text:
            for line in text.splitlines(keepends=True):
                on_text(line)
        return Answer(Message("assistant", text), Usage())


def _description(prompt: Prompt) -> str:
    last = prompt.messages[-1]
    images = f", with {_counted(len(last.images), 'image')}" if last.images else ""
    return (
        "[echo, a stand-in and not a real model]\n"
        f"Instructions: {prompt.system.strip()}\n"
        f"I see {_counted(len(prompt.messages), 'message')}. The last{images}: {last.shown}"
    )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
