"""`Source`: where the agents' files come from, and the repository that records them."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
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
from agentsd_watcher import Commit, FileReading, Files, Folder, Identity, Location, Repository

SEARCH_DEPTH = 200  # commits of one agent that are looked through
PROPOSALS = "agentsd/proposals/"  # how the names of their branches begin
PROPOSAL_ID_LENGTH = 10
SERVING = "what serves"


@dataclass(eq=False, repr=False)
class Source(ABC):
    """An agents directory with its repository. Methods block, and are for the git thread unless they say otherwise.

    The defaults are for files that only ever come from commits. `WorkTreeSource` adds what people's edits need.
    """

    _settings: Settings
    location: Location
    folder: Folder
    loader: Loader
    state_dir: Path

    runs_ahead: ClassVar[bool]
    """True if the branch takes base files before an agent accepts them, so that others may serve in their place."""
    versions_tried: ClassVar[int]
    """How many earlier versions a start builds, to find a good one for an agent that has never run here."""
    unpin_summary: ClassVar[str]
    """The subject of the commit that removes a lapsed pin."""
    commit_edits = False
    """True if what people save is committed for them."""
    snapshot_edits = False
    """True if what people save serves from a snapshot, until they commit it."""
    has_file_events = False
    """True if the file system tells when files change."""
    settle_seconds: float | None = field(default=None, init=False)
    """How long files must stay the same before they count. None where they can't be half written."""
    live_branch = ""
    """The remote's branch that takes this daemon's commits."""

    def __post_init__(self) -> None:
        self.repo = Repository(self.location, self.folder)
        self.repo.signing_key = self._settings.signing_key
        self.signatures = Signatures(self._settings, self.repo)
        self.searches: LRUCache[Hashable, Any] = LRUCache(16)  # what recent searches of the history found
        self.ever_held: tuple[str | None, frozenset[str]] = (None, frozenset())  # as of a commit: agents' names
        self.namespace = f"refs/agentsd/{self.location.key}/"

    def close(self) -> None:
        """Ends git's helper processes."""
        self.repo.close()

    @abstractmethod
    def names(self) -> list[str]:
        """The files that people have put at the top of the directory. Any thread may ask."""

    @abstractmethod
    def reader(self, name: str) -> Read:
        """Reads the files that an agent should be running. Any thread may use it."""

    def load(self, name: str, reading: FileReading) -> Spec | None:
        """Loads an agent, and leaves in `reading` every file whose change must be noticed. Any thread may ask."""
        return self.loader.load(name, reading.read)

    @abstractmethod
    def changed(self, readings: Mapping[str, FileReading]) -> set[str]:
        """The agents whose files are no longer as in their readings. Any thread may ask."""

    @abstractmethod
    def newest_commit(self) -> str | None:
        """The commit that has people's newest committed files."""

    @abstractmethod
    def spec_as_served(self, name: str, commit: str) -> Spec | None:
        """The agent as it served with a commit, even if that was from files that the commit lacks."""

    def spec_to_restore(self, name: str, commit: str) -> Spec | None:
        """The files that `rollback --to` this commit brings back."""
        return self.spec_as_served(name, commit)

    def spec_replaced_by(self, name: str, commit: Commit, earlier: str) -> Spec | None:
        """The agent at an `earlier` commit, as the diff of `commit` is to show it."""
        return self.spec_as_served(name, earlier)

    @abstractmethod
    def redoing(self, serving: Spec, rollback: Commit, first: Commit) -> tuple[Files, list[str]]:
        """The files that bring a deferred rollback to the branch, and notes. `first` is the oldest that waits."""

    @abstractmethod
    def restoring(self, spec: Spec, commit: str) -> tuple[Spec, Files]:
        """The spec to serve and the files to write, so that `spec` is back and no other agent changes."""

    def origin_of_base(self, spec: Spec, serving: str) -> str:
        """The commit in whose history people wrote the base files that serve."""
        return serving

    def pinned_to(self, name: str, spec: Spec | None) -> str | None:
        """The commit that a rollback holds the agent at."""
        return spec.pin.commit if spec and spec.pin else None

    @abstractmethod
    def lapsed_pin(self, name: str, spec: Spec | None) -> Files:
        """What to commit to remove a pin that no longer holds. `spec` is what the files now give."""

    @abstractmethod
    def promoted_change(self, name: str, promotion: Commit, serving: str, key: str, value: Any) -> Commit | None:
        """The self-change that made a value which `promotion` moved into the base file."""

    def what_is_live(self) -> tuple[str, list[str]]:
        """The revision that `plan` compares with unless it is told one, or `SERVING`; and notes on that choice."""
        return SERVING if self.repo.refs.under(self.serving_ref("")) else "HEAD", []

    @abstractmethod
    def require_renamable(self) -> None:
        """Raises `Refusal` unless an agent's base file may be moved."""

    def editor(self) -> Identity | None:
        """Who has edited the files, if no commit has them."""
        return None

    def editable(self, files: Files) -> Files:
        """Those of `files` of which a person may have a version that no commit has."""
        return {}

    def edit_before(self, name: str, commit: Commit) -> str | None:
        """The snapshot of the uncommitted edit that served until this commit, if one did."""
        return None

    def with_edits(self, name: str, line: list[Commit], tip: str, after: str | None) -> list[Commit]:
        """A first-parent line, oldest first, with each uncommitted edit where it served."""
        return line

    def edits_that_served(self) -> Files:
        """What to write over a fresh checkout, so that it has the uncommitted edits that last served."""
        return {}

    def unversionable(self, paths: Iterable[str]) -> dict[str, str]:
        """Those of `paths` that git would not take, and why."""
        return {}

    def history(self, tip: str, paths: Iterable[str]) -> Iterator[Commit]:
        """The commits that touched `paths` and may have served, newest first."""
        return self.repo.log([tip], paths, SEARCH_DEPTH)

    def search(self, tip: str | None, wanted: Trailers, limit: int, *options: str) -> Iterator[Commit]:
        """The commits that may have served and whose trailers begin as `wanted`, newest first."""
        arguments = ("rev-list", f"--max-count={limit}", *wanted.as_search(), *options)
        return map(self.repo.commit, self.repo.git.lines(*arguments, tip, "--") if tip else ())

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

    def decided_ref(self, commit: str) -> str:
        """The ref that keeps a proposal once it is decided."""
        return f"{self.namespace}decided/{commit[:PROPOSAL_ID_LENGTH]}"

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

    def is_for_this_deployment(self, commit: Commit) -> bool:
        """False for a commit that was made for the live branch of another deployment."""
        return True

    def is_ours(self, commit: Commit, name: str) -> bool:
        """True if the pipeline made this commit for this agent."""
        trailers = trailers_of(commit)
        return trailers.agent == name and bool(trailers.action)
