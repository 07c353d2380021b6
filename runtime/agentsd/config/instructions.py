"""Joins the parts of an agent's instructions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from agentsd.config import layout
from agentsd.config.agent_files import AgentFiles
from agentsd.config.layers import Layers
from agentsd.config.schema.editable import EditablePart
from agentsd.config.yaml_text.document import decode
from agentsd.errors import FieldError


class InstructionPart(NamedTuple):
    """A piece of the instructions, and the file in which it stands."""

    file: str
    text: str
    is_whole_file: bool = False  # Otherwise it is written inside a YAML file.
    is_editable: bool = False


def read_parts(files: AgentFiles, layers: Layers) -> list[InstructionPart] | None:
    """The parts of `instructions`, or None if it is one plain text. Raises `FieldError`."""
    written = layers.data.get("instructions")
    if isinstance(written, dict) and _names_a_file(written) and written["file"] is not None:
        written = [written]
    if not isinstance(written, list):
        return None
    parts, here = list[InstructionPart](), layers.origin(["instructions"]).file
    for index, part in enumerate(written):
        where = ("instructions", index)
        if isinstance(part, dict) and _names_a_file(part) and isinstance(part["file"], str):
            is_editable = part.get("editable", False)
            if not isinstance(is_editable, bool):
                raise FieldError((*where, "editable"), "instructions: editable must be true or false")
            if is_editable and any(each.is_editable for each in parts):
                raise FieldError((*where, "editable"), "instructions: only one part can be editable")
            parts.append(read_prompt(files, where, part["file"], is_editable=is_editable))
        elif isinstance(part, dict) and "editable" in part:
            raise FieldError(where, "instructions: an editable part is written `{file: PATH, editable: true}`")
        elif (text := part if isinstance(part, str) else layers.as_typed(where)) is not None:
            parts.append(InstructionPart(here, text))
        else:
            message = "instructions: a part is a text or `file: PATH`; put a text that has a colon in quotes"
            raise FieldError(where, message)
    return parts


def _names_a_file(part: dict[str, Any]) -> bool:
    return part.keys() - {"editable"} == {"file"}


def editable_among(parts: Sequence[InstructionPart]) -> EditablePart | None:
    """The part that is marked as editable, with the text around it."""
    for at, part in enumerate(parts):
        if part.is_editable:
            return EditablePart(part.file, joined(parts[:at]), part.text.strip("\n"), joined(parts[at + 1 :]))
    return None


def joined(parts: Sequence[InstructionPart]) -> str:
    """The parts as one text, with a blank line between each two."""
    return "\n\n".join(part.text.strip("\n") for part in parts if part.text.strip())


def read_prompt(
    files: AgentFiles, where: tuple[str | int, ...], written: str, *, is_editable: bool = False
) -> InstructionPart:
    """The text of the file that the key at `where` names. Only an editable one may be empty. Raises `FieldError`."""
    path = layout.referred_path(str(where[0]), written, where)
    data = files.read(path)
    text = decode(path, data or b"")
    if data is None or not (text.strip() or is_editable):
        raise FieldError(where, f"{where[0]}: {path} {'does not exist' if data is None else 'is empty'}")
    return InstructionPart(path, text, is_whole_file=True, is_editable=is_editable)
