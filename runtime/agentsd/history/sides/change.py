"""`sides_after`: what customers get after a change. The pipeline, every preview and every report ask it."""

import secrets
import time
from dataclasses import dataclass, replace
from typing import Literal

from agentsd.config.overlay import Overlay
from agentsd.config.sides.mixing import CREDENTIALS
from agentsd.config.sides.rules import revoked_grants
from agentsd.config.sides.units import ABSENT, OVERLAY, PAGE, PART_ORDER, Units, differing, is_instructions, version
from agentsd.config.spec import Spec, skill_body
from agentsd.errors import ConfigError
from agentsd.history.lineage import has_git_revert
from agentsd.history.sides import returns
from agentsd.history.sides.holds import behind_pin, held_against, parted, shadowed, still_held
from agentsd.history.sides.recorded import origin_at, sides_when_held
from agentsd.history.sides.records import latest_record, stable_before
from agentsd.history.sides.state import THIS, Origin, Recipe, Record, Rollout, Sides, in_force, masked, unusable_stable
from agentsd.history.sides.trailers import held_in
from agentsd.history.sources.source import Source


@dataclass(frozen=True)
class Cause:
    """Why an agent's files change. By default, a person has edited them."""

    tip: str | None = None  # the newest commit that the edit brings
    self_change: tuple[str, str] | None = None  # its turn and conversation
    verdict: Literal["finished", "aborted"] | None = None
    restores: Sides | None = None  # `rollback --to`: the sides at that commit
    undoes_last: bool = False  # `rollback --last`, which puts back only entries that were stable beside the undone one
    is_pinned: bool = False  # The files are then not people's newest, so no hold ends.


def sides_after(source: Source, before: Sides, files: Spec, cause: Cause) -> Sides:
    """What customers get once `files` follow the sides `before`. Raises `ConfigError`, and blocks."""
    if cause.restores:
        return _restored(source, before, files, cause.restores, cause)
    record = before.record
    own, hidden = parted(record.held)
    back = {key: each for key, each in hidden.items() if version(files.units, key) == each}
    held = record.held if cause.is_pinned else still_held({**own, **back}, before.stable, files)
    if cause.tip and files.base.rollout and before.files.units != files.units and not cause.self_change:
        held = {**_held_on_another_line(source, before, files, cause.tip), **held}
    if cause.verdict == "finished" and before.candidate is None:
        held = behind_pin(hidden) if cause.is_pinned else {}
    if not (files.base.rollout or in_force(held, files)):
        return Sides.of(files, THIS, Record(held=held))
    is_as_before = before.files.units == files.units and before.stable.behaviour_digest == files.behaviour_digest
    if is_as_before and record.rollout is None:
        return Sides.of(files, THIS, replace(record, held=held))

    draft = _Draft(source, before, files, cause, held)
    draft.keep_whole()
    if not (cause.self_change or cause.verdict):
        draft.hold_again()
        draft.go_back()
    if cause.verdict == "aborted":
        draft.held = {**held, **held_against(files, draft.stable)}
    elif cause.verdict or not files.base.rollout:
        draft.accept_all()
    elif files.base.rollout.of == "self_changes":
        draft.accept({key for key in draft.undecided if not key.startswith(OVERLAY)})
    return draft.sides()


def _recipe_of(source: Source, sides: Sides) -> Recipe:
    """Where the stable side comes from."""
    return sides.record.stable or Recipe(origin_at(source, sides.commit, sides.files))


def _held_on_another_line(source: Source, before: Sides, files: Spec, tip: str) -> Units:
    """What the history at `tip` holds of these files, where a checkout or a pull brought it with them."""
    record = latest_record(source, files.name, tip)
    held = held_in(record) if record else {}
    if not (record and (keys := set(in_force(held, files)) - before.record.held.keys())):
        return {}
    served_on = origin_at(source, before.commit, files).on_branch or before.commit
    is_known = source.repo.descends(before.commit, record.id) and source.repo.descends(tip, served_on)
    return {} if is_known else {key: held[key] for key in keys}


def _restored(source: Source, before: Sides, files: Spec, then: Sides, cause: Cause) -> Sides:
    """Everyone gets what was stable `then`, and whatever else the restored files have is held."""
    own, hidden = parted(before.record.held)
    kept_out = behind_pin(hidden or own) if cause.is_pinned else {}
    draft = _Draft(source, then, files, cause, {})
    draft.held = {**kept_out, **parted(then.record.held)[0], **held_against(files, draft.stable)}
    return draft.sides()


