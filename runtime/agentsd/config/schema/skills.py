"""The `skills` section."""

import re
from typing import Annotated

from pydantic import AfterValidator, Discriminator, Field, Tag

from agentsd.config.schema.section import Section, fault


def _skill_name(name: str) -> str:
    if not (re.fullmatch(r"[a-z0-9]+([-_][a-z0-9]+)*", name) and len(name) <= 64):
        raise fault("a skill's name is up to 64 lower-case letters and digits, with hyphens between words")
    return name


SkillName = Annotated[str, AfterValidator(_skill_name)]


class SkillConfig(Section):
    """One skill: what it is for, and either its text or where that lies."""

    description: str = Field(min_length=1)
    """When to use it. This is in the prompt."""
    body: str = ""
    """The instructions of a skill that has no folder, such as one that the agent saved."""
    file: str | None = None
    """Its SKILL.md. agentsd sets this, as it reads a folder."""
    version: str | None = None
    """A digest of its files. agentsd sets this too."""


Skills = Annotated[
    Annotated[Annotated[str, Field(min_length=1)], Tag("[text]")]
    | Annotated[list[str], Tag("[list]")]
    | Annotated[dict[SkillName, SkillConfig], Tag("[mapping]")],
    Discriminator(
        lambda value: "[mapping]" if isinstance(value, dict) else "[list]" if isinstance(value, list) else "[text]"
    ),
]
