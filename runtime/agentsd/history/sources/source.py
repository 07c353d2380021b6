"""`Source`: where the agents' files come from, and the repository that records them."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from cachetools import LRUCache

from agentsd.config import layout
from agentsd.config.agent_files import Read
from agentsd.config.loader import Loader
from agentsd.config.overlay import Entries
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, NotFound
from agentsd.history.sources.signatures import Signatures
from agentsd.history.trailers import Trailers, trailers_of
from agentsd.settings import Settings
from agentsd_watcher import Commit, FileReading, Files, Folder, Location, Repository

SEARCH_DEPTH = 200  # commits of one agent that are looked through


class Source(ABC):
    """An agents directory with its repository. Methods block, and are for the git thread unless they say otherwise."""

    is_editable: ClassVar[bool]
    """True if people edit the files in place, so that they may be half written or uncommitted."""
    live_branch = ""
    """The remote's branch that takes this daemon's commits."""

    def __init__(self, settings: Settings, location: Location, folder: Folder, loader: Loader, state_dir: Path) -> None:
        self.location = location
        self.folder = folder
        self.loader = loader
        self.state_dir = state_dir
        self.repo = Repository(location, folder)
        self.repo.signing_key = settings.signing_key
        self.signatures = Signatures(settings, self.repo)
        self.snapshot_cache: LRUCache[Hashable, Any] = LRUCache(16)
        self.ever_held: tuple[str | None, frozenset[str]] = (None, frozenset())  # as of a commit: agents' names
        self.namespace = f"refs/agentsd/{location.key}/"
        commits_edits = not location.prefix if settings.commit_edits is None else settings.commit_edits
        self.commit_edits = self.is_editable and commits_edits

    def close(self) -> None:
        """Ends git's helper processes."""
        self.repo.close()

    @abstractmethod
    def names(self) -> list[str]:
        """The files that people have put at the top of the directory. Any thread may ask."""

    @abstractmethod
    def reader(self, name: str) -> Read:
        """Reads the files that an agent should be running. Any thread may use it."""

    @abstractmethod
    def changed(self, readings: Mapping[str, FileReading]) -> set[str]:
        """The agents whose files are no longer as in their readings. Any thread may ask."""

    @abstractmethod
    def newest_commit(self) -> str | None:
        """The commit that has people's newest committed files."""

    @abstractmethod
    def spec_as_served(self, name: str, commit: str) -> Spec | None:
        """The agent as it served with a commit, be it from files that the commit lacks."""

    def spec_to_restore(self, name: str, commit: str) -> Spec | None:
        """What `rollback --to` a commit means."""
        return self.spec_as_served(name, commit)

    @abstractmethod
    def restoring(self, spec: Spec, commit: str) -> tuple[Spec, Files]:
        """How the `spec` of `commit` can serve again and change no other agent: as which spec, by which files."""

    def origin_of_base(self, spec: Spec, serving: str) -> str:
        """The commit in whose history people wrote the base files that serve."""
        return serving

    def pinned_to(self, name: str, spec: Spec | None) -> str | None:
        """The commit that a rollback holds the agent at."""
        return spec.pin.commit if spec and spec.pin else None

    @abstractmethod
    def lapsed_pin(self, name: str, spec: Spec | None) -> Files:
        """What to commit to remove a pin that no longer holds. `spec` is what the files now give."""

    def unversionable(self, paths: Iterable[str]) -> dict[str, str]:
        """Those of `paths` that git would not take, and why."""
        return {}

    def history(self, tip: str, paths: Iterable[str]) -> Iterator[Commit]:
        """The commits that touched `paths` and may have served, newest first."""
        return self.repo.log([tip], paths, SEARCH_DEPTH)

    def earlier_files(self, name: str) -> Iterator[tuple[str, Read]]:
        """The commits that may hold a good version of an agent, newest first, each with a reader of its files."""
        if tip := self.newest_commit():
            # A file that a base file refers to may be what is broken, and only loading tells which those are.
            for paths in (["."], layout.base_paths(name)):
                yield from ((commit.id, partial(self.repo.read, commit.id)) for commit in self.history(tip, paths))

    def serving_ref(self, name: str) -> str:
        """The ref of an agent's last good revision."""
        return f"{self.namespace}serving/{name}"

    def pending_ref(self, name: str) -> str:
        """The ref of an agent's rollbacks that have yet to reach the branch."""
        return f"{self.namespace}pending/{name}"

    def kept_ref(self, name: str, commit: str) -> str:
        """The ref that keeps a commit which has served, whatever becomes of the branch."""
        return f"{self.namespace}kept/{name}/{commit}"

    def trailers(self, commit: str) -> Trailers:
        """The trailers of the commit with this id."""
        return trailers_of(self.repo.commit(commit))

    def on_the_branch(self, commit: str) -> str:
        """For a snapshot, the commit that it lies on. Any other commit stands for itself."""
        return self.trailers(commit).snapshot or commit

    def is_snapshot(self, commit: str) -> bool:
        """True for a commit of files that served without being on the branch."""
        return bool(self.trailers(commit).snapshot)

    def resolve(self, revision: str) -> str:
        """The id of a commit. Raises `NotFound`."""
        if commit := self.repo.resolve(revision):
            return commit
        raise NotFound(f"{revision!r} is not a commit of this repository")

    def spec_at(self, name: str, commit: str) -> Spec | None:
        """The agent's files just as a commit has them."""
        return self.loader.load(name, partial(self.repo.read, commit))

    def entries_at(self, name: str, commit: str | None) -> Entries:
        """The overlay at a commit. One that does not load has no entries."""
        try:
            return self.loader.overlay(name, self.repo.read(commit, layout.overlay_path(name))).entries
        except (ConfigError, OSError):
            return {}

    def is_ours(self, commit: Commit, name: str) -> bool:
        """True if the pipeline made this commit for this agent."""
        trailers = trailers_of(commit)
        return trailers.agent == name and bool(trailers.action)
