"""Promote: the overlay becomes part of the base file."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from agentsd.changes.change import Change, Kind, Step
from agentsd.changes.file_state import FileState
from agentsd.changes.planners.rollback_notes import sweeping_notes
from agentsd.config import layout
from agentsd.config.skills import SKILL_FILE, render_skill
from agentsd.config.spec import Spec, skill_body
from agentsd.config.yaml_text.splice import resaved, splice
from agentsd.errors import ConfigError, Reason, Refusal
from agentsd.history.baseline import Baseline
from agentsd.history.ledger import Ledger
from agentsd.history.sources.restore import paths_of_others, reads
from agentsd.history.sources.source import Source
from agentsd.history.trailers import Trailers
from agentsd.registry.handle import AgentHandle
from agentsd_watcher import GitBusy
from agentsd_watcher.listing import members


def require_in_order(source: Source, handle: AgentHandle, state: FileState) -> Baseline:
    """The baseline, for a change that rewrites a person's files. Refuses unless those are the ones that serve."""
    if obstacle := source.repo.obstacle() or state.blocked_reason:
        raise GitBusy(obstacle)
    if state.error or handle.baseline is None:
        raise Refusal(Reason.CONFLICT, f"mend the files of {handle.name} first: {state.error}")
    return handle.baseline


def promotable(source: Source, handle: AgentHandle, state: FileState) -> Baseline:
    """The baseline, for a promotion. Refuses one that would put a candidate where no abort can take it back."""
    if handle.baseline and handle.baseline.rollout:
        raise Refusal(Reason.CONFLICT, f"a change of {handle.name} is being rolled out or held; settle that first")
    return require_in_order(source, handle, state)


def promotion_summary(spec: Spec) -> str:
    """A promotion in a few words."""
    return f"promote {', '.join(spec.overlay.entries)} to the base file"


def plan_promote(source: Source, handle: AgentHandle, state: FileState, by: str, expect: str | None) -> Change:
    """Plans the commit that folds the overlay into the base files."""
    handle.require_at(expect)
    spec = promotable(source, handle, state).spec
    promoted = promoted_spec(source, spec)
    summary = promotion_summary(spec)
    files = {**source.repo.differing(source.repo.head(), promoted.files), spec.overlay_path: None}
    files |= {path: data for path, data in promoted.files.items() if data != spec.files.get(path)}
    files = {path: data for path, data in files.items() if not layout.is_listing(path)}
    step = Step("promote", summary, files, source.repo.user, trailers=Trailers(requested_by=by))
    notes = tuple(sweeping_notes(source, source.repo.head(), spec.base_files))
    return Change(Kind.PROMOTE, summary, promoted, Ledger(), (step,), state.reading, notes=notes)


def promoted_spec(source: Source, spec: Spec) -> Spec:
    """The agent with its overlay written into its own files. Refuses if that would change anything else."""
    if not spec.overlay.entries:
        raise Refusal(Reason.NOTHING_TO_DO, f"{spec.name} has no overlay, so there is nothing to promote")
    if spec.pin:
        message = f"{spec.name} is pinned, and a promotion would end that; roll back to the tip first"
        raise Refusal(Reason.CONFLICT, message)
    draft = _Draft(source, spec, {**spec.files, spec.overlay_path: None})
    try:
        for key, value in spec.overlay.entries.items():
            draft.fold_in(key, value)
        promoted = source.loader.load(spec.name, draft.files.get)
    except ConfigError as error:
        raise _by_hand(f"{error.file} can't take the overlay, because then: {error.message}") from None
    if promoted is None or _plain(promoted) != _plain(spec):
        raise _by_hand(
            f"{spec.base_path} can't take the overlay without another change of meaning, as through an anchor"
        )
    return promoted