class _Draft:
    """The stable side and the holds, as one change moves them."""

    def __init__(self, source: Source, before: Sides, files: Spec, cause: Cause, held: Units) -> None:
        self._source, self._before, self._files, self._cause = source, before, files, cause
        self._here = Origin(THIS, files)
        self._edited = differing(before.files.units, files.units)
        self._earlier = before.record.earlier
        self.held = held
        self._set(_recipe_of(source, before))

    @property
    def candidate(self) -> Spec:
        """The files without what is held."""
        return masked(self._files, self._recipe, self.held)

    @property
    def undecided(self) -> set[str]:
        """The units in which the candidate differs from the stable side."""
        return differing(self.candidate.units, self.stable.units) - {*in_force(self.held, self._files)}

    def keep_whole(self) -> None:
        """Notes the rules and credentials that the stable side has from the files, before an edit takes them away."""
        before, recipe = self._before, self._recipe
        shared = (self._edited & before.files.units.keys()) - differing(before.files.units, before.stable.units)
        with_rules = {key for key in shared if not (is_instructions(key) or key.startswith((PAGE, OVERLAY, "skills.")))}
        recipe = recipe.taking(with_rules, origin_at(self._source, before.commit, before.files))
        self._set(replace(recipe, without=recipe.without | revoked_grants(before.stable, before.files, self._files)))
        now, then = _connections(self.stable), _connections(before.stable)
        if renewed := [CREDENTIALS + key for key in now if now[key] != then.get(key)]:
            self._set(self._recipe.taking(renewed, self._here))

    def hold_again(self) -> None:
        """Brings a hold back if the edit that ended it is undone, so that nobody gets the aborted version."""
        files, before, tip = self._files, self._before, self._cause.tip
        keys = self._edited and (self._edited & self.undecided) - {PART_ORDER}
        if not (keys and tip) or self._cause.is_pinned or returns.back_at(self._stack(), self.candidate) is not None:
            return
        keys -= {key for each in self._stack() for key, was in each.units.items() if was == version(files.units, key)}
        then = sides_when_held(self._source, files, keys, tip)
        if then is None or then.record.stable is None:
            return
        aborted = {key: then.record.held[key] for key in in_force(then.record.held, files) if key not in self.held}
        if differing(before.files.units, then.stable.units).isdisjoint(aborted.keys() & keys):
            return  # The aborted edit had been undone, and a person makes it anew.
        if mended := aborted.keys() & differing(self.stable.units, then.stable.units):
            if not self._is_git_revert():
                return  # Everyone has had another version since, so this is an edit like any other.
            self._take_back(mended, then.record.stable, then.stable)
        self.held = {**self.held, **aborted}

    def go_back(self) -> None:
        """Gives everyone what a person has returned to, and takes from everyone what they removed from the overlay."""
        candidate = self.candidate
        if self._edited and (stack := returns.back_at(self._stack(), candidate)) is not None:
            self._earlier = stack
            self._become_candidate()
            return
        self.accept({unit for key in self.stable.overlay.entries for unit in _folded(key, self.stable, candidate)})
        while self._edited and self._undo_a_change(candidate):
            pass
        self._withdraw_entries()

    def accept(self, keys: set[str]) -> None:
        """Gives everyone these units as the files have them."""
        if keys:
            stack, old = self._stack(), self.stable
            self._set(self._recipe.taking(keys, self._here))
            self._earlier = returns.moved_on(stack, old, self._recipe.commit, self.stable)

    def accept_all(self) -> None:
        """Gives everyone the candidate."""
        if self.undecided:
            stack, old, commit = self._stack(), self.stable, self._recipe.commit
            self._become_candidate()
            self._earlier = returns.moved_on(stack, old, commit, self.stable)

    def sides(self) -> Sides:
        """The sides that result from the change."""
        files, candidate = self._files, self.candidate
        is_running = bool(self.undecided) and candidate.behaviour_digest != self.stable.behaviour_digest
        if not is_running and self.undecided - self._untried():
            self.accept_all()
        # A unit that is back at its stable version needs no hold.
        idle = {key for key in in_force(self.held, files) if version(candidate.units, key) == self.held[key]}
        held = {key: aborted for key, aborted in self.held.items() if key not in idle}
        if is_running or in_force(held, files):
            self._prefer_the_branch()
            rollout = self._rollout(candidate if is_running else files, is_aborted=not is_running)
            record = Record(self._recipe, rollout, held, self._earlier)
            return Sides(files, THIS, self.stable, candidate if is_running else None, record)
        recipe = self._recipe.only(self._untried(), self._here)
        return Sides.of(files, THIS, Record(recipe if recipe.taken else None, None, held, self._earlier))

    def _set(self, recipe: Recipe) -> None:
        try:
            self._recipe, self.stable = recipe, recipe.spec(self._files)
        except ConfigError as error:
            raise unusable_stable(self._files, recipe.commit, error.message) from None

    def _prefer_the_branch(self) -> None:
        """A fresh clone has no snapshots, so what a person has since committed is named by that commit."""
        recipe, files, tip = self._recipe, self._files, self._cause.tip
        others = differing(self.stable.units, files.units)
        from_snapshot = any(recipe.taken.get(key, recipe.main).on_branch for key in files.units.keys() - others)
        if not (from_snapshot and tip) or self._source.is_snapshot(tip):
            return
        if not self._source.repo.differing(tip, files.files):
            self._set(replace(recipe.only(others, self._here), without=recipe.without, known_as=recipe.commit))

    def _stack(self) -> returns.Stack:
        if self._earlier is None:
            self._earlier = stable_before(self._source, self._before.stable, self._before.stable_commit)
        return self._earlier

    def _untried(self) -> set[str]:
        """People's instructions that no customer has had, since the agent's own stand in their place."""
        rollout = self._files.base.rollout
        if not (rollout and rollout.of == "all" and shadowed(self._files)):
            return set()
        return set(filter(is_instructions, differing(self._files.units, self.stable.units)))

    def _become_candidate(self) -> None:
        self._set(self._recipe.only({*in_force(self.held, self._files), *self._untried()}, self._here))

    def _undo_a_change(self, candidate: Spec) -> bool:
        """Takes one stable change from everyone, if the edit undoes it. False if there is none left."""
        undone = list(returns.undone_changes(self._stack(), candidate, in_part=self._is_git_revert()))
        is_all = self._edited <= {PART_ORDER}.union(*(versions for _, versions in undone))
        for entry, versions in undone:
            if not (versions.keys() & self._edited & self.undecided):
                continue
            # Beside other changes, a removal may be half of a rename, and the stable side would get only that half.
            if ABSENT in versions.values() and not (is_all or self._is_git_revert()):
                continue
            self._earlier = returns.without_changes_to(self._stack(), versions, entry)
            known_as = (entry.commit and self._source.repo.resolve(entry.commit)) or self._recipe.known_as
            self._set(replace(self._recipe.taking(versions, self._here), known_as=known_as))
            return True
        return False

    def _take_back(self, keys: set[str], earlier: Recipe, spec: Spec) -> None:
        """Gives everyone these units as an earlier stable side had them, which is `spec`."""
        stack, wanted = self._stack(), {(key, version(spec.units, key)) for key in keys}
        since = next((each for each in reversed(stack) if not wanted.isdisjoint(each.units.items())), None)
        self._earlier = returns.without_changes_to(stack, keys, since)
        recipe = self._recipe
        for key, origin in earlier.only(keys, self._here).taken.items():
            recipe = recipe.taking([key], origin)
        self._set(replace(recipe, known_as=earlier.commit))

    def _withdraw_entries(self) -> None:
        """Entries of the overlay leave the stable side when a person removes, overrules or reverts them."""
        stable, old, new = self.stable.overlay.entries, self._before.files.overlay.entries, self._files.overlay.entries
        entries = {key: value for key, value in stable.items() if OVERLAY + key in self.stable.units}
        overruled = Overlay.of(entries, self._before.files.base, self.stable.overlay).outranked(self._files.base)
        gone = (entries.keys() - new.keys()) | overruled.keys()
        replaced = {key for key in entries.keys() - gone if old.get(key) == entries[key] != new[key]}
        if replaced and not (self._cause.undoes_last or self._is_git_revert()):
            replaced = set()  # A person's new text is an edit like any other.
        if keys := {OVERLAY + key for key in gone | replaced}:
            self._earlier = returns.without_changes_to(self._stack(), keys)
            restored = {OVERLAY + key for key in replaced if self._cause.undoes_last}
            recipe = self._recipe.taking(restored, self._here)
            self._set(replace(recipe, without=recipe.without | (keys - restored)))

    def _is_git_revert(self) -> bool:
        tip = self._cause.tip
        return bool(tip and has_git_revert(self._source, self._files, tip, self._before.commit))

    def _rollout(self, tried: Spec, *, is_aborted: bool) -> Rollout:
        """The rollout goes on, with its evidence, while it compares the same two behaviours."""
        before, old, stable = self._before, self._before.record.rollout, self._recipe.commit
        if old and old.is_aborted == is_aborted and not (self._cause.verdict or self._cause.restores):
            is_same = tried.behaviour_digest in (old.behaviour, (before.candidate or before.files).behaviour_digest)
            if is_same and before.stable.behaviour_digest == self.stable.behaviour_digest:
                return replace(old, stable=stable)
        made_by = self._cause.self_change if self._cause.self_change and not is_aborted else ("", "")
        return Rollout(secrets.token_hex(6), int(time.time()), tried.behaviour_digest, is_aborted, stable, *made_by)


def _connections(spec: Spec) -> dict[str, object]:
    servers = {f"mcp_servers.{name}": it for name, it in spec.base.mcp_servers.items()}
    tools = {f"tools.{name}": it for name, it in spec.base.tools.items() if it.http}
    return {"model": spec.base.model, **servers, **tools}


def _folded(entry: str, stable: Spec, files: Spec) -> set[str]:
    """The units to take from `files`, if those have a stable entry of the overlay as a person's value."""
    section, _, name = entry.partition(".")
    if entry in files.overlay.entries or OVERLAY + entry not in stable.units:
        return set()
    if not name:
        is_same = files.config.instructions.split() == stable.config.instructions.split()
        return {OVERLAY + entry, *filter(is_instructions, {*files.units, *stable.units})} if is_same else set()
    old, new = getattr(stable.config, section)[name], getattr(files.config, section).get(name)
    is_same_skill = section == "skills" and new and skill_body(files, name).split() == old.body.split()
    return {OVERLAY + entry, entry} if old == new or is_same_skill else set()
