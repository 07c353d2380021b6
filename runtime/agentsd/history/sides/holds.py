"""Which units an abort holds back, and when a hold ends."""

import posixpath
from collections.abc import Iterator

from agentsd.config.python_files import references, split_reference
from agentsd.config.sides.units import (
    ABSENT,
    OVERLAY,
    PART_ORDER,
    PYTHON,
    REQUIREMENTS,
    Units,
    differing,
    is_inline_text,
    is_instructions,
    version,
)
from agentsd.config.spec import Spec
from agentsd.history.sides.state import BEHIND_PIN


def held_against(files: Spec, stable: Spec) -> Units:
    """What must be held for everyone to get `stable`: each unit of the base files that differs from it."""
    keys = differing(files.units, stable.units) - shadowed(files)
    return {key: version(files.units, key) for key in keys if not key.startswith(OVERLAY)}


def shadowed(spec: Spec) -> set[str]:
    """The units of the base files that reach nobody, because the overlay stands in their place."""
    replaces_all = "instructions" in spec.overlay.entries and not spec.base.editable_part
    return set(filter(is_instructions, spec.units)) if replaces_all else set()


def parted(held: Units) -> tuple[Units, Units]:
    """The holds on the files that the agent reads, and those on the files that a pin hides from it."""
    hidden = {key.removeprefix(BEHIND_PIN): each for key, each in held.items() if key.startswith(BEHIND_PIN)}
    return {key: each for key, each in held.items() if not key.startswith(BEHIND_PIN)}, hidden


def behind_pin(held: Units) -> Units:
    """These holds, set aside until the pin ends."""
    return {BEHIND_PIN + key: each for key, each in held.items()}


def still_held(held: Units, stable: Spec, files: Spec) -> Units:
    """The holds that outlast an edit. Raises `ConfigError` if an aborted text would slip out of its hold."""
    ended = {key for key, aborted in held.items() if version(files.units, key) != aborted}
    if not ended:
        return held
    for causes, followers in _tied(held, stable, files):
        if causes & ended:
            ended |= followers
    aborted = {held[key] for key in ended & held.keys() if is_inline_text(key)} - {*stable.units.values()}
    kept = {key: each for key, each in held.items() if key not in ended}
    if any(is_instructions(key) and key not in kept and each in aborted for key, each in files.units.items()):
        message = "instructions: a text whose rollout was aborted has moved among the parts; change or remove it"
        raise files.layers.error(["instructions"], f"{message}, or finish its rollout first")
    return kept


def _tied(held: Units, stable: Spec, files: Spec) -> Iterator[tuple[set[str], set[str]]]:
    """Units that are one thing to a person: a change to one of the first ends the holds of all the second."""
    texts = [set(filter(is_inline_text, spec.units)) for spec in (stable, files)]
    if texts[0] != texts[1]:  # Texts go by their places, and those no longer match.
        yield texts[0] | texts[1], texts[0] | texts[1]
    # A new part may have taken the place of one that was removed, as when a text moves to a file.
    added = {key for key in files.units.keys() - stable.units.keys() if is_instructions(key)}
    yield added, {key for key, aborted in held.items() if is_instructions(key) and aborted == ABSENT} | {PART_ORDER}
    for where, reference in references(files.base).items():
        path = split_reference(reference)[0]
        if path not in stable.python_sources:  # A tool or a graph came with a file of its own, or a whole folder.
            root = path.removesuffix(posixpath.basename(path))
            is_new_folder = not any(each.startswith(root) for each in stable.python_sources)
            paths = [each for each in files.python_sources if each.startswith(root)] if is_new_folder else [path]
            together = {".".join(where[:2]), *(PYTHON + each for each in paths)}
            # If the first packages came with it, it can't load without them.
            yield together, together | ({REQUIREMENTS} - stable.units.keys())
