"""`load_skill`, and what the prompt says of an agent's skills."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

from agentsd.config.schema import ProcessConfig
from agentsd.config.skills import SKILL_FILE
from agentsd.config.spec import Spec, skill_body
from agentsd.config.yaml_text.document import decode
from agentsd.errors import ConfigError
from agentsd.tools.tool import Tool, ToolError
from agentsd.util.text import did_you_mean
from agentsd.util.threads import in_thread

LOAD_SKILL = "load_skill"
_LISTED_FILES = 100


def skills_note(config: ProcessConfig) -> str:
    """The skills' names and descriptions, for the system prompt."""
    lines = "".join(f"\n- {name}: {skill.description}" for name, skill in config.loaded_skills.items())
    return (
        f"You have these skills. When a request fits one, first call {LOAD_SKILL} with its name, and follow it:{lines}"
    )


def load_skill_tool(spec: Spec, max_result_chars: int) -> Tool:
    """The tool that reads this revision's skills. It reads nothing else, and runs nothing."""

    async def run(arguments: dict[str, Any]) -> str:
        text = await in_thread(_read, spec, str(arguments.get("name", "")).strip(), str(arguments.get("file") or ""))
        start = offset_in(arguments)
        if start and start >= len(text):
            raise ToolError(f"it has only {len(text):,} characters")
        if len(text) - start <= max_result_chars:
            return text[start:]
        return first_part(text[start:], max(1, max_result_chars * 9 // 10 - len(first_part(text, 0, start))), start)

    name = {"type": "string", "description": "The skill's name.", "enum": list(spec.config.loaded_skills)}
    file = {"type": "string", "description": "One of the skill's other files. Leave it out for its instructions."}
    offset = {"type": "integer", "description": "Where to read on, if an earlier result was cut."}
    parameters = {"type": "object", "properties": {"name": name, "file": file, "offset": offset}, "required": ["name"]}
    return Tool(LOAD_SKILL, "Read a skill's instructions, or one of its files.", parameters, run, is_harmless=True)


def offset_in(arguments: Mapping[str, Any]) -> int:
    """The character at which a call of the tool begins to read."""
    digits = re.match(r"[0-9]{1,12}", str(arguments.get("offset")))
    return int(digits[0]) if digits else 0


def first_part(text: str, length: int, offset: int) -> str:
    """The start of a text that was read from `offset`, with a note on how to read the rest."""
    return f"{text[:length]}\n[cut: to read on, call {LOAD_SKILL} again with offset {offset + length}]"


def _read(spec: Spec, name: str, wanted: str) -> str:
    skills = spec.config.loaded_skills
    if name not in skills:
        raise ToolError(f"there is no skill {name[:100]!r}{did_you_mean(name, skills)}")
    root = (skills[name].file or "").removesuffix(SKILL_FILE)
    files = {path.removeprefix(root): data for path, data in spec.skill_files(name).items()}
    files.pop(SKILL_FILE, None)
    wanted = posixpath.normpath(wanted.strip().replace("\\", "/") or SKILL_FILE)
    if wanted == SKILL_FILE:
        more = [f"and {len(files) - _LISTED_FILES} more"] if len(files) > _LISTED_FILES else []
        others = ", ".join([*list(files)[:_LISTED_FILES], *more])
        note = f"\n\nIts other files, which you can read but not run: {others}" if files else ""
        return skill_body(spec, name) + note
    if wanted not in files:
        raise ToolError(f"the skill {name} has no file {wanted[:200]!r}{did_you_mean(wanted, files)}")
    try:
        return decode(wanted, files[wanted])
    except ConfigError:
        raise ToolError(f"{wanted} is not text") from None
