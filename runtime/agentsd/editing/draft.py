"""`Draft`: new texts for an agent's words, and the files that they make. Every function blocks."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field

from agentsd.changes.planners.draft import FileEdit, version_of, with_files
from agentsd.config import layout
from agentsd.config.spec import Spec
from agentsd.config.words import INSTRUCTIONS, PROSE, Words, knowledge_folders, place_of, rewritten_files, words_of
from agentsd.config.yaml_text.splice import resaved, splice_text
from agentsd.errors import ConfigError, FieldError, Forbidden, InvalidInput, Reason, Refusal
from agentsd.history.sources.source import Source
from agentsd.util.text import well_formed
from agentsd_watcher.listing import covers

MOST_TEXTS = 200
_LONGEST_PATH_BYTES = 200


@dataclass(frozen=True)
class Draft:
    """New texts by name, with None for a file to remove."""

    texts: Mapping[str, str | None] = field(default_factory=dict)
    versions: Mapping[str, str | None] = field(default_factory=dict)  # that each began from; None for a new file

    @classmethod
    def of(
        cls,
        files: Mapping[str, str | None] | None,
        instructions: str | None,
        versions: Mapping[str, str | None] | None = None,
    ) -> "Draft":
        """A draft as a request gives it. Raises `InvalidInput`."""
        texts = {**(files or {}), **({} if instructions is None else {INSTRUCTIONS: instructions})}
        if len(texts) > MOST_TEXTS:
            raise InvalidInput(f"a draft has more than the limit of {MOST_TEXTS} files")
        clean = {name: text and well_formed(text).replace("\r\n", "\n") for name, text in texts.items()}
        return cls(clean, versions or {})


def edit_of(source: Source, spec: Spec, draft: Draft) -> FileEdit:
    """The files that a draft changes, with their comments, encoding and line ends. Raises `AgentsdError`."""
    words, files = words_of(spec), dict[str, bytes | None]()
    for name, text in draft.texts.items():
        old = words.get(name)
        if draft.versions.get(name, old and old.version) != (old and old.version):
            what = "was removed" if old is None else "was changed" if draft.versions[name] else "was added"
            raise Refusal(Reason.STALE, f"{name[:200]} {what} by someone else after this draft was begun")
        if text is not None and not text.strip() and (old is None or (old.kind == "knowledge" and text != old.text)):
            raise InvalidInput(f"{name[:200]} is empty; write its text, or remove the page")
        if old is None:
            _require_new_file(source, spec, name, text, files)
            files[name] = (text or "").encode()
        elif text != old.text:
            files[old.file] = _rewritten(spec, old, text, files.get(old.file) or spec.files[old.file] or b"")
    for path in rewritten_files(spec) & files.keys():
        if with_files(source.loader, spec, files).base.editable_text.strip() == spec.base.editable_text.strip():
            raise InvalidInput(f"{path} has that text already; a rollback removes what the agent has put in its place")
    _require_as_typed(source, spec, draft, words, files)
    return FileEdit(files, version_of(spec, files))


def _rewritten(spec: Spec, old: Words, text: str | None, data: bytes) -> bytes | None:
    if text is None and old.kind in ("knowledge", "skill"):
        return None
    if text is None:
        raise InvalidInput(f"{old.name} can't be removed, since the agent's file names it")
    if not old.is_text:
        raise InvalidInput(f"{old.name} is a document, and can only be removed here; add a page in its place")
    if old.kind != INSTRUCTIONS:
        return resaved(text, data)
    return splice_text(old.file, data, place_of(spec, old), text, spec.limits)


def _require_new_file(source: Source, spec: Spec, path: str, text: str | None, added: Mapping[str, object]) -> None:
    shown = path[:_LONGEST_PATH_BYTES]
    if path == INSTRUCTIONS:
        raise InvalidInput(f"the instructions of {spec.name} are in files; send those under `files`")
    try:
        is_plain = layout.referred_path("files", path) == path and len(path.encode()) <= _LONGEST_PATH_BYTES
    except FieldError as error:
        raise InvalidInput(f"{shown!r}: {str(error).removeprefix('files: ')}") from None
    folders = [*knowledge_folders(spec), *(layout.referred_path("skills", each) for each in spec.skill_folders)]
    if path in spec.files or not any(path.startswith(f"{folder}/") for folder in folders):
        raise Forbidden(f"{shown} is not among the words of {spec.name}: its prompts, pages, skills and cases")
    if text is None:
        raise InvalidInput(f"there is no file {shown} to remove")
    if not (is_plain and path.lower().endswith(PROSE) and any(covers(f"{each}/**", path) for each in folders)):
        raise InvalidInput(f"{shown!r} can't be a new file's path: use a plain name that ends in .md, .txt or .csv")
    for other in (*spec.files, *added):
        mine, theirs = f"{path.lower()}/", f"{other.lower()}/"
        if mine.startswith(theirs) or theirs.startswith(mine):
            raise InvalidInput(f"{shown} can't be added beside {posixpath.normpath(other)}")
    for why in source.unversionable([path]).values():
        raise InvalidInput(f"{shown} {why}, so it can't be versioned")


def _require_as_typed(
    source: Source, spec: Spec, draft: Draft, words: Mapping[str, Words], files: Mapping[str, bytes | None]
) -> None:
    """Refuses instructions that their YAML file would not give back, as where they come through an anchor."""
    inside = {name: text for name, text in draft.texts.items() if name in words and words[name].kind == INSTRUCTIONS}
    after = words_of(with_files(source.loader, spec, files).without_outranked()[0]) if inside else {}
    for name, text in inside.items():
        if name not in after or after[name].text.strip() != (text or "").strip():
            raise ConfigError(words[name].file, None, "can't take these instructions; an admin must edit it by hand")
