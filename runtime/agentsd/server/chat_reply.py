"""The fields of a chat completion that a whole reply and a streamed one share."""

from agentsd.conversation.turn import Reply


def stored_id(reply: Reply) -> dict[str, str]:
    """A repeated request gets the id of the turn that answered it, so that the reply can be rated."""
    return {"id": f"chatcmpl-{reply.id}"} if reply.id else {}


def finish_of(reply: Reply) -> str:
    """The `finish_reason`."""
    return "content_filter" if reply.refused else "length" if reply.cut_off else "stop"


def usage_of(reply: Reply) -> dict[str, float | None]:
    """The `usage`, with the cost beside OpenAI's counts."""
    usage = reply.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "cost": usage.cost,
    }
