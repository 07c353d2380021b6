"""`Sides`: what customers get from an agent, and the record from which any node can work that out again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from agentsd.config.sides.mixing import CREDENTIALS, Mix
from agentsd.config.sides.rules import GRANT
from agentsd.config.sides.units import Units, names_of, version
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, NotFound

THIS = "this"  # in place of a commit's id: the commit that carries the record
BEHIND_PIN = "behind-pin:"  # before the key of a hold on the newest files, while a pin has the agent read others
SideName = Literal["stable", "candidate", "files"]


@dataclass(frozen=True)
class Origin:
    """A version of an agent's files that has served."""

    commit: str
    spec: Spec = field(compare=False)
    on_branch: str = ""  # stands in for a snapshot, in a clone that lacks it


@dataclass(frozen=True)
class Recipe:
    """A behaviour, as the commits that its units come from."""

    main: Origin
    taken: Mapping[str, Origin] = field(default_factory=dict)  # by unit
    without: frozenset[str] = frozenset()  # entries of the overlay, and grants of secrets
    known_as: str = ""  # the commit that names it, where `main` has much else: a reverted change, or the candidate

    @property
    def commit(self) -> str:
        """The commit that its replies name."""
        return self.known_as or self.main.commit

    def spec(self, newest: Spec) -> Spec:
        """This behaviour under the rules of the newest files. Raises `ConfigError`."""
        taken = {key: origin.spec for key, origin in self.taken.items()}
        return Mix(newest, self.main.spec, taken, self.without).spec()

    def taking(self, keys: Iterable[str], origin: Origin) -> "Recipe":
        """This recipe, with these units as another version has them."""
        new = dict.fromkeys(keys, origin)
        kept = {key: each for key, each in self.taken.items() if key.removeprefix(CREDENTIALS) not in new}
        taken = {key: each for key, each in (kept | new).items() if each != self.main}
        return replace(self, taken=taken, without=self.without - new.keys())

    def only(self, keys: Iterable[str], rest: Origin) -> "Recipe":
        """A recipe that has these units as this one does, and all others from `rest`."""
        taken = {key: self.taken.get(key, self.main) for key in keys}
        taken |= {CREDENTIALS + key: self.taken[CREDENTIALS + key] for key in taken if CREDENTIALS + key in self.taken}
        return Recipe(rest, taken, frozenset(key for key in self.without if taken and key.startswith(GRANT)))

    def committed_as(self, origin: Origin) -> "Recipe":
        """This recipe, with `origin` in place of `THIS`."""
        main, *others = (origin if each.commit == THIS else each for each in (self.main, *self.taken.values()))
        return replace(self, main=main, taken=dict(zip(self.taken, others, strict=True)))


@dataclass(frozen=True)
class Rollout:
    """A rollout that is under way, or one that was aborted and whose edit is held."""

    id: str
    began: int
    behaviour: str  # the digest of what is tried
    is_aborted: bool  # Then nothing is being rolled out, and an edit is held.
    stable: str  # the commit that names the stable side
    turn: str = ""  # that made the candidate, if it is a self-change
    conversation: str = ""  # of that turn, as its commit names it


@dataclass(frozen=True)
class Earlier:
    """What was stable before one change. Either part is left out once it includes something that was reverted."""

    behaviour: str  # its digest
    commit: str  # abbreviated
    units: Units  # the earlier versions of those that the change touched


@dataclass(frozen=True)
class Record:
    """What commit trailers say of an agent's sides."""

    stable: Recipe | None = None  # None if it is just the files
    rollout: Rollout | None = None
    held: Units = field(default_factory=dict)  # the aborted versions. A pin may keep some of them out of the files.
    earlier: tuple[Earlier, ...] | None = None  # oldest first; None until it has been looked up in the history


@dataclass(frozen=True)
class Sides:
    """What customers get from one version of an agent's files."""

    files: Spec
    commit: str
    stable: Spec  # for everyone outside the candidate's share
    candidate: Spec | None = None  # while a rollout runs
    record: Record = Record()

    @classmethod
    def of(cls, files: Spec, commit: str, record: Record | None = None) -> "Sides":
        """The sides that a record means for these files. Raises `ConfigError` if their units do not fit together."""
        record = record or Record()
        if record.stable is None:
            return cls(files, commit, files, None, record)
        is_running = record.rollout and not record.rollout.is_aborted
        candidate = masked(files, record.stable, record.held) if is_running else None
        try:
            return cls(files, commit, record.stable.spec(files), candidate, record)
        except ConfigError as error:
            raise unusable_stable(files, record.stable.commit, error.message) from None

    @property
    def latest(self) -> Spec:
        """The newest behaviour that any customer gets."""
        return self.candidate or self.stable

    @property
    def stable_commit(self) -> str:
        """The commit that the stable side's replies name."""
        return self.record.rollout.stable if self.record.rollout else self.commit

    @property
    def held(self) -> list[str]:
        """The values and files that are held back, by name."""
        return names_of(in_force(self.record.held, self.files))

    def named(self, side: SideName) -> Spec:
        """One side, or the files as they are. Raises `NotFound` for the candidate if there is none."""
        if found := {"stable": self.stable, "candidate": self.candidate, "files": self.files}[side]:
            return found
        raise NotFound(f"no change of {self.files.name} is being rolled out")

    def committed_as(self, origin: Origin) -> "Sides":
        """These sides, with `origin` in place of `THIS`."""
        stable = self.record.stable and self.record.stable.committed_as(origin)
        rollout = self.record.rollout and replace(self.record.rollout, stable=stable.commit) if stable else None
        return replace(self, commit=origin.commit, record=replace(self.record, stable=stable, rollout=rollout))


def is_return(before: Sides, after: Sides) -> bool:
    """True if the stable behaviour has been reverted between two states, and not merely succeeded by another."""
    was, earlier = before.stable.behaviour_digest, after.record.earlier
    return earlier is not None and was not in (after.stable.behaviour_digest, *(each.behaviour for each in earlier))


def in_force(held: Units, files: Spec) -> list[str]:
    """The held units whose aborted version is the one in these files."""
    return [
        key for key, aborted in held.items() if version(files.units, key) == aborted and not key.startswith(BEHIND_PIN)
    ]


def masked(files: Spec, stable: Recipe, held: Units) -> Spec:
    """The files, with each held unit as the stable side has it. Raises `ConfigError`."""
    keys = in_force(held, files)
    try:
        return stable.only(keys, Origin(THIS, files)).spec(files) if keys else files
    except ConfigError as error:
        raise unfit_beside_held(error, names_of(keys)) from None


def unfit_beside_held(error: ConfigError, held: list[str]) -> ConfigError:
    """An error in a candidate, which says that it was built with the stable versions of what is held."""
    cause = f"this is built with the stable version of {', '.join(held)}, since an edit of that was aborted"
    return type(error)(error.file, error.line, f"{error.message}; {cause}: change that too, or finish its rollout")


def unusable_stable(newest: Spec, commit: str, why: str) -> ConfigError:
    """The error for files that have no stable revision to stand beside."""
    way_out = "without `rollout`, and with each held value changed, these files serve everyone"
    return newest.layers.error(
        ["rollout"], f"rollout: the stable revision {commit[:12]} can't serve ({why}); {way_out}"
    )
