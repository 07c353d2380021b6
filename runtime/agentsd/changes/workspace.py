"""An agents directory with its repository: what its commits say about each agent. Every method blocks."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

from dotenv import dotenv_values

from agentsd.changes.ledger import Ledger
from agentsd.config import layout
from agentsd.config.document import Limits
from agentsd.config.overlay import Entries
from agentsd.config.spec import Loader, Spec
from agentsd.config.variables import Environment
from agentsd.errors import ConfigError, NotFound
from agentsd.settings import Settings
from agentsd_watcher import Commit, Folder, Location, Repository

SEARCH_DEPTH = 200  # commits of one agent that are looked through


@dataclass(frozen=True)
class Accepted:
    """The last files of an agent that passed the pipeline."""

    spec: Spec
    commit: str
    ledger: Ledger


def open_folder(settings: Settings) -> Folder:
    if not settings.dir.is_dir():
        raise NotFound(f"there is no directory {settings.dir}; make one with `agentsd init`, or name it with --dir")
    return Folder(settings.dir, settings.max_file_bytes)


def make_loader(settings: Settings) -> Loader:
    files = (dotenv_values(file, encoding="utf-8-sig") for file in settings.env_files)
    environment = Environment({key: value or "" for file in files for key, value in file.items()} | os.environ)
    environment.conceal(token.get_secret_value() for token in (settings.token, settings.chat_token) if token)
    return Loader(Limits(settings.max_file_bytes, settings.max_nesting), environment)


def state_dir(settings: Settings, location: Location) -> Path:
    return settings.state_dir.resolve() if settings.state_dir else location.private_dir


class Workspace:
    def __init__(self, settings: Settings, location: Location) -> None:
        self.location = location
        self.folder = open_folder(settings)
        self.loader = make_loader(settings)
        self.repo = Repository(location, self.folder)
        self.state_dir = state_dir(settings, location)
        self.commit_edits = not location.prefix if settings.commit_edits is None else settings.commit_edits
        self.namespace = f"refs/agentsd/{location.key}/"

    def serving_ref(self, name: str) -> str:
        return f"{self.namespace}serving/{name}"

    def pending_ref(self, name: str) -> str:
        """Rollbacks that have yet to reach the branch."""
        return f"{self.namespace}pending/{name}"

    def kept_ref(self, name: str, commit: str) -> str:
        return f"{self.namespace}kept/{name}/{commit}"

    def is_snapshot(self, commit: str) -> bool:
        return "Snapshot" in self.repo.commit(commit).trailers

    def resolve(self, revision: str) -> str:
        if commit := self.repo.resolve(revision):
            return commit
        raise NotFound(f"{revision!r} is not a commit of this repository")

    def spec_at(self, name: str, commit: str) -> Spec | None:
        return self.loader.load(name, partial(self.repo.read, commit))

    def entries_at(self, name: str, commit: str | None) -> Entries:
        """The overlay at a commit. One that does not load has no entries."""
        try:
            return self.loader.overlay(name, self.repo.read(commit, layout.overlay_path(name))).entries
        except (ConfigError, OSError):
            return {}

    def last_served(self, name: str) -> Accepted | None:
        commit = self.repo.refs.read(self.serving_ref(name))
        try:
            spec = self.loader.load(name, partial(self.repo.read_as_checked_out, commit)) if commit else None
        except ConfigError:
            return None  # A limit was lowered since, or one of its words has become a secret.
        return Accepted(spec, commit, self.ledger_at(spec, commit)) if spec and commit else None

    def last_valid(self, name: str) -> Accepted | None:
        """For a clone in which the agent has never run: the branch's newest version of it that loads."""
        head = self.repo.head()
        paths = [*layout.base_paths(name), layout.overlay_path(name)]
        for commit in self.repo.log([head], paths, SEARCH_DEPTH) if head else ():
            try:
                spec = self.spec_at(name, commit.id)
            except ConfigError:
                continue
            if spec is None:
                return None
            # The overlay is the newest, or a rollback made while the base file was broken would be forgotten.
            newest = self.entries_at(name, head)
            kept = {key: value for key, value in spec.overlay.entries.items() if newest.get(key) == value}
            current = spec if kept == spec.overlay.entries else spec.with_entries(kept)
            return Accepted(current.without_outranked()[0], commit.id, self.ledger_at(current, head or commit.id))
        return None

    def ledger_at(self, spec: Spec, tip: str) -> Ledger:
        """Our last commit for the agent says it. What people did to the overlay since is counted on top."""
        ledger = Ledger()
        overlays: list[Entries] = [spec.overlay.entries]
        for commit in self._commits(spec, tip):
            if self.is_ours(commit, spec.name):
                if commit.trailers.get("Base") == spec.base_digest:
                    ledger = Ledger.from_trailers(commit.trailers)
                    overlays.append(self.entries_at(spec.name, commit.id))
                break
            try:
                earlier = self.spec_at(spec.name, commit.id)
            except ConfigError:
                continue
            if earlier is None or earlier.base_digest != spec.base_digest:
                break
            overlays.append(earlier.overlay.entries)
        for before, after in pairwise(reversed(overlays)):
            ledger = ledger.after_edit(before, after)
        return ledger

    def is_ours(self, commit: Commit, name: str) -> bool:
        return commit.trailers.get("Agent") == name and "Action" in commit.trailers

    def _commits(self, spec: Spec, tip: str) -> Iterator[Commit]:
        def touching() -> Iterator[Commit]:
            yield from self.repo.log([tip], spec.files, SEARCH_DEPTH)

        first = self.repo.commit(tip)
        return chain([first] if self.is_ours(first, spec.name) else [], touching() if spec.base.is_open else [])
