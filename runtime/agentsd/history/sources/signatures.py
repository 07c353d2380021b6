"""Tells which commits are signed as they must be, and which a daemon made. Every method blocks."""

import shutil
from functools import cached_property, lru_cache
from pathlib import Path

from agentsd.history.trailers import trailers_of
from agentsd.settings import Settings
from agentsd_watcher import GitError, Identity, Repository
from agentsd_watcher.clone import Clone
from agentsd_watcher.repository import SELF
from agentsd_watcher.signing import is_signed_by, public_key

_LONGEST_LINE = 10_000


class Signatures:
    """Verifies commits against the allowed signers, and tells a daemon's from a person's."""

    def __init__(self, settings: Settings, repo: Repository) -> None:
        self._repo, self._clone, self._allowed = repo, Clone(repo), settings.verify_signatures
        self._signed = lru_cache(1024)(self._is_signed)
        self._line = lru_cache(1)(self._first_parents)

    @property
    def verifies(self) -> bool:
        """True if only signed commits are deployed."""
        return self._allowed is not None

    def check(self) -> None:
        """Raises `GitError` or `OSError` if a key or the list of signers can't be used."""
        if self._allowed and not self._allowed.read_bytes().strip():
            raise GitError(f"{self._allowed} names no signer")
        if self._allowed and not shutil.which("ssh-keygen"):
            raise GitError("verifying signatures needs ssh-keygen, which is not installed")
        _ = self._own

    def deploys(self, commit: str) -> bool:
        """True if the commit is signed as it must be."""
        return self._allowed is None or self._by(commit, self._allowed)

    def is_ours(self, commit_id: str) -> bool:
        """Whether a daemon put the commit on a live branch, which it never does with a proposal."""
        return not trailers_of(self._repo.commit(commit_id)).proposed and self.made_by_a_daemon(commit_id)

    def made_by_a_daemon(self, commit_id: str) -> bool:
        """True if a daemon made the commit. With neither a signing key nor signers, this takes the commit's word."""
        commit = self._repo.commit(commit_id)
        if Identity.parse(commit.committer)[0].name != SELF.name or not trailers_of(commit).action:
            return False
        if self._own is None and (self._allowed is None or commit_id in self._line(self._repo.head())):
            return True
        return any(self._by(commit_id, each) for each in (self._own, self._allowed) if each)

    def _first_parents(self, head: str | None) -> frozenset[str]:
        """The commits that this clone made or took. What it turned away is an ancestor only by a second parent."""
        return frozenset(self._clone.commits(head, limit=_LONGEST_LINE) if head else ())

    @cached_property
    def _own(self) -> Path | None:
        if self._repo.signing_key is None:
            return None
        file = self._repo.location.git_dir / "agentsd" / "own-signer"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"* {public_key(self._repo.signing_key)}\n")
        return file

    def _by(self, commit: str, signers: Path) -> bool:
        return self._signed(commit, signers, signers.read_bytes())

    def _is_signed(self, commit: str, signers: Path, content: bytes) -> bool:
        """`content` is in the cache's key, so that an edit to the list holds without a restart."""
        return is_signed_by(self._repo.git, commit, self._repo.objects.read(commit), signers)
