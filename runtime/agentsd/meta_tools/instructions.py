"""`modify_instructions` and `save_skill`, with which an agent writes instructions for itself."""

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


class _NewSkill(Arguments):
    name: str = Field(description="Lower-case words with hyphens between. That of a skill that you saved replaces it.")
    description: str = Field(max_length=1024, description="When to use the skill.")
    body: str = Field(description="Its instructions, in Markdown.")


async def _save_skill(caller: Caller, given: _NewSkill) -> str:
    body = checked_instructions(caller, "body", given.body).replace("\r\n", "\n").strip()
    skill = {"description": " ".join(given.description.split()), "body": body}
    return await caller.put(SAVE_SKILL, f"save skill {given.name}", f"skills.{given.name}", skill)


SAVE_SKILL = MetaTool(
    "save_skill",
    "Save instructions for a kind of task as a skill, which you can load in every later conversation.",
    _NewSkill,
    _save_skill,
    "allow_skill_creation",
    changes_config=True,
)
