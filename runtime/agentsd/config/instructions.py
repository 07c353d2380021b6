"""Joins the parts of an agent's instructions."""

from typing import NamedTuple

from agentsd.config import layout
from agentsd.config.agent_files import AgentFiles
from agentsd.config.layers import Layers
from agentsd.config.yaml_text.document import decode
from agentsd.errors import FieldError


class InstructionPart(NamedTuple):
    """A piece of the instructions, and the file in which it stands."""

    file: str
    text: str
    is_whole_file: bool = False  # Otherwise it is written inside a YAML file.


def read_parts(files: AgentFiles, layers: Layers) -> list[InstructionPart] | None:
    """The parts of `instructions`, or None if it is one plain text. Raises `FieldError`."""
    written = layers.data.get("instructions")
    if isinstance(written, dict) and list(written) == ["file"] and written["file"] is not None:
        written = [written]
    if not isinstance(written, list):
        return None
    parts, here = [], layers.origin(["instructions"]).file
    for index, part in enumerate(written):
        where = ("instructions", index)
        if isinstance(part, dict) and list(part) == ["file"] and isinstance(part["file"], str):
            parts.append(read_prompt(files, where, part["file"]))
        elif (text := part if isinstance(part, str) else layers.as_typed(where)) is not None:
            parts.append(InstructionPart(here, text))
        else:
            message = "instructions: a part is a text or `file: PATH`; put a text that has a colon in quotes"
            raise FieldError(where, message)
    return parts


def joined(parts: list[InstructionPart]) -> str:
    """The parts as one text, with a blank line between each two."""
    return "\n\n".join(part.text.strip("\n") for part in parts if part.text.strip())


def read_prompt(files: AgentFiles, where: tuple[str | int, ...], written: str) -> InstructionPart:
    """The text of the file that the key at `where` names. Raises `FieldError`."""
    path = layout.referred_path(str(where[0]), written, where)
    data = files.read(path)
    text = decode(path, data or b"")
    if not text.strip():
        raise FieldError(where, f"{where[0]}: {path} {'does not exist' if data is None else 'is empty'}")
    return InstructionPart(path, text, is_whole_file=True)