@dataclass
class _Draft:
    """An agent's files, as they take in its overlay's entries one by one."""

    source: Source
    spec: Spec
    files: dict[str, bytes | None]

    def fold_in(self, key: str, value: Any) -> None:
        if key == "instructions" and (part := self.spec.base.editable_part):
            self._rewrite_prompt(part.file, value if value.endswith("\n") else f"{value}\n")
            return
        path = key.split(".", 1)
        for layer in self.spec.layers.stack:
            sets_it = layer.depth(path) == len(path) or (key == "instructions" and "instructions_file" in layer.data)
            if layer.prefix and sets_it:
                raise _by_hand(f"the environment {layer.prefix[1]} in {layer.file} sets {key}, and would shadow it")
        if key == "instructions":
            self._fold_in_instructions(value)
        elif path[0] == "skills" and (self.spec.skill_folders or not self.spec.base.skills):
            self._fold_in_skill(path[1])
        else:
            self._set(path, value)

    def _fold_in_instructions(self, text: str) -> None:
        spec = self.spec
        if spec.base.instructions_file is not None and spec.layers.origin(["instructions_file"]).file == spec.base_path:
            self._rewrite_prompt(spec.instruction_parts[0].file, text)
            return
        for part in spec.instruction_parts:
            is_copied = part.text.strip() and " ".join(part.text.split()) in " ".join(text.split())
            if is_copied and part.file != spec.base_path and (sharing := self._sharing(part.file)):
                raise _by_hand(
                    f"the instructions have a part from {part.file}, shared with {sharing}, which would be copied"
                )
        self._set(["instructions"], text)

    def _rewrite_prompt(self, path: str, text: str) -> None:
        if sharing := self._sharing(path):
            raise Refusal(Reason.CONFLICT, f"{path} also holds the instructions of {sharing}")
        self.files[path] = resaved(text, self.files[path] or b"")

    def _fold_in_skill(self, name: str) -> None:
        spec = self.spec
        own = (each for each in spec.skill_folders if self._takes_skills(layout.referred_path("skills", each)))
        if (folder := next(own, None)) is None:
            layer = spec.layers.origin(["skills"])
            if spec.skill_folders and (layer.prefix or layer.file != spec.base_path):
                raise _by_hand(f"its skills' folders are shared, and their list in {layer.file} would be copied")
            is_free = not self.source.folder.read("skills/**") and self._takes_skills("skills")
            folder = "skills" if is_free else f"{spec.name}-skills"
            self._set(["skills"], [*spec.skill_folders, folder])
        folder = layout.referred_path("skills", folder)
        path, listing = f"{folder}/{name}/{SKILL_FILE}", f"{folder}/**"
        has_other_files = self.source.reader(spec.name)(listing) != spec.files.get(listing)
        if has_other_files or path in self.files or self._sharing(path):
            raise _by_hand(f"{path} exists already, or its folder has files that are not this agent's")
        self.files[path] = render_skill(name, spec.overlay.skills[name])
        self.files[listing] = "\n".join(sorted([*members(self.files.get(listing)), path])).encode()

    def _takes_skills(self, folder: str) -> bool:
        """True for a folder that is no skill itself, and that no other agent reads."""
        return f"{folder}/{SKILL_FILE}" not in self.files and not self._sharing(f"{folder}/new/{SKILL_FILE}")

    def _set(self, path: list[str], value: Any) -> None:
        file = self.spec.base_path
        self.files[file] = splice(file, self.files[file] or b"", path, value, self.spec.limits)

    def _sharing(self, path: str) -> str:
        return ", ".join(sorted(name for name, paths in self._others.items() if reads(paths, path)))

    @cached_property
    def _others(self) -> dict[str, set[str]]:
        return paths_of_others(self.source, self.spec.name)


def _by_hand(why: str) -> Refusal:
    return Refusal(Reason.CONFLICT, f"{why}; copy it over by hand")


def _plain(spec: Spec) -> object:
    """What an agent is told and can do, without regard to where that is written, or to line ends."""
    skills = {
        name: (it.description, skill_body(spec, name).splitlines()) for name, it in spec.config.loaded_skills.items()
    }
    text = spec.config.instructions.splitlines()
    return {**spec.config.written(), "instructions": text, "instructions_file": None, "skills": skills}
