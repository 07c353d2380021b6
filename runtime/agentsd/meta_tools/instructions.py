"""`modify_instructions`."""

from pydantic import Field

from agentsd.config.overlay import Entries
from agentsd.config.spec import Spec
from agentsd.errors import Reason, Refusal
from agentsd.meta_tools.caller import Arguments, Caller, MetaTool
from agentsd.util.text import well_formed


class _Instructions(Arguments):
    new_instructions: str = Field(description="The whole new text, which replaces the old.")


def checked_instructions(caller: Caller, argument: str, given: str) -> str:
    """The text, if it can serve as instructions. Raises `Refusal`."""
    text, limit = well_formed(given), caller.services.settings.max_instructions_chars
    if not text.strip():
        raise Refusal(Reason.INVALID, f"{argument} is empty")
    if len(text) > limit:
        raise Refusal(Reason.INVALID, f"{argument} has {len(text):,} characters, and the limit is {limit:,}")
    return text


async def _modify_instructions(caller: Caller, arguments: _Instructions) -> str:
    text = checked_instructions(caller, "new_instructions", arguments.new_instructions)

    def edit(spec: Spec) -> Entries:
        others = {key: value for key, value in spec.overlay.entries.items() if key != "instructions"}
        return others if text == spec.base.instructions else {"instructions": text, **others}

    return await caller.change(MODIFY_INSTRUCTIONS, "rewrite own instructions", edit)


MODIFY_INSTRUCTIONS = MetaTool(
    "modify_instructions",
    "Replace your own instructions, for every conversation, from now on. The change is recorded and can be undone.",
    _Instructions,
    _modify_instructions,
    "allow_identity_change",
    changes_config=True,
)
