"""Reads a directory without a daemon. It takes no lock, and changes no file or commit. Every method blocks."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from agentsd.app.directory_lock import DirectoryLock, Holder
from agentsd.app.environments import remembered_env, require_known_env
from agentsd.app.status import describe_agent, missing_delegates
from agentsd.app.status_sentence import with_sentence
from agentsd.changes.file_state import FileState, Rejected
from agentsd.config import layout
from agentsd.config.agent_files import Read
from agentsd.config.loader import Loader
from agentsd.config.requirements.lines import package_changes
from agentsd.config.spec import Spec
from agentsd.errors import AgentsdError, ConfigError, NotFound
from agentsd.history.baseline import Baseline, earlier_versions, last_served
from agentsd.history.blame import origins_of
from agentsd.history.ledger import Ledger, ledger_at
from agentsd.history.log import LogEntry, log
from agentsd.history.sides.change import Cause
from agentsd.history.sides.reading import sides_of
from agentsd.history.sides.state import Origin, Sides
from agentsd.history.sources.opening import make_loader, open_folder, open_source
from agentsd.history.sources.source import Source
from agentsd.models.names import name_faults, under_key
from agentsd.registry.handle import AgentHandle, ServingState
from agentsd.settings import Settings
from agentsd.store.sqlite.peek import has_database, stored_lengths, stored_suspensions
from agentsd.tools.mcp.warnings import server_warnings
from agentsd.tools.rules import declared_faults
from agentsd.util.text import did_you_mean
from agentsd_watcher import locate
from agentsd_watcher.clone import Clone
from agentsd_watcher.refs import TRACKING

if TYPE_CHECKING:
    from agentsd.app.status_fields import AgentStatus, RunState
    from agentsd.gitops.syncer import SyncStatus
    from agentsd.store.store import Store

T = TypeVar("T")


class Finding(NamedTuple):
    """An error or a warning of `check`."""

    level: str  # "error" or "warning"
    where: ConfigError

    def as_dict(self) -> dict[str, Any]:
        """The finding as JSON data."""
        return {"level": self.level, **self.where.as_dict()}


class Offline:
    """A directory, as a command reads it without a daemon."""

    def __init__(self, settings: Settings) -> None:
        if settings.follow and not settings.follow_file.exists():  # AGENTSD_FOLLOW makes no checkout a clone.
            settings = settings.model_copy(update={"follow": None})
        self.folder = open_folder(settings)
        self._location = locate(self.folder.path)
        given, remembered = settings.env, remembered_env(self._location) if self._location else None
        self.settings = settings.model_copy(update={"env": given or remembered})
        self.loader = make_loader(self.settings)
        self.is_in_running_env = self.settings.env == remembered
        if given != remembered and given and not settings.follow:
            require_known_env(self.loader, self.folder.names(), lambda _: self.folder.read)

    @classmethod
    def at(cls, directory: Path | None, env: str | None = None) -> Self:
        """The directory that a command's `--dir` and `--env` name."""
        return cls(Settings.load(dir=directory, env=env))

    @cached_property
    def source(self) -> Source | None:
        """The source of the files, or None if the directory lies in no repository yet."""
        return open_source(self.settings, self._location) if self._location else None

    def holder(self) -> Holder | None:
        """The process that has the directory, if any."""
        self._location = self._location or locate(self.folder.path)  # A daemon that is starting may have made it.
        return DirectoryLock(self._location).holder() if self._location else None

    def require_state(self) -> None:
        """Raises `Unavailable` if the directory has moved, and its state has yet to follow."""
        if self.source and not (self.source.state_dir.exists() and self.source.location.private_dir.exists()):
            from agentsd.app.moves import require_state_here  # Slow to import, and seldom needed.

            require_state_here(self.settings, self.source)

    def from_store(self, work: Callable[["Store"], Awaitable[T]]) -> T | None:
        """Does `work` on the database, which a daemon may be using too. None if nothing has been stored yet."""
        self.require_state()
        # Decided before the slow imports, during which a daemon may begin to build the database.
        if self.source is None or not (self.settings.shared_database() or has_database(self.source.state_dir)):
            return None
        import asyncio

        from agentsd.store.store import Store

        async def run(store: Store) -> T:
            try:
                await store.database.open()
                await store.memory.load()
                return await work(store)
            finally:
                await store.close()

        return asyncio.run(run(Store(self.source.state_dir, self.settings)))

    def require(self, name: str) -> None:
        """Raises `NotFound` unless there is such an agent."""
        if name.partition(".")[0] not in self.names():
            raise self._unknown(name)

    def names(self) -> list[str]:
        """The names of its agents."""
        return sorted(layout.agent_names((self.source or self.folder).names()))

    def misnamed(self) -> list[str]:
        """The files that are no agents because of their names."""
        return layout.misnamed(self.folder.names())

    def spec(self, name: str) -> Spec:
        """What would serve. Raises `ConfigError`."""
        source = self.source
        if source and source.repo.refs.read(source.pending_ref(layout.checked_name(name))):
            served = last_served(source, name)  # A rollback has yet to reach the files.
            if served:
                return served.spec
        found = self.loader.load(layout.checked_name(name), self._reader(name))
        if found is None:
            raise self._unknown(name)
        return found.without_outranked()[0]

    def sides(self, name: str) -> Sides:
        """What customers would get. Raises `ConfigError`."""
        spec = self.spec(name)
        return self._baseline(spec, last_served(self.source, name) if self.source else None).sides

    def statuses(self, names: list[str]) -> list["AgentStatus"]:
        """The status of these agents, as far as the files and the database tell it."""
        source = self.source
        # What a cluster's database holds is for a running node to say.
        state_dir = source.state_dir if source and not self.settings.cluster_marker.exists() else None
        lengths = stored_lengths(state_dir) if state_dir else {}
        obstacle = source.repo.refs.obstacle() if source else None
        state: RunState = "running" if self.holder() else "stopped"
        statuses = [self._status(name, state, lengths.get(name, {}), obstacle) for name in names]
        suspensions = stored_suspensions(state_dir) if state_dir else {}
        sync = self.sync()
        return [with_sentence(each | {"suspended": suspensions.get(each["name"]), "sync": sync}) for each in statuses]

    def sync(self) -> "SyncStatus | None":
        """The state of the sync with the remote, as a following daemon left it."""
        settings, source = self.settings, self.source
        if not (settings.follow and source):
            return None
        from agentsd_watcher.remote import Address  # It brings asyncio, which is slow to import.

        repo, address = source.repo, Address.parse(settings.follow.get_secret_value())
        tips = [repo.refs.read(TRACKING + branch) for branch in (settings.branch, settings.push_branch)]
        head, mirrors = repo.head(), address.plain_directory() is not None
        return {
            "url": address.url,
            "branch": settings.branch,
            "push_branch": settings.push_branch if settings.push and not mirrors else None,
            "attempted": tips[0],
            "applied": repo.refs.read(f"{source.namespace}applied"),
            "last_sync_age": None,
            "unpushed": Clone(repo).count(head, [*filter(None, tips)]) if head and not mirrors else 0,
            "error": None,
        }

    def log(self, name: str | None, limit: int) -> list[LogEntry]:
        """The commits of an agent, or of all."""
        entries = log(self.source, name and layout.checked_name(name), limit) if self.source else []
        if name and not entries and name not in self.names():
            raise self._unknown(name)
        return entries

    def check(self) -> Iterator[Finding]:
        """Validates all files."""
        for file in self.misnamed():
            yield Finding("warning", ConfigError(file, None, f"ignored: {layout.why_ignored(file)}"))
        if not self.names():
            yield Finding("error", ConfigError(str(self.settings.dir), None, "there is no base file here"))
        for name in self.names():
            yield from self._check_environments(name)

    def package_changes(self) -> dict[str, list[str]]:
        """For each agent whose files change any: the packages that differ from those that last served, or HEAD's."""
        source, found = self.source, {}
        for name in self.names() if source else ():
            with contextlib.suppress(AgentsdError):  # `check` reports it.
                assert source
                new, served, head = self.spec(name), last_served(source, name), source.repo.head()
                old = served.spec if served else source.spec_at(name, head) if head else None
                found[name] = package_changes(old.requirements if old else None, new.requirements)
        return {name: changes for name, changes in found.items() if changes}

    def _reader(self, name: str) -> Read:
        return self.source.reader(name) if self.source else self.folder.read

    def _check_environments(self, name: str) -> Iterator[Finding]:
        """Checks an agent in each of its environments. A finding of only one environment names it."""
        environments: tuple[str, ...] = ()
        with contextlib.suppress(ConfigError):  # Loading reports it.
            environments = self.loader.environments(name, self._reader(name))
        known = set()
        for env in (None, *environments):
            try:
                spec = Loader(self.loader.limits, self.loader.environment, env).load(name, self._reader(name))
                findings = list(self._check(spec)) if spec else []
            except ConfigError as error:
                findings = [Finding("error", error)]
            for level, where in findings:
                if str(where) not in known:
                    known.add(str(where))
                    in_env = ConfigError(where.file, where.line, f"in {env}: {where.message}")
                    yield Finding(level, in_env if env else where)

    def _check(self, spec: Spec) -> Iterator[Finding]:
        for fault in declared_faults(spec):
            yield Finding("error", spec.layers.error(fault.path, str(fault)))
        environment = self.loader.environment
        paths = [path for path, data in spec.files.items() if data is not None and path != spec.overlay_path]
        paths = [path for path in paths if not layout.is_listing(path)]
        for path, why in self.source.repo.ignored(paths).items() if self.source else ():
            yield Finding("error", ConfigError(path, 1, f"the file {why}, so it can't be versioned"))
        for setting in spec.base.connection_settings():
            for why in environment.missing(setting):
                yield Finding("warning", spec.locate(setting.error(why)))
        for line, setting in spec.requirements.settings if spec.requirements else ():
            yield from (Finding("warning", ConfigError(*line.at, why)) for why in environment.missing(setting))
        if "model" not in spec.base.model_fields_set and not spec.base.graph:  # A graph may hold its own.
            yield Finding("warning", ConfigError(spec.base_path, 1, "there is no model, so the echo stand-in answers"))
        for key, model in {"model": spec.base.model_settings, "judge_model": spec.base.judge_settings}.items():
            for fault in name_faults(model, environment) if model else ():
                yield Finding("error", spec.locate(under_key(key, fault)))
        state = self.source.state_dir if self.source else (self.settings.state_dir or self.folder.path / ".git")
        for warning in server_warnings(spec, environment, self.folder.path, state.resolve()):
            yield Finding("warning", spec.locate(warning))
        yield from (Finding("warning", warning) for warning in spec.warnings)
        yield from (Finding("warning", warning) for warning in self._missing_delegates(spec))
        for key, why in spec.overlay.outranked(spec.base).items():
            yield Finding("warning", ConfigError(spec.overlay_path, None, f"{key} will be dropped: {why}"))

    def _missing_delegates(self, spec: Spec) -> Iterator[ConfigError]:
        return missing_delegates(spec, lambda name: name in self.names(), self.names)

    def _status(self, name: str, state: "RunState", lengths: dict[int, int], obstacle: str | None) -> "AgentStatus":
        source, files = self.source, FileState()
        baseline = last_served(source, layout.checked_name(name)) if source else None
        try:
            baseline = self._baseline(self.spec(name), baseline)
        except ConfigError as error:
            files.rejected = Rejected(error)
            baseline = baseline or (next(earlier_versions(source, name), None) if source else None)
        pinned = source.pinned_to(name, baseline.spec if baseline else None) if source else None
        handle = AgentHandle(name, ServingState(baseline, pinned=pinned))
        status = describe_agent(handle, files, state, lengths, obstacle)
        if baseline:
            status["warnings"] += [each.as_dict() for each in self._missing_delegates(baseline.spec)]
        if source and baseline and baseline.commit and status["overlay"]:
            status["overlay_commits"] = origins_of(source, name, baseline.commit, baseline.spec.overlay.entries)
        model = self.loader.environment.expand(baseline.sides.stable.config.model_settings.name) if baseline else None
        return {**status, "commit": status["commit"] or None, "model": model, "env": self.settings.env}

    def _baseline(self, spec: Spec, served: Baseline | None) -> Baseline:
        """The baseline that these files would be. Its commit id is empty if no commit has them yet."""
        if served and served.spec.files == spec.files:
            return served
        source = self.source
        if source is None or (head := source.repo.head()) is None:
            return Baseline(spec, "", Ledger())
        commit = "" if source.repo.differing(head, spec.files) else head
        sides = sides_of(source, served.sides if served else None, spec, Cause(), {}).committed_as(Origin(commit, spec))
        return Baseline(spec, commit, ledger_at(source, spec, head), sides)

    def _unknown(self, name: str) -> NotFound:
        return NotFound(f"there is no agent {name!r} in {self.settings.dir}{did_you_mean(name, self.names())}")
