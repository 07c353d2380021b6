"""`modify_instructions` and `save_skill`, with which an agent writes instructions for itself."""

from functools import partial

from pydantic import Field

from agentsd.config.schema import ProcessConfig
from agentsd.config.spec import Spec
from agentsd.errors import Reason, Refusal
from agentsd.meta_tools.caller import Arguments, Caller, MetaTool
from agentsd.util.text import one_line, well_formed

_QUOTED_CHARS = 80


class _Instructions(Arguments):
    new_instructions: str = Field(description="The whole new text, which replaces the old.")
    reason: str = Field("", description="Why, for the person who reviews the change.")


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
    edit = partial(Spec.entries_with_instructions, text=text)
    return await caller.change(MODIFY_INSTRUCTIONS, "rewrite own instructions", edit, arguments.reason)


def _about_the_editable_part(config: ProcessConfig) -> str:
    if not config.editable_part:
        return ""
    text = config.editable_text.strip()
    if len(text) > 2 * _QUOTED_CHARS:
        now = f"runs from {text[:_QUOTED_CHARS]!r} to {text[-_QUOTED_CHARS:]!r}"
    else:
        now = f"is {one_line(text)!r}" if text else "is empty"
    return f" Only one part of them is yours, and the rest stays: give that part alone. Now it {now}."


MODIFY_INSTRUCTIONS = MetaTool(
    "modify_instructions",
    "Replace your own instructions, for every conversation, from now on. The change is recorded and can be undone.",
    _Instructions,
    _modify_instructions,
    "allow_identity_change",
    changes_config=True,
    more_description=_about_the_editable_part,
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
