"""An agent's words as an editor finds and reads them. Every function blocks."""

from collections.abc import Sequence

from agentsd.config.spec import Spec
from agentsd.config.words import Words, WordsKind, knowledge_folders, words_of
from agentsd.errors import NotFound
from agentsd.util.shapes import TypedDict


class FileEntry(TypedDict):
    """A text of an agent's that people may read, and editors change."""

    path: str
    """`instructions` for those inside a YAML file, and `instructions:2` for a second such part."""
    kind: WordsKind
    characters: int
    is_text: bool
    """False for a PDF or docx, whose text can be read but not edited."""
    agents: list[str]
    """The running agents that read its file."""


class FileList(TypedDict):
    """An agent's words."""

    files: list[FileEntry]
    folders: list[str]
    """Where a new page would be searched."""


class FileText(FileEntry):
    """One of them, with its text."""

    text: str
    version: str
    """Send it back under `versions`, so that nobody's later change is overwritten."""


def list_words(spec: Spec, running: Sequence[Spec], query: str) -> FileList:
    """The words whose path or text has the query, whatever its case and spacing."""
    wanted = _searchable(query)
    found = [it for it in words_of(spec).values() if not wanted or wanted in _searchable(f"{it.name} {it.text}")]
    return {"files": [_entry(each, spec, running) for each in found], "folders": knowledge_folders(spec)}


def read_words(spec: Spec, running: Sequence[Spec], name: str) -> FileText:
    """One text. Raises `NotFound`."""
    if (words := words_of(spec).get(name)) is None:
        raise NotFound(f"{name[:200]!r} is not among the words of {spec.name}")
    return {**_entry(words, spec, running), "text": words.text, "version": words.version}


def _entry(words: Words, spec: Spec, running: Sequence[Spec]) -> FileEntry:
    agents = sorted({spec.name, *(each.name for each in running if words.file in each.contents)})
    size = len(words.text)
    return {"path": words.name, "kind": words.kind, "characters": size, "is_text": words.is_text, "agents": agents}


def _searchable(text: str) -> str:
    return " ".join(text.casefold().split())
