"""Takes the state along when an agents directory, or a following daemon's clone, has moved. Every function blocks.

The state's default place is named after the directory's path, so a start at a new path would find none.
"""

import contextlib
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from agentsd.app.directory_lock import DirectoryLock, claim_state
from agentsd.app.environments import remembered_env
from agentsd.approvals.proposals import undecided
from agentsd.config import layout
from agentsd.errors import Unavailable
from agentsd.history.baseline import last_served
from agentsd.history.sources.opening import folder_at, make_loader
from agentsd.history.sources.source import Source
from agentsd.history.sources.work_tree import WorkTreeSource
from agentsd.settings import Settings
from agentsd.store.sqlite.peek import has_database
from agentsd_watcher import Location

_CLONE = "clone"  # a file in a clone's git folder and in its state, with the clone's path when it last ran
_SERVED = re.compile(r"(\w+)/(?:serving|kept)/([^/]+).*")


@dataclass(frozen=True)
class _Move:
    """A folder of state that belongs somewhere else now."""

    was: Path  # where the directory or the clone was
    old: Path
    new: Path
    refs: dict[str, str | None] = field(default_factory=dict)


def take_state_along(settings: Settings, source: Source) -> None:
    """Moves the state to where the directory now has it. Raises `Unavailable` if a person has to decide."""
    if move := _pending_move(settings, source):
        with claim_state(move.old):
            if move.refs:
                source.repo.refs.update(move.refs, "the directory has moved")
            if move.old != source.state_dir:  # AGENTSD_STATE_DIR may name it.
                move.old.rename(move.new)


def require_state_here(settings: Settings, source: Source) -> None:
    """Raises `Unavailable` if the state has yet to follow a move, so that no command takes it for empty."""
    if move := _pending_move(settings, source):
        raise Unavailable(f"these agents were at {move.was}, and their state follows at the next `agentsd run`")


def note_clone(settings: Settings, source: Source) -> None:
    """Records in a clone and in its state where the clone is, so that either finds the other after a move."""
    if _has_default_clone_state(settings):
        for folder in (source.location.git_dir / "agentsd", source.state_dir):
            (folder / _CLONE).write_text(str(source.location.root))


def _pending_move(settings: Settings, source: Source) -> _Move | None:
    if not settings.follow:
        return None if source.location.private_dir.exists() else _move_in_repository(settings, source)
    return _move_of_clone(source) if _has_default_clone_state(settings) and not source.state_dir.exists() else None


def _has_default_clone_state(settings: Settings) -> bool:
    return bool(settings.follow and not settings.state_dir and not settings.database_url)


def _move_of_clone(source: Source) -> _Move | None:
    """The move that is due for a clone that was moved, or made again in its place for another `--path`."""
    root, record = source.location.root, source.location.git_dir / "agentsd" / _CLONE
    if not record.exists() and source.repo.refs.under(source.serving_ref("")):
        raise Unavailable(
            f"agents have run from {root}, but {source.state_dir} is gone. If the clone was moved, give its old folder "
            "that name; to begin with no conversations, create it"
        )
    was = Path(record.read_text()) if record.exists() else root
    if was != root and (was / ".git").exists():
        return None  # This is a copy.
    states = [file.parent for file in source.state_dir.parent.glob(f"*/{_CLONE}") if file.read_text() == str(was)]
    newest = max(filter(has_database, states), key=lambda state: (state / _CLONE).stat().st_mtime, default=None)
    return _Move(was, newest, source.state_dir) if newest else None


def _move_in_repository(settings: Settings, source: Source) -> _Move | None:
    here, found = source.location, _abandoned(source)
    if not found:
        return None
    afresh = f"To begin with no conversations, create the folder {here.private_dir}"
    if len(found) > 1:
        places = ", ".join(f"{each.directory} (in {each.private_dir})" for each in found)
        raise Unavailable(
            f"agents of these names have left state at several places: {places}. Give the folder that is theirs the "
            f"name {here.private_dir}. {afresh}"
        )
    [old] = found
    if holder := DirectoryLock(old).holder():
        raise Unavailable(f"these agents were at {old.directory}, where agentsd (pid {holder.pid}) still runs; stop it")
    settings = settings.model_copy(update={"env": remembered_env(old)})
    folder = folder_at(old.directory, settings)
    with contextlib.closing(WorkTreeSource(settings, old, folder, make_loader(settings), old.private_dir)) as then:
        if matters := _open_matters(then):
            raise Unavailable(
                f"these agents were at {old.directory}, and not all can follow: {'; '.join(matters)}. "
                f"Move them back, end that, and move them again. {afresh}"
            )
        decided = then.repo.refs.under(f"{then.namespace}decided/")
    refs: dict[str, str | None] = {f"{then.namespace}decided/{name}": None for name in decided}
    refs |= {f"{source.namespace}decided/{name}": commit for name, commit in decided.items()}
    return _Move(old.directory, old.private_dir, here.private_dir, refs)


def _abandoned(source: Source) -> list[Location]:
    """The places in this work tree where one of these agents has served, and where none of them is left."""
    here, names = source.location, layout.agent_names(source.names())
    if not here.private_dir.parent.exists():
        return []
    served = {}
    for ref, commit in source.repo.refs.under("refs/agentsd/").items():
        if (parts := _SERVED.fullmatch(ref)) and parts[2] in names and here.private_dir.with_name(parts[1]).exists():
            served[parts[1]] = commit
    found = []
    for key, commit in served.items():  # A key is a hash of a path, and that commit has the path.
        folders = source.repo.git.text("ls-tree", "-rdz", "--name-only", commit).split("\0")
        places = (replace(here, directory=here.root / folder) for folder in ("", *folders))
        old = next((place for place in places if place.key == key), None)
        if old and not any((old.directory / path).exists() for name in names for path in layout.base_paths(name)):
            found.append(old)
    return found


def _open_matters(then: Source) -> list[str]:
    """What can't follow a move, since it rests on commits that have the files at the old path."""
    refs = then.repo.refs
    baselines = {name: last_served(then, name) for name in refs.under(then.serving_ref(""))}
    rolled_out = [name for name, each in baselines.items() if each and each.spec.base.rollout]
    return [
        *(f"an aborted edit of {name} is held" for name, each in baselines.items() if each and each.sides.held),
        *(f"{name} has `rollout`, which can be put back afterwards" for name in rolled_out),
        *(f"a rollback of {name} has yet to reach the branch" for name in refs.under(then.pending_ref(""))),
        *(f"the proposal {each.id} of {each.agent} waits" for each in undecided(then, "refs/heads/")),
    ]
